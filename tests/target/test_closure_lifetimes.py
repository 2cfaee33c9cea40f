"""An `@njit` closure over a large array that Numba copies stays frozen, and is not kept alive."""

import gc
import weakref

import numpy as np
import pytest
from numba import njit

import revertase as rv


def loss_over(data):
    @njit
    def loss(w):
        return w * w * data[int(w)]

    return loss


def test_such_a_closure_is_freed_with_its_array():
    held = []
    for k in range(3):
        data = np.full(10_000, float(k))
        loss = loss_over(data)
        assert rv.grad(loss)(1.0) == 2 * k
        assert rv.autodiff(rv.Reverse, loss, rv.Active(1.0)) == (2 * k,)
        held += weakref.ref(data), weakref.ref(loss)
    del data, loss
    gc.collect()
    assert not any(each() is not None for each in held)


def test_its_array_is_frozen_as_in_numba():
    data = np.ones(10_000)
    loss = loss_over(data)
    assert (loss(1.0), rv.grad(loss)(1.0)) == (1, 2)
    data[:] = 5
    assert (loss(1.0), rv.grad(loss)(1.0)) == (1, 2)
    loss.recompile()
    assert (loss(1.0), rv.grad(loss)(1.0)) == (5, 10)

    changed = loss_over(data)
    changed(1.0)
    data[:] = 7
    with pytest.raises(rv.NotDifferentiableError, match="stale-global"):
        rv.grad(changed)(1.0)
