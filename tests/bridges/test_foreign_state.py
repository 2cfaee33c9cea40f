"""Libraries that run a kernel again, given one whose C function keeps state."""

import ctypes

import numpy as np
import pytest
from numba import njit

import revertase as rv

pytestmark = pytest.mark.slow

drand48 = ctypes.CFUNCTYPE(ctypes.c_double)(("drand48", ctypes.CDLL(None)))
labs = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_long)(("labs", ctypes.CDLL(None)))
TABLE = np.zeros(4)[::2]  # which Numba reads in place
noisy, steady = njit(lambda x: x * drand48()), njit(lambda x: x * labs(-2))


def test_jax():
    jax = pytest.importorskip("jax", reason="needs the `jax` extra")
    from revertase.jax import wrap

    x, shapes = np.ones(2, np.float32), lambda x: x.shape
    assert jax.grad(lambda x: wrap(steady, shapes=shapes)(x).sum())(x).tolist() == [2, 2]
    value, slope = jax.value_and_grad(wrap(noisy))(x[0])
    assert value == slope
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="random-replay"):
        jax.grad(lambda x: wrap(noisy, shapes=shapes)(x).sum())(x).tolist()
    with pytest.raises(rv.ActivityError, match="has masked entries"):
        wrap(steady, shapes=shapes)(np.ma.array(x, mask=[0, 1]))


def test_pytensor():
    pt = pytest.importorskip("pytensor.tensor", reason="needs the `pytensor` extra")
    from revertase.pytensor import wrap

    x = pt.dvector()
    assert pt.grad(wrap(steady)(x).sum(), x).eval({x: [1, 1]}).tolist() == [2, 2]
    with pytest.raises(rv.NotDifferentiableError, match="random-replay"):
        pt.grad((wrap(noisy)(x) ** 2).sum(), x).eval({x: [1, 1]})


def with_outside_state(kind):
    """A kernel `3 * x * x`, and what makes that `5 * x * x`."""
    table = TABLE if kind == "array" else np.empty(1)
    table[0] = 3
    if kind == "array":
        return njit(lambda x: x * x * TABLE[0]), table
    read = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: table[0])
    return njit(lambda x: x * x * read()), table


@pytest.mark.parametrize("kind", ["array", "C"])
def test_jax_notices_a_change_before_a_pullback(kind):
    jax = pytest.importorskip("jax", reason="needs the `jax` extra")
    from revertase.jax import wrap

    kernel, table = with_outside_state(kind)
    op, x = wrap(kernel, shapes=lambda x: x.shape), np.float32([0.1, 2])
    pullbacks = [jax.vjp(op, x)[1], jax.vjp(jax.vmap(jax.grad(wrap(kernel))), x)[1]]
    for pullback, wanted in zip(pullbacks, [6 * x * x, 6 * x], strict=True):
        np.testing.assert_allclose(pullback(x)[0], wanted, rtol=1e-6)
    np.testing.assert_allclose(jax.hessian(lambda x: op(x).sum())(x), 6 * np.eye(2))
    slope = jax.vjp(jax.grad(wrap(kernel)), x[1])[1]
    assert slope(x[1]) == (12,)
    table[0] = 5
    for late in (lambda: pullbacks[0](x), lambda: pullbacks[1](x), lambda: slope(x[1])):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="has changed since"):
            late()[0].tolist()


@pytest.mark.parametrize("kind", ["array", "C"])
def test_torch_notices_a_change_before_a_second_run(kind):
    torch = pytest.importorskip("torch", reason="needs the `torch` extra")
    from revertase.torch import wrap

    kernel, table = with_outside_state(kind)
    op, x = wrap(kernel), torch.tensor([1.0, 2.0], requires_grad=True)
    y, pullback = op(x).mul_(1).sum(), torch.func.vjp(op, x)[1]
    (slopes,) = torch.autograd.grad(y, x, create_graph=True)
    assert slopes.tolist() == pullback(torch.ones(2, dtype=y.dtype))[0].tolist() == [6, 12]
    assert torch.func.hessian(lambda x: op(x).sum())(x).tolist() == [[6, 0], [0, 6]]
    table[0] = 5
    for late in (
        lambda: torch.autograd.grad(y, x, create_graph=True),
        lambda: pullback(torch.ones(2, dtype=y.dtype)),
        lambda: slopes.sum().backward(retain_graph=True),
    ):
        with pytest.raises(rv.NotDifferentiableError, match="has changed since"):
            late()
    assert torch.autograd.grad(y, x)[0].tolist() == [6, 12]  # from the tape


def test_the_check_leaves_a_kernel_its_draws():
    torch = pytest.importorskip("torch", reason="needs the `torch` extra")
    from revertase.torch import wrap

    x = torch.ones(2, dtype=torch.float64, requires_grad=True)
    y = wrap(njit(lambda x: x * labs(-2) * np.random.rand(2)))(x)
    assert torch.autograd.grad(y.sum(), x, create_graph=True)[0].tolist() == y.tolist()


def test_in_float64_only_rounding_passes_for_no_change():
    torch = pytest.importorskip("torch", reason="needs the `torch` extra")
    from revertase.torch import wrap

    x = torch.ones(2, dtype=torch.float64, requires_grad=True)
    TABLE[0] = 3
    op = wrap(njit(lambda x: x * TABLE[0] - (3 - 1e-7)))  # which magnifies rounding
    y = op(x).sum()
    TABLE[0] = np.nextafter(3, 4)
    assert torch.autograd.grad(y, x, create_graph=True)[0].tolist() == [TABLE[0]] * 2
    y = op(2 * x).sum()
    TABLE[0] = 3 + 1e-11
    with pytest.raises(rv.NotDifferentiableError, match="has changed since"):
        torch.autograd.grad(y, x, create_graph=True)
