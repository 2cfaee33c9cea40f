"""Every rule for `scipy.special` against mpmath, to second order, also where formulas cancel."""

import functools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numba import njit
from numpy.testing import assert_allclose
from test_special_parameters import CASES as IN_EVERY_ARGUMENT
from test_special_pointers import pointer

import revertase as rv
from revertase import special


def lower_gamma(a, x):
    return x**a * mp.exp(-x) * mp.hyp1f1(1, a + 1, x) / mp.gamma(a + 1)  # analytic at 0


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def beta_cdf(a, b, x):
    return x**a * mp.hyp2f1(a, 1 - b, a + 1, x) / (a * mp.beta(a, b))


def student_cdf(df, t):
    return 0.5 + t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / (
        df**0.5 * mp.beta(df / 2, 0.5)
    )


def inverse(name, cdf):
    def solve(*args):
        start = getattr(scipy.special, name)(*map(float, args))
        return mp.findroot(lambda x: cdf(*args[:-1], x) / args[-1] - 1, (start, start * 1.000001))

    return solve


def owens_t(h, a):
    t = h * h / 2
    terms = ((-1) ** k * a ** (2 * k + 1) / (2 * k + 1) * upper_gamma(k + 1, t) for k in range(60))
    return mp.fsum(terms) / (2 * mp.pi)


