"""`autodiff` and `explain`. Python takes the annotations apart; compiled code does the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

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
from revertase.errors import ActivityError
from revertase.frontend.binding import Call
from revertase.frontend.entry import CallEntry, report_on
from revertase.frontend.kernels import as_dispatcher, unannotated
from revertase.modes import Mode, ReverseSplit
from revertase.report import Report
from revertase.tape import Tape

# A call's *shape* is its mode and function, then for each argument: its annotation class; for
# BatchDuplicated, its width; and for a class that stands in an argument's place, a tuple of it.
_runners: dict[tuple[Any, ...], Callable[..., Any]] = {}


def autodiff(mode: Mode, f: object, *args: object) -> Any:
    """Differentiate `f`, an `@njit` function or one that Numba can compile, at `args`.

    Each argument is bare or `Const`, `Active`, `Duplicated`, `DuplicatedNoNeed` or
    `BatchDuplicated`. The class `Active` or `Const` may come first, as the activity of the result.

    | Mode                | Returns                                                          |
    | ------------------- | ---------------------------------------------------------------- |
    | `Reverse`           | one entry per argument: the derivative for `Active`, else `None` |
    | `ReverseWithPrimal` | that tuple, and the result of `f`                                |
    | `ReverseSplit`      | a `Tape`                                                         |
    | `Forward`           | the tangent of the result                                        |
    | `ForwardWithPrimal` | the tangent, and the result                                      |
    """
    shape, values = _take_apart(mode, f, args)
    try:
        run = _runners[shape]
    except (KeyError, TypeError):
        run = None
    if run is None:
        new = _runner(_describe(shape))
        run = _runners.setdefault(shape, new)
    return run(*values)


def explain(mode: Mode, f: object, *args: object) -> Report:
    """Compile the derivative that `autodiff` would run on separate arrays, without running it."""
    shape, values = _take_apart(mode, f, args)
    return report_on(_describe(shape), values)


def _take_apart(mode: Mode, f: object, args: Sequence[Any]) -> tuple[tuple[Any, ...], list[object]]:
    shape: list[Any] = [mode, unannotated(f) if isinstance(f, Annotation) else f]
    values: list[object] = []
    for argument in args:
        kind = type(argument)
        if kind is Duplicated or kind is DuplicatedNoNeed:
            shape.append(kind)
            values.append(argument.val)
            values.append(argument.dval)
        elif kind is Active or kind is Const:
            shape.append(kind)
            values.append(argument.val)
        elif kind is BatchDuplicated:
            lanes = argument.dval
            if not isinstance(lanes, tuple | list) and np.ndim(lanes) == 0:
                lanes = ()
            shape.append(len(lanes))
            values.append(argument.val)
            values.extend(lanes)
        elif kind is type and issubclass(argument, Annotation):
            shape.append((argument,))
        else:
            shape.append(Const)
            values.append(argument)
    return tuple(shape), values


def _describe(shape: tuple[Any, ...]) -> Call:
    mode, f, *entries = shape
    if not isinstance(mode, Mode):
        modes = ", ".join(map(str, Mode))
        raise ActivityError(f"`mode` is {mode!r}. The first argument must be one of {modes}.")
    kernel = as_dispatcher(f)
    result = entries.pop(0)[0] if entries and entries[0] in ((Active,), (Const,)) else None
    for entry in entries:
        if isinstance(entry, tuple):
            raise ActivityError(
                f"the class {entry[0].__name__} was passed as an argument. The return activity is "
                "Active or Const, and comes straight after the function; anywhere else, write "
                f"{entry[0].__name__}(...)."
            )
    kinds = tuple(BatchDuplicated if isinstance(entry, int) else entry for entry in entries)
    counts = tuple(e if isinstance(e, int) else int(issubclass(e, Shadowed)) for e in entries)
    return Call(mode, kernel, result, kinds, counts)


def _runner(call: Call) -> Callable[..., Any]:
    entry: Callable[..., Any] = CallEntry(call)
    if call.mode is not ReverseSplit:
        return entry
    is_batched = call.is_batched

    def record(*values: object) -> Tape:
        frame, token, primal = entry(*values)
        return Tape(frame, token, primal, is_batched)

    return record
