"""Checks that a function does the same when it runs again, as it does within each derivative.

Nothing but running it shows whether foreign code keeps state, or what that reads has changed.
"""

from collections.abc import Callable, Iterable

import numba
import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from revertase.errors import NotDifferentiableError
from revertase.functional.codegen.arrays import differ
from revertase.functional.source import Source
from revertase.functional.specialisation.effects import Effects
from revertase.host.abi import GENERATORS, WORD
from revertase.host.aliases import Dispatcher, Jitted
from revertase.host.structure import is_differentiable
from revertase.memory import Array
from revertase.runtime.generators import GENERATOR_BYTES
from revertase.runtime.words import external, words

_NUMPYS, _PYTHONS, _INTERNAL = map(external, GENERATORS)
_STATE_WORDS = GENERATOR_BYTES // WORD
# Of a result's largest number. A library may round it, and another layout may sum in another order.
_TOLERANCE = 1e-5
_TOLERANCE_IN_FLOAT64 = 2.0**-44  # or, up to the other, a margin over what rounding its inputs does
_NUDGE, _MARGIN = 1 + 2.0**-50, 100


def rerun_check(
    function: Dispatcher,
    inputs: int,
    outputs: int,
    effects: Effects,
    earlier: tuple[int, ...] = (),
) -> Callable[..., None]:
    """Takes the inputs, then what an earlier run gave at the positions `earlier`.

    It raises if the function now gives other results, and leaves the random generators alone.
    """
    name, source = function.py_func.__qualname__, Source("check_rerun", inputs + len(earlier))
    state = source.assign(source.call(_save_state)) if effects.draws else None
    given_inputs, is_narrow = source.parameters[:inputs], effects.has_float32

    def run(arguments: Iterable[str]) -> str:
        results = source.assign(source.call(function, *arguments))
        if state:
            source.add(source.call(_load_state, state))
        return results

    runs = [run(given_inputs) for _ in range(2 if effects.calls_c or not earlier else 1)]
    unsteady = NotDifferentiableError(
        f"`{name}` calls foreign code, and gives another result each time it runs, so its "
        "derivative would not be that of its value.\n  Fix: get those values outside the kernel, "
        "and pass them as an argument. [random-replay]"
    )
    for i in range(outputs if len(runs) > 1 else 0):
        source.raise_if(source.call(differ, *(f"{run}[{i}]" for run in runs)), unsteady)
    changed = NotDifferentiableError(
        f"what `{name}` reads outside its arguments has changed since its value was computed, so "
        "its derivative would not be that of its value.\n  Fix: pass that data as an argument, or "
        "change it after the derivative. [random-replay]"
    )
    for i, given in zip(earlier, source.parameters[inputs:], strict=True):
        moved = source.assign(source.call(_distance, f"{runs[0]}[{i}]", given, str(is_narrow)))
        source.raise_if(f"{moved} > {_TOLERANCE}", changed)
        if not is_narrow:
            with source.block(f"if {moved} > {_TOLERANCE_IN_FLOAT64}"):
                near = run(source.call(_nudged, each) for each in given_inputs)
                noise = source.call(_distance, f"{runs[0]}[{i}]", f"{near}[{i}]", "False")
                source.raise_if(f"{moved} > {_MARGIN} * {noise}", changed)
    check: Callable[..., None] = numba.njit(source.function())
    return check


def _nudged(value: Jitted) -> Jitted:
    """With its floats moved in the last few bits. It keeps its type, which is compiled already."""
    raise NotImplementedError


@overload(_nudged)
def _compiled_nudged(value):  # type: ignore[no-untyped-def]
    def array(value):  # type: ignore[no-untyped-def]
        copy = value.copy()
        flat = copy.ravel()
        for i in range(flat.size):
            flat[i] *= _NUDGE
        return copy if flat.size else value

    if not is_differentiable(value):
        return lambda value: value
    return array if isinstance(value, types.Array) else lambda value: value * _NUDGE


@register_jitable
def _distance(result: Jitted, earlier: Jitted, may_be_rounded: bool) -> float:
    """Relative to the largest number."""
    now, before = np.asarray(result), np.asarray(earlier)
    size = distance = 0.0
    for x, y in zip(now.flat, before.flat):  # noqa: B905
        if np.isfinite(x) and np.isfinite(y):
            size = max(size, abs(x))
        if (x == x or y == y) and x != y and not (may_be_rounded and np.complex64(x) == y):
            distance = max(distance, abs(x - y) if np.isfinite(x - y) else np.inf)
    if now.shape != before.shape or (distance and not size):
        return np.inf
    return distance / size if distance else 0.0


@register_jitable
def _save_state() -> Array:
    state = np.empty((len(GENERATORS), _STATE_WORDS), np.int64)
    for row, address in enumerate((_NUMPYS(), _PYTHONS(), _INTERNAL())):
        state[row] = numba.carray(words(address), _STATE_WORDS)
    return state


@register_jitable
def _load_state(state: Array) -> None:
    for row, address in enumerate((_NUMPYS(), _PYTHONS(), _INTERNAL())):
        numba.carray(words(address), _STATE_WORDS)[:] = state[row]
