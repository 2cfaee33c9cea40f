"""Rules for LLVM's instructions, and for the guarded products that derivatives are made of."""

from revertase_passes.ir.values import number_of
from revertase_passes.rules.expressions import Linear, Primal
from revertase_passes.rules.finite import PROBE_RULE
from revertase_passes.rules.rule import Rule, cheap, same

_PRODUCT = cheap(lambda d, r, a, b: d * b, lambda d, r, a, b: d * a)


def _over_divisor(d: Linear, r: Primal, a: Primal, b: Primal) -> Linear:
    """A reciprocal, as in a sigmoid, has done that division already."""
    return d * r if number_of(a.origin) == 1 else d / b


# The slope in the divisor goes through the result: squaring the divisor could overflow.
_QUOTIENT = Rule((same, lambda d, r, a, b: -d * r), shared=_over_divisor, singular=True, cheap=True)

INSTRUCTIONS: dict[str, Rule] = {
    "fadd": cheap(same, same),
    "fsub": cheap(same, lambda d, r, a, b: -d),
    "fneg": cheap(lambda d, r, a: -d),
    "fmul": _PRODUCT,
    "fdiv": _QUOTIENT,
    "frem": Rule((same, lambda d, r, a, b: -d * ((a - r) / b).apply("rint"))),
    "select": cheap(None, lambda d, r, c, a, b: d.where(c), lambda d, r, c, a, b: d.unless(c)),
    "fpext": cheap(same),
    "fptrunc": cheap(same),
    "bitcast": cheap(same),
    "freeze": Rule((same,)),
}


def _put_back(d: Linear, r: Primal, token: Primal, old: Primal, address: Primal) -> Linear:
    """Not a slope: the reverse sweep undoes a store here. See `gpu.restoring`."""
    d.emitter.builder.store(old.value, address.value)
    return d


INTRINSICS: dict[str, Rule] = {
    "scale": _PRODUCT,
    "product": _PRODUCT,
    "quotient": _QUOTIENT,
    "squared_sech": Rule((lambda d, r, a, tanh: d * (-2.0 * tanh * r),)),
    "with_slope": cheap(None, same),
    "provisional_slope": cheap(None, same),
    "restore": cheap(_put_back),
    "probe": PROBE_RULE,
}