# The reference, and the points. The slope is in the last argument, or in the one after a slash.
BOTH_SIDES = [-3.3, 0.0, 1e-9, 0.999, 1.001, 25.0]
SCALED = [1e-9, 0.999, 1.001, 29.9, 30.1, 1e8]
# Poles of the gamma functions that cancel or make a zero, points beside those, and a small `b`.
BETA = [(0.5, 2.0), (0.5, -0.5), (-1.25, -0.75), (-0.5, -0.5 + 2**-30), (-2.3, 0.7), (40.0, 1e-8)]
WHOLE = [(-2.0, 1.0), (-3.0, 2.0), (-2.0 + 2**-30, 1.0)]
CASES = {
    "cbrt": (mp.cbrt, [0.3]),
    "erf": (mp.erf, [0.0, -3.0]),
    "erfc": (mp.erfc, [0.0, 20.0]),
    "exp2": (lambda x: 2**x, [0.3]),
    "exp10": (lambda x: 10**x, [0.3]),
    "expm1": (mp.expm1, [0.0, -50.0]),
    "log1p": (mp.log1p, [0.0, 3.0]),
    "cosm1": (mp.cos, [1e-9, 2.0]),
    "exprel": (lambda x: mp.hyp1f1(1, 2, x), [*BOTH_SIDES, -1e5]),
    "exp1": (mp.e1, [1e-5, 300.0]),
    "expi": (mp.ei, [-2.0, 3.0]),
    "wrightomega": (lambda x: mp.lambertw(mp.exp(x)), [-40.0, 1.0, 500.0]),
    "gamma": (mp.gamma, [-2.5, 1e-6, 100.0]),
    "gammaln": (lambda x: mp.loggamma(x).real, [-7.3, 1e-8, 1.0, 2.0, 1e12]),
    "loggamma": (mp.loggamma, [0.5]),
    "gammasgn": (lambda x: mp.sign(mp.gamma(x)), [-0.5]),
    "rgamma": (mp.rgamma, [-3.0, -2.0, -1.5, 0.0, 0.499, 0.5, 60.0]),
    "psi": (mp.digamma, [-30.7, -1.000001, 1e-8, 1.4616, 10.0, 1e12]),
    "digamma": (mp.digamma, [3.0]),
    "beta/0": (mp.beta, [*BETA, *WHOLE]),
    "beta/1": (mp.beta, [*BETA, (1.0, -2.0)]),
    "betaln/0": (
        lambda a, b: mp.log(mp.beta(a, b)),
        [(0.1, 3.0), (1001.0, 5.0), (1e12, 0.5), (1e12, -0.5), (-3.0, 2.0), (0.3, 0.1)],
    ),
    "betaln/1": (lambda a, b: mp.log(mp.beta(a, b)), [(0.1, 3.0), (1e12, 0.5), (2.0, 1e9)]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), [-10.0, 0.0, 7.9, 8.1, 1e8]),
    "erfi": (mp.erfi, [0.0, -3.0]),
    "dawsn": (lambda x: x * mp.hyp1f1(1, 1.5, -x * x), [0.0, 7.9, -8.1, 1e6]),
    "erfinv": (mp.erfinv, [0.0, -0.3, 1 - 1e-12]),
    "erfcinv": (inverse("erfcinv", mp.erfc), [1e-13, 1.5]),
    "ndtr": (lambda x: mp.ncdf(x) if x < 5 else -mp.ncdf(-x), [-35.0, 0.0, 1.0, 30.0]),
    "ndtri": (inverse("ndtri", mp.ncdf), [1e-13, 0.3, 1 - 1e-10]),
    "log_ndtr": (
        lambda x: mp.log(mp.ncdf(x)) if x < 5 else mp.log1p(-mp.ncdf(-x)),
        [-1e6, -40.0, -11.0, -1e-9, 0.0, 3.0, 30.0],
    ),
    "ndtri_exp": (inverse("ndtri_exp", lambda x: mp.log(mp.ncdf(x))), [-1e4, -0.1]),
    "owens_t/0": (owens_t, [(0.7, 0.2)]),
    "owens_t/1": (owens_t, [(0.7, 0.2)]),
    "expit": (lambda x: mp.sigmoid(x) if x < 5 else -mp.sigmoid(-x), [-600.0, 0.0, 2.0, 600.0]),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), [-40.0, 0.0, 600.0]),
    "logit": (lambda p: mp.log(p / (1 - p)), [1e-12, 0.5, 1 - 1e-12]),
    "xlogy/0": (lambda x, y: x * mp.log(y), [(0.0, 3.0)]),
    "xlogy/1": (lambda x, y: x and x * mp.log(y), [(2.0, 3.0), (0.0, 0.0)]),
    "xlog1py/0": (lambda x, y: x * mp.log1p(y), [(0.0, 1e-12)]),
    "xlog1py/1": (lambda x, y: x and x * mp.log1p(y), [(2.0, 3.0), (0.0, -1.0)]),
    "entr": (lambda x: -x * mp.log(x), [1e-9, 2.0]),
    "rel_entr/0": (lambda x, y: x * mp.log(x / y), [(2.0, 3.0), (1e-5, 1e305)]),
    "rel_entr/1": (lambda x, y: x and x * mp.log(x / y), [(2.0, 3.0), (0.0, 0.0)]),
    "kl_div/0": (lambda x, y: x * mp.log(x / y) - x + y, [(2.0, 3.0)]),
    "kl_div/1": (lambda x, y: (x and x * mp.log(x / y)) - x + y, [(2.0, 3.0), (0.0, 0.0)]),
    "boxcox/0": (lambda x, p: mp.powm1(x, p) / p if p else mp.log(x), [(2.0, 0.0), (2.0, 1.5)]),
    "boxcox/1": (
        lambda x, p: mp.powm1(x, p) / p if p else mp.log(x),
        [(2.0, 0.0), (9.0, -1.5), (0.0, 2.0)],
    ),
    "boxcox1p/0": (
        lambda x, p: mp.powm1(1 + x, p) / p,
        [(1e-9, 1.5), (2.0, 1.0), (-1.0, 2.0), (-0.75, 0.3)],
    ),
    "boxcox1p/1": (lambda x, p: mp.powm1(1 + x, p) / p, [(1e-9, 1.5)]),
    "j0": (mp.j0, BOTH_SIDES),
    "j1": (mp.j1, BOTH_SIDES),
    "y0": (lambda x: mp.bessely(0, x), [1e-6, 25.0]),
    "y1": (lambda x: mp.bessely(1, x), [1e-6, 25.0]),
    "i0": (lambda x: mp.besseli(0, x), [*BOTH_SIDES, 700.0]),
    "i1": (lambda x: mp.besseli(1, x), [*BOTH_SIDES, -700.0]),
    "k0": (lambda x: mp.besselk(0, x), [1e-6, 300.0]),
    "k1": (lambda x: mp.besselk(1, x), [1e-6, 300.0]),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [*SCALED, -0.5, -50.0]),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [*SCALED, -0.5, -50.0]),
    "k0e": (lambda x: mp.besselk(0, x) * mp.exp(x), [1e-6, 2.0, 31.0, 1e8]),
    "k1e": (lambda x: mp.besselk(1, x) * mp.exp(x), [1e-6, 2.0, 31.0, 1e8]),
    "jv": (mp.besselj, [(0.0, 0.0), (1.0, 0.0), (2.0, 0.0), (2.5, 7.0), (3.0, -2.0)]),
    "yv": (mp.bessely, [(2.5, 7.0)]),
    "yn": (mp.bessely, [(2.0, 0.5)]),
    "iv": (mp.besseli, [(1.0, 0.0), (2.5, 7.0), (3.0, -2.0)]),
    "kv": (mp.besselk, [(0.5, 0.01), (2.5, 7.0)]),
    "kn": (mp.besselk, [(2.0, 0.5)]),
    "ive": (
        lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)),
        [(2.0, -1.0), (2.5, 50.0), (3.0, -146.0), (0.3, 1e8)],
    ),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), [(2.5, 50.0), (2.5, 132.0), (0.3, 1e8)]),
    "ellipk": (mp.ellipk, [-9.0, 0.0, 0.124, 0.126, 1 - 1e-9]),
    "ellipe": (mp.ellipe, [-9.0, 0.0, 0.124, 0.126, 1 - 1e-9]),
    "hyp0f1": (mp.hyp0f1, [(1.5, 0.0), (1.5, -4.0)]),
    "hyp1f1": (
        mp.hyp1f1,
        [
            (0.5, 1.5, -4.0),
            (-1.0, 2.0, 3.0),
            (40.0, -0.4, -0.05),
            (39.0, -1.4, -0.05),
            (-1.0, -1.0, 0.3),
            (-1.0, -3.0, 0.3),
            (-2.0, -3.0, 0.3),
        ],
    ),
    "hyp2f1": (mp.hyp2f1, [(0.5, 1.2, 2.5, 0.0), (0.5, 1.2, 2.5, -4.0), (2.0, -1.0, -1.0, 0.3)]),
    "gammainc": (lower_gamma, [(1.0, 0.0), (2.0, 0.0), (0.5, 0.1), (500.0, 480.0)]),
    "gammaincc": (upper_gamma, [(2.5, 300.0), (1e5, 1.002e5)]),
    "gammaincinv": (inverse("gammaincinv", lower_gamma), [(2.5, 0.01)]),
    "gammainccinv": (inverse("gammainccinv", upper_gamma), [(2.5, 0.01)]),
    "chdtr": (lambda df, x: lower_gamma(df / 2, x / 2), [(3.0, 4.0)]),
    "chdtrc": (lambda df, x: upper_gamma(df / 2, x / 2), [(3.0, 4.0)]),
    "pdtr": (lambda k, m: -lower_gamma(mp.floor(k) + 1, m), [(0.0, 0.0), (3.5, 4.0)]),
    "pdtrc": (lambda k, m: lower_gamma(mp.floor(k) + 1, m), [(3.0, 4.0)]),
    "betainc": (beta_cdf, [(1.0, 3.0, 0.0), (2.0, 3.0, 0.0), (2.0, 2.0, 1.0), (70.5, 30.0, 0.6)]),
    "betaincc": (lambda *args: -beta_cdf(*args), [(0.5, 2.5, 0.1)]),
    "betaincinv": (inverse("betaincinv", beta_cdf), [(0.5, 2.5, 0.1)]),
    "stdtr": (student_cdf, [(3.0, 0.0), (3.0, -40.0), (1e7, 1.5)]),
    "stdtrit": (inverse("stdtrit", student_cdf), [(3.0, 0.01)]),
}


