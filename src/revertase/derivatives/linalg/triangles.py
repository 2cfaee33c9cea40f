"""Products with a lower triangle or its inverse, and the Cholesky factorisation."""

import numpy as np

from revertase.derivatives.linalg.matrices import (
    add,
    columns,
    hermitian,
    keep_lower,
    oriented,
    scale,
    unfold,
)
from revertase.derivatives.linalg.routines import trmm, trsm
from revertase.derivatives.linalg.ties import black_box, is_operand, jit, private_overload
from revertase.host.aliases import Jitted, NumbaType
from revertase.memory import Array
from revertase.runtime.intrinsics import Implementation

# Flags for `apply_lower`, which by default gives `lower @ b`.
INVERSE, HERMITIAN, ON_THE_RIGHT = 1, 2, 4

_PANEL, _TIER = 64, 192
_LEFT, _RIGHT, _UPPER, _NORMAL, _CONJUGATE = np.frombuffer(b"LRUNC", np.uint8)


def _apply_lower(lower: Array, b: Array, how: int) -> Jitted:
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
def _apply_lower_jvp(primals: Jitted, tangents: Jitted) -> Jitted:
    lower, b, how = primals
    result = apply_lower(lower, b, how)
    change = oriented(keep_lower(tangents[0], 1.0), how & HERMITIAN != 0)
    other = result if how & INVERSE else b
    term = other @ change if how & ON_THE_RIGHT else change @ other
    if how & INVERSE:
        return result, apply_lower(lower, add(tangents[1], -1.0, term), how)
    return result, add(term, 1.0, apply_lower(lower, tangents[1], how))


@jit
def _apply_lower_forward(lower: Array, b: Array, how: int) -> Jitted:
    result = apply_lower(lower, b, how)
    return result, (lower, result if how & INVERSE else b, how)


@jit
def _apply_lower_backward(saved: Jitted, seed: Jitted) -> Jitted:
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
def _push_cholesky(lower: Array, da: Array) -> Jitted:
    """`dL = L half_lower(L^-1 dA L^-H)`."""
    inner = apply_lower(lower, unfold(da), INVERSE)
    inner = apply_lower(lower, inner, INVERSE | HERMITIAN | ON_THE_RIGHT)
    return keep_lower(apply_lower(lower, keep_lower(inner, 0.5), 0), 1.0)


@jit
def _pull_corner(lower: Array, seed: Jitted) -> Jitted:
    """The adjoint of `_push_cholesky`, before it is folded into one triangle."""
    inner = keep_lower(apply_lower(lower, keep_lower(seed, 1.0), HERMITIAN), 0.5)
    inner = apply_lower(lower, inner, INVERSE | ON_THE_RIGHT)
    return apply_lower(lower, inner, INVERSE | HERMITIAN)


@jit
def _pull_cholesky(lower: Array, seed: Jitted) -> Jitted:
    """Undoes a panel of columns at a time, with a third of the arithmetic of one large corner.

    From the last panel back, `total` turns from the seed into the adjoint plus its conjugate
    transpose. What is left of the seed meets only the zeros above a panel's corner. To
    multiply few of those, `total` is only the last rows and columns, and grows a tier at a time.
    """
    n, seed = len(lower), keep_lower(seed, 1.0)
    first, total = n, seed[:0]
    for end in range(n, 0, -_PANEL):
        if end == first:
            first, done = max(first - _TIER, 0), total
            total = columns(seed[first:], first, n) if first else seed
            _copy_to_corner(total, done)
        start, stop = max(end - _PANEL, 0) - first, end - first
        panel, bar = columns(lower[first:], first + start, end), columns(total, start, stop)
        total[start:, start:stop] = 0
        corner, below_bar = panel[start:stop], add(bar[stop:], -1.0, total[stop:] @ panel)
        below_bar = apply_lower(corner, below_bar, INVERSE | ON_THE_RIGHT)
        corner_bar = add(bar[start:stop], -1.0, hermitian(below_bar) @ panel[stop:])
        _add_both_ways(total, start, start, _pull_corner(corner, corner_bar))
        _add_both_ways(total, stop, start, below_bar)
    return keep_lower(total, 0.5)


@jit
def _copy_to_corner(total: Array, block: Array) -> None:
    first = max(len(total) - len(block), 0)
    for i in range(len(block)):
        for j in range(len(block)):
            total[first + i, first + j] = block[i, j]


@jit
def _add_both_ways(total: Array, row: int, column: int, block: Array) -> None:
    row, column = max(row, 0), max(column, 0)  # so no index wraps
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            total[row + i, column + j] += block[i, j]
    for j in range(block.shape[1]):
        for i in range(block.shape[0]):
            total[column + j, row + i] += block[i, j].conjugate()


@jit
def _cholesky_jvp(primals: Jitted, tangents: Jitted) -> Jitted:
    lower = _factor(primals[0])
    return lower, _push_cholesky(lower, tangents[0])


@jit
def _cholesky_forward(a: Array) -> Jitted:
    lower = _factor(a)
    return lower, np.broadcast_to(lower, lower.shape)  # read-only, so the pullback gets no copy


@jit
def _cholesky_backward(lower: Array, seed: Jitted) -> Jitted:
    return (_pull_cholesky(lower, seed),)


# Not a tie, whose extra copy of the factor would cost a third as much as the factorisation.
_factor = black_box(
    np.linalg.cholesky, "a", jvp=_cholesky_jvp, vjp=(_cholesky_forward, _cholesky_backward)
)


@private_overload(np.linalg.cholesky)
def _cholesky(a: NumbaType) -> Implementation:
    return (lambda a: _factor(a)) if is_operand(a, 2) else None
