"""Transforms through rocket-fft. Each is linear, so NumPy or SciPy on unit vectors is exact."""

import itertools

import numpy as np
import pytest
import scipy.fft
from numba import njit

import revertase as rv

rocket_fft = pytest.importorskip("rocket_fft", reason="needs the `fft` extra")

RNG = np.random.default_rng(0)
NORMS = "backward", "ortho", "forward"


def sample(shape, dtype=float):
    values = RNG.normal(size=shape) + 1j * RNG.normal(size=shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def linear_gradient(f, x):
    """Of an affine function, in the convention of `grad` for complex numbers."""
    gradient, base = np.zeros_like(x), f(np.zeros_like(x))
    for index in np.ndindex(x.shape):
        for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
            point = np.zeros_like(x)
            point[index] = unit
            gradient[index] += unit * (f(point) - base)
    return gradient


@njit
def weighed(y):
    total = 0.0
    for i, value in enumerate(y.flat):
        total += np.cos(1.0 + i * i) * value.real + np.sin(2.0 * i * i + 1) * value.imag
    return total


def agree(kernel, x, *rest, reference=None, forward=False):
    """The value and the gradient, against the kernel as Python runs it."""
    run = reference or kernel.py_func
    tolerance = 1e-4 if x.real.dtype == np.float32 else 1e-11
    wanted = linear_gradient(lambda point: run(point, *rest), x)
    value, gradient = rv.value_and_grad(kernel)(x, *rest)
    assert value == pytest.approx(run(x.copy(), *rest), abs=tolerance), rest
    np.testing.assert_allclose(gradient, wanted, atol=tolerance, err_msg=str(rest))
    assert gradient.dtype == x.dtype
    if forward:
        v = np.empty_like(x)
        v[...] = sample(x.shape, x.dtype)
        _, slope = rv.jvp(kernel, (x, *rest), (v, *[None] * len(rest)))
        assert slope == pytest.approx(np.vdot(wanted, v).real, abs=10 * tolerance)


@njit
def of_reals(x, which, s, axes, norm):
    if which == 0:
        y = np.fft.fftn(x, s, axes, norm)
    elif which == 1:
        y = scipy.fft.ifftn(x, s, axes, norm)
    elif which == 2:
        y = np.fft.rfftn(x, s, axes, norm)
    else:
        y = scipy.fft.ihfftn(x, s, axes, norm)
    return weighed(y)


@njit
def of_complex(x, which, s, axes, norm):
    if which < 2:
        return weighed(
            scipy.fft.fftn(x, s, axes, norm) if which else np.fft.ifftn(x, s, axes, norm)
        )
    return weighed(
        scipy.fft.hfftn(x, s, axes, norm) if which == 3 else np.fft.irfftn(x, s, axes, norm)
    )


LENGTHS_AND_AXES = [
    ([4], [2]),
    ([1], [-1]),
    ([2], [1]),
    ([7], [0]),
    ([3, 4], [1, 2]),
    ([5, 2], [2, 0]),
    ([-1, 6, 3], [0, 1, 2]),
    ([3, 2, 5], [-1, 0, 1]),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "dtype"), [(of_reals, "d"), (of_complex, "D")])
def test_lengths_axes_and_norms(kernel, dtype):
    x, norms = sample((2, 3, 4), dtype), itertools.cycle(NORMS)
    for (s, axes), which in itertools.product(LENGTHS_AND_AXES, range(4)):
        agree(kernel, x, which, np.array(s), np.array(axes), next(norms), forward=dtype == "d")
    for s, axes in (([3, 5], [1, 1]), ([5, 2, 6], [2, 0, 2]), ([2, 6, 3], [2, 2, 0])):  # NumPy's
        for which in (0, 2):
            agree(kernel, x, which, np.array(s), np.array(axes), next(norms))


@pytest.mark.slow
def test_a_length_of_minus_one_is_rocket_ffts_default():
    """NumPy would take the input's own length, also for a half spectrum."""
    rest = 2, np.array([-1, -1]), np.array([0, 2]), "ortho"
    agree(of_complex, sample((2, 3, 4), "D"), *rest, reference=of_complex)


@njit
def cosines(x, which, form, s, axes, norm, is_orthogonal):
    if which == 0:
        y = scipy.fft.dctn(x, form, s, axes, norm, orthogonalize=is_orthogonal)
    elif which == 1:
        y = scipy.fft.idctn(x, form, s, axes, norm, orthogonalize=is_orthogonal)
    elif which == 2:
        y = scipy.fft.dstn(x, form, s, axes, norm, orthogonalize=is_orthogonal)
    else:
        y = scipy.fft.idstn(x, form, s, axes, norm, orthogonalize=is_orthogonal)
    return weighed(y)


@pytest.mark.slow
def test_cosine_and_sine_transforms():
    x, norms = sample((3, 4)), itertools.cycle(NORMS)
    shapes = ([4], [1]), ([2], [0]), ([5, 3], [0, 1]), ([1], [1])
    for (s, axes), which, form, flag in itertools.product(
        shapes, range(4), (1, 2, 3, 4), (False, True)
    ):
        if s != [1] or form > 1 or which > 1:
            agree(cosines, x, which, form, np.array(s), np.array(axes), next(norms), flag)


