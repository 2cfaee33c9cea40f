"""A rule is one linear map per operand, each its own transpose, so it serves both modes."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import Type
from revertase_passes.ir.values import Block, Instruction, Module, Value, undef
from revertase_passes.rules.expressions import Emitter, Linear, Primal

# Called with (d, r, *operands): the incoming derivative, the primal result and the operands.
LinearMap = Callable[..., Linear]


@dataclass(frozen=True)
class Rule:
    """Operands past the end of `maps`, or with None there, have derivative 0."""

    maps: tuple[LinearMap | None, ...]
    singular: bool = False  # whether a slope can be infinite where the operands are finite
    cheap: bool = False  # whether repeating the operation costs less than taping its result
    writes: tuple[int, ...] = ()  # pointer operands through which it stores integers
    shared: LinearMap | None = None  # a factor of every map, applied once on the result's side

    def depends_on(self, position: int) -> bool:
        return position < len(self.maps) and self.maps[position] is not None

    def push(self, instruction: Instruction, tangents: Mapping[int, Linear], type: Type) -> Linear:
        """The result's tangent, from those of the active operands at these positions."""
        terms = [_apply(self.maps[i], instruction, d).to(type) for i, d in tangents.items()]
        return _apply(self.shared, instruction, reduce(operator.add, terms))

    def pull(
        self, instruction: Instruction, adjoint: Linear, active: Mapping[Value, Type]
    ) -> list[tuple[Value, Linear]]:
        """Each active operand, and its share of the result's adjoint."""
        adjoint = _apply(self.shared, instruction, adjoint)
        return [
            (operand, _apply(self.maps[position], instruction, adjoint).to(active[operand]))
            for position, operand in enumerate(instruction.operands)
            if operand in active and self.depends_on(position)
        ]

    def primals_used(self, instruction: Instruction, active: Mapping[Value, Type]) -> list[Value]:
        """The values that `pull` would fetch, by a dry run."""
        used: list[Value] = []

        def fetch(value: Value) -> Value:
            used.append(value)
            return value

        scratch = Emitter(Module(), Builder(Block()), fetch)
        self.pull(instruction, Linear(scratch, [undef(active[instruction])], False), active)
        return used


def _apply(linear_map: LinearMap | None, instruction: Instruction, derivative: Linear) -> Linear:
    values = (instruction, *instruction.operands)
    primals = (Primal(derivative.emitter, each, is_fetched=False) for each in values)
    return linear_map(derivative, *primals) if linear_map else derivative


def cheap(*maps: LinearMap | None) -> Rule:
    return Rule(maps, cheap=True)


def smooth(*maps: LinearMap | None) -> Rule:
    return Rule(maps)


def singular(*maps: LinearMap | None) -> Rule:
    return Rule(maps, singular=True)


def of_slopes(*slopes: Callable[..., Primal]) -> Rule:
    """Each is called with the result and the operands, and may be infinite."""
    return singular(*(partial(_times_slope, each) for each in slopes))


def _times_slope(slope: Callable[..., Primal], d: Linear, *primals: Primal) -> Linear:
    return d * slope(*primals)


def same(d: Linear, *_: Primal) -> Linear:
    return d
