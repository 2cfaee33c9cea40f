"""`svd`, and the singular values behind `norm`, `cond` and `lstsq`.

The rules are for a tall `a = u s v^H`, with `v` square. A wide matrix is turned first.
"""

import numpy as np
from numba.np import linalg

from revertase.derivatives.linalg.gaps import mark_least_gap, over_gap
from revertase.derivatives.linalg.matrices import (
    add,
    columns,
    diagonal_of_product,
    hermitian,
    is_used,
    missing_slope,
    oriented,
    reciprocal,
    rounding,
    scale,
    scaled_columns,
    used_columns,
)
from revertase.derivatives.linalg.phases import add_multiple, column_product, pull_phase, push_phase
from revertase.derivatives.linalg.ties import (
    black_box,
    is_operand,
    jit,
    private_overload,
    tie,
    tie_to,
)
from revertase.host.aliases import Jitted, NumbaType
from revertase.memory import Array
from revertase.runtime.intrinsics import Implementation

_FIRST_ROW = 0  # of `v`, which the reflections that make `a` bidiagonal leave real


@jit
def _as_tall(factors: Jitted, is_wide: bool) -> Jitted:
    left, right = oriented(factors[0], False), oriented(factors[2], True)
    return (right, factors[1], left) if is_wide else (left, factors[1], right)


@jit
def _prepare_svd(a: Array, factors: Jitted) -> Jitted:
    is_wide = a.shape[0] < a.shape[1]
    return _as_tall(factors, is_wide), is_wide


@jit
def _slopes(s: Array, i: int, j: int, noise: float, is_needed: bool) -> Jitted:
    """How far vector `j` turns to vector `i`, for elements `[i, j]` and `[j, i]` of `u^H da v`."""
    gap = over_gap(s[j] - s[i], noise, is_needed)
    total = over_gap(s[j] + s[i], noise, is_needed)
    return s[j] * total * gap, s[i] * total * gap


@jit
def _is_unique(u: Array, s: Array) -> bool:
    """Whether the columns that a full SVD adds are more than any basis that LAPACK may choose."""
    return len(u) == len(s) + 1 and not np.iscomplexobj(u)


@jit
def _push_vectors(basis: Array, s: Array, image: Array, is_left: bool, is_moved: bool) -> Jitted:
    """The tangent of `u` from `image = da v`, or that of `v` from `da^H u`, but for their phase."""
    k, noise = len(s), rounding(s) * s[0]
    u = columns(basis, 0, k)
    inner, turns, inverses = hermitian(u) @ image, np.empty((k, k), u.dtype), np.zeros_like(s)
    for j in range(k):
        for i in range(k):
            own, mirrored = _slopes(s, i, j, noise, is_moved and i != j)
            turns[i, j] = own * inner[i, j] + mirrored * inner[j, i].conjugate()
        if is_left and (len(u) > k or np.iscomplexobj(u)):
            inverses[j] = reciprocal(s[j], noise, is_moved)
            turns[j, j] = (inner[j, j] - inner[j, j].real) * inverses[j]
    tangent = add(np.zeros(basis.shape, u.dtype), 1.0, u @ turns)
    if len(u) > k:
        outward = scaled_columns(add(image, -1.0, u @ inner), inverses)
        add(tangent, 1.0, outward)
        if basis.shape[1] > k and _is_unique(u, s):
            last = u @ (hermitian(outward) @ columns(basis, k, k + 1))
            add(tangent[:, k:], -1.0, last)
        else:
            tangent[:, k:] = missing_slope(is_moved)
    return tangent


