"""Allocate the shadow of each allocation: zeroed, and alive for as long as a sweep may use it.

In forward mode a shadow lives and dies like its primal. In reverse mode it lives until the tape
closes: as a block of the tape where possible, otherwise as a real allocation that the tape keeps.
"""

from revertase_passes.activity.shadowed import Shadowed
from revertase_passes.analysis.program import Program
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import REUSE_ENTRIES, REUSE_ENTRY_SIZE
from revertase_passes.ir.types import I64, PTR
from revertase_passes.ir.values import Function, Instruction, Value, i64, zero
from revertase_passes.marks.checkpoints import TAKE_SHADOW, call_runtime
from revertase_passes.request import Mode, Role
from revertase_passes.synthesis.frames import Frame


class ShadowAllocator:
    """Each method takes a primal allocation, and returns its shadow in each lane."""

    def __init__(self, frame: Frame, shadowed: Shadowed) -> None:
        self.frame = frame
        self._shadowed = shadowed
        self._request = shadowed.program.request
        self._lanes = range(self._request.width)
        self._is_forward = self._request.mode is Mode.FORWARD
        self._is_untaped = frame.function in shadowed.program.untaped
        self._has_reverse = not (self._is_forward or self._is_untaped)

    def slot(self, builder: Builder, slot: Instruction) -> list[Value]:
        count = builder.cast("zext", slot.operands[0], I64) if slot.operands else i64(1)
        size, name = builder.mul(count, i64(slot.element.size)), f"{slot.name}.shadow"
        if self._has_reverse:  # the reverse sweep runs after this frame is gone
            return [self._zeroed_block(builder, size, name) for _ in self._lanes]
        lanes = [builder.emit(slot.copy()) for _ in self._lanes]
        for lane in lanes:
            lane.name = name
            intrinsics.clear(self.frame.module, builder, lane, size)
        return list(lanes)

    def heap(self, builder: Builder, call: Instruction) -> list[Value]:
        size = _granted(builder, call, self._shadowed.program.calls.allocated_size(call))
        if not self._shadowed.interleaved_type(call):
            return [self._heap_block(builder, call, size) for _ in self._lanes]
        whole = self._heap_block(builder, call, builder.mul(size, i64(len(self._lanes))))
        return [whole, *(zero(PTR) for _ in self._lanes[1:])]

    def pooled(self, builder: Builder, call: Instruction) -> list[Value]:
        module, lanes = self.frame.module, list[Value]()
        for lane in self._lanes:
            shadow = call_runtime(module, builder, TAKE_SHADOW, *call.operands[1:], call, lane)
            lanes.append(self.with_tape(shadow))
        return lanes

    def with_tape(self, call: Instruction) -> Instruction:
        """For a call that was made before there was a tape to pass, and fails if that is full."""
        call.operands[0] = self.frame.tape
        return self.frame.allocation(call)

    def tape_block(self, builder: Builder, call: Instruction) -> list[Value]:
        """The code is itself a derivative, and this is a block of its tape."""
        size, name = _granted(builder, call, call.operands[1]), f"{call.name}.shadow"
        tape = None if self._has_reverse else call.operands[0]
        if self._is_forward and self._shadowed.fills_its_own_tangents(call):
            return [self.frame.from_tape(builder, size, name, tape) for _ in self._lanes]
        return [self._zeroed_block(builder, size, name, tape) for _ in self._lanes]

    def _heap_block(self, builder: Builder, call: Instruction, size: Value) -> Value:
        name = f"{call.name}.shadow"
        if self._shadowed.is_counted(call):
            return self._counted_block(builder, call, size, name)
        if self._is_untaped and not self._shadowed.holds_pointers(call):
            return zero(PTR)  # no adjoint will reach it
        if call in self._shadowed.recycled:
            return self._recycled_block(builder, call, size, name)
        return self._zeroed_block(builder, size, name)

    def _zeroed_block(
        self, builder: Builder, size: Value, name: str, tape: Value | None = None
    ) -> Value:
        block = self.frame.from_tape(builder, size, name, tape)
        intrinsics.clear(self.frame.module, builder, block, size)
        return block

    def _recycled_block(self, builder: Builder, call: Instruction, size: Value, name: str) -> Value:
        frame, room = self.frame, i64(REUSE_ENTRIES * REUSE_ENTRY_SIZE)
        cache = self._zeroed_block(Builder(frame.function.entry, 0), room, "cache")
        reuse = intrinsics.tape_function(frame.module, intrinsics.TAPE_REUSE)
        key = zero(PTR) if self._shadowed.recycled[call] else call
        return frame.allocation(builder.call(reuse, (frame.tape, size, key, cache), name))

    def _counted_block(self, builder: Builder, call: Instruction, size: Value, name: str) -> Value:
        assert isinstance(call.callee, Function)
        frame, externals = self.frame, self._request.externals
        payload = payload_function(self._shadowed.program)
        arguments = list(call.operands)
        arguments[externals[call.callee.name].size] = size
        handle = frame.allocation(builder.call(call.callee, arguments, name))
        intrinsics.clear(frame.module, builder, builder.call(payload, (handle,)), size)
        if self._has_reverse:
            frame.keep(builder, handle)
        return handle


def payload_function(program: Program) -> Function:
    externals = program.request.externals
    name = next(name for name, each in externals.items() if each.role is Role.PAYLOAD)
    return program.module.declare(name, PTR, (PTR,))


def _granted(builder: Builder, call: Instruction, size: Value) -> Value:
    """Nothing if the primal allocation failed, so that the kernel's own error is raised."""
    return builder.select(builder.icmp("eq", call, zero(PTR)), zero(size.type), size)
