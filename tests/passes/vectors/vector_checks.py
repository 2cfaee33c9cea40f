"""Checks of a kernel `(w, X, out) -> float`, whose outer loop is over the rows of `X`.

Values, writes and exceptions must be those of Numba's own run. Slopes are checked against
differences of that run.
"""

from contextlib import contextmanager

import numpy as np
from numba import njit
from vectoriser_controls import verdicts_given, wherever_legal

import revertase as rv

COLUMNS = 5
LENGTHS = (0, 1, 4, 5, 6, 8, 9, 10, 13, 16, 17, 18, 21, 37)  # W, W + 1, W + 2, 2W + 5, for each W
MODES = {"forward": rv.ForwardWithPrimal, "reverse": rv.ReverseWithPrimal}


@contextmanager
def in_vectors(bits=512):
    """Requires that something is compiled meanwhile, and that no outermost loop is left scalar."""
    with wherever_legal(bits), verdicts_given() as verdicts:
        yield
    assert verdicts
    assert all("at a time, in vectors" in each for each in verdicts), verdicts


def fresh(kernel, **options):
    """A dispatcher that has no derivatives yet."""
    return njit(**options)(getattr(kernel, "py_func", kernel))


def data(n, dtype=float, seed=0):
    rng = np.random.default_rng([n, seed])
    shapes = (COLUMNS, (n, COLUMNS), (n, COLUMNS))
    return [rng.uniform(-1.0, 1.0, shape).astype(dtype) for shape in shapes]


def copies(arrays, dtype=None):
    return [np.array(each, dtype) for each in arrays]


def explained(mode, kernel, *annotated):
    """What `explain` says of each loop, outermost first."""
    report = rv.explain(mode, kernel, *annotated)
    (stage,) = (each for each in report.passes if each.name == "vectorise")
    return [remark.text for remark in stage.remarks]


def duplicated(values, shadows):
    return [rv.Duplicated(*pair) for pair in zip(values, shadows, strict=True)]


def slope(kernel, values, ways, step=1e-6):
    """Of the result and then of each argument's final state."""

    def final(size):
        moved = [v + size * way for v, way in zip(copies(values, float), ways, strict=True)]
        return [kernel(*moved), *moved]

    return [(a - b) / (2 * step) for a, b in zip(final(step), final(-step), strict=True)]


def inner(first, second):
    return sum(np.sum(np.multiply(a, b, dtype=float)) for a, b in zip(first, second, strict=True))


def check(mode, kernel, values, *, is_exact=True):
    """With `is_exact`, the primal must be right to the bit."""
    n, dtype = len(values[1]), values[0].dtype
    tolerance = 1e-6 if dtype == np.float64 else 2e-4
    ways, seeds = data(n, dtype, seed=1), data(n, dtype, seed=2)
    expected, found = copies(values), copies(values)
    value, slopes = kernel(*expected), slope(kernel, values, copies(ways, float))
    shadows = copies(ways if mode.is_forward else seeds)
    derivative, primal = rv.autodiff(mode, kernel, *duplicated(found, shadows))
    for ours, theirs in zip([primal, *found], [value, *expected], strict=True):
        if is_exact:
            assert np.asarray(ours).tobytes() == np.asarray(theirs).tobytes(), (n, ours, theirs)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance**2 * 100, atol=tolerance**2 * 100)
    if mode.is_forward:
        pairs = list(zip([derivative, *shadows], slopes, strict=True))
    else:
        pairs = [(inner(shadows, ways), inner([1.0, *seeds], slopes))]
    for ours, theirs in pairs:
        np.testing.assert_allclose(
            ours, theirs, rtol=tolerance, atol=10 * tolerance, err_msg=f"{n=}"
        )
