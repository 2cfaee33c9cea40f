"""The hidden parameters of a derived function, and how it gives up when memory runs out.

A function that fails stores a status in its `failure` cell, releases what it owns and returns; so
does its caller. The checks go in last, so that they do not disturb the control flow that synthesis
reverses.
"""

import functools
from collections.abc import Collection
from dataclasses import dataclass, field

from revertase_passes.analysis.calls import Calls
from revertase_passes.analysis.ownership import Ownership, Release
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I32, I64, PTR, VOID, struct
from revertase_passes.ir.values import (
    Argument,
    Block,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    zero,
)
from revertase_passes.request import FAIL, NO_SHADOW_MEMORY, OUT_OF_MEMORY
from revertase_passes.synthesis.unwinding import branches_that_raise, release, unwind
from revertase_passes.utils.cfg_edits import split_block

FAILURE_CELL = struct((I32, PTR))  # a status, and what a custom rule raised
_TAPE_PREFIXES = ("revertase.tape.", "revertase_tape_")


def exception_in(builder: Builder, failure: Value) -> Value:
    return builder.offset(failure, constant(I64, FAILURE_CELL.offsets[1]), "exception")


@dataclass
class Frame:
    module: Module
    function: Function
    failure: Argument = field(default_factory=lambda: Argument(PTR, "failure"))
    tape: Argument = field(default_factory=lambda: Argument(PTR, "tape"))
    _allocations: list[Instruction] = field(default_factory=list)
    _calls: list[Instruction] = field(default_factory=list)

    def allocation(self, call: Instruction) -> Instruction:
        """Note a call that returns null, or a status other than zero, when memory runs out."""
        self._allocations.append(call)
        return call

    def derived_call(self, call: Instruction) -> Instruction:
        """Note a call that is passed the failure cell."""
        self._calls.append(call)
        return call

    def from_tape(
        self, builder: Builder, size: Value, name: str, tape: Value | None = None
    ) -> Instruction:
        function = intrinsics.tape_function(self.module, intrinsics.TAPE_ALLOC)
        size = builder.cast("zext", size, I64)
        return self.allocation(builder.call(function, (tape or self.tape, size), name))

    def keep(self, builder: Builder, held: Value, how: str = intrinsics.TAPE_KEEP) -> None:
        """Keep a handle, or adopt a tape, until this tape closes."""
        self.allocation(builder.call(intrinsics.tape_function(self.module, how), (self.tape, held)))

    def insert_checks(self, calls: Calls | None = None, is_unwound: bool = False) -> None:
        """Given `calls`, which tells what counts references, it releases its own on any error.

        If it `is_unwound`, the kernel's own exceptions do that already.
        """
        statuses: dict[Instruction, int | None] = dict.fromkeys(self._calls)
        for call in (each for each in self.function.instructions() if each.calls(FAIL)):
            call.opcode, call.callee, call.call, call.align = "store", None, None, I32.align
            call.operands.append(self.failure)
            statuses[call] = None
        for call in self._allocations:
            is_of_tape = call.calls(*_TAPE_PREFIXES)
            statuses[call] = OUT_OF_MEMORY if is_of_tape else NO_SHADOW_MEMORY
        rules = dict.fromkeys(
            each
            for each in self.function.instructions()
            if each not in statuses and self._is_rule(each)
        )
        statuses |= dict.fromkeys(rules, OUT_OF_MEMORY)
        owned = self._unwind(statuses, calls, is_unwound) if calls else {}
        exit_for = functools.cache(self._exit)
        for block in list(self.function.blocks) if statuses else ():
            for position, call in reversed(list(enumerate(block.instructions))):
                if call in statuses and (owned.get(call) or call not in rules):
                    exit = exit_for(statuses[call], owned.get(call, ()))
                    self._check(block, position, exit, statuses[call] is None, call in rules)

    def _unwind(
        self, points: Collection[Instruction], calls: Calls, is_unwound: bool
    ) -> dict[Instruction, tuple[Release, ...]]:
        """Release on the kernel's own exceptions. Returns what to release if a point fails."""
        branches = [] if is_unwound else branches_that_raise(self.function)
        if not (points or branches):
            return {}
        record = [each for each in self.function.arguments if each.name == "record"]
        ownership = Ownership({*points, *branches}, self.function, calls, record)
        unwind(self.module, self.function, calls, branches, ownership)
        return {point: ownership.releases(point) for point in points}

    def _is_rule(self, call: Instruction) -> bool:
        """Its status goes the way of any exception, on which only the entry releases anything."""
        is_defined = isinstance(call.callee, Function) and not call.callee.is_declaration
        takes_tape = self.tape in call.operands and self.failure not in call.operands
        return is_defined and takes_tape and call.type is I32

    def _exit(self, status: int | None, releases: tuple[Release, ...]) -> Block:
        builder = Builder(self.function.add_block("out.of.memory" if status else "failed"))
        if status:
            builder.store(constant(I32, status), self.failure)
        release(self.module, builder, releases)
        builder.ret(None if self.function.result is VOID else zero(self.function.result))
        return builder.block

    def _check(
        self, block: Block, position: int, exit: Block, reads_cell: bool, is_rule: bool
    ) -> None:
        outcome = block.instructions[position]
        rest = split_block(self.function, block, position + 1)
        block.instructions.pop()
        builder = Builder(block)
        if reads_cell:
            has_failed = builder.icmp("ne", builder.load(I32, self.failure), zero(I32))
        elif is_rule:
            has_failed = builder.icmp("eq", outcome, constant(I32, OUT_OF_MEMORY))
        else:
            predicate = "eq" if outcome.type is PTR else "ne"
            has_failed = builder.icmp(predicate, outcome, zero(outcome.type))
        builder.branch(has_failed, exit, rest)
