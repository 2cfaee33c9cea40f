"""Products with a lower triangle or its inverse, and the Cholesky factorisation."""

from __future__ import annotations

from typing import Any

import numpy as np

from revertase.frontend.linalg.boxes import black_box, jit, tie
from revertase.frontend.linalg.matrices import (
    add,
    fold,
    hermitian,
    keep_lower,
    oriented,
    scale,
    unfold,
)
from revertase.frontend.linalg.overloads import is_operand, private_overload
from revertase.frontend.linalg.routines import trmm, trsm

# Flags for `apply_lower`, which by default gives `lower @ b`.
INVERSE, HERMITIAN, ON_THE_RIGHT = 1, 2, 4

_LEFT, _RIGHT, _UPPER, _NORMAL, _CONJUGATE = np.frombuffer(b"LRUNC", np.uint8)


def _apply_lower(lower: Any, b: Any, how: int) -> Any:
    """Both are row-major, so BLAS sees an upper triangle, on the other side."""
    result = b.copy()
    m, n = result.shape
    side = _LEFT if how & ON_THE_RIGHT else _RIGHT
    form = _CONJUGATE if how & HERMITIAN else _NORMAL
    arguments = side, _UPPER, form, _NORMAL, n, m, 1.0, lower, len(lower), result, n
    if result.size and how & INVERSE:
        trsm(arguments)
    elif result.size:
        trmm(arguments)
    return result


@jit
def _apply_lower_jvp(primals: Any, tangents: Any) -> Any:
    lower, b, how = primals
    result = apply_lower(lower, b, how)
    change = oriented(keep_lower(tangents[0], 1.0), how & HERMITIAN != 0)
    other = result if how & INVERSE else b
    term = other @ change if how & ON_THE_RIGHT else change @ other
    if how & INVERSE:
        return result, apply_lower(lower, add(tangents[1], -1.0, term), how)
    return result, add(term, 1.0, apply_lower(lower, tangents[1], how))


@jit
def _apply_lower_forward(lower: Any, b: Any, how: int) -> Any:
    result = apply_lower(lower, b, how)
    return result, (lower, result if how & INVERSE else b, how)


@jit
def _apply_lower_backward(saved: Any, seed: Any) -> Any:
    lower, other, how = saved
    b_bar = apply_lower(lower, seed, how ^ HERMITIAN)
    weight = b_bar if how & INVERSE else seed
    change = hermitian(other) @ weight if how & ON_THE_RIGHT else weight @ hermitian(other)
    lower_bar = keep_lower(oriented(change, how & HERMITIAN != 0), 1.0)
    return scale(lower_bar, -1.0 if how & INVERSE else 1.0), b_bar, None


apply_lower = black_box(
    _apply_lower,
    *("lower", "b", "how"),
    jvp=_apply_lower_jvp,
    vjp=(_apply_lower_forward, _apply_lower_backward),
)


@jit
def _push_cholesky(lower: Any, da: Any) -> Any:
    """`dL = L half_lower(L^-1 dA L^-H)`."""
    inner = apply_lower(lower, unfold(da), INVERSE)
    inner = apply_lower(lower, inner, INVERSE | HERMITIAN | ON_THE_RIGHT)
    return keep_lower(apply_lower(lower, keep_lower(inner, 0.5), 0), 1.0)


@jit
def _pull_cholesky(lower: Any, seed: Any) -> Any:
    inner = keep_lower(apply_lower(lower, keep_lower(seed, 1.0), HERMITIAN), 0.5)
    inner = apply_lower(lower, inner, INVERSE | ON_THE_RIGHT)
    return fold(apply_lower(lower, inner, INVERSE | HERMITIAN))


_numbas_cholesky = black_box(np.linalg.cholesky, "a")
_tie_cholesky = tie("cholesky", _push_cholesky, _pull_cholesky)


@private_overload(np.linalg.cholesky)
def _cholesky(a: Any) -> Any:
    return (lambda a: _tie_cholesky(a, _numbas_cholesky(a))) if is_operand(a, 2) else None
