"""`revertase opt` runs named passes on a file of LLVM IR.

Every error is one line. No output is written unless every pass succeeds.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import llvmlite.binding as llvm

from revertase.cli.usage import CommandError, Commands, UsageError, names
from revertase.report.text import purpose_of
from revertase_passes.errors import InvalidIRError, IRSyntaxError, NoRuleError, PassError
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.verifier import verify_module
from revertase_passes.passes import PASSES
from revertase_passes.pipeline import Stage, run_passes
from revertase_passes.request import Mode, Request
from revertase_passes.request_file import RequestError, read_request
from revertase_passes.request_from_names import request_from_names


def add_commands(commands: Commands) -> None:
    summary = "Run passes on a file of LLVM IR. Analyses print their results as comments."
    opt = commands.add_parser("opt", help=summary, description=summary)
    opt.set_defaults(run=_command)
    opt.add_argument("file", nargs="?", metavar="FILE.ll", help="the input")
    opt.add_argument("--passes", type=names, default=[], metavar="A,B", help="run these, in order")
    opt.add_argument("-o", "--output", metavar="OUT", help="write here, not to standard output")
    opt.add_argument("--list-passes", action="store_true", help="describe every pass, and stop")
    request = opt.add_argument_group(
        "what to differentiate",
        "With --entry, each pointer parameter is an array of its own: of doubles, unless it is "
        "listed as NAME:float or NAME:int.",
    )
    source = request.add_mutually_exclusive_group()
    source.add_argument("--request", metavar="FILE.json", help="a request that was written to disk")
    source.add_argument("--entry", metavar="NAME", help="a function that returns an i32 status")
    request.add_argument("--active", type=names, metavar="A,B", help="its active parameters")
    request.add_argument("--const", type=names, metavar="A,B", help="types of other parameters")
    request.add_argument("--mode", choices=[mode.value for mode in Mode], help="default: reverse")
    request.add_argument("--width", type=int, metavar="N", help="lanes in a batch; default: 1")
    request.add_argument(
        "--vector-bits", type=int, choices=(128, 256, 512), help="for `vectorise`; default: 256"
    )


def _command(options: argparse.Namespace) -> int:
    if options.list_passes:
        width = max(map(len, PASSES))
        print(*(f"{name:{width}}  {purpose_of(name)}" for name in PASSES), sep="\n")
        return 0
    _check_usage(options)
    try:
        output = _run(options)
        if options.output is None:
            sys.stdout.write(output)
        else:
            Path(options.output).write_text(output, encoding="utf-8")
    except (UnicodeDecodeError, PassError) as error:
        raise CommandError(" ".join(_describe(error, options.file).splitlines())) from None
    return 0


def _check_usage(options: argparse.Namespace) -> None:
    if options.file is None:
        raise UsageError("name a file of LLVM IR, or use --list-passes")
    for name in options.passes:
        if name not in PASSES:
            raise UsageError(f"there is no pass {name!r}; --list-passes names them all")
    for option in ("active", "const", "mode", "width", "vector_bits"):
        if options.entry is None and getattr(options, option) is not None:
            raise UsageError(f"--{option.replace('_', '-')} needs --entry")


def _run(options: argparse.Namespace) -> str:
    ir = Path(options.file).read_text(encoding="utf-8-sig")
    _verify(ir)
    comments: list[str] = []

    def collect_notes(stage: Stage) -> None:
        if stage.notes:
            lines = [f"{stage.name}:", *str(stage.notes).splitlines()]
            comments.extend(f"; {line}".rstrip() + "\n" for line in lines)
            comments.append("\n")

    result = run_passes(ir, options.passes, _request(options, ir), collect_notes)
    return "".join(comments) + result


def _verify(ir: str) -> None:
    """Ours first, for its line numbers; then LLVM's, which also checks what we keep as text."""
    verify_module(parse_module(ir))
    try:
        llvm.parse_assembly(ir, context=llvm.create_context()).verify()
    except RuntimeError as error:
        lines = str(error).replace("<string>:", "line ").splitlines()
        reason = next((line for line in lines if line != "LLVM IR parsing error"), "")
        raise InvalidIRError(f"LLVM rejects it: {reason}") from None


def _request(options: argparse.Namespace, ir: str) -> Request | None:
    if options.request is not None:
        return read_request(options.request, ir)
    if options.entry is None:
        return None
    mode, width = Mode(options.mode or "reverse"), 1 if options.width is None else options.width
    entry = options.entry.removeprefix("@")
    request = request_from_names(ir, entry, options.active or (), options.const or (), mode, width)
    bits = options.vector_bits or 256
    return replace(request, vector_bits=bits) if "vectorise" in options.passes else request


def _describe(error: Exception, file: str) -> str:
    if isinstance(error, UnicodeDecodeError):
        return f"{file} is not text in UTF-8; convert bitcode with llvm-dis first"
    if isinstance(error, IRSyntaxError):
        return f"{file}: {error}"
    if isinstance(error, InvalidIRError):
        return f"{file} is not valid IR: {error}"
    if isinstance(error, NoRuleError) and error.location is not None:
        return f"{error.location}: {error}"
    return str(error) if isinstance(error, RequestError) else f"{file}: {error}"
