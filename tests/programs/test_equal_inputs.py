"""Equal inputs give equal results, in a loop's vector body and in its remainder."""

import numpy as np
import pytest
from numba import njit

import revertase as rv


@njit
def waves(x, out):
    for i in range(len(x)):
        out[i] = np.exp(x[i]) + np.sin(x[i])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_equal_inputs_give_equal_results(dtype):
    for value in np.linspace(-3, 3, 101):
        x, out, slope = np.full(39, value, dtype), np.zeros(39, dtype), np.zeros(39, dtype)
        rv.autodiff(rv.Reverse, waves, rv.Duplicated(x, slope), rv.Duplicated(out, out + 1))
        assert len(set(out)) == len(set(slope)) == 1
        np.testing.assert_allclose(slope, np.exp(x) + np.cos(x), atol=1e-5)
