"""The plain version of a run of guarded arithmetic, and the values that show whether it was right.

Rules leave signs and factors of two all along a chain: `-d`, `x + x`, `d / (r + r)`. These commute
with rounding, so each is held back until it cancels, joins another constant, or must be applied.
Only the range of what lies between changes, by a few bits, and an overflow fails the test.
"""

import math
from collections.abc import Iterable
from functools import partial, reduce
from itertools import groupby
from typing import NamedTuple

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.patterns import made_in, operands_if
from revertase_passes.ir.types import DOUBLE, I32, integer, vector
from revertase_passes.ir.values import Instruction, Value, constant, number_of, undef, zero
from revertase_passes.lowering.unguarded import keeps_nan, make_plain

_FACTORS = frozenset(sign * 2.0**power for sign in (1, -1) for power in range(-3, 4))
_ORDINARY = 2.0**100  # a constant this far from 1 takes any of those exactly, even as a `float`
_VECTOR_WIDTHS = (2, 4, 8)


class _Scaled(NamedTuple):
    factor: float
    base: Value


class PlainRun:
    """Emits with `builder`, at the end of the block that has the run's other inputs."""

    def __init__(self, builder: Builder, run: Iterable[Instruction]) -> None:
        self._builder = builder
        self._scaled: dict[Value, _Scaled] = {}
        self._applied: dict[_Scaled, Value] = {}
        self._reciprocals: dict[Value, Value] = {}
        self._divisors: list[Value] = []  # made in the run: a quotient would hide their overflow
        for each in run:
            plain = each.copy()
            if is_guard := intrinsics.guard_of(each) is not None:
                make_plain(plain)
            builder.metadata = each.metadata
            self._scaled[each] = self._in_range(self._emit(plain, is_guard))
        builder.metadata = {}

    def result(self, original: Value) -> tuple[Value, bool]:
        """A value, and whether it is still to be negated, which its users can often do for free."""
        factor, base = self._scaled[original]
        return self._apply(_Scaled(abs(factor), base)), factor < 0

    def witnesses(self, results: Iterable[Value]) -> list[Value]:
        """If these are finite, each of `results` is as it would be with guards."""
        return list(dict.fromkeys([*self._divisors, *(self._scaled[v].base for v in results)]))

    def _emit(self, each: Instruction, is_guard: bool) -> _Scaled:
        """`each` is in no block, and has the guarded run's operands."""
        opcode, is_derivative = each.opcode, "nsz" in each.flags
        if opcode == "fneg":
            factor, base = self._split(each.operands[0])
            return _Scaled(-factor, base)
        if opcode == "fmul" and (scaled := self._by_constant(each)):
            return scaled
        if not is_derivative or opcode not in ("fmul", "fadd", "fsub", "fdiv"):
            return self._unchanged(each)
        (a, left), (b, right) = map(self._split, each.operands)
        if opcode == "fmul":
            return _Scaled(a * b, self._with(each, opcode, left, right))
        if opcode != "fdiv":
            return self._sum(each, _Scaled(a, left), _Scaled(b if opcode == "fadd" else -b, right))
        if each.operands[1] in self._scaled:
            return self._unchanged(each)
        if is_guard and each.operands[0] in self._scaled:  # a product shortens the run's chain
            return _Scaled(a / b, self._with(each, "fmul", left, self._reciprocal(right)))
        return _Scaled(a / b, self._with(each, opcode, left, right))

    def _unchanged(self, each: Instruction) -> _Scaled:
        is_derived_divisor = each.opcode in ("fdiv", "frem") and each.operands[1] in self._scaled
        scaled = (self._scaled.get(value) or _Scaled(1, value) for value in each.operands)
        each.operands = list(map(self._apply, scaled))
        if is_derived_divisor:
            self._divisors.append(each.operands[1])
        return _Scaled(1, self._builder.emit(each))

    def _by_constant(self, product: Instruction) -> _Scaled | None:
        for value, other in (product.operands, product.operands[::-1]):
            number = number_of(other)
            if number and 1 / _ORDINARY < abs(number) < _ORDINARY:
                factor, base = self._split(value)
                if number in _FACTORS:
                    return _Scaled(factor * number, base)
                both = constant(product.type, factor * number)
                return _Scaled(1, self._with(product, "fmul", base, both))
        return None

    def _sum(self, like: Instruction, left: _Scaled, right: _Scaled) -> _Scaled:
        if left == right:
            return _Scaled(2 * left.factor, left.base)
        if abs(math.log2(abs(right.factor))) < abs(math.log2(abs(left.factor))):
            left, right = right, left
        ratio = right.factor / left.factor
        term = self._apply(_Scaled(abs(ratio), right.base))
        return _Scaled(
            left.factor, self._with(like, "fadd" if ratio > 0 else "fsub", left.base, term)
        )

    def _split(self, value: Value) -> _Scaled:
        """Also sees through the slope of a root, which is made before the run."""
        if value in self._scaled:
            return self._scaled[value]
        operands = operands_if(value, "fdiv") if made_in(self._builder.block, [value]) else []
        if operands and number_of(operands[0]) == 1 and (half := _half_of(operands[1])):
            return _Scaled(0.5, self._reciprocal(half))
        half = _half_of(value)
        return _Scaled(2, half) if half else _Scaled(1, value)

    def _reciprocal(self, value: Value) -> Value:
        if value not in self._reciprocals:
            self._reciprocals[value] = self._builder.binary("fdiv", constant(value.type, 1), value)
        return self._reciprocals[value]

    def _in_range(self, scaled: _Scaled) -> _Scaled:
        return scaled if scaled.factor in _FACTORS else _Scaled(1, self._apply(scaled))

    def _apply(self, scaled: _Scaled) -> Value:
        factor, base = scaled
        if factor != 1 and scaled not in self._applied:
            number = constant(base.type, factor)
            self._applied[scaled] = self._builder.binary("fmul", base, number, flags=("contract",))
        return self._applied.get(scaled, base)

    def _with(self, like: Instruction, opcode: str, left: Value, right: Value) -> Value:
        return self._builder.binary(opcode, left, right, like.name, like.flags)


