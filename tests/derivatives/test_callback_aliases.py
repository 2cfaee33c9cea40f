"""A callback that reaches active data through an alias of its own is followed, or refused."""

import ctypes

import numpy as np
import pytest
from numba import njit, objmode, typed

import revertase as rv

W = np.array([0.3, 0.5, 0.7])


class Model:
    def __init__(self):
        self.state, self.log = np.zeros(3), np.zeros(3)

    def energy(self):
        return float(self.state @ self.state)


model = Model()
from_c = ctypes.CFUNCTYPE(ctypes.c_double)(model.energy)


@njit
def from_python():
    with objmode(energy="float64"):
        energy = model.energy()
    return energy


def through_buffer(callback):
    @njit
    def loss(w, buffer):
        for i in range(3):
            buffer[i] = 2 * w[i]
        return w[0] * (1 + callback())

    return loss


@pytest.mark.parametrize("callback", [from_c, from_python], ids=["ctypes", "objmode"])
def test_a_callback_must_not_name_what_the_kernel_writes(callback):
    loss, w = through_buffer(callback), rv.Duplicated(W, np.zeros(3))
    model.state[:] = 0
    assert list(rv.grad(loss)(W, model.log)) == [1, 0, 0]
    with pytest.raises(rv.ActivityError, match=r"(?s)`buffer`.*callback-alias"):
        rv.grad(loss)(W, model.state)
    with pytest.raises(rv.ActivityError, match=r"(?s)`buffer`.*callback-alias"):
        rv.autodiff(rv.Reverse, loss, w, model.state)


def test_a_callback_may_read_the_constants_that_the_kernel_writes():
    @njit
    def loss(a, buffer):
        buffer[:] = 2.0
        return a * from_c()

    assert rv.autodiff(rv.Reverse, loss, rv.Active(1.0), model.state) == (12, None)


@pytest.mark.slow
def test_a_refill_by_a_call_with_a_result_is_refused():
    batch = np.ones(3)

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_double)
    def scale(factor):
        batch[:2] *= factor
        return 3

    load = ctypes.CFUNCTYPE(None)(lambda: batch.fill(5))

    @njit
    def loss(w, batch, factor):
        total = batch[0]
        load()
        for i in range(scale(factor)):
            total += w[i] * batch[i]
        return total

    slopes = rv.grad(loss, (0, 1))
    assert np.array_equal(slopes(W, batch, 1.0), [[5, 5, 5], [1, 0, 0]])
    with pytest.raises(rv.ActivityError, match="unseen-refill"):
        slopes(W, batch, -1.0)


@pytest.mark.slow
def test_a_refill_inside_a_container_is_refused():
    batches = typed.List([np.ones(3)])
    refill = ctypes.CFUNCTYPE(None, ctypes.c_int64)(lambda k: batches[0].fill(k))

    @njit
    def loss(a, batches, k):
        refill(k)
        return a * batches[0][0]

    assert rv.grad(loss)(2.0, batches, 3) == 3
    assert rv.vjp(loss, 2.0, batches, 3)[1](1.0)[1][0][0] == 2
    for k, derivative in enumerate([rv.grad(loss, 1), lambda *args: rv.vjp(loss, *args)]):
        with pytest.raises(rv.ActivityError, match=r"(?s)`batches\[0\]`.*unseen-refill"):
            derivative(2.0, batches, k)
