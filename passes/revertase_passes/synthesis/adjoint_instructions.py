"""The adjoint of each instruction in a block, last first."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from revertase_passes.analysis.calls import Call
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import FLOAT
from revertase_passes.ir.values import Block, Instruction, Value, constant, zero
from revertase_passes.rules.expressions import Emitter, Linear
from revertase_passes.synthesis.adjoint_values import AdjointValues
from revertase_passes.synthesis.shadows import Shadows
from revertase_passes.synthesis.untyped_memory import pull_adjoints, shadow_runs

# These hand an adjoint on in whatever type it has.
_WITHOUT_SLOPE = ("fadd", "fsub", "fneg", "select", "fpext", "fptrunc")


@dataclass
class _Cleared:
    """The latest store's adjoint, while only accumulations have followed it."""

    address: Value
    adjoint: list[Value]
    stores: list[Instruction]


class BlockAdjoint:
    def __init__(
        self,
        shadows: Shadows,
        infinite: Container[object],
        adjoints: AdjointValues,
        builder: Builder,
        recall: Callable[[Value], Value],
    ) -> None:
        self._shadows = shadows
        self._activity = shadows.activity
        self._calls = shadows.program.calls
        self._module = shadows.program.module
        self._infinite = infinite
        self._adjoints = adjoints
        self._builder = builder
        self._recall = recall
        self._cleared: _Cleared | None = None
        self._undone: set[Instruction] = set()

    def reverse(self, block: Block, reverse_call: Callable[[Instruction], None]) -> None:
        for primal in filter(self._shadows.shadowed.has_adjoint, reversed(block.instructions)):
            self._builder.metadata = location_of_copy(primal)
            kind = self._calls.kind(primal)
            if primal.opcode == "load":
                self._load(primal)
            elif primal.opcode == "store":
                self._store(primal)
            elif primal in self._activity.values:
                if primal.opcode != "phi":
                    self._apply_rule(primal)
            else:
                self._cleared = None
                if kind is Call.ACCUMULATE:
                    self._accumulation(primal)
                elif kind in (Call.COPY, Call.FILL):
                    self._untyped(primal, kind)
                elif kind is Call.ALLOCATE:
                    self._allocation(primal)
                else:
                    reverse_call(primal)
        target = self._builder.block
        target.remove(self._undone)

    def _addresses(self, pointer: Value) -> list[Value]:
        return [self._recall(lane) for lane in self._shadows.of(pointer)]

    def _apply_rule(self, primal: Instruction) -> None:
        rule = self._shadows.rules.get(primal) or self._calls.rule(primal)
        types = self._activity.values
        assert rule is not None
        emitter = Emitter(self._module, self._builder, self._recall)
        if FLOAT in self._shadows.carried and primal.opcode in _WITHOUT_SLOPE:
            lanes = self._adjoints.take(self._builder, primal)
            types = {each: lanes[0].type for each in primal.operands if each in types}
        else:
            lanes = self._adjoints.take(self._builder, primal, types[primal])
        adjoint = Linear(emitter, lanes, primal in self._infinite)
        for operand, share in rule.pull(primal, adjoint, types):
            self._adjoints.add(self._builder, operand, share.lanes)

    def _load(self, load: Instruction) -> None:
        adjoint = self._adjoints.take(self._builder, load, self._activity.values[load])
        cleared = self._cleared
        if cleared and cleared.address is load.operands[0] and cleared.adjoint == adjoint:
            # This is `y[i] += ...`, which leaves the adjoint of `y[i]` as it was.
            self._undone.update(cleared.stores)
            self._cleared = None
            return
        for address, amount in zip(self._addresses(load.operands[0]), adjoint, strict=True):
            intrinsics.accumulate(self._module, self._builder, address, amount)

    def _store(self, store: Instruction) -> None:
        value, pointer = store.operands
        builder, addresses = self._builder, self._addresses(pointer)
        type = self._activity.values.get(value, value.type)
        adjoint: list[Value] = []
        if value in self._activity.values:
            adjoint = [
                builder.load(type, at, f"{value.name}.adjoint", store.align) for at in addresses
            ]
            self._adjoints.add(builder, value, adjoint)
        stores = [builder.store(zero(type), at, store.align) for at in addresses]
        self._cleared = _Cleared(pointer, adjoint, stores)

    def _accumulation(self, call: Instruction) -> None:
        pointer, amount = call.operands
        adjoint = [self._builder.load(amount.type, at, align=1) for at in self._addresses(pointer)]
        self._adjoints.add(self._builder, amount, list(adjoint))

    def _blocks(self, pointer: Value, size: Value) -> tuple[list[Value], Value]:
        blocks, factor = self._shadows.blocks(pointer)
        whole = self._builder.mul(self._recall(size), constant(size.type, factor))
        return [self._recall(each) for each in blocks], whole

    def _allocation(self, call: Instruction) -> None:
        blocks, size = self._blocks(call, self._calls.allocated_size(call))
        for each in blocks:
            intrinsics.clear(self._module, self._builder, each, size)

    def _untyped(self, call: Instruction, kind: Call) -> None:
        targets, size = self._blocks(call.operands[0], call.operands[2])
        has_source = kind is Call.COPY and self._activity.points_to_active(call.operands[1])
        for run in shadow_runs(call, self._shadows.shadowed):
            for lane, to in enumerate(targets):
                source = self._addresses(call.operands[1])[lane] if has_source else None
                pull_adjoints(self._module, self._builder, run, to, source, size)
