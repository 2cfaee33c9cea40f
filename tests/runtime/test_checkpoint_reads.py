"""A checkpointed loop compares, after a callback, only the data that its step reads."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import revertase as rv
from revertase import checkpointed_range

STEPS = 60
table = np.zeros((STEPS, 4))
FIRST = np.linspace(0.0, 0.01, table.size).reshape(table.shape)


@ctypes.CFUNCTYPE(None, ctypes.c_int64)
def edit(t):
    """Ahead of the reader, behind it, under it, and for a moment only."""
    for when, row, change in ((5, 30, 0.2), (20, 3, 0.3), (40, 40, 0.1), (41, 40, -0.1)):
        if t == when:
            table[row, 1:] += change
    if t in (50, 52):
        table[55] += 0.5 if t == 50 else -0.5


def by_rows(x, data, order):
    for t in checkpointed_range(STEPS, 3):
        x *= 1.0 + data[t, 3]
        edit(t)
        for j in range(data.shape[1]):
            x *= 1.0 + data[t, data.shape[1] - 1 - j]
        x *= 1.0 + data[t] @ data[0]
    return x * (1.0 + data[3, 1])


def gathered(x, data, order):
    for t in checkpointed_range(STEPS, 3):
        edit(t)
        for j in order:
            x *= 1.0 + data[t, j]
    return x


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [by_rows, gathered])
def test_each_step_is_replayed_with_what_it_read(kernel):
    order, table[:] = np.array([2, 0, 1]), FIRST
    wanted, left = kernel(1.0, table, order), table.copy()
    table[:] = FIRST
    assert_allclose(rv.value_and_grad(kernel)(1.0, table, order), [wanted, wanted], rtol=1e-12)
    assert_array_equal(table, left)
    table[:] = FIRST
    tape = rv.autodiff(rv.ReverseSplit, kernel, rv.Active(1.0), table, order)
    table[:] = 0.0
    assert_allclose([tape.pullback(1.0)[0] for _ in range(2)], wanted, rtol=1e-12)
    assert not table.any()
