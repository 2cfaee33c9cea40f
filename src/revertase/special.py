"""The functions of `scipy.special` that have derivatives, ready to be called from compiled code.

Each has SciPy's name and arguments, and takes real numbers, or arrays of them that broadcast. In
compiled code it computes and returns `float64`, but `wofz` takes and returns complex numbers.
From Python it is SciPy's own ufunc.
"""

from collections.abc import Callable
from typing import Any

from revertase.derivatives.library.special_functions import ready_made
from revertase.host.loading import extending
from revertase_passes.rules.special import FUNCTIONS as _FUNCTIONS

__all__ = sorted([*_FUNCTIONS, "digamma", "wofz"])


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in __all__:
        raise AttributeError(f"`{__name__}` has no function {name!r}. See its `__all__`.")
    with extending():
        function: Callable[..., Any] = globals().setdefault(name, ready_made(name, __name__))
    return function


def __dir__() -> list[str]:
    return list(__all__)
