"""`eigh` and `eigvalsh`, which read only the lower triangle."""

import numpy as np

from revertase.derivatives.linalg.gaps import mark_least_gap, over_gap
from revertase.derivatives.linalg.matrices import (
    diagonal_of_product,
    fold,
    hermitian,
    is_used,
    rounding,
    scaled_columns,
    unfold,
    used_columns,
)
from revertase.derivatives.linalg.phases import add_multiple, column_product, pull_phase, push_phase
from revertase.derivatives.linalg.ties import jit, tie, tie_to
from revertase.host.aliases import Jitted
from revertase.memory import Array

_FIRST_ROW = 0  # the reflections that make the lower triangle tridiagonal leave it real


@jit
def _noise_in(w: Array) -> Jitted:
    return rounding(w) * max(-w[0], w[-1]) if len(w) else 0.0


@jit
def _push_eigh(point: Jitted, da: Array) -> Jitted:
    w, v = point
    change = unfold(da)
    is_moved, noise = is_used(change), _noise_in(w)
    inner, dw = hermitian(v) @ (change @ v), np.empty_like(w)
    for i in range(len(w)):
        dw[i] = inner[i, i].real
        for j in range(len(w)):
            inner[i, j] *= over_gap(w[j] - w[i], noise, is_moved and i != j)
    dv = v @ inner
    for j in range(len(w) if np.iscomplexobj(v) else 0):
        add_multiple(dv, push_phase(v, dv, j, _FIRST_ROW, is_moved), v, j)
    return dw, dv


@jit
def _pull_eigh(point: Jitted, seed: Jitted) -> Jitted:
    (w, v), (w_bar, v_bar) = point, seed
    used, noise = used_columns(v_bar), _noise_in(w)
    for j in range(len(w) if np.iscomplexobj(v) else 0):
        pull_phase(v, v_bar, j, _FIRST_ROW, *column_product(v, v_bar, j))
    inner = hermitian(v) @ v_bar
    for i in range(len(w)):
        for j in range(len(w)):
            inner[i, j] *= over_gap(w[j] - w[i], noise, used[j])
        inner[i, i] = w_bar[i]
    return fold(v @ inner @ hermitian(v))


@jit
def _prepare_eigvalsh(a: Array, w: Array) -> Jitted:
    return np.linalg.eigh(a)[1]


@jit
def _push_eigvalsh(v: Array, da: Array) -> Jitted:
    return diagonal_of_product(v, unfold(da) @ v).real


@jit
def _pull_eigvalsh(v: Array, seed: Jitted) -> Jitted:
    return fold(scaled_columns(v, seed) @ hermitian(v))


@jit
def _marked_eigh(a: Array, value: Jitted) -> Jitted:
    w, v = _tie_eigh(a, value)
    mark_least_gap(w, 1.0)
    return w, v


_tie_eigh = tie("eigh", _push_eigh, _pull_eigh)
tie_to(np.linalg.eigh, _marked_eigh)
tie_to(np.linalg.eigvalsh, tie("eigvalsh", _push_eigvalsh, _pull_eigvalsh, _prepare_eigvalsh))
