"""An annotated call, as a map from the floats with derivatives to the floats that it leaves.

Every run is on fresh copies, so the caller's data is only ever read.
"""

import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from revertase.annotations import (
    Active,
    Annotation,
    BatchDuplicated,
    Const,
    Duplicated,
    DuplicatedNoNeed,
    Shadowed,
)
from revertase.arguments.binding import Call
from revertase.arguments.call_shapes import Bound
from revertase.arguments.leaves import SCALAR, all_real_views, map_leaves, real_views
from revertase.arguments.shadows import deep_copy, held_floats, make_zero
from revertase.arguments.sparse import with_tuples
from revertase.call.closures import with_function_resolved
from revertase.differentiation import autodiff
from revertase.errors import NotDifferentiableError
from revertase.functional.specialisation.behaviour import behaviour_of
from revertase.host.aliases import Dispatcher, UserValue
from revertase.host.kernels import as_dispatcher
from revertase.memory import Array
from revertase.modes import Mode
from revertase.testing.differences import Tolerance
from revertase.testing.floats import Floats, Named, Vector, element_name, leaves_of
from revertase_passes.marks.messages import IS_JOINED

RESULT = "the result"


@dataclass(frozen=True)
class Run:
    returned: Any
    shadows: list[dict[str, Any]]  # by lane
    arrays: list[dict[str, Array]]  # those that the shadows held on entry


