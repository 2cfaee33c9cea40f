"""A function `g` of a Hermitian matrix, differentiated by divided differences of `g`.

In the basis of the eigenvectors, the first derivative along `e` is `g[w_i, w_j] e_ij`. The second,
along `e` and `f`, is the sum over `k` of `g[w_i, w_k, w_j] (e_ik f_kj + f_ik e_kj)`. Each is its
own adjoint, and neither needs a derivative of the vectors, so they hold where eigenvalues repeat.
"""

import functools
from collections.abc import Callable

import numpy as np
from numba import types

from revertase.derivatives.linalg.matrices import add, oriented
from revertase.derivatives.linalg.ties import black_box, jit, private_overload, tie
from revertase.errors import NotDifferentiableError
from revertase.functional import jvp
from revertase.host.aliases import Dispatcher, Jitted, NumbaType
from revertase.memory import Array
from revertase.runtime.intrinsics import Implementation, jitable

_ROUNDING = 4 * np.finfo(np.float64).eps
_THIRD_ORDER = (
    "the functions of `revertase.linalg` have two derivatives, and this is a third.\n"
    "  Fix: where no eigenvalue repeats, use np.linalg.eigh or svd. [repeated-values]"
)


@jitable
def _assemble(g: Jitted, w: Array, v: Array) -> Array:
    values = np.empty_like(w)
    for i in range(len(w)):
        values[i] = g(np.float64(w[i]))
    result: Array = np.ascontiguousarray(v * values) @ np.ascontiguousarray(np.conj(v.T))
    return result


@jitable
def of_spectrum(a: Array, g: Jitted, w: Array, v: Array) -> Array:
    """`g(a)`, from the eigenvalues of `a`, in order either way, and its vectors, as constants."""
    return _assemble(g, w, v)


@private_overload(of_spectrum)
def _of_spectrum(a: NumbaType, g: NumbaType, w: NumbaType, v: NumbaType) -> Implementation:
    if isinstance(g, types.Dispatcher):
        return lambda a, g, w, v: _value((a, (g, w, oriented(v, False))), _assemble(g, w, v))
    if isinstance(g, types.Function):  # which a rule could not save
        compiled = _as_dispatcher(g.typing_key)
        return lambda a, g, w, v: of_spectrum(a, compiled, w, v)
    raise NotDifferentiableError(
        f"`g` of `funm` has type {g}.\n  Fix: pass an @njit function. [not-a-kernel]"
    )


@functools.cache
def _as_dispatcher(function: Callable[[float], float]) -> Dispatcher:
    return jit(lambda x: function(x))


@jit
def _slope(g: Jitted, x: float) -> Jitted:
    return jvp(g, (x,), (1.0,))[1]


@jit
def _differences(g: Jitted, w: Array) -> Jitted:
    """Each `g[w_i, w_j]`, and its error. Simpson's rule serves where rounding hides the rise."""
    n = len(w)
    values, slopes, table, errors = np.empty(n), np.empty(n), np.empty((n, n)), np.empty((n, n))
    for i in range(n):
        x, size = np.float64(w[i]), max(abs(w[0]), abs(w[-1]))
        values[i], slopes[i] = g(x), _slope(g, x)
        for j in range(i + 1):
            gap, rise, middle = x - w[j], values[i] - values[j], _slope(g, (x + w[j]) / 2)
            noise = _ROUNDING * (abs(values[i]) + abs(values[j]) + size * abs(middle))
            found, error = (slopes[i] + 4 * middle + slopes[j]) / 6, noise / abs(gap)
            if gap == 0 or abs(found * gap - rise) <= noise:
                error = np.fmin(error, abs(found - middle) + _ROUNDING * abs(middle))
            else:
                found = rise / gap
            table[i, j], table[j, i], errors[i, j], errors[j, i] = found, found, error, error
    return table, errors


