"""The function in a call to `autodiff` from Python: its kernel, and the closure that goes first."""

import functools
from collections.abc import Sequence
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numba.core.registry import CPUDispatcher

from revertase.annotations import Active, Annotation, BatchDuplicated, Const
from revertase.arguments.call_shapes import Bound, check_function_annotation
from revertase.arguments.closures import CapturedFloats
from revertase.call.tape import Tape
from revertase.derivatives.rules.rule import RULES
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.host.aliases import UserValue
from revertase.host.invalidation import Change, clear_on
from revertase.host.kernels import captured, filled_cells
from revertase.modes import Mode
from revertase.target.callables import OfFunction, is_python_callable
from revertase.target.captures import DATA, INEXACT, is_liftable, python_function, reached
from revertase.target.liveness import CONST, Live
from revertase.target.readers import BY_CODE, Reader
from revertase.target.resolution import is_resolved, resolve

_CAPTURED = Live.CAPTURED
_FUNCTIONS = FunctionType, CPUDispatcher

_checked: WeakKeyDictionary[Any, list[int]] = WeakKeyDictionary()  # with which arrays and code

# For `Duplicated` plain functions, by the `id` of their code: a reader whose closures hold neither
# floats nor code, so that they need no survey, and its kernel.
SHORTCUTS: dict[int, tuple[Reader, Bound]] = {}
clear_on(Change.RULE, SHORTCUTS.clear)


class FloatShadows:
    """Moves the adjoints of captured floats from a reverse sweep's result to the shadows of `f`."""

    def __init__(self, mode: Mode, lanes: Sequence[CapturedFloats], is_batched: bool) -> None:
        self._mode, self._lanes, self._is_batched = mode, lanes, is_batched

    def finish(self, result: UserValue) -> Any:
        if isinstance(result, Tape):
            result.finish = self._without_function
            return result
        if self._mode is Mode.ReverseWithPrimal:
            return self._without_function(result[0]), result[1]
        return self._without_function(result)

    def _without_function(self, entries: tuple[Any, ...]) -> tuple[Any, ...]:
        adjoints = entries[0] if self._is_batched else [entries[0]]
        for floats, lane in zip(self._lanes, adjoints, strict=True):
            floats.add(lane)
        return entries[1:]


def with_function_resolved(
    mode: Mode, f: UserValue, args: tuple[UserValue, ...]
) -> tuple[object, tuple[Any, ...], FloatShadows | None]:
    """What stands for `f` in the call's shape, and `args` with the data that is live put first."""
    kind, shadowed = type(f), None
    if not isinstance(f, Annotation):
        kernel, first = resolve(f) if is_resolved(f) else (f, None)
    else:
        check_function_annotation(kind)
        is_closure = isinstance(f.val, CPUDispatcher) and f.val.py_func.__closure__
        if not is_closure and not is_python_callable(f.val):
            return f.val, args, None
        if kind is not Const and not isinstance(f.val, (*_FUNCTIONS, OfFunction)):
            raise ActivityError(
                f"`f` is {kind.__name__}, but a {type(f.val).__name__} has no shadow.\n  Fix: pass "
                "it bare. For a derivative in its data, pass that as an argument. [no-shadow]"
            )
        kernel, first = resolve(f.val, CONST if kind is Const else _CAPTURED)
        if first is not None and kind is not Const:
            first, shadowed = _with_shadows(mode, f, first)
    if first is None:
        return kernel, args, None
    bound = tuple.__new__(Bound, (kernel, shadowed is not None))  # in half the time of `Bound()`
    if args and (args[0] is Active or args[0] is Const):
        return bound, (args[0], first, *args[1:]), shadowed
    return bound, (first, *args), shadowed


