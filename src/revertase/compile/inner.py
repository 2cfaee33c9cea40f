"""The derivatives within a program, and their exchange for versions that are checkpointed.

An inner derivative is compiled before anyone knows the mode around it, and only forward mode can
differentiate a replay. So it is taped in full at first.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

import llvmlite.binding as llvm

from revertase.request.facts import Facts
from revertase.target.extraction import Program
from revertase_passes.ir.intrinsics import TAPE_OPEN
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.marks.checkpoints import ITERATE

INNER: dict[str, Facts] = {}  # by the name of a version that is only differentiated again

_DEFINITION = re.compile(r'^define [^@\n]*@"?(revertase\.[^"(\n]+)"?\(', re.M)


def derivatives_within(program: Program) -> list[str]:
    return [name for name in _DEFINITION.findall(program.ir) if name in INNER] if INNER else []


def tapes_within(program: Program) -> list[str]:
    """The names of its inner derivatives, if any has a tape."""
    return derivatives_within(program) if TAPE_OPEN in program.declarations else []


def is_marked(facts: Facts) -> bool:
    """Whether the user has asked for a checkpoint that a derivative of this would honour."""
    pending = [facts]
    for each in pending:  # grows meanwhile
        if each.binding.call.mode.is_forward:
            pending += map(INNER.__getitem__, tapes_within(each.program))
        elif ITERATE in each.program.ir:
            return True
    return False


def with_exchanged(program: Program, texts: Mapping[str, str]) -> Program:
    """`texts` has the IR that defines each name anew, with its reverse sweep if it is split."""
    own = parse_module(program.ir)
    names = [each for name in texts for each in (name, f"{name}.reverse") if each in own.functions]
    for function in map(own.functions.__getitem__, names):
        function.blocks, function.linkage, function.metadata = [], "", {}
    module = llvm.parse_assembly(print_module(own))
    for text in texts.values():
        module.link_in(llvm.parse_assembly(text))
    for function in module.functions:
        if not function.is_declaration and function.name != program.entry:
            function.linkage = "internal"
    declared = tuple(each.name for each in module.functions if each.is_declaration)
    return replace(program, ir=str(module), declarations=declared)