@jit
def _curvatures(g: Jitted, w: Array) -> Jitted:
    """The second derivative midway between each two eigenvalues."""
    table = np.empty((len(w), len(w)))
    for i in range(len(w)):
        for j in range(i + 1):
            table[i, j] = table[j, i] = jvp(
                _slope, (g, (np.float64(w[i]) + w[j]) / 2), (None, 1.0)
            )[1]
    return table


@jit
def _in_basis(v: Array, e: Array) -> Jitted:
    """The Hermitian part of `e`, in the basis of the columns of `v`."""
    inner = oriented(v, True) @ oriented(e, False) @ v
    for i in range(len(inner)):
        for j in range(i + 1):
            inner[i, j] = (inner[i, j] + inner[j, i].conjugate()) / 2
            inner[j, i] = inner[i, j].conjugate()
    return inner


def _along_one(v: Array, table: Array, e: Array) -> Jitted:
    inner = _in_basis(v, e)
    for i in range(len(v)):
        for j in range(len(v)):
            inner[i, j] *= table[i, j]
    return v @ inner @ oriented(v, True)


def _along_two(w: Array, v: Array, tables: Jitted, e: Array, f: Array) -> Jitted:
    (first, errors), curvatures = tables
    e, f, inner = _in_basis(v, e), _in_basis(v, f), np.zeros_like(v)
    for i in range(len(w)):
        for j in range(len(w)):
            for k in range(len(w)):
                low, high = min(i, j, k), max(i, j, k)
                mid, gap = i + j + k - low - high, np.float64(w[high]) - w[low]
                rise = first[high, mid] - first[mid, low]
                found = (curvatures[i, j] + curvatures[j, k] + curvatures[k, i]) / 6
                noise = errors[high, mid] + errors[mid, low]
                noise += _ROUNDING * max(abs(w[0]), abs(w[-1])) * abs(found)
                if gap != 0 and not abs(found * gap - rise) <= noise < np.inf:
                    found = rise / gap
                inner[i, j] += found * (e[i, k] * f[k, j] + f[i, k] * e[k, j])
    return v @ inner @ oriented(v, True)


along_one = black_box(jit(_along_one), "v", "table", "e")
along_two = black_box(jit(_along_two), "w", "v", "tables", "e", "f")


@jit
def _first(a: Array, spectrum: Jitted, e: Array) -> Jitted:
    g, w, v = spectrum
    return _first_tie((a, spectrum, e), along_one(v, _differences(g, w)[0], e))


@jit
def _second(a: Array, spectrum: Jitted, e: Array, f: Array) -> Jitted:
    g, w, v = spectrum
    return _second_tie((a, e, f), along_two(w, v, (_differences(g, w), _curvatures(g, w)), e, f))


@jit
def _operands(operands: Jitted, value: Array) -> Jitted:
    return operands


@jit
def _push_value(point: Jitted, tangents: Jitted) -> Jitted:
    return _first(point[0], point[1], tangents[0])


@jit
def _pull_value(point: Jitted, seed: Array) -> Jitted:
    return _first(point[0], point[1], seed), None


@jit
def _push_first(point: Jitted, tangents: Jitted) -> Jitted:
    a, spectrum, e = point
    return add(_first(a, spectrum, tangents[2]), 1.0, _second(a, spectrum, e, tangents[0]))


@jit
def _pull_first(point: Jitted, seed: Array) -> Jitted:
    a, spectrum, e = point
    return _second(a, spectrum, e, seed), None, _first(a, spectrum, seed)


@jit
def _push_second(point: Jitted, tangents: Jitted) -> Jitted:
    if point[0].size:
        raise NotDifferentiableError(_THIRD_ORDER)
    return tangents[0]


@jit
def _pull_second(point: Jitted, seed: Array) -> Jitted:
    return _push_second(point, (seed,)), None, None


_value = tie("funm", _push_value, _pull_value, _operands)
_first_tie = tie("funm_slope", _push_first, _pull_first, _operands)
_second_tie = tie("funm_curvature", _push_second, _pull_second, _operands)
