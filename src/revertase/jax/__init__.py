"""Numba kernels as operations that JAX can compile, batch and differentiate."""

from collections.abc import Callable, Sequence
from typing import Any

try:
    import jax  # noqa: F401
except ImportError as missing:
    raise ImportError("revertase.jax needs JAX: pip install jax [bad-install]") from missing

from revertase.bridges.kernel import Kernel
from revertase.jax.operation import Operation

__all__ = ["wrap"]


def wrap(
    f: Callable[..., Any],
    *,
    outputs: str | Sequence[str] | None = None,
    shapes: Callable[..., Any] | None = None,
    random: bool = False,
    pure: bool = False,
    check_hazards: bool = True,
) -> Callable[..., Any]:
    """Make a kernel a JAX function, which takes the same arguments and never modifies them.

    It returns what `f` returns or, if that is None, the final contents of the arrays that `f`
    writes. `outputs` names arguments whose final contents are returned, after the result.

    If `f` returns arrays, `shapes` is a function from its arguments to their shape, or to a tuple
    of shapes. It may read the shapes of arrays and the values of Python integers.

    With `random=True` the function takes a JAX key first, which decides all that `f` draws from
    `np.random` and `random`. `pure=True` accepts a kernel that prints, seeds itself or calls into
    Python, on your word that it may run any number of times and gives the same result each time.

    `check_hazards` is as for `autodiff`.
    """
    return Operation(Kernel(f, outputs, shapes, check_hazards), is_random=random, is_pure=pure)
