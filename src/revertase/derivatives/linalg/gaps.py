"""Gaps between eigenvalues or singular values, whose vectors have no derivative where one closes.

A rule cannot tell whether its kernel uses such a vector. So it gives it a NaN with a payload of its
own, which arithmetic hands on, and the call looks for that. But a seed may be zero only because of
the repeated value, as for a logarithm at 1. So a gap of exactly zero is also a hazard, and a probe,
which has 0 in place of that NaN, shows whether reverse mode has lost a term.
"""

import math

import numpy as np

from revertase.derivatives.linalg.matrices import reciprocal
from revertase.derivatives.linalg.ties import black_box, jit
from revertase.derivatives.repeated import REPEATED_BITS
from revertase.host.aliases import Jitted
from revertase.memory import Array

_REPEATED = float(np.uint64(REPEATED_BITS).view(np.float64))


def repeated_slope() -> float:
    return _REPEATED


def gap_between_values(gap: float) -> None:
    """A mark for the passes."""


_repeated_slope = black_box(repeated_slope)
_mark = black_box(gap_between_values, "gap", takes_gap=True)


@jit
def over_gap(gap: float, noise: float, is_needed: bool) -> Jitted:
    """As `reciprocal`, between two eigenvalues or singular values."""
    is_missing = is_needed and abs(gap) <= noise
    return _repeated_slope() if is_missing else reciprocal(gap, noise, is_needed)


@jit
def mark_least_gap(values: Array, sign: float) -> None:
    """`sign` is that of the steps between the values."""
    least = math.inf
    for i in range(1, len(values)):
        least = min(least, sign * (values[i] - values[i - 1]))
    _mark(least)
