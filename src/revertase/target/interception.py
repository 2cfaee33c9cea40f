"""The interception of Python's calls to compiled kernels."""

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from numba.core import registry
from numba.core.compiler_lock import global_compiler_lock
from numba.np.ufunc.gufunc import GUFunc

from revertase.host import patches
from revertase.host.aliases import UserValue
from revertase.host.kernels import require_jit
from revertase.target.context import is_users

_OF_JITCLASS = "accessor", "mutator", "ctor"  # Numba generates these for fields and constructors


@contextmanager
def intercepting(note: Callable[[UserValue, tuple[object, ...]], None]) -> Iterator[None]:
    """`note(kernel, args)` comes before each call by this thread, or by a new one."""
    require_jit()
    others = set(threading.enumerate()) - {threading.current_thread()}
    state = threading.local()

    def intercept(
        run: Callable[..., object], kernel: UserValue, /, *args: object, **keywords: object
    ) -> object:
        is_inner = getattr(state, "is_running", False) or global_compiler_lock.is_locked()
        if is_inner or threading.current_thread() in others:
            return run(kernel, *args, **keywords)
        state.is_running = True
        try:
            if _is_kernel(kernel):
                note(kernel, _by_position(kernel, args, keywords))
            return run(kernel, *args, **keywords)
        finally:
            state.is_running = False

    with patches.intercepting_calls(intercept):
        yield


def _is_kernel(kernel: UserValue) -> bool:
    function = (kernel._dispatcher if hasattr(kernel, "_dispatcher") else kernel).py_func
    is_generated = function.__code__.co_filename == "<string>"
    return is_users(function) and not (is_generated and function.__name__ in _OF_JITCLASS)


def _by_position(
    kernel: UserValue, args: Sequence[UserValue], keywords: Mapping[str, UserValue]
) -> tuple[object, ...]:
    if not keywords:
        return tuple(args)
    if isinstance(kernel, registry.CPUDispatcher):
        bound = inspect.signature(kernel.py_func).bind(*args, **keywords)
        bound.apply_defaults()
        return *bound.args, *bound.kwargs.values()
    out = keywords.get("out")
    operands = [*args, *(() if out is None else out if isinstance(out, tuple) else [out])]
    if isinstance(kernel, GUFunc):  # its core dimensions go last
        counts = [count for side in kernel.expected_ndims() for count in side]
        axes = keywords.get("axes") or [keywords.get("axis")] * len(counts)
        for i, (count, given) in enumerate(zip(counts[: len(operands)], axes, strict=False)):
            if count and given is not None:
                operands[i] = np.moveaxis(operands[i], given, range(-count, 0))
    return tuple(operands)
