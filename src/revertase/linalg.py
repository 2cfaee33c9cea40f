"""Matrix functions whose first and second derivatives are right where eigenvalues repeat.

Python and compiled code can call them. They take real or complex arrays of two dimensions.
"""

from collections.abc import Callable

import numpy as np
from numba import njit

from revertase.host.loading import extending
from revertase.memory import Array
from revertase.runtime.intrinsics import jitable

with extending():
    from revertase.rules import stop_gradient
    from revertase.spectral import of_spectrum

__all__ = ["expm", "funm", "logm", "polar", "sqrtm"]

_sqrt = njit(lambda x: np.sqrt(x))
_exp = njit(lambda x: np.exp(x))
_log = njit(lambda x: np.log(x))
_inverse_root = njit(lambda x: x**-0.5)


@jitable
def funm(a: Array, g: Callable[[float], float]) -> Array:
    """The Hermitian part of `a`, with `g` applied to each of its eigenvalues.

    `g` is an `@njit` function, or one such as `np.sin`, from a real number to a real number.
    """
    if a.shape[0] != a.shape[1]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square.")
    part = (a + np.conj(a.T)) / 2
    w, v = np.linalg.eigh(stop_gradient(part))
    return of_spectrum(part, g, w, v)


@jitable
def sqrtm(a: Array) -> Array:
    """The square root of the Hermitian part of `a`, which must be positive definite."""
    return funm(a, _sqrt)


@jitable
def expm(a: Array) -> Array:
    """The exponential of the Hermitian part of `a`."""
    return funm(a, _exp)


@jitable
def logm(a: Array) -> Array:
    """The logarithm of the Hermitian part of `a`, which must be positive definite."""
    return funm(a, _log)


@jitable
def polar(a: Array) -> Array:
    """`u @ vt` of the thin SVD: the nearest matrix with orthonormal columns, or rows if wide.

    Raises `LinAlgError` unless `a` has full rank.
    """
    is_wide = a.shape[0] < a.shape[1]
    tall = np.ascontiguousarray(a.T) if is_wide else np.ascontiguousarray(a)
    _, s, vt = np.linalg.svd(stop_gradient(tall), False)
    if s[-1] <= len(tall) * np.finfo(s.dtype).eps * s[0]:
        raise np.linalg.LinAlgError("A matrix without full rank has no unique polar factor.")
    tall, s = tall / s[0], s / s[0]  # so that no square overflows
    factor = tall @ of_spectrum(np.conj(tall.T) @ tall, _inverse_root, s * s, np.conj(vt.T))
    return np.ascontiguousarray(factor.T) if is_wide else factor
