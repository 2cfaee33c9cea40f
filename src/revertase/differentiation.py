"""`autodiff` and `explain`. Python takes the annotations apart; compiled code does the rest."""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numba.core.ccallback import CFunc
from numba.core.registry import CPUDispatcher

from revertase.annotations import (
    Active,
    Annotation,
    BatchDuplicated,
    Const,
    Duplicated,
    DuplicatedNoNeed,
)
from revertase.arguments.binding import Call
from revertase.arguments.call_shapes import CHECK_FINITE, UNCHECKED, Shape, describe
from revertase.call.closures import SHORTCUTS, with_function_resolved
from revertase.call.entry import CallEntry, report_on
from revertase.call.intrinsic import make_compilable
from revertase.call.tape import Tape
from revertase.host.aliases import UserValue
from revertase.host.invalidation import Change, clear_on
from revertase.host.kernels import as_callee, is_cached
from revertase.modes import Mode, ReverseSplit
from revertase.report import Report
from revertase.target.resolution import is_resolved

_runners: dict[Shape, Callable[..., Any]] = {}
clear_on(Change.RULE, _runners.clear)


def autodiff(
    mode: Mode,
    f: object,
    *args: object,
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
) -> Any:
    """Differentiate `f`, an `@njit` function or one that Numba can compile, at `args`.

    Each argument is bare or `Const`, `Active`, `Duplicated`, `DuplicatedNoNeed` or
    `BatchDuplicated`. The class `Active` or `Const` may come first, as the activity of the result.
    A plain `f` runs as Python would run it now. What an `@njit` one captures is frozen, unless
    `f` is annotated. Compiled code may call this.
    With `check_finite`, a NaN or infinite derivative raises `FloatingPointError`, naming its line.
    With `check_hazards`, a slope that is not the function's, as through a bisection, raises.
    With `cache`, the compiled derivative is kept on disk; by default it is if `f` itself is.

    | Mode                | Returns                                                          |
    | ------------------- | ---------------------------------------------------------------- |
    | `Reverse`           | one entry per argument: the derivative for `Active`, else `None` |
    | `ReverseWithPrimal` | that tuple, and the result of `f`                                |
    | `ReverseSplit`      | a `Tape`                                                         |
    | `Forward`           | the tangent of the result                                        |
    | `ForwardWithPrimal` | the tangent, and the result                                      |
    """
    shadowed = None
    if type(f) is CPUDispatcher:
        shape, values = take_apart(mode, f, args)
    elif (
        type(f) is Duplicated
        and type(function := f.val) is FunctionType is type(f.dval)
        and (code := function.__code__) is f.dval.__code__
        and (shortcut := SHORTCUTS.get(id(code)))
        and (own := shortcut[0](function))
        and (shadow := shortcut[0](f.dval, False))  # only its data matters
        and not (args and type(args[0]) is type)  # the result's activity would have to go first
    ):
        shape, values = take_apart(mode, shortcut[1], args, own[1], shadow[1])
    else:
        kernel, args, shadowed = with_function_resolved(mode, f, args)
        shape, values = take_apart(mode, kernel, args)
    if check_finite:
        shape += (CHECK_FINITE,)
    if not check_hazards:
        shape += (UNCHECKED,)
    key = shape if cache is None else (shape, cache)
    try:
        run = _runners[key]
    except (KeyError, TypeError):
        run = None
    if run is None:
        if shape[1] is f and is_resolved(f):  # the other `@njit` functions pay for no such test
            kernel, args, _ = with_function_resolved(mode, f, args)
            return autodiff(
                mode,
                kernel,
                *args,
                check_finite=check_finite,
                cache=is_cached(f, cache),
                check_hazards=check_hazards,
            )
        new = _runner(describe(shape), is_cached(f.val if isinstance(f, Annotation) else f, cache))
        run = _runners.setdefault(key, new)
    return run(*values) if shadowed is None else shadowed.finish(run(*values))


make_compilable(autodiff)


def explain(mode: Mode, f: object, *args: object) -> Report:
    """Compile the derivative that `autodiff` would run on separate arrays, without running it.

    The arguments are as for `autodiff`. Print the `Report` to see what is active, taped and
    vectorised on each line, or `write` it to a directory as a web page.
    """
    shape, values = take_apart(mode, *with_function_resolved(mode, f, args)[:2])
    return report_on(describe(shape), values)


def take_apart(
    mode: Mode, f: object, args: Sequence[UserValue], closure: object = None, shadow: object = None
) -> tuple[Shape, list[object]]:
    """The shape of a call, and each of its values followed by its shadows. `closure` goes first."""
    shape: list[Any] = [mode, f] if closure is None else [mode, f, Duplicated]
    values: list[object] = [] if closure is None else [closure, shadow]
    for argument in args:
        kind = type(argument)
        if kind is Duplicated or kind is DuplicatedNoNeed:
            shape.append(kind)
            values.append(argument.val)
            values.append(argument.dval)
        elif kind is Active or kind is Const:
            shape.append(kind)
            values.append(as_callee(argument.val) if type(argument.val) is CFunc else argument.val)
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
            values.append(as_callee(argument) if kind is CFunc else argument)
    return tuple(shape), values


def _runner(call: Call, cache: bool) -> Callable[..., Any]:
    entry: Callable[..., Any] = CallEntry(call, cache)
    if call.mode is not ReverseSplit:
        return entry
    is_batched = call.is_batched

    def record(*values: object) -> Tape:
        frame, token, primal = entry(*values)
        return Tape(frame, token, primal, is_batched)

    return record
