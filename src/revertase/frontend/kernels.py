"""What may be passed to `autodiff` as the function."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba.core import config, registry

from revertase.annotations import Active, Annotation
from revertase.errors import ActivityError, NotDifferentiableError

_dispatchers: dict[FunctionType, Any] = {}


def as_dispatcher(function: object) -> Any:
    """A CPU dispatcher as it is; for a plain function, one that nothing else uses."""
    if config.DISABLE_JIT:
        raise NotDifferentiableError(
            "revertase differentiates compiled code, and NUMBA_DISABLE_JIT is set.\n"
            "  Fix: unset it."
        )
    if isinstance(function, FunctionType):
        if function not in _dispatchers:
            _dispatchers[function] = numba.njit(function)
        return _dispatchers[function]
    if not isinstance(function, registry.CPUDispatcher):
        raise ActivityError(
            f"`f` has type {type(function).__name__}. Pass an @njit function, or a plain function "
            "that Numba can compile; it may call this one."
        )
    if function.targetoptions.get("forceobj"):
        raise NotDifferentiableError(
            f"`{function.py_func.__qualname__}` runs in the interpreter, with forceobj=True.\n"
            "  Fix: compile it with @njit."
        )
    return function


def unannotated(annotated: Annotation) -> object:
    """The function in `Const(f)` or `Duplicated(f, ...)`, which is bare `f` if it has no arrays."""
    if isinstance(annotated, Active):
        raise ActivityError("`f` is Active, which is for numbers. Pass it bare.")
    parts = [annotated.val]
    seen = {id(annotated.val)}
    for part in parts:
        if isinstance(part, np.ndarray) and part is not annotated.val:
            raise NotDifferentiableError(
                f"`f` is {type(annotated).__name__} and captures an array, which can so far only "
                "be frozen.\n  Fix: pass the array as an argument, or pass `f` bare to freeze it."
            )
        for item in _captured(part):
            if id(item) not in seen:
                seen.add(id(item))
                parts.append(item)
    return annotated.val


def _captured(value: object) -> list[object]:
    if isinstance(value, tuple):
        return list(value)
    function = value.py_func if isinstance(value, registry.CPUDispatcher) else value
    cells = function.__closure__ if isinstance(function, FunctionType) else None
    return [cell.cell_contents for cell in cells or ()]
