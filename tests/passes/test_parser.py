import random
import re
from pathlib import Path

import llvmlite.binding as llvm
import numba
import numpy as np
import pytest

from revertase.frontend.extraction import extract
from revertase_passes.errors import InvalidIRError, IRSyntaxError
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.types import DOUBLE
from revertase_passes.ir.values import constant
from revertase_passes.ir.verifier import verify_module

EVERYTHING = (Path(__file__).parent / "ll/parser/everything.ll").read_text(encoding="utf-8")


def as_llvm_prints(text):
    module = llvm.parse_assembly(text, context=llvm.create_context())
    module.verify()
    return re.sub(r"; preds.*", "", str(module))


def assert_round_trip(text):
    module = parse_module(text)
    verify_module(module)
    printed = print_module(module)
    assert as_llvm_prints(printed) == as_llvm_prints(text)
    assert print_module(parse_module(printed)) == printed


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_written_ir_survives(newline):
    assert_round_trip(EVERYTHING.replace("\n", newline))


def test_numba_ir_survives_before_and_after_optimisation():
    table = np.arange(5.0)

    @numba.njit(fastmath=True)
    def kernel(x, größe):
        x[1:] = x[:-1] * größe
        print(x[0])
        return np.exp(x).sum() / table[len(x) % 5]

    signature = (numba.float64[::1], numba.float64)
    kernel.compile(signature)
    optimised = kernel.inspect_llvm(signature)
    assert "x double>" in optimised
    assert_round_trip(optimised)
    assert_round_trip(extract(kernel, signature).ir)


def test_operands_are_the_objects_that_they_name():
    module = parse_module(EVERYTHING)
    function = module.functions['π "']
    phi, call = function.blocks[1].instructions[:2]
    assert phi.operands[1] is call
    assert call.callee is function
    assert function.blocks[2].terminator.operands[0] is constant(DOUBLE, -0.0)
    assert module.variables["table"].initialiser.symbols == (function, module.variables["0"])


@pytest.mark.parametrize("name", ["x", "0", 'a"b\\', "new\nline; }", "π", "a\0b", "é" * 2000])
def test_any_local_name_prints_and_is_made_unique(name):
    module = parse_module("define i8 @f(i8 %a, i8 %b) { %c = add i8 %a, %b ret i8 %c }")
    function = module.functions["f"]
    for local in (*function.arguments, function.entry, function.entry.instructions[0]):
        local.name = name
    assert_round_trip(print_module(module))


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("%y = frobnicate i8 %x", "expected an instruction"),
        ("%y = add i8 %x, %z", "%z is not defined"),
        ("%y = add i16 %x, 1", "%x has type i8, not i16"),
        ("%x = add i8 1, 1", "%x is defined twice"),
        ("%y = fadd float 0.1, 1.0", "not exactly a float"),
        ("br label %nowhere", "%nowhere is not defined"),
        ("call void @g()", "@g is not defined"),
        ("call fastcc void @f(i8 1)", "calling convention"),
        ("invoke void @f(i8 1)", "not supported"),
        ("next:", "expected a terminator"),
        ("%y = alloca " + "[1 x " * 5000, "levels deep"),
    ],
    ids=lambda text: text[:24],
)
def test_errors_name_their_line(line, problem):
    with pytest.raises(IRSyntaxError, match=problem) as caught:
        parse_module(
            f"; comment\ndefine void @f(i8 %x) {{\nentry: fence acquire\n{line}\nret void\n}}"
        )
    assert caught.value.line == 4


def test_damaged_text_raises_only_our_errors():
    rng, words, refused = random.Random(0), re.findall(r"[\w%@!.]+|\S|\s+", EVERYTHING), 0
    for _ in range(500):
        damaged, at = list(words), rng.randrange(len(words))
        damaged[at : rng.choice([at, at + 1, at + 1, len(words)])] = [rng.choice(words)]
        try:
            module = parse_module("".join(damaged))
            print_module(module)
            verify_module(module)
        except (IRSyntaxError, InvalidIRError):
            refused += 1
    assert refused > 250
