"""A derivative is tuned for the processor in Numba's settings."""

import numpy as np
from numba import njit

import revertase as rv
from revertase.compile import versions


def test_an_indexed_loop_gets_no_gather_or_scatter(monkeypatch):
    @njit
    def pick(x, at, out):
        for i in range(len(at)):
            out[3 * i] = x[at[i]] * x[at[i]]

    libraries, compile_module = [], versions.compile_module
    monkeypatch.setattr(
        versions, "compile_module", lambda *a: libraries.append(compile_module(*a)) or libraries[-1]
    )
    x, at, tangent = np.arange(40.0), np.arange(40, dtype=np.uint64)[::-1].copy(), np.zeros(120)
    rv.autodiff(
        rv.Forward, pick, rv.Duplicated(x, np.ones(40)), at, rv.Duplicated(np.zeros(120), tangent)
    )
    np.testing.assert_array_equal(tangent[::3], 2 * x[::-1])
    (library,) = libraries
    assert "masked.gather" not in library.text and "masked.scatter" not in library.text


def test_a_derivatives_arrays_start_on_a_cache_line():
    @njit
    def doubled(x):
        return 2.0 * x

    results = [rv.jvp(doubled, (np.ones(n),), (np.ones(n),)) for n in range(1, 20)]
    assert {each.ctypes.data % 64 for pair in results for each in pair} == {0}