def _with_shadows(mode: Mode, f: UserValue, closure: UserValue) -> tuple[Any, FloatShadows | None]:
    function, is_batched = f.val, type(f) is BatchDuplicated
    shadows = (f.dval if isinstance(f.dval, tuple | list) else ()) if is_batched else [f.dval]
    has_floats, has_code = _survey(function, closure)
    if not is_batched and not has_floats:
        is_plain = type(function) is FunctionType and not has_code
        read = is_plain and BY_CODE.get((_CAPTURED, function.__code__))
        if read and (found := read(function)) and not any(_survey(function, found[1])):
            SHORTCUTS[id(function.__code__)] = read, Bound(found[0])
        return type(f)(closure, _shadow_closure(function, closure, f.dval)), None
    lanes = [_shadow_closure(function, closure, shadow) for shadow in shadows]
    shadowed = None
    if has_floats and isinstance(mode, Mode) and not mode.is_forward:
        floats = [CapturedFloats(function, shadow, closure) for shadow in shadows]
        lanes = [each.zeroed(lane) for each, lane in zip(floats, lanes, strict=True)]
        shadowed = FloatShadows(mode, floats, is_batched)
    return type(f)(closure, tuple(lanes) if is_batched else lanes[0]), shadowed


def _shadow_closure(f: object, closure: UserValue, shadow: object) -> Any:
    found = resolve(shadow, _CAPTURED)[1] if isinstance(shadow, _FUNCTIONS) else None
    if type(found) is not type(closure) and (
        found is None or python_function(shadow).__code__ != python_function(f).__code__
    ):
        raise ActivityError(
            "the shadow of `f` is not a closure like `f`. Use make_zero(f). [shadow-mismatch]"
        )
    return found


def _survey(f: object, closure: UserValue) -> tuple[bool, bool]:
    """Whether it holds floats by value, and code. It checks the functions that have no shadow."""
    has_floats = has_code = False
    parts = [closure]
    for part in parts:  # grows meanwhile
        if type(part) is np.ndarray:
            continue
        if isinstance(part, tuple):
            parts += part
            has_code = has_code or getattr(part, "_captures_code", False)
        elif isinstance(part, INEXACT):
            has_floats = True
        else:
            has_code = has_code or callable(part)
    if has_code:
        state = [id(part if type(part) is np.ndarray else type(part)) for part in parts]
        if _checked.get(f) != state:
            _check_not_shared(f)
            _checked[f] = state
    return has_floats, has_code


def _check_not_shared(f: object) -> None:
    """A rule has no derivative for what its function captures, so the shadow would have a part."""
    ours = list(reached(f))
    cells = {
        id(cell)
        for each in filter(is_liftable, ours)
        for cell in filled_cells(python_function(each)).values()
    }
    data = [each for each in ours if isinstance(each, DATA) and not isinstance(each, INEXACT)]
    pending: list[tuple[Any, Any]]
    pending = [(each, each) for each in ours if callable(each) and not is_liftable(each)]
    seen = set()
    for value, owner in pending:  # grows meanwhile
        rule = RULES.get(id(value))
        if id(value) in seen or (rule and rule.is_inactive):
            continue
        seen.add(id(value))
        if isinstance(value, tuple):
            pending += [(item, owner) for item in value]
        elif isinstance(value, OfFunction):
            pending.append((value.function, owner))
        elif function := python_function(value):
            if transform := getattr(function, "_revertase_transform", None):
                pending.append((transform.kernel, owner))
            pending += [(each, owner) for each in captured(function).values()]
            for cell in filled_cells(function).values():
                held = reached(cell.cell_contents)
                if id(cell) in cells and any(isinstance(each, INEXACT) for each in held):
                    raise _shared(owner)
        elif any(map(functools.partial(_shares_floats, value), data)):
            raise _shared(owner)


def _shares_floats(first: object, second: object) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.dtype.kind in "fcV" and np.shares_memory(first, second)
    return first is second


def _shared(owner: UserValue) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"`f` has a shadow, and captures data that `{owner.__name__}` captures too. That has a "
        "rule or is a derivative, and gives no slope in what it captures.\n  Fix: pass the data "
        "to it as an argument. [closure-capture]"
    )