def any_not_finite(builder: Builder, values: Iterable[Value], width: int) -> Value:
    """By their sum. One may be poison, on a path that does not use it.

    Neighbours that look like a batch's lanes are summed in vectors, which leads LLVM to compute
    them in vectors too.
    """
    singles, batches = list[Value](), list[Value]()
    for _, group in groupby(values, _likeness):
        alike = list(group)
        if width in _VECTOR_WIDTHS and len(alike) % width == 0:
            batches += (_packed(builder, alike[i : i + width]) for i in range(0, len(alike), width))
        else:
            singles += alike
    doubts = [_is_not_finite(builder, singles)] if singles else []
    if batches:
        bits = builder.cast("bitcast", _is_not_finite(builder, batches), integer(width))
        doubts.append(builder.icmp("ne", bits, zero(bits.type)))
    return reduce(partial(builder.binary, "or"), doubts)


def _likeness(value: Value) -> object:
    return (value.opcode, value.type) if isinstance(value, Instruction) else value


def _packed(builder: Builder, lanes: list[Value]) -> Value:
    whole: Value = undef(vector(lanes[0].type, len(lanes)))
    for index, lane in enumerate(lanes):
        operands = whole, lane, constant(I32, index)
        whole = builder.emit(Instruction("insertelement", whole.type, operands))
    return whole


def _is_not_finite(builder: Builder, values: list[Value]) -> Value:
    """Of their sum as a balanced tree, in doubles."""
    first = values[0].type
    type = vector(DOUBLE, first.count) if first.kind == "vector" else DOUBLE
    frozen = (builder.emit(Instruction("freeze", each.type, (each,))) for each in values)
    terms = [builder.cast("fpext", each, type) for each in frozen]
    while len(terms) > 2:
        terms = [*terms[2:], builder.binary("fadd", terms[0], terms[1])]
    zeros = [builder.binary("fsub", each, each) for each in terms]
    return builder.fcmp("uno", zeros[0], zeros[-1])


def _half_of(value: Value) -> Value | None:
    """Never arithmetic, which may be inside another run."""
    terms = operands_if(value, "fadd")
    if not terms or terms[0] is not terms[1]:
        return None
    half = terms[0]
    is_arithmetic = isinstance(half, Instruction) and half.opcode != "phi" and keeps_nan(half)
    return None if is_arithmetic else half
