"""Slopes of special functions whose textbook formula cancels, or is 0/0, somewhere.

Each is arithmetic on other functions that have rules, so higher derivatives follow from it. Where
the formula is poor, a series takes over, with terms to spare for those.
"""

import math
from collections.abc import Callable, Sequence

from revertase_passes.ir.intrinsics import BESIDE_SPECIAL, PURE, SPECIAL
from revertase_passes.ir.types import DOUBLE, I32
from revertase_passes.ir.values import constant
from revertase_passes.rules.expressions import Primal
from revertase_passes.rules.libm import DIGAMMA_SERIES, DIGAMMA_SHIFT, sign

Formula = Callable[[Primal], Primal]

ROOT_PI, ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
_TERMS = range(20)
_LARGE_SHAPE = 1e3  # past it, the logarithms in a density cancel in more than four digits


def special(name: str, *operands: Primal) -> Primal:
    """Call SciPy's function of doubles. Its last parameter is Cython's `skip_dispatch`."""
    emitter, parameters = operands[0].emitter, [DOUBLE] * len(operands)
    function = emitter.module.declare(SPECIAL + name, DOUBLE, [*parameters, I32], PURE)
    values = [*(each.value for each in operands), constant(I32, 0)]
    return Primal(emitter, emitter.builder.call(function, values))


def beside(name: str, *operands: Primal) -> Primal:
    """Call a function of doubles that SciPy lacks, and the front end has."""
    emitter, parameters = operands[0].emitter, [DOUBLE] * len(operands)
    function = emitter.module.declare(BESIDE_SPECIAL + name, DOUBLE, parameters, PURE)
    return Primal(emitter, emitter.builder.call(function, [each.value for each in operands]))


