"""Slopes in shapes and orders, and those of the Faddeeva function, against mpmath."""

import functools
import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numba import njit
from numpy.testing import assert_allclose

import revertase as rv
from revertase import special

pytestmark = pytest.mark.slow


def gamma_cdf(a, x):
    """Less 1 in the upper tail, where it would cost digits."""
    if x < a + 10:
        return x**a * mp.exp(-x) * mp.hyp1f1(1, a + 1, x, maxterms=10**6) / mp.gamma(a + 1)
    return -mp.gammainc(a, x, regularized=True)


def beta_cdf(a, b, x):
    def lower(a, b, x, y):
        series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
        return x**a * y**b * series / (a * mp.beta(a, b))

    return lower(a, b, x, 1 - x) if x < (a + 1) / (a + b + 2.1) else -lower(b, a, 1 - x, x)


def student_cdf(df, t):
    return mp.sign(t) * beta_cdf(mp.mpf(0.5), df / 2, t * t / (df + t * t)) / 2


def faddeeva(z):
    return mp.exp(-z * z) * mp.erfc(-1j * z)


def voigt(x, sigma, gamma):
    if abs(sigma) < 1e-15:  # as much of its series as a Hessian sees
        z = mp.mpc(x, gamma)
        return (1j / z * (1 + (sigma / z) ** 2)).real / mp.pi
    return faddeeva(mp.mpc(x, gamma) / sigma / mp.sqrt(2)).real / sigma / mp.sqrt(2 * mp.pi)


def negated(function):
    return lambda *args: -function(*args)


def halved(function):
    return lambda df, x: function(df / 2, x / 2)


def quantile(name, cdf):
    """Of the lower tail or the upper, each known but for a whole number."""

    def solve(*args):
        *shapes, p = args
        x = mp.mpf(getattr(scipy.special, name)(*map(float, args)))
        target = p + mp.nint(cdf(*shapes, x) - p)
        return mp.findroot(lambda y: cdf(*shapes, y) - target, (x, x * (1 + 1e-12)))

    return solve


# Integers, negative orders, both sides of the turning point, and the ends of the range of `x`.
ORDERS = [(0.3, 1e-30), (2.0, 0.7), (2.5, 40.0), (-1.5, 3.0), (-3.0, 0.4), (60.0, 2.5)]
TURNING = [(30.0, 30.0), (30.0, 30.5), (30.5, 30.0), (0.0, 1.5), (1.25, 1e6)]
SCALED = [(2.5, 7.0), (0.5, 1e3), (300.5, 900.0), (-0.3, 2.0)]
CASES = {
    "gammainc": (gamma_cdf, [(2.5, 1.0), (1e-3, 1e-100), (0.01, 0.5), (40.0, 1e-3), (1e4, 9.9e3)]),
    "gammaincc": (negated(gamma_cdf), [(2.5, 600.0), (1.0, 1.0), (300.0, 400.0)]),
    "chdtr": (halved(gamma_cdf), [(3.0, 4.0)]),
    "chdtrc": (halved(negated(gamma_cdf)), [(7.0, 90.0)]),
    "gammaincinv": (quantile("gammaincinv", gamma_cdf), [(2.5, 0.01), (0.5, 1e-30)]),
    "gammainccinv": (quantile("gammainccinv", negated(gamma_cdf)), [(2.5, 1e-30)]),
    "chdtri": (quantile("chdtri", halved(negated(gamma_cdf))), [(3.0, 0.05)]),
    "betainc": (
        beta_cdf,
        [(2.5, 4.0, 0.3), (0.01, 0.02, 0.6), (3.0, 1e6, 1e-20), (500.0, 900.0, 0.37)],
    ),
    "betaincc": (negated(beta_cdf), [(0.5, 30.0, 1 - 1e-9), (2.0, 1e4, 3e-4), (900.0, 0.5, 0.5)]),
    "betaincinv": (quantile("betaincinv", beta_cdf), [(0.5, 2.5, 0.1)]),
    "betainccinv": (quantile("betainccinv", negated(beta_cdf)), [(3.0, 2.5, 0.2)]),
    "stdtr": (
        student_cdf,
        [(1.5, 0.5), (0.05, -3.0), (4.0, -1e8), (29.0, 1e-9), (31.0, 9.0), (1e4, -1.3)],
    ),
    "stdtrit": (quantile("stdtrit", student_cdf), [(3.0, 0.01)]),
    "jv": (mp.besselj, ORDERS + TURNING),
    "yv": (mp.bessely, ORDERS + TURNING),
    "iv": (mp.besseli, [*ORDERS, (0.0, 3.0), (1.5, 600.0)]),
    "kv": (mp.besselk, [*ORDERS, (1e-3, 1.0), (1.5, 600.0)]),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-x), SCALED),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), SCALED),
    "voigt_profile": (
        voigt,
        [(0.3, 1.5, 0.4), (9.0, 1.0, 0.1), (9.3, 1.0, 0.1), (1e4, 0.5, 2.0), (0.5, 0.0, 2.0)],
    ),
}


