"""Fuzzes the IR parser with atheris, starting from the `.ll` files of the tests.

python tests/passes/fuzz_parser.py CORPUS_DIRECTORY -max_total_time=60
"""

import random
import re
import sys
from contextlib import suppress
from pathlib import Path

from revertase_passes.errors import InvalidIRError, IRSyntaxError
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.verifier import verify_module

EXAMPLES = sorted((Path(__file__).parent / "ll").glob("*/*.ll"))
SEEDS = [re.sub(rb"(?m)^;.*\n", b"", path.read_bytes()) for path in EXAMPLES]
WORD = re.compile(rb"[\w%@!#$.]+|\s+|.", re.DOTALL)
WORDS = sorted({word for seed in SEEDS for word in WORD.findall(seed)})
ODDITIES = [
    *(b"\r\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", "٣".encode(), b'""', b"\\", b"9" * 5000),
    *(b"9" * 19, b"-1", b"1.0e999", b"0x7FF0000000000001", b"i8388608", b"void", b"label", b"*"),
    *(b"metadata", b"half", b"bfloat", b"fp128", b"addrspace(1)", b"()", b"zeroinitializer"),
]


def check(data):
    """Any bytes give a syntax error on one of their lines, or a module that prints and reparses."""
    text = data.decode("utf-8", "surrogateescape")
    try:
        module = parse_module(text)
    except IRSyntaxError as error:
        assert 1 <= error.line <= text.count("\n") + 1
        return False
    printed = print_module(module)
    assert print_module(parse_module(printed)) == printed
    with suppress(InvalidIRError):
        verify_module(module)
    return True


def damaged(data, rng):
    """With a run of words cut off, dropped, repeated or replaced."""
    words = WORD.findall(data) or [b""]
    at = rng.randrange(len(words))
    end = rng.choice([at, at + 1, at + 1, at + 1, at + rng.randrange(12), len(words)])
    words[at:end] = rng.choice(
        [
            [],
            [rng.choice(WORDS)],
            [rng.choice(words)],
            [rng.choice(ODDITIES)],
            words[at : at + rng.randrange(8)] * rng.choice([2, 2, 2, 150]),
        ]
    )
    return b"".join(words)


def main():
    import atheris

    for name, module in list(sys.modules.items()):
        if name.startswith("revertase_passes.ir."):
            for value in vars(module).values():
                if getattr(value, "__module__", None) == name:
                    for each in vars(value).values() if isinstance(value, type) else [value]:
                        if hasattr(each, "__code__"):
                            atheris.instrument_func(each)

    def mutate(data, size, seed):
        rng = random.Random(seed)
        return atheris.Mutate(data, size) if rng.random() < 0.3 else damaged(data, rng)[:size]

    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (corpus / f"seed{number}").write_bytes(seed)
    flags = ["-max_len=8000", "-timeout=10", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], *flags, *sys.argv[1:]], check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