def series(x: Primal, coefficients: Sequence[float]) -> Primal:
    """The constant term comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def split(x: Primal, bound: float, near: Formula, far: Formula) -> Primal:
    """`near` where `|x| < bound`. The other is evaluated at the bound, where it is finite."""
    is_near = x.apply("fabs").compare("olt", bound)
    edge = x.like(bound)
    return is_near.choose(near(is_near.choose(x, edge)), far(is_near.choose(edge, x)))


def _reduced(x: Primal) -> tuple[Primal, Primal]:
    """`pi x` less a whole number of half turns, and the sign that those give a sine or cosine."""
    whole = x.apply("rint")
    is_even = (0.5 * whole).apply("rint").compare("oeq", 0.5 * whole)
    return math.pi * (x - whole), is_even.choose(x.like(1.0), -1.0)


def trigamma(x: Primal) -> Primal:
    is_reflected = x.compare("ole", 0.0)
    y = is_reflected.choose(1.0 - x, x)
    t = 1.0 / (y + DIGAMMA_SHIFT)
    bernoulli = [2 * k * each for k, each in enumerate(reversed(DIGAMMA_SERIES), 1)]
    total = t + t * t * (0.5 + t * series(t * t, bernoulli))
    for step in reversed(range(DIGAMMA_SHIFT)):
        term = 1.0 / (y + step)
        total = total + term * term
    cosecant = math.pi / _reduced(is_reflected.choose(x, 0.5))[0].apply("sin")
    return is_reflected.choose(cosecant * cosecant - total, total)


def rgamma(r: Primal, x: Primal) -> Primal:
    """By reflection on the left, where `r` is zero at each pole of the digamma function."""
    is_left = x.compare("olt", 0.5)
    y = is_left.choose(1.0 - x, x)
    digamma, (angle, parity) = special("psi", y), _reduced(x)
    left = angle.apply("cos") - digamma * angle.apply("sin") / math.pi
    return is_left.choose(parity * special("gamma", is_left.choose(y, 1.0)) * left, -r * digamma)


def _sine(x: Primal) -> Primal:
    """Of `pi x`: exactly zero at each integer."""
    angle, parity = _reduced(x)
    return parity * angle.apply("sin")


def digamma_difference(a: Primal, b: Primal) -> Primal:
    """`psi(a) - psi(a + b)`. If `b` is small, each term of their series is subtracted exactly."""
    is_close = b.apply("fabs").compare("olt", 0.5 * a)
    x, step = is_close.choose(a, 1.0), is_close.choose(b, 0.0)
    s, t = 1.0 / (x + DIGAMMA_SHIFT), 1.0 / (x + step + DIGAMMA_SHIFT)
    tail = divided = x.like(0.0)  # at `s * s`, and its divided difference from there to `t * t`
    for coefficient in DIGAMMA_SERIES:
        divided = divided * (t * t) + (tail + coefficient)
        tail = (tail + coefficient) * (s * s)
    total = (step * s).apply("log1p") + step * s * t * (0.5 + (s + t) * divided)
    for k in reversed(range(DIGAMMA_SHIFT)):
        total = total + step / (x + step + k) / (x + k)
    return is_close.choose(-total, special("psi", a) - special("psi", a + b))


def betaln(a: Primal, b: Primal) -> Primal:
    """In `a`. By reflection where both digammas have poles, which cancel if `b` is whole."""
    is_left = a.compare("ole", 0.0).choose(a + b, 1.0).compare("olt", 0.5)
    difference = digamma_difference(is_left.choose(1.0 - a, a), is_left.choose(-b, b))
    x, y = is_left.choose(a, 0.5), is_left.choose(b, 0.0)
    return difference - math.pi * _sine(y).apply("quotient", _sine(x) * _sine(x + y))


def beta(r: Primal, a: Primal, b: Primal) -> Primal:
    """In `a`. Near a pole of `gamma(a + b)`, the sine that makes `r` zero there is a factor."""
    total = a + b
    reach = total.compare("olt", 0.5).choose(0.01 * _sine(a).apply("fabs"), 0.0)
    is_near = _sine(total).apply("fabs").compare("olt", reach)
    x, y = is_near.choose(a, 0.5), is_near.choose(b, -0.5)
    is_less, rest = x.compare("olt", y), 1.0 - (x + y)
    scale = special("beta", is_less.choose(y, x), rest) / _sine(is_less.choose(x, y))
    angle, parity = _reduced(x + y)
    digammas = special("psi", x) - special("psi", rest)
    near = parity * scale * (digammas * angle.apply("sin") + math.pi * angle.apply("cos"))
    return is_near.choose(near, r * betaln(is_near.choose(a.like(1.0), a), b))


def hypergeometric(name: str, r: Primal, *operands: Primal) -> Primal:
    """In the argument, which follows the upper parameters and one lower. Each goes up by one.

    If an upper one becomes 0 the series is just 1, though SciPy may see a pole in the lower one.
    """
    *upper, lower, x = operands
    factor, raised = x.like(1.0), lower + 1.0
    for each in upper:
        factor, raised = factor * each, each.compare("oeq", -1.0).choose(x.like(1.0), raised)
    shifted = [*(each + 1.0 for each in upper), raised, x]
    value = _hyp1f1(*shifted) if name == "hyp1f1" else special(name, *shifted)
    return factor.apply("quotient", lower).apply("scale", value)


def _hyp1f1(a: Primal, b: Primal, x: Primal) -> Primal:
    """SciPy's is wrong for many `0 < b < 1` left of 0, so there it comes from larger `b`."""
    is_unsafe = x.compare("olt", 0.0).choose(b * (1.0 - b), 0.0).compare("ogt", 0.0)
    c, y = is_unsafe.choose(b, 1.0), is_unsafe.choose(x, 0.0)
    rest = a * y / (c * (c + 1.0)) * special("hyp1f1", a + 1.0, c + 2.0, y)
    return special("hyp1f1", a, is_unsafe.choose(b + 1.0, b), x) + is_unsafe.choose(rest, 0.0)


def log_ratio(x: Primal, y: Primal) -> Primal:
    """The ratio may overflow or underflow where its logarithm is modest."""
    direct = (x / y).apply("log")
    is_modest = direct.apply("fabs").compare("olt", 300.0)
    return is_modest.choose(direct, x.apply("log") - y.apply("log"))


def normal_density(x: Primal) -> Primal:
    return (-0.5 * x * x).apply("exp") / ROOT_TWO_PI


def log_ndtr(x: Primal) -> Primal:
    """Far to the left, the density and the distribution function both underflow."""
    is_left = x.compare("olt", 0.0)
    left, right = is_left.choose(x, 0.0), is_left.choose(x.like(0.0), x)
    scaled = special("erfcx", left * -math.sqrt(0.5))
    plain = normal_density(right) / special("ndtr", right)
    return is_left.choose((2 / ROOT_TWO_PI) / scaled, plain)


