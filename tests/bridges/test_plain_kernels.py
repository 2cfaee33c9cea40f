"""A wrapped plain function runs as Python would run it now."""

import ctypes
import ctypes.util
import pickle

import numpy as np
import pytest
from numba.core import event

from revertase import NotDifferentiableError, grad

jax = pytest.importorskip("jax", reason="needs the `jax` extra")
pt = pytest.importorskip("pytensor.tensor", reason="needs the `pytensor` extra")
torch = pytest.importorskip("torch", reason="needs the `torch` extra")

import revertase.jax  # noqa: E402
import revertase.pytensor  # noqa: E402
import revertase.torch  # noqa: E402


def by_torch(op):
    x = torch.ones(2, requires_grad=True)
    op(x).sum().backward()
    return x.grad.tolist()


def by_jax(op):
    return jax.grad(lambda x: op(x).sum())(np.ones(2, np.float32)).tolist()


def by_pytensor(op):
    x = pt.dvector()
    return pt.grad(op(x).sum(), x).eval({x: np.ones(2)}, mode="FAST_COMPILE").tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bridge", "slopes", "dtype", "is_live"),
    [
        (revertase.torch, by_torch, np.float64, True),
        (revertase.jax, by_jax, np.float32, True),
        (revertase.jax, by_jax, np.float64, False),
        (revertase.pytensor, by_pytensor, np.float64, False),
    ],
)
def test_what_it_reads_may_change(bridge, slopes, dtype, is_live):
    k, w = 2.0, np.array([1.0, 2.0], dtype)
    op = bridge.wrap(lambda x: k * w * x, shapes=lambda x: x.shape)
    assert slopes(op) == [2.0, 4.0]
    k, w[1] = 3.0, 5.0
    with event.install_recorder("numba:compile") as compiled:
        assert slopes(op) == [3.0, 15.0]
    assert not (is_live and compiled.buffer)
    assert slopes(pickle.loads(pickle.dumps(op))) == [3.0, 15.0]


@pytest.mark.slow
def test_a_wrapped_derivative():
    k = 2.0
    op = revertase.torch.wrap(grad(lambda x: k * (x * x).sum()))
    assert by_torch(op) == [4.0, 4.0]
    k = 3.0
    assert by_torch(op) == [6.0, 6.0]


class Layer:
    def __init__(self, w):
        self.w, self.power = w, 2

    def __call__(self, x):
        return self.w * x**self.power


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bridge", "slopes"),
    [(revertase.torch, by_torch), (revertase.jax, by_jax), (revertase.pytensor, by_pytensor)],
)
def test_a_callable_object_has_the_attributes_of_now(bridge, slopes):
    layer = Layer(np.array([1.0, 2.0], np.float32))
    op = bridge.wrap(layer, shapes=lambda x: x.shape)
    assert slopes(op) == [2.0, 4.0]
    layer.w[1] = 3.0
    assert slopes(op) == [2.0, 6.0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bridge", "slopes"),
    [(revertase.torch, by_torch), (revertase.jax, by_jax), (revertase.pytensor, by_pytensor)],
)
def test_a_refusal_names_no_annotation(bridge, slopes):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    foreign = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("y1", libm))
    with pytest.raises(NotDifferentiableError, match="not wanted, stop its gradient") as raised:
        slopes(bridge.wrap(lambda x: foreign(x[0])))
    assert "(Duplicated)" not in str(raised.value)
