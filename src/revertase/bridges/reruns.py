"""Checks that a function does the same when it runs again, as it does within each derivative.

Nothing but running it shows whether foreign code keeps state, or what that reads has changed.
"""

from collections.abc import Callable

import numba
import numpy as np
from numba.extending import register_jitable

from revertase.errors import NotDifferentiableError
from revertase.functional.codegen.arrays import differ
from revertase.functional.source import Source
from revertase.functional.specialisation.effects import Effects
from revertase.host.abi import GENERATORS, WORD
from revertase.host.aliases import Dispatcher, Jitted
from revertase.memory import Array
from revertase.runtime.generators import GENERATOR_BYTES
from revertase.runtime.words import external, words

_NUMPYS, _PYTHONS, _INTERNAL = map(external, GENERATORS)
_STATE_WORDS = GENERATOR_BYTES // WORD
# Of a result's largest number. A library may round it, and another layout may sum in another order.
_TOLERANCE = 1e-5


def rerun_check(
    function: Dispatcher, inputs: int, outputs: int, effects: Effects, earlier: tuple[int, ...] = ()
) -> Callable[..., None]:
    """Takes the inputs, then what an earlier run gave at the positions `earlier`.

    It raises if the function now gives other results, and leaves the random generators alone.
    """
    name, source = function.py_func.__qualname__, Source("check_rerun", inputs + len(earlier))
    runs, state = [], source.assign(source.call(_save_state)) if effects.draws else None
    for _ in range(2 if effects.calls_c or not earlier else 1):
        runs.append(source.assign(source.call(function, *source.parameters[:inputs])))
        if state:
            source.add(source.call(_load_state, state))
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
        source.raise_if(source.call(_has_moved, f"{runs[0]}[{i}]", given), changed)
    check: Callable[..., None] = numba.njit(source.function())
    return check


@register_jitable
def _has_moved(result: Jitted, earlier: Jitted) -> bool:
    now, before = np.asarray(result), np.asarray(earlier)
    size = distance = 0.0
    for x, y in zip(now.flat, before.flat):  # noqa: B905
        if np.isfinite(np.complex64(x)) and np.isfinite(y):
            size = max(size, abs(x))
        if (x == x or y == y) and x != y and np.complex64(x) != y:
            distance = max(distance, abs(x - y) if np.isfinite(x - y) else np.inf)
    return now.shape != before.shape or distance > size * _TOLERANCE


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