@njit
def defaults(x):
    z = np.fft.ifft2(np.fft.fft(x, axis=0) * 2j, norm="ortho")
    h = np.fft.hfft(np.fft.ihfft(x[::-1, ::2], 5))
    c = scipy.fft.idst(scipy.fft.dct(z, 3, norm="ortho", workers=1), 1, n=4)
    r = scipy.fft.irfft2(scipy.fft.rfft2(x))
    return weighed(h) + weighed(c) + weighed(r) + weighed(np.fft.irfft(x)) + weighed(np.fft.fft2(x))


@pytest.mark.slow
def test_defaults_in_single_precision_and_fortran_order():
    agree(defaults, np.asfortranarray(sample((3, 6), "f")))


@njit
def in_place(x):
    z, out = x + 0j, np.empty((3, 8), np.complex128)[:, ::2]
    scipy.fft.fft(z, overwrite_x=True)
    np.fft.ifft(z, axis=0, out=out)
    part = scipy.fft.dct(x, n=2, overwrite_x=True)
    part *= 3.0
    np.fft.fft(z, out=z)
    return weighed(out) + weighed(z) + weighed(x) + weighed(scipy.fft.dst(x, n=5, overwrite_x=True))


@pytest.mark.slow
def test_transforms_in_place():
    agree(in_place, sample((3, 4)), reference=in_place)


@njit
def low_level(x, which, n, is_forward, is_to_half, factor):
    axes, y, z = np.array([0, 1]), np.empty((2, n)), np.empty((2, n), np.complex128)
    if which == 0:
        rocket_fft.c2c_sym(x, z, axes, is_forward, factor, 1)
        rocket_fft.c2c(z, z, axes[:1], is_forward, 1.0, 1)
        rocket_fft.c2r(z, y, axes, is_forward, 1.0, 1)
    elif which == 1:
        half = np.empty((n, 3), np.complex128)
        rocket_fft.r2c(x, half, axes, is_forward, factor, 1)
        return weighed(half)
    elif which == 2:
        rocket_fft.dct(x, y, axes, 2, factor, is_forward, 1)
    elif which == 3:
        rocket_fft.separable_hartley(x, y, axes, factor, 1)
    elif which == 4:
        rocket_fft.genuine_hartley(x, y, axes, factor, 1)
    else:
        rocket_fft.fftpack(x, y, axes, is_to_half, is_forward, factor, 1)
    return weighed(y)


@pytest.mark.slow
def test_low_level_interface():
    x, flags = sample((3, 4)), (False, True)
    for rest in itertools.product(range(6), (3, 4, 5), flags, flags):
        value, (gradient, slope) = rv.value_and_grad(low_level, (0, 5))(x, *rest, 0.5)
        wanted = linear_gradient(lambda point: low_level(point, *rest, 0.5), x)  # noqa: B023
        np.testing.assert_allclose(gradient, wanted, atol=1e-12, err_msg=str(rest))
        assert (value, slope) == pytest.approx((low_level(x, *rest, 0.5), 2 * value))


@njit
def shifted(x, shift, axis):
    total = weighed(np.fft.fftshift(x)) + weighed(scipy.fft.ifftshift(x.T, axis))
    total += weighed(np.roll(x.T, shift)) + weighed(np.roll(x, (shift, 1, -7), (axis, 0, 1)))
    return total + weighed(np.roll(x, shift, axis=axis) * np.roll(np.arange(x.shape[1]), 1))


@pytest.mark.slow
def test_shifts_and_rolls():
    for shape, shift, axis in (((3, 4), 1, 0), ((4, 5), -13, -1), ((1, 2), 0, 1), ((0, 3), 2, 0)):
        agree(shifted, sample(shape), shift, axis)
    with pytest.raises(ValueError, match="axis exceeds"):
        rv.value_and_grad(shifted)(sample((3, 4)), 1, 2)


def test_frequencies_have_a_slope_in_their_spacing():
    def energy(d, n):
        return (np.fft.fftfreq(n, d) ** 3).sum() + scipy.fft.rfftfreq(
            scipy.fft.next_fast_len(n), d
        )[-1]

    for n in (1, 6, 13):
        cubes, last = energy(1.0, n) - (top := np.fft.rfftfreq(scipy.fft.next_fast_len(n))[-1]), top
        wanted = energy(0.5, n), -3 * cubes / 0.5**4 - last / 0.5**2
        assert rv.value_and_grad(energy)(0.5, n) == pytest.approx(wanted)


@pytest.mark.slow
def test_errors_are_those_of_the_library(no_leaks):
    x = sample((2, 3, 4))
    for s, axes, norm in (
        ([3], [3], "ortho"),
        ([0], [1], "ortho"),
        ([-4], [1], "ortho"),
        ([3, 3], [1], "ortho"),
        ([3, 3], [1, 1], "ortho"),
        ([3], [1], "orthogonal"),
        ([], [], "ortho"),
        ([1] * 70, [0] * 70, "ortho"),
    ):
        args = x, 1, np.array(s, int), np.array(axes, int), norm
        with pytest.raises(ValueError) as theirs:
            of_reals(*args)

        def refused(args=args, message=str(theirs.value)):
            with pytest.raises(ValueError, match=message):
                rv.value_and_grad(of_reals)(*args)
            with pytest.raises(ValueError, match=message):
                rv.jvp(of_reals, args, (x, None, None, None, None))

        no_leaks(refused)
    agree(of_reals, sample((0, 3, 4)), 0, np.array([3]), np.array([1]), "ortho")
    agree(of_reals, sample((0, 3, 4)), 0, np.array([3]), np.array([0]), "ortho")
