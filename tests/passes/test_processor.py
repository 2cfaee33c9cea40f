"""A derivative is tuned for the processor in Numba's settings."""

import llvmlite.binding as llvm
import numpy as np
import pytest
from numba import njit
from numba.core import config

import revertase as rv
from revertase.compile import versions
from revertase_passes import pipeline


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


def test_a_hash_is_unrolled_for_numbas_processor_and_the_host_is_not_asked(monkeypatch):
    @njit
    def tosses(x, n):
        state, total = 1, 0.0
        for _ in range(n):
            state = state * 6364136223846793005 + 1442695040888963407
            total += x[0] if state < 0 else x[1]
        return total

    asked, differentiate = [], pipeline.differentiate

    def watched(request, *rest):
        asked.append(request.processor.name)
        with monkeypatch.context() as patch:
            patch.setattr(llvm, "get_host_cpu_name", lambda: pytest.fail("asked for the host"))
            return differentiate(request, *rest)

    monkeypatch.setattr(pipeline, "differentiate", watched)
    assert rv.grad(tosses)(np.ones(2), 21).tolist() == [tosses(each, 21) for each in np.eye(2)]
    name = llvm.get_host_cpu_name() if config.CPU_NAME is None else config.CPU_NAME
    assert asked == [name, name]  # the derivative, and the primal that is compared with the kernel
