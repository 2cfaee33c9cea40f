"""Slopes of special functions in their shapes and orders, which have no closed form.

The front end computes each by quadrature, in a function that is named here and has a rule of its
own. That of a distribution is also handed the density and the *score*, the slope of the density's
logarithm in the shape. Those operands only save it work, so they have no maps.
"""

from collections.abc import Callable

from revertase_passes.ir.intrinsics import PURE, REFUSED
from revertase_passes.ir.types import DOUBLE
from revertase_passes.rules import special_slopes as slopes
from revertase_passes.rules.expressions import Primal
from revertase_passes.rules.libm import DIGAMMA_SERIES
from revertase_passes.rules.rule import Rule, of_slopes
from revertase_passes.rules.special_slopes import beside, series, special, split, trigamma

_THIRD = (
    f"{REFUSED}f64.the second derivative of a distribution function in its shapes: it has no "
    "derivative of its own\n  Fix: pass the shapes through revertase.stop_gradient, or give the "
    "function a rule with define_jvp [special-function]"
)


def _last(name: str, *operands: Primal) -> Primal:
    """A second derivative, which cannot be differentiated again."""
    emitter = operands[0].emitter
    marker = emitter.module.declare(_THIRD, DOUBLE, [DOUBLE], PURE)
    marked = (Primal(emitter, emitter.builder.call(marker, [each.value])) for each in operands)
    return beside(name, *marked)


def gammainc(a: Primal, x: Primal) -> Primal:
    score = x.apply("log") - special("psi", a)
    return beside("gammainc_first", a, x, slopes.gamma_density(a, x), score)


def _beta_score(a: Primal, b: Primal, x: Primal, y: Primal) -> Primal:
    """`y` is `1 - x`. The smaller of the two is exact."""
    is_less = x.compare("olt", y)
    near_one = (-is_less.choose(x.like(0.0), y)).apply("log1p")
    return is_less.choose(x.apply("log"), near_one) - slopes.digamma_difference(a, b)


def betainc(a: Primal, b: Primal, x: Primal) -> Primal:
    y, density = 1.0 - x, slopes.beta_density(a, b, x)
    return beside("betainc_first", a, b, x, y, density, _beta_score(a, b, x, y))


def betainc_in_b(a: Primal, b: Primal, x: Primal) -> Primal:
    y, density = 1.0 - x, slopes.beta_density(a, b, x)
    return -beside("betainc_first", b, a, y, x, density, _beta_score(b, a, y, x))


def _betainc_twice(r: Primal, a: Primal, b: Primal, *rest: Primal) -> Primal:
    return _last("betainc_second", a, b, *rest, rest[-1], trigamma(a + b) - trigamma(a), a.like(0))


def _betainc_mixed(r: Primal, a: Primal, b: Primal, x: Primal, y: Primal, *rest: Primal) -> Primal:
    other = _beta_score(b, a, y, x)
    return _last("betainc_second", a, b, x, y, *rest, other, trigamma(a + b), a.like(1))


# The slope in `df` of the logarithm of Student's density at 0, as a series in `df ** -2`.
_STUDENT_SERIES = [(4**k - 1) * each for k, each in enumerate(reversed(DIGAMMA_SERIES), 1)]


def stdtr(df: Primal, t: Primal) -> Primal:
    constant = split(
        df,
        30.0,
        lambda n: -0.5 * (slopes.digamma_difference(0.5 * n, n.like(0.5)) + 1.0 / n),
        lambda n: series(1.0 / (n * n), _STUDENT_SERIES) / (n * n),
    )
    return beside("stdtr_first", df, t, slopes.student_density(df, t), constant)


def _stdtr_twice(r: Primal, df: Primal, *rest: Primal) -> Primal:
    terms = [-2 * k * each for k, each in enumerate(_STUDENT_SERIES, 1)]
    curvature = split(
        df,
        30.0,
        lambda n: 0.25 * (trigamma(0.5 * n + 0.5) - trigamma(0.5 * n)) + 0.5 / (n * n),
        lambda n: series(1.0 / (n * n), terms) / (n * n * n),
    )
    return _last("stdtr_second", df, *rest, curvature)


def _stdtr_mixed(r: Primal, df: Primal, t: Primal, density: Primal, constant: Primal) -> Primal:
    ratio = t * t / df
    score = constant + 0.5 * (ratio / (1.0 + ratio) * (1.0 + 1.0 / df) - ratio.apply("log1p"))
    return density.apply("scale", score)


def in_order(name: str, *scaled: float) -> Callable[..., Primal]:
    """For the Bessel function `name`. `iv` and `kv` say whether they are scaled."""
    return lambda r, v, x: beside(f"{name}_in_order", v, x, *map(v.like, (1.0, *scaled)))


def _bessel(name: str, below: float, above: float, growth: float = 0.0) -> Rule:
    """The recurrence for the slope in `x` holds for each derivative in the order."""

    def in_v(r: Primal, v: Primal, x: Primal, count: Primal, *scaled: Primal) -> Primal:
        return beside(name, v, x, count + 1.0, *scaled)

    def in_x(r: Primal, v: Primal, x: Primal, *rest: Primal) -> Primal:
        slope = below * beside(name, v - 1.0, x, *rest) + above * beside(name, v + 1.0, x, *rest)
        return slope - (growth * rest[1]).apply("scale", r) if growth else slope

    return of_slopes(in_v, in_x)


def _in_point(*operands: Primal) -> Primal:
    *_, density, score = operands
    return density.apply("scale", score)


FUNCTIONS: dict[str, Rule] = {
    "gammainc_first": of_slopes(
        lambda r, a, *rest: _last("gammainc_second", a, *rest, -trigamma(a)), _in_point
    ),
    "betainc_first": of_slopes(_betainc_twice, _betainc_mixed, _in_point),
    "stdtr_first": of_slopes(_stdtr_twice, _stdtr_mixed),
    "jv_in_order": _bessel("jv_in_order", 0.5, -0.5),
    "yv_in_order": _bessel("yv_in_order", 0.5, -0.5),
    "iv_in_order": _bessel("iv_in_order", 0.5, 0.5, 1.0),
    "kv_in_order": _bessel("kv_in_order", -0.5, -0.5, -1.0),
}
