"""A loop runs again, and keeps no temporaries, though a variable may hold a view or a copy."""

import numpy as np
import pytest
from numba import njit

import revertase as rv


def contiguous(a):
    out = np.zeros(a.shape[1], a.dtype)
    for i in range(a.shape[1]):
        flat = np.ascontiguousarray(a[:, i:]).reshape(-1)
        out[i] = flat @ a[:, i:].ravel()
    return np.sum(np.sin(out))


def chosen(a):
    out = np.zeros(a.shape[1], a.dtype)
    for i in range(a.shape[1]):
        either = a if i % 3 == 0 else a * a[0, i]
        out[i] = np.sum(np.sin(either))
    return np.sum(np.sin(out))


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [contiguous, chosen])
def test_the_tape_is_small_and_no_reference_is_lost(kernel, no_leaks):
    rng, compiled = np.random.default_rng(0), njit(kernel)
    gradient = njit(lambda a: rv.grad(compiled)(a.copy()))
    for shape in ((5, 4), (5, 1), (1, 9)):
        a, direction = rng.random((2, *shape))
        expected = kernel(a + 1e-30j * direction).imag * 1e30
        assert np.sum(gradient(a) * direction) == pytest.approx(expected, rel=1e-11)
    a = rng.random((60, 100))
    with rv.measure_tape() as usage:
        no_leaks(lambda: gradient(a))
    assert usage.peak < 6 * a.nbytes


def test_reshape_has_the_strides_and_errors_of_numba():
    @njit
    def kernel(a, rows, columns):
        b = a.reshape(rows, 1, columns)
        return b.sum() + b.shape[0] + 10 * b.strides[0] + 1000 * b.strides[1] + b.strides[2]

    both = rv.value_and_grad(kernel)
    for size, *shape in ((6, 2, 3), (6, -1, 2), (6, 1, -5), (0, -1, 0), (0, 3, -1), (0, 0, 4)):
        value, slopes = both(np.ones(size), *shape)
        assert value == kernel(np.ones(size), *shape) and (slopes == 1).all()
    for shape, message in (((-1, -1), "multiple"), ((4, -1), "total"), ((0, -1), "total")):
        with pytest.raises(ValueError, match=message):
            both(np.ones(6), *shape)
