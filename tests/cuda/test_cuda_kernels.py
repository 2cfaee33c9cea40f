"""Kernels whose threads do not wait for each other: values, atomics and tapes."""

import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from cuda_support import check_both, duplicated, on_device, rvc
from numba import cuda, float32, float64, njit
from numba.cuda import libdevice

import revertase as rv
from revertase import Active, Const, Duplicated, Forward, Reverse, check_reverse


def test_a_launch_follows_the_conventions_for_shadows(gpu):
    @cuda.jit
    def wave(y, x, a):
        i = cuda.grid(1)
        if i < len(x):
            y[i] = a * math.sin(x[i]) ** 2

    x, seed = np.linspace(0.1, 2, 6), np.arange(6.0)
    y, dy, dx = (cuda.to_device(each) for each in (np.zeros(6), seed, np.ones(6)))
    arrays = Duplicated(y, dy), Duplicated(cuda.to_device(x), dx)
    entries = rvc.autodiff(Reverse, wave, *arrays, Active(3))[2, 4]()
    assert entries == (None, None, pytest.approx(seed @ np.sin(x) ** 2))
    np.testing.assert_allclose(y.copy_to_host(), 3 * np.sin(x) ** 2)
    np.testing.assert_allclose(dx.copy_to_host(), 1 + 3 * seed * np.sin(2 * x))
    assert not dy.copy_to_host().any()

    dx.copy_to_device(seed)
    assert rvc.autodiff(Forward, wave, *arrays, Duplicated(3.0, 1.0))[2, 4]() is None
    np.testing.assert_allclose(dy.copy_to_host(), 3 * seed * np.sin(2 * x) + np.sin(x) ** 2)


@pytest.mark.parametrize("mode", [Reverse, Forward])
def test_kinks_that_cancel_and_the_square_of_a_root_have_their_slopes_at_zero(gpu, mode):
    @cuda.jit
    def smooth(y, x):
        i = cuda.grid(1)
        z = x[i]
        y[i] = max(z, 0.0) + math.log1p(math.exp(-abs(z))) + math.sqrt(z) ** 2

    y, x, given, found = map(cuda.to_device, (np.zeros(2), np.zeros(2), np.ones(2), np.zeros(2)))
    dy, dx = (given, found) if mode is Reverse else (found, given)
    rvc.autodiff(mode, smooth, Duplicated(y, dy), Duplicated(x, dx))[1, 2]()
    np.testing.assert_allclose(found.copy_to_host(), 1.5)


def test_the_scatter_example(gpu, capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/cuda_scatter.py", run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "scatter(+): lane 0 [30. 10. 10. 20. 30.], lane 1 [1. 1. 1. 1. 1.]",
        "scatter(-): lane 0 [-30. -10. -10. -20. -30.], lane 1 [-1. -1. -1. -1. -1.]",
    ]


def test_privacy_is_judged_for_each_launch(gpu):
    """Rows of a flat array are apart only while they are no longer than their step."""

    @cuda.jit
    def windows(y, x, step, length):
        j, i = cuda.grid(2)
        if j < length:
            y[i * 4 + j] = math.exp(x[i * step + j])

    y, x = duplicated(12), duplicated(12)
    check_reverse(windows[(2, 1), (2, 3)], y, x, 3, 3)
    assert gpu.features == set()
    check_reverse(windows[(2, 1), (2, 3)], y, x, 3, 4)
    assert gpu.features == {"add"}
    check_reverse(windows[(1, 3), (4, 1)], y, x, 4, 4)
    assert gpu.features == set()
    assert len({launch.kernel for launch in gpu.launches}) == 2


def test_threads_that_store_one_value_share_one_adjoint(gpu):
    @cuda.jit
    def square(y, x):
        i = cuda.grid(1)
        y[i] = x[i] * x[i]

    if gpu.context:
        gpu.context.allowed.add("stores")
    check_reverse(square[2, (2, 3)], duplicated(4), duplicated(4))
    assert gpu.features == {"add", "exchange"}


