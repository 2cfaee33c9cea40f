"""NVIDIA's math library: its names for what libm has, and rules for the rest."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import PREFIX, PURE, guarded_function
from revertase_passes.ir.types import FLOAT
from revertase_passes.ir.values import Function, Instruction, Module, Value
from revertase_passes.rules import libm
from revertase_passes.rules.arithmetic import INSTRUCTIONS
from revertase_passes.rules.expressions import Emitter, Primal
from revertase_passes.rules.rule import Rule, cheap, same, singular, smooth

LIBDEVICE = "__nv_"
_HALF_ROOT_PI = math.sqrt(math.pi) / 2
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _nv(value: Primal, name: str) -> Primal:
    return value.apply(LIBDEVICE + name)


def _slope_of_j1(r: Primal, a: Primal) -> Primal:
    return a.compare("oeq", 0.0).choose(a.like(0.5), _nv(a, "j0") - r / a)


_OWN_RULES: dict[str, Rule] = {
    **{name: INSTRUCTIONS[f"f{name}"] for name in ("add", "sub", "mul", "div")},
    "narrow": cheap(same),
    "rcp": singular(lambda d, r, a: -d * (r * r)),
    "rsqrt": singular(lambda d, r, a: d * (-0.5 * r * r * r)),
    "rcbrt": singular(lambda d, r, a: d * (-(r * r) * (r * r) / 3.0)),
    "sinpi": smooth(lambda d, r, a: d * (math.pi * _nv(a, "cospi"))),
    "cospi": smooth(lambda d, r, a: d * (-math.pi * _nv(a, "sinpi"))),
    "erfinv": singular(lambda d, r, a: d * (_HALF_ROOT_PI * (r * r).apply("exp"))),
    "erfcinv": singular(lambda d, r, a: d * (-_HALF_ROOT_PI * (r * r).apply("exp"))),
    "erfcx": singular(lambda d, r, a: d * (2.0 * a * r - 1 / _HALF_ROOT_PI)),
    "normcdf": smooth(lambda d, r, a: d * ((-0.5 * a * a).apply("exp") / _ROOT_TWO_PI)),
    "normcdfinv": singular(lambda d, r, a: d * (_ROOT_TWO_PI * (0.5 * r * r).apply("exp"))),
    "j0": smooth(lambda d, r, a: -d * _nv(a, "j1")),
    "y0": singular(lambda d, r, a: -d * _nv(a, "y1")),
    "j1": smooth(lambda d, r, a: d * _slope_of_j1(r, a)),
    "y1": singular(lambda d, r, a: d * (_nv(a, "y0") - r / a)),
    "saturate": cheap(lambda d, r, a: d.where(r.compare("oeq", a))),
    "fdim": cheap(
        lambda d, r, a, b: d.where(a.compare("ogt", b)),
        lambda d, r, a, b: -d.where(a.compare("ogt", b)),
    ),
}
libm.FUNCTIONS.update({LIBDEVICE + name: rule for name, rule in _OWN_RULES.items()})

# Other spellings of a function that has a rule. Those with a rounding mode end in `_r?`.
_SYNONYMS = {
    r"fast_fdividef": "div",
    r"fast_(\w+)f": r"\1",
    r"[df](add|sub|mul|div|rcp|sqrt|rsqrt)_r.": r"\1",
    r"fmaf?_r.": "fma",
    r"double2float_r.": "narrow",
    r"scalbnf?": "ldexp",
    r"(is(nan|inf|finite)|finite|signbit|i?logb)[df]?|(double|float)2u?(int|ll)_r.": "is",
}
_FROM_LLVM = {"minnum": "fmin", "maxnum": "fmax", "fmuladd": "fma", "roundeven": "rint"}


def aliases_of(names: Iterable[str]) -> dict[str, str]:
    """The name under which each function of libdevice has a rule, if it has one."""
    found = {}
    for name in (each for each in names if each.startswith(LIBDEVICE)):
        plain = name.removeprefix(LIBDEVICE)
        for pattern, synonym in _SYNONYMS.items():
            if match := re.fullmatch(pattern, plain):
                plain = match.expand(synonym)
                break
        is_own = plain in _OWN_RULES or plain.removesuffix("f") in _OWN_RULES
        found[name] = LIBDEVICE * is_own + plain
    return found


def mark_pure(module: Module) -> None:
    for function in module.functions.values():
        takes_pointer = any(each.type.is_pointer for each in function.arguments)
        if function.name.startswith(LIBDEVICE) and not takes_pointer:
            function.attributes = PURE


def without_pointers(module: Module, builder: Builder, call: Instruction) -> Value | None:
    """Spell a function that returns floats through pointers with some that do not."""
    match = re.fullmatch(rf"{LIBDEVICE}(fast_|)(sincos|modf)(pi|)f?", call.callee_name or "")
    if match is None:
        return None
    fast, name, turns = match.groups()
    x = Primal(Emitter(module, builder), call.operands[0])
    if name == "sincos":
        for part, address in zip(("sin", "cos"), call.operands[1:], strict=True):
            builder.store(_nv(x, fast + part + turns).value, address)
        return call
    whole = _nv(x, "trunc")
    builder.store(whole.value, call.operands[1])
    is_infinite = _nv(x, "fabs").compare("oeq", math.inf)
    fraction = is_infinite.choose(x.like(0.0), x - whole).apply("copysign", x)
    return builder.call(guarded_function(module, "with_slope", x.type), (fraction.value, x.value))


def libdevice_name(function: Function) -> str | None:
    """What libdevice calls a math function that LLVM or a rule has declared."""
    name = function.name
    if name.startswith((LIBDEVICE, PREFIX)) or not function.result.is_float:
        return None
    if name.startswith("llvm."):
        stem = name.split(".")[1]
        suffix = "f" * (function.result is FLOAT)
        return LIBDEVICE + _FROM_LLVM.get(stem, stem) + suffix if stem in libm.FUNCTIONS else None
    is_known = name in libm.FUNCTIONS or name.removesuffix("f") in libm.FUNCTIONS
    return LIBDEVICE + name if is_known else None