@jit
def _pull_vectors(basis: Array, s: Array, seeds: Array, is_left: bool) -> Jitted:
    """The adjoint of `_push_vectors` in `image`."""
    k, noise, used = len(s), rounding(s) * s[0], used_columns(seeds)
    u, outward = columns(basis, 0, k), columns(seeds, 0, k)
    turns, inner, inverses = hermitian(u) @ outward, np.zeros((k, k), u.dtype), np.zeros_like(s)
    is_last_used = basis.shape[1] > k and used[k]
    for j in range(k):
        for i in range(k):
            own, mirrored = _slopes(s, i, j, noise, used[j] and i != j)
            inner[i, j] += own * turns[i, j]
            inner[j, i] += mirrored * turns[i, j].conjugate()
        if is_left and (len(u) > k or np.iscomplexobj(u)):
            inverses[j] = reciprocal(s[j], noise, used[j] or is_last_used)
            inner[j, j] += (turns[j, j] - turns[j, j].real) * inverses[j]
    image = u @ inner
    if len(u) > k:
        if basis.shape[1] > k and _is_unique(u, s):
            add(outward, -1.0, columns(basis, k, k + 1) @ (hermitian(columns(seeds, k, k + 1)) @ u))
        elif is_used(seeds[:, k:]):
            scale(image, missing_slope(True))
        outward = scaled_columns(outward, inverses)
        add(add(image, 1.0, outward), -1.0, u @ (hermitian(u) @ outward))
    return image


@jit
def _push_svd(point: Jitted, da: Array) -> Jitted:
    (u, s, v), is_wide = point
    change = oriented(da, is_wide)
    is_moved, image = is_used(change), change @ v
    ds = diagonal_of_product(u, image).real
    du = _push_vectors(u, s, image, True, is_moved)
    dv = _push_vectors(v, s, hermitian(change) @ columns(u, 0, len(s)), False, is_moved)
    for j in range(len(s) if np.iscomplexobj(v) else 0):
        phase = push_phase(v, dv, j, _FIRST_ROW, is_moved)
        add_multiple(du, phase, u, j)
        add_multiple(dv, phase, v, j)
    return dv if is_wide else du, ds, oriented(du if is_wide else dv, True)


@jit
def _pull_svd(point: Jitted, seed: Jitted) -> Jitted:
    (u, s, v), is_wide = point
    u_bar, s_bar, v_bar = _as_tall(seed, is_wide)
    for j in range(len(s) if np.iscomplexobj(v) else 0):
        left, right = column_product(u, u_bar, j), column_product(v, v_bar, j)
        pull_phase(v, v_bar, j, _FIRST_ROW, left[0] + right[0], left[1] + right[1])
    image = add(_pull_vectors(u, s, u_bar, True), 1.0, scaled_columns(u, s_bar))
    through_v = columns(u, 0, len(s)) @ hermitian(_pull_vectors(v, s, v_bar, False))
    return oriented(add(image @ hermitian(v), 1.0, through_v), is_wide)


numbas_svd = black_box(np.linalg.svd, "a", "full_matrices")
_tie_svd = tie("svd", _push_svd, _pull_svd, _prepare_svd)


@private_overload(np.linalg.svd)
def _svd(a: NumbaType, full_matrices: NumbaType = 1) -> Implementation:
    if not is_operand(a, 2):
        return None

    def implementation(a: Array, full_matrices: int = 1) -> Jitted:
        u, s, vh = _tie_svd(a, numbas_svd(a, bool(full_matrices)))
        mark_least_gap(s, -1.0)
        return u, s, vh

    return implementation


@jit
def _prepare_values(a: Array, s: Array) -> Jitted:
    u, _, vh = np.linalg.svd(a, False)
    return scale(u, 1.0 if s[0] else 0.0), vh  # a norm has the derivative 0 at 0


@jit
def _push_values(point: Jitted, da: Array) -> Jitted:
    u, vh = point
    return diagonal_of_product(u, da @ hermitian(vh)).real


@jit
def _pull_values(point: Jitted, seed: Jitted) -> Jitted:
    u, vh = point
    return scaled_columns(u, seed) @ vh


tie_values = tie("singular_values", _push_values, _pull_values, _prepare_values)
tie_to(linalg._compute_singular_values, tie_values)