def test_a_grid_stride_loop_in_place_has_no_tape_and_no_atomics(gpu):
    @cuda.jit
    def squash(x, n):
        for i in range(cuda.grid(1), len(x), cuda.gridsize(1)):
            for _ in range(3):
                x[i] = math.tanh(x[i]) * x[i] + n

    check_both(squash[1, 2], duplicated(40, width=2), 1)
    assert gpu.features == set()


def test_a_stencil_in_single_precision(gpu):
    @cuda.jit(fastmath=True)
    def stencil(y, x):
        j, i = cuda.grid(2)
        if 1 <= i < x.shape[0] - 1 and 1 <= j < x.shape[1] - 1:
            y[i, j] = math.tanh(x[i - 1, j] * x[i + 1, j]) - x[i, j - 1] / math.exp(x[i, j + 1])

    y, x = (duplicated(4, 5, dtype=np.float32) for _ in range(2))
    check_reverse(stencil[(2, 2), (3, 2)], y, x, rtol=2e-2, atol=1e-3)
    assert gpu.features == {"add"}


def test_an_n_body_sum_is_recomputed(gpu):
    @cuda.jit(device=True)
    def distance(x, i, j):
        total = 0.0
        for axis in range(x.shape[1]):
            total += (x[i, axis] - x[j, axis]) ** 2
        return total

    @cuda.jit
    def energy(total, x, softening):
        i, own = cuda.grid(1), 0.0
        if i < len(x):
            for j in range(len(x)):
                squared = distance(x, i, j)
                if j != i and squared < 0.4:
                    own += libdevice.rsqrt(squared + softening)
            cuda.atomic.sub(total, 0, own)

    check_both(energy[5, 4], duplicated(1), duplicated(18, 2), Active(0.1))
    assert gpu.features == {"add"}


@pytest.mark.slow
def test_libdevice(gpu):
    @cuda.jit
    def functions(y, x):
        a, b = x[0], x[1]
        sine, cosine = libdevice.sincos(a)
        y[0] = sine * cosine + math.modf(3 * b)[0] + math.frexp(a)[0] + math.ldexp(b, 3)
        y[1] = math.atan2(a, b) + math.hypot(a, b) + a**b + math.lgamma(a) + math.erf(b) + a % 0.3
        y[2] = max(a, b) * min(a, b) + abs(a - 2) + math.cosh(a) + cuda.cbrt(b) + cuda.fma(a, b, a)
        y[3] = libdevice.erfinv(a / 2) + libdevice.erfcinv(b / 2) + libdevice.erfcx(a)
        y[4] = libdevice.normcdf(a) + libdevice.normcdfinv(b / 2) + libdevice.rcbrt(a)
        y[5] = libdevice.sinpi(a) * libdevice.cospi(b) + libdevice.fdim(a + 1, b)
        y[6] = libdevice.j0(a) + libdevice.j1(b) + libdevice.y0(b) + libdevice.y1(a)
        y[7] = libdevice.ddiv_rn(a, b) + libdevice.powi(a, 3) + (0.0 if math.isnan(a) else b)

    check_both(functions[1, 1], duplicated(8), duplicated(2))


def test_local_and_constant_arrays(gpu):
    weights = np.array([0.5, -1.0, 2.0])

    @cuda.jit
    def layers(y, x):
        i, state = cuda.grid(1), cuda.local.array(3, float64)
        for j in range(3):
            state[j] = x[j]
        chosen = state if i % 2 else x  # an atomic operation is valid on only one of them
        source = cuda.const.array_like(weights) if i == 2 else chosen
        for j in range(3):
            state[j] = math.sin(state[j] * state[(j + 1) % 3] * x[i])
        y[i] = chosen[i % 3] * source[(i + 1) % 3]

    check_both(layers[2, 2], duplicated(4), duplicated(4))
    assert "arena" not in gpu.features


