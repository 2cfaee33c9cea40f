"""An `@njit` closure over a large array that Numba copies stays frozen, and is not kept alive."""

import gc
import weakref

import numpy as np
import pytest
from numba import njit

import revertase as rv
from revertase.target import resolution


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


def test_only_the_first_few_closures_with_one_code_are_kept(monkeypatch):
    def scaled(data, factor):
        return njit(lambda w: factor * w * w * data[0])

    monkeypatch.setattr(resolution, "_MOST_KEPT", 1)
    held = []
    for k in range(4):
        loss = scaled(np.full(2, 3.0), float(k))
        assert rv.grad(loss)(1.0) == rv.jvp(loss, (1.0,), (1.0,))[1] == 6 * k
        assert rv.autodiff(rv.Reverse, loss, rv.Active(1.0)) == (6 * k,)
        held.append(weakref.ref(loss))
    slope = rv.grad(scaled(np.ones(2), 2.0))
    assert njit(lambda w: slope(w))(1.0) == 4
    del loss
    gc.collect()
    assert [each() is None for each in held] == [False, True, True, True]
