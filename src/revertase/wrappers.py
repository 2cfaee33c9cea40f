"""A way in to the kernels beneath a Python function that Numba cannot compile."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from revertase.arguments.shadows import deep_copy
from revertase.host.aliases import UserValue
from revertase.target.interception import intercepting


class KernelCall(NamedTuple):
    """A call from Python to an `@njit`, `@vectorize` or `@guvectorize` function.

    `args` are all positional, and are copies of what the kernel was given, before it ran.
    """

    kernel: Callable[..., Any]
    args: tuple[Any, ...]

    def __repr__(self) -> str:
        return f"<{self.kernel.__name__}({', '.join(map(_outline, self.args))})>"


def kernel_calls(f: Callable[..., Any], /, *args: object, **kwargs: object) -> list[KernelCall]:
    """Run `f(*args, **kwargs)` once in Python, and list its calls to compiled kernels, in order.

    Each is ready for `autodiff`, or for `grad(call.kernel)(*call.args)`. What `f` computes in
    Python before, between and after them is no part of those derivatives.
    """
    calls: list[KernelCall] = []
    with intercepting(lambda kernel, given: calls.append(KernelCall(kernel, deep_copy(given)))):
        f(*args, **kwargs)
    return calls


def _outline(value: UserValue) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return (
        str(value)
        if isinstance(value, int | float | complex | np.generic)
        else type(value).__name__
    )