class Subject:
    def __init__(self, f: object, args: Sequence[UserValue], is_forward: bool) -> None:
        f, args, _ = with_function_resolved(Mode.Forward, f, tuple(args))
        f = f.kernel if isinstance(f, Bound) else f
        if type(f).__name__ == "_LaunchConfiguration":  # `kernel[blocks, threads]`
            from revertase.testing import launches  # which imports CUDA

            args, function = launches.with_host_arrays(args), launches.kernel_of(f)
            self._kernel, self._differentiate = launches.primal(f), launches.derivative(f)
        else:
            self._kernel = function = as_dispatcher(f)
            self._differentiate = lambda mode, *rest: autodiff(mode, function, *rest)
        has_activity = bool(args) and (args[0] is Active or args[0] is Const)
        self._activity = list(args[:has_activity])
        self.is_result_const = self._activity == [Const]
        annotated = [a if isinstance(a, Annotation) else Const(a) for a in args[has_activity:]]
        activities = tuple(map(type, annotated))
        names = Call(Mode.Reverse, function, None, activities, ()).argument_names()
        self.activities = dict(zip(names, activities, strict=True))
        self.is_batched = BatchDuplicated in activities
        self._is_forward = is_forward
        annotated = list(map(_with_tuples, names, annotated))
        self._values = {
            name: map_leaves(_as_float, name, a.val) if isinstance(a, Active) else a.val
            for name, a in zip(names, annotated, strict=True)
        }
        self._opaque = [name for name, value in self._values.items() if _is_opaque(value)]
        given = {
            name: list(a.dval) if isinstance(a, BatchDuplicated) else [a.dval]
            for name, a in zip(names, annotated, strict=True)
            if isinstance(a, Shadowed)
        }
        self.width = max(map(len, given.values()), default=1)
        self._shadows = given | {
            name: [make_zero(self._values[name])] * self.width
            for name, activity in self.activities.items()
            if activity is Active
        }
        self.result = self._kernel(*self._fresh_values().values())
        if self._kernel is function:
            _refuse_several_ranks(function, self._fresh_values)

    def first_run(self, mode: Mode, rtol: float | None, atol: float | None) -> Tolerance:
        """Run with the shadows as given, so that `autodiff` can refuse them. Check the primal."""
        values, shadows = self._fresh_with(self._shadows)
        returned = self._autodiff(mode, values, shadows)
        result = returned.primal if mode is Mode.ReverseSplit else returned[1]
        plain = self._fresh_values()
        plain[RESULT] = self._kernel(*plain.values())
        expected = leaves_of({k: v for k, v in plain.items() if self._is_needed(k)})
        tolerance = Tolerance.choose(Floats(plain).epsilon, rtol, atol)
        again = leaves_of({RESULT: self.result})
        _compare(again, leaves_of({RESULT: plain[RESULT]}), tolerance, "in one plain call")
        found = {k: v for k, v in {**values, RESULT: result}.items() if self._is_needed(k)}
        _compare(leaves_of(found), expected, tolerance, "under differentiation")

        self.inputs = Floats(self._shadow_lane(0))
        self.results = Floats({} if self.is_result_const else {RESULT: make_zero(self.result)})
        self.start = self.inputs.read(leaves_of(self._values))
        return tolerance

    def outputs_at(self, move: Vector) -> Vector:
        """The final values of the inputs and then the result, after a plain call."""
        values = self._moved(move)
        arrays = _arrays_in(values)
        try:
            result = self._kernel(*values.values())
        except Exception:
            if not move.any():
                raise
            return np.full(self.inputs.size + self.results.size, np.nan)  # outside the domain
        finals = self.inputs.read(leaves_of(values) | arrays)
        return np.concatenate([finals, self.results.read(leaves_of({RESULT: result}))])

    def sweep(self, mode: Mode, vectors: Sequence[Vector]) -> Run:
        """Differentiate with one vector in the shadows of each lane."""
        lanes = [
            self.inputs.write(self._shadow_lane(lane), vector)
            for lane, vector in enumerate(vectors)
        ]
        arrays = [_arrays_in(lane) for lane in lanes]
        values = self._fresh_values()
        shadows = {name: [lane[name] for lane in lanes] for name in self._shadows}
        return Run(self._autodiff(mode, values, shadows), lanes, arrays)

    def shadows_after(self, run: Run, lane: int, entries: Sequence[UserValue] = ()) -> Vector:
        """The floats in a lane's shadows, and in the `entries` that reverse mode returned."""
        returned = {
            name: entry[lane] if self.is_batched else entry
            for name, entry in zip(self.activities, entries, strict=False)
            if entry is not None
        }
        return self.inputs.read(leaves_of(run.shadows[lane] | returned) | run.arrays[lane])

    def active_entries(self) -> np.ndarray:
        """Which floats belong to `Active` arguments, and so take no seed."""
        actives = {n: make_zero(self._values[n]) for n, k in self.activities.items() if k is Active}
        marked = self.inputs.write(actives, np.ones(self.inputs.size))
        return np.asarray(self.inputs.read(leaves_of(marked)) != 0)

    def _is_needed(self, name: str) -> bool:
        return self.activities.get(name) is not DuplicatedNoNeed and name not in self._opaque

    def _shadow_lane(self, lane: int) -> dict[str, Any]:
        return deep_copy({name: lanes[lane] for name, lanes in self._shadows.items()})

    def _fresh_with(self, extra: Any) -> tuple[dict[str, Any], Any]:
        known = {name: v for name, v in self._values.items() if name not in self._opaque}
        known, extra = deep_copy((known, extra))
        return {
            name: known[name] if name in known else copy.deepcopy(value)
            for name, value in self._values.items()
        }, extra

    def _fresh_values(self) -> dict[str, Any]:
        return self._fresh_with(None)[0]

    def _moved(self, move: Vector) -> dict[str, Any]:
        """Arrays that overlap but move differently are only read, and count as independent."""
        target = self.start + move
        values = self._fresh_values()
        originals = leaves_of(self._values)
        moved = self.inputs.write({name: values[name] for name in self._shadows}, target)

        def separate(label: str, leaf: UserValue) -> Any:
            views = {} if isinstance(leaf, SCALAR) else real_views(label, leaf)
            if not views:
                return leaf
            alone = self.inputs.write_leaf(label, deep_copy(originals[label]), target)
            wanted = all_real_views(label, alone)
            is_intact = all(
                view.tobytes() == wanted[name].tobytes() for name, view in views.items()
            )
            return leaf if is_intact else alone

        return {name: map_leaves(separate, name, root) for name, root in (values | moved).items()}

    def _autodiff(self, mode: Mode, values: Named, shadows: Named) -> Any:
        def annotate(name: str, activity: type[Annotation]) -> Annotation:
            if activity is Active and self._is_forward:
                activity = BatchDuplicated if self.is_batched else Duplicated
            if issubclass(activity, Shadowed):
                lanes = shadows[name]
                return activity(
                    values[name], tuple(lanes) if activity is BatchDuplicated else lanes[0]
                )
            return Active(values[name]) if activity is Active else Const(values[name])

        arguments = [annotate(name, activity) for name, activity in self.activities.items()]
        return self._differentiate(mode, *self._activity, *arguments)