def _gaussian_tail(x: Primal, parity: int) -> Primal:
    """The sum of `parity ** k * (2k - 1)!! / (2 x ** 2) ** k`, from `k` = 1."""
    inverse = 1.0 / x
    t = (0.5 * parity) * inverse * inverse
    return t * series(t, [math.prod(range(1, 2 * k + 2, 2)) for k in _TERMS])


def erfcx(r: Primal, x: Primal) -> Primal:
    is_far = x.compare("ogt", 8.0)
    tail = _gaussian_tail(is_far.choose(x, 8.0), -1)
    return is_far.choose((2 / ROOT_PI) * tail, 2.0 * x * r - 2 / ROOT_PI)


def dawsn(r: Primal, x: Primal) -> Primal:
    return split(x, 8.0, lambda y: 1.0 - 2.0 * y * r, lambda y: -_gaussian_tail(y, 1))


def exprel(x: Primal) -> Primal:
    terms = [(k + 1) / math.factorial(k + 2) for k in _TERMS]

    def far(y: Primal) -> Primal:
        return (y.apply("exp") * (y - 1.0) + 1.0) / y / y

    return split(x, 1.0, lambda y: series(y, terms), far)


def _order_one_near_zero(x: Primal, parity: int) -> Primal:
    """The slope of `i1`, or with a parity of -1 that of `j1`."""
    terms = [(k + 0.5) / (math.factorial(k) * math.factorial(k + 1)) for k in range(12)]
    return series((0.25 * parity) * x * x, terms)


def j1(r: Primal, x: Primal) -> Primal:
    return split(x, 1.0, lambda y: _order_one_near_zero(y, -1), lambda y: special("j0", y) - r / y)


def i1(r: Primal, x: Primal) -> Primal:
    def far(y: Primal) -> Primal:
        i0 = special("i0", y)
        return i0.compare("oeq", math.inf).choose(i0, i0 - r / y)

    return split(x, 1.0, lambda y: _order_one_near_zero(y, 1), far)


def _scaled_bessel(x: Primal, order: int, parity: int, near: Formula) -> Primal:
    """For `i0e` and `i1e`, with a parity of -1, and `k0e` and `k1e`: Hankel's expansion far out."""
    terms, coefficient = [], math.sqrt(math.pi / 2) if parity > 0 else 1 / ROOT_TWO_PI
    for k in _TERMS:
        terms.append(-(k + 0.5) * coefficient)
        coefficient *= parity * (4 * order**2 - (2 * k + 1) ** 2) / (8 * (k + 1))

    def far(y: Primal) -> Primal:
        size = y.apply("fabs") if parity < 0 else y
        slope = size.apply("pow", -1.5) * series(1.0 / size, terms)
        return slope * sign(y) if order == 0 else slope

    return split(x, 30.0, near, far)


def scaled_of_order(r: Primal, v: Primal, x: Primal, parity: int, near: Primal) -> Primal:
    """For `ive` and `kve` likewise, whose slope is `near` until that cancels."""
    is_far = x.apply("fabs").compare("ogt", 100.0 + 5.0 * v * v)
    y, order = is_far.choose(x, 100.0), is_far.choose(v, 0.0)
    inverse = parity / y.apply("fabs")
    term, total, slope = x.like(1.0), x.like(1.0), x.like(0.5)
    for k in range(1, 13):
        term = term * inverse * ((4.0 * order * order - (2 * k - 1) ** 2) / (8 * k))
        total, slope = total + term, slope + (k + 0.5) * term
    return is_far.choose(-r * slope / (total * y), near)


def i0e(r: Primal, x: Primal) -> Primal:
    return _scaled_bessel(x, 0, -1, lambda y: special("i1e", y) - sign(y) * r)


def i1e(r: Primal, x: Primal) -> Primal:
    def unscaled(y: Primal) -> Primal:
        return split(
            y,
            1.0,
            lambda z: (-z.apply("fabs")).apply("exp") * _order_one_near_zero(z, 1),
            lambda z: special("i0e", z) - r / z,
        )

    return _scaled_bessel(x, 1, -1, lambda y: unscaled(y) - sign(y) * r)


