"""The interpreted route for a call from Python, and when it is taken in place of compiled code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numba import types

from revertase.compile.cache.entries import entry_for, fetch
from revertase.compile.diagnostics.refusals import without_annotations
from revertase.errors import NotDifferentiableError
from revertase.functional.codegen.assembly import bodies, interpreted
from revertase.functional.conversion.python_calls import with_defaults
from revertase.functional.source import parts_of
from revertase.functional.specialisation.typed_transform import match_arguments, specialise
from revertase.functional.transform import WIDTH, Derive, Operation, Transform
from revertase.host.aliases import NumbaType
from revertase.host.invalidation import on_recompilation
from revertase.host.structure import has_floats

# Past these, the compiled code around a derivative takes LLVM far longer than the derivative does.
_MOST_ARRAYS = 48  # among the arguments, or among the shadows of all lanes
_MOST_JACOBIAN_LEAVES = 16  # a Hessian has a block for each pair


@functools.lru_cache(maxsize=256)
def is_interpreted(transform: Transform, signature: tuple[NumbaType, ...]) -> bool:
    if transform.operation is Operation.VJP:  # which needs a tape of Python's own
        return True
    values, wanted, _, _ = match_arguments(transform, signature)
    leaves = [[part.type for part in parts_of(value.type)] for value in values]
    if sum(map(_count_arrays, leaves)) > _MOST_ARRAYS:
        return True
    active = [leaf for position in wanted for leaf in leaves[position] if has_floats(leaf)]
    return transform.operation.has_lanes and (
        WIDTH * _count_arrays(active) > _MOST_ARRAYS or len(active) > _MOST_JACOBIAN_LEAVES
    )


def _count_arrays(numba_types: Sequence[NumbaType]) -> int:
    return sum(isinstance(numba_type, types.Array) for numba_type in numba_types)


def in_python(transform: Transform, signature: tuple[NumbaType, ...], derive: Derive) -> _Ways:
    """The interpreter makes the copies and shadows, and calls `autodiff`. Hold Numba's lock."""
    request = transform.kernel, transform, signature, "in Python"
    entry = entry_for(*request) if transform.cache else None
    if transform.operation is Operation.VJP:
        signature = signature[0], types.StarArgTuple(signature[1].types)
    typed = fetch(entry, lambda: specialise(transform, signature, derive), on_recompilation)
    return _Ways([interpreted(typed, body) for body in bodies(typed, False, derive)], transform)


class _Ways:
    """Runs the first that is not refused, which shows only when it is run, and keeps to it."""

    def __init__(self, ways: Sequence[Callable[..., Any]], transform: Transform) -> None:
        self._ways, self._advice = ways, transform.operation.to_fix_an_argument

    def __call__(self, *args: object) -> Any:
        values = with_defaults(args)
        refusals = []
        for way in self._ways:
            try:
                result = way(*values)
            except NotDifferentiableError as refusal:
                without_annotations(refusal, self._advice)
                refusals.append(refusal)
            else:
                self._ways = [way]
                return result
        raise refusals[0]
