"""The comparison of a derivative's primal with Numba's own kernel, once a hash has overflowed.

Such overflow is undefined, so only the machine code knows the kernel's path. Both run on copies, at
a point beside the call's own: where the inputs are all ones, say, any path has the same value.

Mostly LLVM has made nothing of the promise. Then the kernel wraps whatever its integers are, so one
comparison is enough, and a kernel that cannot be run again needs none.
"""

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from typing import Any

import numpy as np
from numba import types
from numba.core import errors

from revertase.annotations import Const
from revertase.arguments.leaves import all_real_views
from revertase.call.hazards.probe import Arguments, Compiler, flattened, given_parts
from revertase.call.plan import Plan, facts_for
from revertase.compile.inner import INNER, derivatives_within
from revertase.errors import NotDifferentiableError, RevertaseError
from revertase.host.aliases import UserValue
from revertase.host.patches import compiling
from revertase.host.processor import processor
from revertase.memory import Array
from revertase.modes import Mode
from revertase.runtime.generators import replaying, save_state
from revertase_passes.prepare.overflow import wraps

_MARGIN = 100  # over what the rounding of the inputs does to the kernel
_REMEMBERED = 64
_printing = threading.RLock()


class _Comparison:
    def __init__(self, plan: Plan, compiler: Compiler) -> None:
        assert plan.separate.watch is not None
        self._plan, self._compiler, self._watch = plan, compiler, plan.separate.watch
        self._passed: set[object] = set()

    @functools.cached_property
    def _primal(self) -> Callable[..., Any]:
        call, given = self._plan.call, self._plan.facts.binding.value_types
        constant = replace(
            call,
            mode=Mode.ForwardWithPrimal,
            result=Const,
            kinds=(Const,) * len(call.kinds),
            shadow_counts=(0,) * len(call.kinds),
            check_finite=False,
            check_hazards=False,
        )
        compiled = self._compiler(constant, tuple(given[at] for at in call.starts))
        return lambda *values: compiled(*values)[1]

    @functools.cached_property
    def _wraps(self) -> bool:
        facts, origin = self._plan.facts, self._plan.origin
        with compiling():
            if not facts.program.ir:  # it was loaded
                if origin and origin.found.have_changed():
                    return False
                facts = facts_for(self._plan.call, facts.binding.value_types)
            programs = [facts.program]
            for each in programs:  # grows meanwhile
                programs += (INNER[name].program for name in derivatives_within(each))
            return all(wraps(each.ir, each.entry, processor()) for each in programs)

    def check(self, boxed: Sequence[UserValue]) -> bool:
        """Raises unless they agree. Returns whether no later call needs a check."""
        if boxed and self._watch.can_compare:
            self._compare_if_new(boxed)
        elif not self._wraps:
            raise _refusal(self._plan)
        return self._wraps

    def _compare_if_new(self, boxed: Sequence[UserValue]) -> None:
        """Floats do not steer a hash, so only new integers are tried."""
        if (key := tuple(map(_integers_of, boxed))) in self._passed:
            return
        is_silent = self._watch.is_silent
        with (
            np.errstate(all="ignore"),
            nullcontext() if is_silent else _printing,
            nullcontext() if is_silent else redirect_stdout(_OtherThreads()),
        ):
            try:
                self._compare(Arguments(self._plan, boxed))
            except errors.NumbaError as error:  # it compiles only with its rules
                if isinstance(error, RevertaseError):
                    raise
                if not self._wraps:
                    raise _refusal(self._plan) from None
        if len(self._passed) >= _REMEMBERED:
            self._passed.clear()
        self._passed.add(key)

    def _compare(self, arguments: Arguments) -> None:
        floats = all_real_views("", arguments.packed(arguments.moved())).values()
        precision = max(float(np.finfo(each.dtype).eps) for each in (np.zeros(0), *floats))
        sizes = np.where(np.isfinite(arguments.point), np.abs(arguments.point), 0)
        weights = np.random.default_rng(0).uniform(0.5, 1, (2, sizes.size))
        beside = precision**0.2 * weights[0] * np.where(sizes, sizes, 1)
        # Elsewhere the kernel could leave an array, or never end, and nothing guards Numba's code.
        may_move = not (self._watch.makes_integers or self._watch.hazards)
        run = functools.partial(self._outputs, arguments, save_state())
        for shift in [*[beside] * may_move, 0 * beside]:
            theirs, ours = run(self._plan.call.kernel, shift), run(self._primal, shift)
            if theirs.shape != ours.shape:
                raise _refusal(self._plan, differs=True)
            is_odd = ~np.isclose(ours, theirs, _MARGIN * precision, 0, equal_nan=True)
            if is_odd.any():
                nudge = 4 * precision * weights[1] * sizes * (not self._watch.makes_integers)
                near = run(self._plan.call.kernel, shift + nudge)
                noise = np.nanmax([0, *abs(near - theirs)]) if near.shape == ours.shape else 0
                if not (abs(ours - theirs)[is_odd] <= _MARGIN * noise).all():
                    raise _refusal(self._plan, differs=True)
            if theirs.size and np.isfinite(theirs).all():
                return

    def _outputs(
        self, arguments: Arguments, draws: Array, function: Callable[..., Any], shift: Array
    ) -> Array:
        """The floats of the result and of the arguments, or none if the kernel raises."""
        leaves = arguments.moved(shift)
        for at, part in given_parts(self._plan):
            is_strided = isinstance(part.type, types.Array) and part.type.layout == "A"
            if is_strided and (place := (at, part.path)) in leaves:  # Numba has other code for it
                leaves[place] = np.stack([leaves[place]] * 2, axis=-1)[..., 0]
        values = arguments.packed(leaves)
        try:
            with replaying(draws):
                result = function(*values)
        except Exception as error:  # the kernel's own, which may be of any class
            if isinstance(error, RevertaseError | errors.NumbaError):  # or an inner derivative's
                raise
            return np.zeros(0)
        return flattened(all_real_views("", [result, *values]))


comparison_for = functools.cache(_Comparison)


def _refusal(plan: Plan, *, differs: bool = False) -> NotDifferentiableError:
    outcome = (
        "and its derivative takes another path"
        if differs
        else "and cannot be run again to see whether its derivative takes the same path"
    )
    return NotDifferentiableError(
        f"an int64 overflows at {' or '.join(plan.separate.derivative.overflows)}. Numba assumes "
        f"that none does, so `{plan.call.kernel_name}` need not wrap there, {outcome}.\n"
        "  Fix: compute it in `np.uint64`, which wraps. [int-overflow]"
    )


def _integers_of(leaf: object) -> object:
    """What is neither a number nor an array counts as new."""
    if not isinstance(leaf, np.ndarray | np.generic | int | float | complex | str):
        return object()
    array = np.asarray(leaf)
    return array.shape, array.dtype.kind in "fc" or hash(array.tobytes())


class _OtherThreads:
    """In place of `sys.stdout`, which it is for all but the thread that makes it."""

    def __init__(self) -> None:
        self._stream, self._thread = sys.stdout, threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