def _with_tuples(name: str, argument: Annotation) -> Annotation:
    """In place of SciPy's sparse matrices, as the kernel gets them."""
    given = [argument.val]
    if isinstance(argument, Shadowed):
        is_batch = isinstance(argument, BatchDuplicated)
        given.append(tuple(argument.dval) if is_batch else argument.dval)
    return type(argument)(*(with_tuples(name, each)[0] for each in given))


def _as_float(_: str, leaf: UserValue) -> Any:
    return (
        float(leaf) if isinstance(leaf, int | np.integer) and not isinstance(leaf, bool) else leaf
    )


def _is_opaque(value: object) -> bool:
    """Whether `deep_copy` would refuse it, or would share its state."""
    if isinstance(value, np.random.Generator):
        return True
    try:
        make_zero(value)
    except NotDifferentiableError:
        return True
    return False


def _refuse_several_ranks(kernel: Dispatcher, values: Callable[[], dict[str, Any]]) -> None:
    """Each would move its own inputs, and run the kernel as often as it saw fit."""
    if "numba_mpi" in sys.modules and sys.modules["numba_mpi"].size() > 1:
        numba_types = [numba.typeof(each) for each in values().values()]
        if IS_JOINED in behaviour_of(kernel, numba_types, is_pure=True).program.declarations:
            raise NotDifferentiableError(
                f"`{kernel.py_func.__qualname__}` passes MPI messages, and cannot be checked on "
                "several ranks.\n  Fix: check it on one, and compare with that. [mpi-call]"
            )


def _arrays_in(roots: Named) -> dict[str, Array]:
    """Taken before a call: a shadow's seed is that of the array, wherever the call moves it."""
    return {name: leaf for name, leaf in leaves_of(roots).items() if isinstance(leaf, np.ndarray)}


def _opened(name: str, leaf: object) -> Named:
    return held_floats(name, leaf) or {name: leaf}


def _compare(found: Named, expected: Named, tolerance: Tolerance, when: str) -> None:
    found, expected = (
        {k: v for name, leaf in side.items() for k, v in _opened(name, leaf).items()}
        for side in (found, expected)
    )
    if found.keys() != expected.keys():
        name = min(found.keys() ^ expected.keys())
        raise AssertionError(f"the primal differs {when}: only one run has `{name}` [check-failed]")
    pending = [
        (name, np.asarray(found[name]), np.asarray(leaf))
        for name, leaf in expected.items()
        if isinstance(leaf, np.ndarray | np.generic | int | float | complex | str)
    ]
    for name, got, wanted in pending:
        if wanted.dtype.names:
            pending += [(f"{name}[{k!r}]", got[k], wanted[k]) for k in wanted.dtype.names]
            continue
        if got.shape != wanted.shape:
            raise AssertionError(
                f"`{name}` has shape {got.shape} {when}, not {wanted.shape} [check-failed]"
            )
        is_close = got == wanted
        if wanted.dtype.kind in "fc":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.0)
            atol = tolerance.atol + 100 * tolerance.epsilon * scale
            is_close = np.isclose(got, wanted, tolerance.rtol, atol, equal_nan=True)
        if not np.all(is_close):
            at = int(np.argmin(is_close))
            raise AssertionError(
                f"the primal differs: `{element_name(name, wanted.shape, at)}` is {got.flat[at]} "
                f"{when}, and {wanted.flat[at]} in a separate plain call. A kernel that is checked "
                "must give the same values each time [check-failed]"
            )