def parse(case):
    name, _, position = case.partition("/")
    arity = getattr(scipy.special, name).nin
    return name, arity, int(position) if position else arity - 1


@functools.cache
def derivatives():
    """One kernel for all: `x` takes the place of one entry of `args` in the call chosen."""
    lines = ["def kernel(x, args, chosen):"]
    for number, (name, arity, position) in enumerate(map(parse, CASES)):
        operands = ", ".join("x" if i == position else f"args[{i}]" for i in range(arity))
        lines.append(f"    if chosen == {number}: return {name}({operands}, 0)")
    namespace = {name: pointer(name) for name, _, _ in map(parse, CASES)}
    exec("\n".join([*lines, "    return 0.0"]), namespace)
    kernel = njit(namespace["kernel"])
    slope = rv.grad(kernel)

    def evaluate(x, *rest):
        value, forward = rv.jvp(kernel, (x, *rest), (1.0, None, None))
        return value, forward, *rv.jvp(slope, (x, *rest), (1.0, None, None))

    return evaluate


@pytest.mark.slow
def test_every_rule_has_a_case():
    tested = {parse(case)[0] for case in CASES} | {*IN_EVERY_ARGUMENT, "wofz"}
    assert sorted(tested) == special.__all__


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_slope_and_curvature(case):
    (name, _, position), (reference, points) = parse(case), CASES[case]
    for point in map(np.atleast_1d, points):
        value, *found = derivatives()(point[position], point, list(CASES).index(case))
        assert value == pytest.approx(getattr(scipy.special, name)(*point), rel=1e-15, abs=0)
        with mp.workdps(100):
            step, args = mp.mpf(10) ** -20, list(map(mp.mpf, point))
            below, here, above = (
                reference(*args[:position], args[position] + k * step, *args[position + 1 :])
                for k in (-1, 0, 1)
            )
            slope = float(mp.re(above - below) / (2 * step))
            curvature = float(mp.re(above - 2 * here + below) / step**2)
        # The reference misses an exact zero. An odd curvature near 0 has an absolute error.
        noise = 1e-30 * (abs(point[position]) < 1e-6 or point[position] in (0.5, 1))
        assert_allclose(found[:2], slope, rtol=1e-12, atol=noise, err_msg=str(point))
        noise += 1e-15 * abs(slope) * (abs(point[position]) < 1e-6)
        assert_allclose(found[2], curvature, rtol=1e-10, atol=noise, err_msg=str(point))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "x", "slope"),
    [
        ("ndtr", np.inf, 0.0),
        ("ndtri", 0.0, np.inf),
        ("erfinv", -1.0, np.inf),
        ("log_ndtr", np.inf, 0.0),
        ("log_ndtr", -np.inf, np.inf),
        ("expit", -np.inf, 0.0),
        ("i0", -800.0, -np.inf),
        ("i1", 800.0, np.inf),
        ("i0e", 0.0, 0.0),  # a kink
        ("i1e", 0.0, 0.5),
        ("psi", np.inf, 0.0),
        ("erfcx", np.inf, 0.0),
        ("j1", np.nan, np.nan),
        ("ndtri", 2.0, np.nan),
    ],
)
def test_limits(case, x, slope):
    assert_allclose(derivatives()(x, np.zeros(1), list(CASES).index(case))[1:3], slope)
