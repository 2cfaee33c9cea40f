"""Forward mode: compute each active value's tangent beside it, and keep shadows up to date.

Needs shadows. Afterwards each function also takes the tangents of its active arguments.
"""

from revertase_passes.activity.infinities import possibly_infinite
from revertase_passes.activity.precision import has_order, plain_reductions
from revertase_passes.analysis.calls import Call
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import reverse_postorder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.patterns import is_undefined
from revertase_passes.ir.types import Type
from revertase_passes.ir.values import Argument, Function, Instruction, Value, constant, undef, zero
from revertase_passes.rules.expressions import ORDERED_SUM_FLAGS, Emitter, Linear
from revertase_passes.synthesis.dependences import union
from revertase_passes.synthesis.shadows import Shadows
from revertase_passes.synthesis.untyped_memory import is_repeated_whole, push_tangents, shadow_runs


def synthesise_tangents(shadows: Shadows) -> None:
    synthesis = _Tangents(shadows)
    for function in shadows.program.functions:
        synthesis.extend_signature(function)
    for function in shadows.program.functions:
        synthesis.rewrite(function)


class _Tangents:
    def __init__(self, shadows: Shadows) -> None:
        self._shadows = shadows
        self._activity = shadows.activity
        self._program = shadows.program
        self._module = shadows.program.module
        self._infinite = possibly_infinite(shadows.activity)
        self._has_sets = self._program.request.finds_dependences
        self._tangents: dict[Value, list[Value]] = {}
        self._reductions: set[Instruction] = set()

    def extend_signature(self, function: Function) -> None:
        for primal in self._activity.active_arguments(function.arguments):
            type, name = self._activity.values[primal], f"{primal.name}.tangent"
            lanes = [Argument(type, name) for _ in range(self._shadows.width)]
            self._tangents[primal] = list(lanes)
            function.arguments += lanes

    def rewrite(self, function: Function) -> None:
        phis: list[tuple[Instruction, int, Instruction]] = []
        self._reductions = plain_reductions(function, self._activity)
        for block in reverse_postorder(function):
            if block in self._program.raising:
                continue
            originals, block.instructions = block.instructions, []
            for primal in originals:
                block.append(primal)
                builder = Builder(block, metadata=location_of_copy(primal))
                if primal.callee in self._shadows.frames:
                    self._pass_tangents(primal)
                elif primal in self._activity.effects:
                    self._write(builder, primal)
                elif primal in self._activity.values and primal.opcode == "phi":
                    type, name = self._activity.values[primal], f"{primal.name}.tangent"
                    for lane in range(self._shadows.width):
                        phi = block.append(
                            Instruction("phi", type, (), name, targets=primal.targets)
                        )
                        self._tangents.setdefault(primal, []).append(phi)
                        phis.append((primal, lane, phi))
                    if (width := self._shadows.width) > 1:
                        # Ahead of its lanes, LLVM would pack the primal in place of one of them.
                        block.instructions.append(block.instructions.pop(-1 - width))
                elif primal in self._activity.values:
                    self._tangents[primal] = self._compute(builder, primal)
        for primal, lane, phi in phis:
            # What is undefined on a path stays so, or the tangent of a sum would not look like one.
            phi.operands = [
                undef(phi.type) if is_undefined(each) else self._of(each, phi.type)[lane]
                for each in primal.operands
            ]

    def _of(self, value: Value, type: Type) -> list[Value]:
        return self._tangents.get(value) or [zero(type)] * self._shadows.width

    def _pass_tangents(self, call: Instruction) -> None:
        assert isinstance(call.callee, Function)
        for argument, operand in list(zip(call.callee.arguments, call.operands, strict=False)):
            if argument in self._activity.values:
                call.operands += self._of(operand, self._activity.values[argument])

    def _compute(self, builder: Builder, primal: Instruction) -> list[Value]:
        type, operands, name = (
            self._activity.values[primal],
            primal.operands,
            f"{primal.name}.tangent",
        )
        if primal.opcode == "load":
            return [
                builder.load(type, at, name, primal.align) for at in self._shadows.of(operands[0])
            ]
        if primal.opcode == "select":
            arms = zip(self._of(operands[1], type), self._of(operands[2], type), strict=True)
            return [builder.select(operands[0], *pair, name) for pair in arms]
        rule, emitter = self._program.calls.rule(primal), Emitter(self._module, builder)
        assert rule is not None
        if has_order(primal) and primal not in self._reductions:
            emitter.sum_flags = ORDERED_SUM_FLAGS
        tangents = {
            position: Linear(emitter, self._tangents[operand], operand in self._infinite)
            for position, operand in enumerate(operands)
            if rule.depends_on(position) and operand in self._tangents
        }
        if self._has_sets:
            return [union(self._module, builder, [d.lanes[0] for d in tangents.values()], type)]
        return rule.push(primal, tangents, type).lanes

    def _write(self, builder: Builder, primal: Instruction) -> None:
        kind, operands = self._program.calls.kind(primal), primal.operands
        if kind is None:
            value, address = operands
            for tangent, at in zip(
                self._of(value, value.type), self._shadows.of(address), strict=True
            ):
                builder.store(tangent, at, primal.align)
        elif kind is Call.CUSTOM:
            derivative = self._module.functions[
                self._program.calls.custom_rule(primal).derivative or ""
            ]
            primal.operands += self._shadows.companions(primal, lambda v: self._of(v, v.type))
            primal.callee, primal.call = derivative, None
        elif kind is Call.ACCUMULATE:
            address, value = operands
            for tangent, at in zip(self._tangents[value], self._shadows.of(address), strict=True):
                if self._has_sets:
                    both = builder.load(tangent.type, at, align=1), tangent
                    builder.store(union(self._module, builder, both, tangent.type), at, 1)
                else:
                    intrinsics.accumulate(self._module, builder, at, tangent)
        elif not is_repeated_whole(primal, self._shadows.shadowed):
            has_source = kind is Call.COPY and self._activity.points_to_active(operands[1])
            targets, factor = self._shadows.blocks(operands[0])
            size = builder.mul(operands[2], constant(operands[2].type, factor))
            for run in shadow_runs(primal, self._shadows.shadowed):
                for lane, to in enumerate(targets):
                    source = self._shadows.of(operands[1])[lane] if has_source else None
                    push_tangents(self._module, builder, run, to, source, size)
