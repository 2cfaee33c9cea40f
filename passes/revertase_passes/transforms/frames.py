"""The hidden parameters of a derived function, and how it gives up when memory runs out.

A function that fails stores a status in its `failure` cell and returns at once; so does its caller.
The checks go in last, so that they do not disturb the control flow that synthesis reverses.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.locations import LOCATION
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
from revertase_passes.request import NO_SHADOW_MEMORY, OUT_OF_MEMORY
from revertase_passes.transforms.cfg_edits import split_block

FAILURE_CELL = struct((I32, PTR))  # a status, and what a custom rule raised
_TAPE_PREFIXES = ("revertase.tape.", "revertase_tape_")


def exception_in(builder: Builder, failure: Value) -> Value:
    return builder.offset(failure, constant(I64, FAILURE_CELL.offsets[1]), "exception")


def location_of_copy(instruction: Instruction) -> dict[str, str]:
    """The metadata that an instruction passes on to those derived from it."""
    node = instruction.metadata.get(LOCATION)
    return {LOCATION: node} if node else {}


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

    def insert_checks(self) -> None:
        if not self._allocations and not self._calls:
            return
        failed = self.function.add_block("failed")
        Builder(failed).ret(None if self.function.result is VOID else zero(self.function.result))
        exits = dict.fromkeys(self._calls, failed)
        by_status: dict[int, Block] = {}
        for call in self._allocations:
            is_of_tape = (call.callee_name or "").startswith(_TAPE_PREFIXES)
            status = OUT_OF_MEMORY if is_of_tape else NO_SHADOW_MEMORY
            if status not in by_status:
                by_status[status] = self.function.add_block("out.of.memory")
                Builder(by_status[status]).store(constant(I32, status), self.failure)
                Builder(by_status[status]).jump(failed)
            exits[call] = by_status[status]
        for block in list(self.function.blocks):
            for position, call in reversed(list(enumerate(block.instructions))):
                if call in exits:
                    self._check(block, position, exits[call], exits[call] is failed)

    def _check(self, block: Block, position: int, exit: Block, reads_cell: bool) -> None:
        outcome = block.instructions[position]
        rest = split_block(self.function, block, position + 1)
        block.instructions.pop()
        builder = Builder(block)
        if reads_cell:
            outcome = builder.load(I32, self.failure)
        has_failed = builder.icmp(
            "eq" if outcome.type is PTR else "ne", outcome, zero(outcome.type)
        )
        builder.branch(has_failed, exit, rest)