def k0e(r: Primal, x: Primal) -> Primal:
    return _scaled_bessel(x, 0, 1, lambda y: r - special("k1e", y))


def k1e(r: Primal, x: Primal) -> Primal:
    return _scaled_bessel(x, 1, 1, lambda y: r - special("k0e", y) - r / y)


def _elliptic(m: Primal, divisor: Callable[[int], int], far: Formula) -> Primal:
    """Term `k` of `ellipe` is that of `ellipk` over `1 - 2k`."""
    terms = [math.pi / 2 * k * (math.comb(2 * k, k) / 4**k) ** 2 / divisor(k) for k in range(1, 25)]
    return split(m, 0.125, lambda y: series(y, terms), far)


def ellipk(r: Primal, m: Primal) -> Primal:
    return _elliptic(m, lambda k: 1, lambda y: (special("ellipe", y) / (1.0 - y) - r) / (2.0 * y))


def ellipe(r: Primal, m: Primal) -> Primal:
    return _elliptic(m, lambda k: 1 - 2 * k, lambda y: (r - special("ellipk", y)) / (2.0 * y))


def _stirling_error(a: Primal) -> Primal:
    """What Stirling's formula lacks of `gammaln(a)`."""

    def near(y: Primal) -> Primal:
        return special("gammaln", y) - (y - 0.5) * y.apply("log") + y - math.log(ROOT_TWO_PI)

    terms = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]
    return split(a, 30.0, near, lambda y: series(1.0 / (y * y), terms) / y)


def _saddle(a: Primal, x: Primal) -> Primal:
    """The logarithm of `x ** a * exp(-x) / gamma(a)`, with no large terms where it peaks."""
    excess = (x - a) / a
    is_close = excess.apply("fabs").compare("olt", 0.5)
    close = is_close.choose(excess, 0.0).apply("log1p")
    logarithm = is_close.choose(close, (x / a).apply("log"))
    return a * (logarithm - excess) + 0.5 * (a / (2 * math.pi)).apply("log") - _stirling_error(a)


def gamma_density(a: Primal, x: Primal) -> Primal:
    """By logarithms, which cannot overflow; near 0 by a power, which keeps its slopes there."""
    return split(
        x,
        1.0,
        lambda y: y.apply("pow", a - 1.0) * (-y).apply("exp") * special("rgamma", a),
        lambda y: _gamma_density_far(a, y),
    )


def _gamma_density_far(a: Primal, x: Primal) -> Primal:
    logarithm = split(
        a,
        _LARGE_SHAPE,
        lambda shape: (shape - 1.0) * x.apply("log") - x - special("gammaln", shape),
        lambda shape: _saddle(shape, x) - x.apply("log"),
    )
    return x.compare("oeq", math.inf).choose(x.like(0.0), logarithm.apply("exp"))


def beta_density(a: Primal, b: Primal, x: Primal) -> Primal:
    """As `gamma_density`, with powers at the two ends."""
    is_end = (x * (1.0 - x)).compare("oeq", 0.0)
    inner, scale = is_end.choose(x.like(0.5), x), special("betaln", a, b)
    logarithm = (a - 1.0) * inner.apply("log") + (b - 1.0) * (-inner).apply("log1p")
    total, rest = a + b, 1.0 - inner
    saddles = _saddle(a, total * inner) + _saddle(b, total * rest) - _saddle(total, total)
    is_large = total.compare("ogt", _LARGE_SHAPE)
    logarithm = is_large.choose(saddles - (inner * rest).apply("log"), logarithm - scale)
    powers = x.apply("pow", a - 1.0) * (1.0 - x).apply("pow", b - 1.0)
    at_end = powers.apply("scale", (-scale).apply("exp"))
    return is_end.choose(at_end, logarithm.apply("exp"))


def student_density(df: Primal, t: Primal) -> Primal:
    """The scale is a ratio of gamma functions, which `poch` has without cancellation."""
    scale = special("poch", 0.5 * df, df.like(0.5)) / (math.pi * df).apply("sqrt")
    density = scale * (-0.5 * (df + 1.0) * (t * t / df).apply("log1p")).apply("exp")
    return df.compare("oeq", math.inf).choose(normal_density(t), density)
