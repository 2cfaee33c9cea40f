"""Unknowns as vectors: a number or an array of any shape, real or complex, and its *flat* form.

That is a `float64` for a real number, and otherwise a vector of them, with two for a complex one.
These are loops, which compile faster than array expressions.
"""

from collections.abc import Callable

import numpy as np
from numba import types

from revertase.derivatives.linalg.ties import jit, private_overload
from revertase.host.aliases import IRValue, Jitted, NumbaType
from revertase.runtime.intrinsics import Call, Implementation, emitted
from revertase_passes.prepare.inlining import KEPT_APART


@emitted(lambda: types.none())
def stay_apart(call: Call) -> IRValue:
    """Keep the calling function from being inlined at each of its many calls."""
    call.builder.function.attributes.add(KEPT_APART)
    return call.context.get_dummy_value()


def _private(choose: Callable[..., Implementation]) -> Jitted:
    """A function that only the private target can call, which `choose` implements by its types."""

    def function(*arguments: object) -> None:
        raise TypeError(f"`{choose.__name__}` is for compiled rules")

    function.__name__ = function.__qualname__ = choose.__name__
    private_overload(function)(choose)
    return function


def _is_plain(array: NumbaType) -> bool:
    """Whether its flat form can be a view."""
    return bool(array == types.Array(types.float64, array.ndim, "C"))


@_private
def is_shaped_like(a: NumbaType, like: NumbaType) -> Implementation:
    return lambda a, like: np.shape(a) == np.shape(like)


@_private
def cast(a: NumbaType, like: NumbaType) -> Implementation:
    """`a` in the precision of `like`, and contiguous."""
    if isinstance(like, types.Number):
        return lambda a, like: type(like)(a)
    if a == types.Array(like.dtype, like.ndim, "C"):
        return lambda a, like: a

    def of_array(a: Jitted, like: Jitted) -> Jitted:
        result = np.empty(like.shape, like.dtype)
        for index in np.ndindex(like.shape):
            result[index] = a[index]
        return result

    return of_array


@_private
def subtract(a: NumbaType, b: NumbaType) -> Implementation:
    """`a - b`, of the type of `b`. An `a` of None is zero."""
    if isinstance(b, types.Number):
        return lambda a, b: type(b)(-b if a is None else a - b)

    def of_arrays(a: Jitted, b: Jitted) -> Jitted:
        result = np.empty(b.shape, b.dtype)
        for i in range(b.size):
            result.flat[i] = -b.flat[i] if a is None else a.flat[i] - b.flat[i]
        return result

    return of_arrays


@_private
def dot(a: NumbaType, b: NumbaType) -> Implementation:
    """The inner product of the flat forms."""
    if isinstance(a, types.Number):
        return lambda a, b: (a.conjugate() * b).real

    def of_arrays(a: Jitted, b: Jitted) -> Jitted:
        total = a.dtype.type(0).real  # a wider sum would have its adjoints summed wider too
        for i in range(a.size):
            total += (a.flat[i].conjugate() * b.flat[i]).real
        return total

    return of_arrays


@_private
def flat(a: NumbaType) -> Implementation:
    if isinstance(a, types.Float):
        return lambda a: np.float64(a)
    if isinstance(a, types.Complex):
        return lambda a: np.array((np.float64(a.real), np.float64(a.imag)))
    if _is_plain(a):
        return lambda a: a.ravel()
    parts = 1 + isinstance(a.dtype, types.Complex)

    def of_array(a: Jitted) -> Jitted:
        stay_apart()
        result = np.empty(parts * a.size)
        for i in range(a.size):
            result[parts * i + parts - 1] = a.flat[i].imag  # overwritten if it is real
            result[parts * i] = a.flat[i].real
        return result

    return of_array


@_private
def shaped(v: NumbaType, like: NumbaType) -> Implementation:
    """The inverse of `flat`."""
    if isinstance(like, types.Float):
        return lambda v, like: type(like)(v)
    if isinstance(like, types.Complex):
        return lambda v, like: type(like)(complex(v[0], v[1]))
    if _is_plain(like):
        return lambda v, like: v.reshape(like.shape)
    is_complex = isinstance(like.dtype, types.Complex)
    item = jit((lambda v, i: complex(v[2 * i], v[2 * i + 1])) if is_complex else lambda v, i: v[i])

    def of_array(v: Jitted, like: Jitted) -> Jitted:
        stay_apart()
        result = np.empty(like.shape, like.dtype)
        for i in range(like.size):
            result.flat[i] = item(v, i)
        return result

    return of_array


@_private
def largest(v: NumbaType) -> Implementation:
    """The largest magnitude in a flat form, or NaN if it has one."""
    if isinstance(v, types.Float):
        return lambda v: abs(v)

    def of_vector(v: Jitted) -> Jitted:
        stay_apart()
        # Magnitudes are in the order of their bits, with NaN last, and integers vectorise.
        found: Jitted = 0
        for i in range(len(v)):
            found = max(found, np.float64(abs(v[i])).view(np.int64))
        return np.int64(found).view(np.float64)

    return of_vector


@_private
def along(v: NumbaType, length: NumbaType, direction: NumbaType) -> Implementation:
    """`v + length * direction`, for flat forms."""
    if isinstance(v, types.Float):
        return lambda v, length, direction: v + length * direction

    def of_vectors(v: Jitted, length: Jitted, direction: Jitted) -> Jitted:
        stay_apart()
        result = np.empty(len(v))
        for i in range(len(v)):
            result[i] = v[i] + length * direction[i]
        return result

    return of_vectors
