"""What a rule is: one linear map per operand, each its own transpose, so it serves both modes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from revertase_passes.ir.values import Instruction
from revertase_passes.rules.expressions import Linear, Primal

# Called with (d, r, *operands): the incoming derivative, the primal result and the operands.
LinearMap = Callable[..., Linear]


@dataclass(frozen=True)
class Rule:
    """Operands past the end of `maps`, or with None there, have derivative 0."""

    maps: tuple[LinearMap | None, ...]
    singular: bool = False  # whether a slope can be infinite where the operands are finite
    cheap: bool = False  # whether repeating the operation costs less than taping its result
    writes: tuple[int, ...] = ()  # pointer operands through which it stores integers

    def depends_on(self, position: int) -> bool:
        return position < len(self.maps) and self.maps[position] is not None

    def apply(self, position: int, instruction: Instruction, derivative: Linear) -> Linear:
        """Map `derivative` between the result and the operand at `position`, either way."""
        linear_map = self.maps[position]
        assert linear_map is not None
        emitter = derivative.emitter
        values = (instruction, *instruction.operands)
        return linear_map(derivative, *(Primal(emitter, v, is_fetched=False) for v in values))


def cheap(*maps: LinearMap | None) -> Rule:
    return Rule(maps, cheap=True)


def smooth(*maps: LinearMap | None) -> Rule:
    return Rule(maps)


def singular(*maps: LinearMap | None) -> Rule:
    return Rule(maps, singular=True)


def same(d: Linear, *_: Primal) -> Linear:
    return d
