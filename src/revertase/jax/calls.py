"""What one use of the primitive computes: a kernel, or a derivative of any order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from revertase.bridges.pure import Positions, Pure

Result = tuple[tuple[int, ...], np.dtype[Any]]


@dataclass(frozen=True)
class Origin:
    """What a kernel's derivatives inherit from it."""

    kernel: str
    rules: tuple[str, ...]  # the custom rules at the time
    is_random: bool  # the generators' state is one more operand, which comes last
    has_declared_shapes: bool


@dataclass(frozen=True, repr=False)
class Call:
    pure: Pure
    identity: str
    results: tuple[Result, ...]
    origin: Origin
    linear: Linear | None = None
    may_keep_gradient: bool = True

    def __repr__(self) -> str:
        return self.pure.name

    @property
    def linear_operands(self) -> range:
        """The tangents or the seeds."""
        count = len(self.pure.inputs)
        return range(len(self.linear.of.pure.inputs) if self.linear else count, count)

    @property
    def float_results(self) -> list[Result]:
        return [self.results[i] for i in self.pure.float_outputs]

    def extended(self, operands: Sequence[Any], extra: Sequence[Any]) -> list[Any]:
        """The operands of one of its derivatives."""
        count = len(self.pure.inputs)
        return [*operands[:count], *extra, *operands[count:]]

    def tangent(self, active: Positions) -> Call:
        linear = Linear(self, active, is_adjoint=False)
        return self._derived(self.pure.tangent(active), active, self.float_results, linear)

    def adjoint(self, active: Positions, operands: Sequence[Any]) -> Call:
        linear = Linear(self, active, is_adjoint=True)
        return self._derived(self.pure.adjoint(active), active, _like(operands, active), linear)

    def value_and_adjoint(self, active: Positions, operands: Sequence[Any]) -> Call:
        results = [*self.results, *_like(operands, active)]
        return self._derived(self.pure.adjoint(active, with_value=True), active, results, None)

    def _derived(
        self, pure: Pure, active: Positions, results: Sequence[Result], linear: Linear | None
    ) -> Call:
        identity = f"{pure.name} {active} {len(results)} {self.identity}"
        return replace(self, pure=pure, identity=identity, results=tuple(results), linear=linear)


@dataclass(frozen=True)
class Linear:
    """A call's tangent and its adjoint are each the transpose of the other."""

    of: Call
    active: Positions
    is_adjoint: bool


def _like(operands: Sequence[Any], positions: Positions) -> list[Result]:
    return [(operands[i].shape, operands[i].dtype) for i in positions]