@functools.cache
def kernel():
    lines = ["def kernel(p, chosen):"]
    for number, name in enumerate(CASES):
        operands = ", ".join(f"p[{i}]" for i in range(getattr(scipy.special, name).nin))
        lines.append(f"    if chosen == {number}: return special.{name}({operands})")
    namespace = {"special": special}
    exec("\n".join([*lines, "    return 0.0"]), namespace)
    return njit(namespace["kernel"])


@functools.cache
def derivatives():
    gradient = rv.grad(kernel())

    def evaluate(name, point):
        p, chosen = np.array(point), list(CASES).index(name)
        rows = [rv.jvp(gradient, (p, chosen), (unit, None))[1] for unit in np.eye(len(p))]
        return gradient(p, chosen), np.array(rows)

    return evaluate


def exact(function, point):
    """The gradient and the Hessian."""
    with mp.workdps(60 if all(1e-6 < abs(x) <= 1e6 for x in point) else 120):
        steps = [mp.mpf(10) ** -16 * min(abs(x) or 1, 1) for x in point]

        @functools.cache
        def at(*moves):
            return function(*(x + k * h for x, k, h in zip(point, moves, steps, strict=True)))

        units, found = np.eye(len(point), dtype=int), np.empty((len(point),) * 2)
        slopes = [(at(*e) - at(*-e)) / (2 * h) for e, h in zip(units, steps, strict=True)]
        for i, j in itertools.combinations_with_replacement(range(len(point)), 2):
            e, f = units[i], units[j]
            change = at(*(e + f)) - at(*(e - f)) - at(*(f - e)) + at(*(-e - f))
            found[i, j] = found[j, i] = mp.re(change) / (4 * steps[i] * steps[j])
    return np.array([float(mp.re(each)) for each in slopes]), found


@pytest.mark.parametrize("name", CASES)
def test_gradient_and_hessian(name):
    reference, points = CASES[name]
    for point in points:
        gradient, hessian = exact(reference, point)
        found = derivatives()(name, point)
        assert_allclose(found[0], gradient, rtol=1e-11, err_msg=str(point))
        assert_allclose(found[1], hessian, rtol=1e-9, err_msg=str(point))


@pytest.mark.parametrize(
    ("name", "point", "slope"),
    [
        ("gammainc", (0.5, 0.0), 0.0),
        ("gammainc", (2.0, np.inf), 0.0),
        ("gammainc", (-1.0, 1.0), np.nan),
        ("gammainc", (np.nan, 1.0), np.nan),
        ("gammaincinv", (2.0, 0.0), 0.0),
        ("betainc", (0.5, 0.5, 0.0), 0.0),
        ("betainc", (0.5, 0.5, 1.0), 0.0),
        ("betainc", (0.5, 0.5, 1.5), np.nan),
        ("betainc", (1e-20, 1e-20, 1e-300), -0.25e20),  # it is `b / (a + b)`
        ("stdtr", (3.0, 0.0), 0.0),
        ("stdtr", (1e300, 30.0), 0.0),
        ("stdtr", (3.0, -np.inf), 0.0),
        ("stdtr", (np.inf, 1.0), 0.0),
        ("stdtr", (1e12, 1.0), 0.5 * np.exp(-0.5) / np.sqrt(2 * np.pi) / 1e24),
        ("jv", (2.0, 0.0), 0.0),
        ("jv", (2.0, -1.0), np.nan),  # complex at any order nearby
        ("iv", (0.0, 50.0), -scipy.special.k0(50.0)),
        ("kv", (0.0, 1.0), 0.0),
        ("kv", (1.0, np.inf), 0.0),
        ("voigt_profile", (12.0, 1.0, 0.0), -12 * np.exp(-72) / np.sqrt(2 * np.pi)),
    ],
)
def test_limits(name, point, slope):
    noise = 1e-60 if name != "iv" else 1e-16 * scipy.special.i0(50.0)
    assert_allclose(derivatives()(name, point)[0][0], slope, rtol=1e-10, atol=noise)


def test_wofz_takes_complex_arrays():
    z = np.array([0.3 + 0.4j, -5.0 + 0.1j, 7.0, 1e3 + 2j, 2.0 - 1.5j, 6.0 - 5.0j, 30j])
    assert np.array_equal(njit(lambda z: special.wofz(z))(z), scipy.special.wofz(z))
    value, tangent = rv.jvp(special.wofz, (z,), (np.full_like(z, 1j),))
    with mp.workdps(40):
        slopes = [complex(mp.diff(faddeeva, mp.mpc(each))) for each in z]
    assert np.array_equal(value, scipy.special.wofz(z))
    assert_allclose(tangent, 1j * np.array(slopes), rtol=1e-11)


def test_a_distribution_has_two_derivatives_in_its_shape_and_a_bessel_function_any():
    def third(f):
        return rv.grad(rv.grad(rv.grad(f)))

    found = third(lambda v: special.kv(v, 0.7))(np.float32(1.5))
    assert found == pytest.approx(float(mp.diff(lambda v: mp.besselk(v, 0.7), 1.5, 3)), rel=1e-6)
    with pytest.raises(rv.NotDifferentiableError, match=r"(?s)second derivative.*special-function"):
        third(lambda a: special.gammainc(a, 0.7))(1.5)
