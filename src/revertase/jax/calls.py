"""What one use of the primitive computes: a kernel, or a derivative of any order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numba import types

from revertase.bridges.pure import Positions, Pure
from revertase.derivatives.rules.rule import Rule
from revertase.jax.meshes import JaxValue

Result = tuple[tuple[int, ...], np.dtype[Any]]


@dataclass(frozen=True)
class Origin:
    """What a kernel's derivatives inherit from it."""

    kernel: str
    rules: tuple[Rule, ...]  # the custom rules at the time
    is_random: bool  # the generators' state is one more operand, which comes last
    has_declared_shapes: bool


@dataclass(frozen=True, repr=False)
class Call:
    pure: Pure
    identity: str
    results: tuple[Result, ...]
    origin: Origin
    derivation: Derivation | None = None
    may_keep_gradient: bool = True

    def __repr__(self) -> str:
        return self.pure.name

    @property
    def linear_operands(self) -> range:
        """The tangents or the seeds, unless it gives a value as well."""
        count, how = len(self.pure.inputs), self.derivation
        return range(len(how.of.pure.inputs) if how and not how.with_value else count, count)

    @property
    def float_results(self) -> list[Result]:
        return [self.results[i] for i in self.pure.float_outputs]

    def extended(self, operands: Sequence[JaxValue], extra: Sequence[JaxValue]) -> list[Any]:
        """The operands of one of its derivatives."""
        count = len(self.pure.inputs)
        return [*operands[:count], *extra, *operands[count:]]

    def anchored(self) -> Call:
        """See `Pure.anchored`."""
        identity = f"anchored {self.identity}"
        return replace(self, pure=self.pure.anchored, identity=identity, derivation=None)

    def tangent(self, active: Positions) -> Call:
        how = Derivation(self, active, is_adjoint=False, with_value=False)
        return self._derived(self.pure.tangent(active), self.float_results, how)

    def adjoint(
        self, active: Positions, operands: Sequence[JaxValue], with_value: bool = False
    ) -> Call:
        how = Derivation(self, active, is_adjoint=True, with_value=with_value)
        avals = [jax.typeof(operands[i]) for i in active]
        results = [*self.results * with_value, *((aval.shape, aval.dtype) for aval in avals)]
        return self._derived(self.pure.adjoint(active, with_value), results, how)

    def to_compile(self) -> tuple[Any, Positions]:
        """A function, and the results whose buffers it takes after the inputs, and fills."""
        how, outputs = self.derivation, self.pure.outputs
        if not (how and how.is_adjoint):
            return self.pure.function, ()
        adjoints = range(len(outputs) - len(how.active), len(outputs))
        filled = tuple(i for i in adjoints if isinstance(outputs[i], types.Array))
        return how.of.pure.adjoint_into(how.active, how.with_value).function, filled

    def _derived(self, pure: Pure, results: Sequence[Result], how: Derivation) -> Call:
        identity = f"{pure.name} {how.active} {how.with_value} {self.identity}"
        return replace(self, pure=pure, identity=identity, results=tuple(results), derivation=how)


@dataclass(frozen=True)
class Derivation:
    of: Call
    active: Positions
    is_adjoint: bool
    with_value: bool