def test_a_const_array_as_scratch_and_slots_from_a_counter(gpu):
    @cuda.jit
    def compact(total, scratch, count, x):
        i = cuda.grid(1)
        slot = cuda.atomic.add(count, 0, 1)
        scratch[i] = x[i] * x[i]
        for j in range(2):
            cuda.atomic.add(total, j, scratch[i] * x[j] + 0 * slot)

    count = cuda.to_device(np.zeros(1, np.int32))
    check_both(compact[2, 2], duplicated(2), Const(on_device(4)), count, duplicated(4))


def test_a_tape_of_unknown_length_grows_or_is_refused(gpu):
    @cuda.jit
    def climb(x):
        i = cuda.grid(1)
        while x[i] < 1000:
            x[i] = x[i] * 1.05 + 0.01 * math.sin(x[i])

    def plain(value, slope=1.0):
        while value < 1000:
            value, slope = (
                value * 1.05 + 0.01 * math.sin(value),
                slope * (1.05 + 0.01 * math.cos(value)),
            )
        return value, slope

    start = np.array([0.5, 0.01, 2.0, 900.0])
    x, dx = cuda.to_device(start), cuda.to_device(np.ones(4))
    launch = rvc.autodiff(Reverse, climb, Duplicated(x, dx))[2, 2]
    rv.set_tape_limit(2000)
    try:
        with pytest.raises(MemoryError, match="more than the 2000 bytes"):
            launch()
    finally:
        rv.set_tape_limit(None)
    assert (x.copy_to_host() == start).all() and (dx.copy_to_host() == 1).all()
    gpu.launches.clear()
    launch()
    assert len(gpu.launches) > 1 and gpu.features == {"arena"}
    expected = np.array([plain(each) for each in start]).T
    np.testing.assert_allclose([x.copy_to_host(), dx.copy_to_host()], expected, rtol=1e-9)


def test_complex_numbers_records_and_tuples(gpu):
    @cuda.jit
    def mixed(z, points, model):
        i, (scale, (table, phase)) = cuda.grid(1), model
        z[i] = z[i] * z[i] * phase + points[i].mass * table[points[i].kind] * scale
        points[i].mass *= abs(z[i])

    dtype = np.dtype([("kind", np.int32), ("mass", np.float64)], align=True)
    points = cuda.to_device(np.array([(1, 0.5), (0, 2.0), (1, 3.0)], dtype))
    z, model = cuda.to_device(np.array([1 + 2j, 0.5j, -1.0])), (2.0, (on_device(2), 0.5 - 1j))
    check_both(mixed[1, 3], *(Duplicated(each, rv.make_zero(each)) for each in (z, points, model)))


def test_declared_signatures_frozen_globals_and_stop_gradient(gpu):
    factor = 2.0
    halve = rv.inactive(njit(lambda x: x / 2))

    @cuda.jit((float32[:], float32))
    def scale(x, a):
        print(a)
        x[0] *= a * factor * rv.stop_gradient(a) * halve(a)

    factor = 5.0
    x, dx = (cuda.to_device(np.float32([each])) for each in (3, 1))
    assert rvc.autodiff(Reverse, scale, Duplicated(x, dx), Active(4.0))[1, 1]() == (None, 48)
    assert (x[0], dx[0]) == (192, 64)


def test_a_kernel_with_debug_raises(mock):
    @cuda.jit(debug=True, opt=False)
    def positive(x):
        if x[0] < 0:
            raise ValueError("negative")
        x[0] *= x[0]

    x, dx = np.array([3.0]), np.ones(1)
    rvc.autodiff(Reverse, positive, Duplicated(x, dx))[1, 1]()
    assert (x[0], dx[0]) == (9, 6)
    with pytest.raises(ValueError, match="negative"):
        rvc.autodiff(Reverse, positive, Duplicated(-x, dx))[1, 1]()


def test_the_manual(gpu, capsys):
    page = (Path(__file__).parents[2] / "docs/cuda.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL))
    exec(code, {"__name__": "manual"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*\)  # (.*)", code)
