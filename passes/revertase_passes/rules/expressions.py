"""The little language that rules are written in. Its operators emit IR.

A `Primal` is a value of the original program, or a slope computed from such values. A `Linear` is
a tangent or adjoint, one value per lane. Multiplying a `Linear` by a `Primal` keeps the promise
that zero beats infinity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import GUARDED, PURE, SQUARED_SECH, guarded_function, mangle
from revertase_passes.ir.types import DOUBLE, FLOAT, Type
from revertase_passes.ir.values import (
    Function,
    Instruction,
    Module,
    Value,
    constant,
    number_of,
    zero,
)

# The sign of a zero derivative means nothing. Adjoints may be summed in any order.
SUM_FLAGS = ("reassoc", "nsz", "contract")
PRODUCT_FLAGS = ORDERED_SUM_FLAGS = ("nsz", "contract")

_LLVM_HAS = frozenset({"sin", "cos", "exp", "log", "pow", "sqrt", "fabs", "copysign", "rint"})


def is_ordinary(value: Value) -> bool:
    """Whether this is a finite constant other than zero, so that a product needs no guard."""
    number = number_of(value)
    return bool(number and math.isfinite(number))


class Emitter:
    """Where expressions go, and how they reach a primal value from there."""

    def __init__(
        self, module: Module, builder: Builder, fetch: Callable[[Value], Value] = lambda v: v
    ) -> None:
        self.module = module
        self.builder = builder
        self.fetch = fetch
        self.sum_flags: tuple[str, ...] = SUM_FLAGS

    def math_function(self, name: str, type: Type, arity: int) -> Function:
        if name in _LLVM_HAS:
            return self.module.declare(f"llvm.{name}.{mangle(type)}", type, [type] * arity)
        return self.module.declare(name + "f" * (type is FLOAT), type, [type] * arity, PURE)

    def guarded(self, name: str, left: Value, right: Value) -> Value:
        return self.builder.call(guarded_function(self.module, name, left.type), (left, right))

    def convert(self, value: Value, type: Type) -> Value:
        if value.type.is_int:
            return self.builder.cast("sitofp", value, type)
        return self.builder.cast("fpext" if type.bits > value.type.bits else "fptrunc", value, type)


class Primal:
    """A primal value is fetched only when used, so a dry run shows what a rule needs."""

    __slots__ = ("_value", "emitter", "origin")

    def __init__(self, emitter: Emitter, value: Value, *, is_fetched: bool = True) -> None:
        self.emitter = emitter
        self.origin = value
        self._value = value if is_fetched else None

    @property
    def value(self) -> Value:
        if self._value is None:
            self._value = self.emitter.fetch(self.origin)
        return self._value

    @property
    def type(self) -> Type:
        return self.origin.type

    def like(self, other: Primal | float) -> Primal:
        if isinstance(other, Primal):
            return other
        return Primal(self.emitter, constant(self.type, other))

    def _binary(self, opcode: str, other: Primal | float) -> Primal:
        right = self.like(other)
        return Primal(self.emitter, self.emitter.builder.binary(opcode, self.value, right.value))

    def __add__(self, other: Primal | float) -> Primal:
        return self._binary("add" if self.type.is_int else "fadd", other)

    def __sub__(self, other: Primal | float) -> Primal:
        return self._binary("sub" if self.type.is_int else "fsub", other)

    def __mul__(self, other: Primal | float) -> Primal:
        return self._binary("fmul", other)

    def __truediv__(self, other: Primal | float) -> Primal:
        return self._binary("fdiv", other)

    def __radd__(self, other: float) -> Primal:
        return self.like(other) + self

    def __rsub__(self, other: float) -> Primal:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Primal:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> Primal:
        return self.like(other) / self

    def __neg__(self) -> Primal:
        negation = Instruction("fneg", self.type, (self.value,))
        return Primal(self.emitter, self.emitter.builder.emit(negation))

    def compare(self, predicate: str, other: Primal | float) -> Primal:
        right = self.like(other)
        return Primal(self.emitter, self.emitter.builder.fcmp(predicate, self.value, right.value))

    def choose(self, if_true: Primal, if_false: Primal | float) -> Primal:
        values = (self.value, if_true.value, if_true.like(if_false).value)
        return Primal(self.emitter, self.emitter.builder.select(*values))

    def to(self, type: Type) -> Primal:
        return Primal(self.emitter, self.emitter.convert(self.value, type))

    def apply(self, name: str, *others: Primal | float) -> Primal:
        """Call the libm function `name`, or an intrinsic of ours, on this and `others`."""
        values = [self.value, *(self.like(other).value for other in others)]
        if name in (*GUARDED, SQUARED_SECH):
            return Primal(self.emitter, self.emitter.guarded(name, *values))
        function = self.emitter.math_function(name, self.type, len(values))
        return Primal(self.emitter, self.emitter.builder.call(function, values))


class Linear:
    __slots__ = ("emitter", "lanes", "may_be_infinite")

    def __init__(self, emitter: Emitter, lanes: Sequence[Value], may_be_infinite: bool) -> None:
        self.emitter = emitter
        self.lanes = list(lanes)
        self.may_be_infinite = may_be_infinite

    def map(self, linear_map: Callable[[Value], Value]) -> Linear:
        lanes = [linear_map(lane) for lane in self.lanes]
        return Linear(self.emitter, lanes, self.may_be_infinite)

    def _by(self, opcode: str, guard: str, slope: Primal | float) -> Linear:
        factor = slope.value if isinstance(slope, Primal) else constant(self.lanes[0].type, slope)
        if is_ordinary(factor):
            builder = self.emitter.builder
            return self.map(lambda lane: builder.binary(opcode, lane, factor, flags=PRODUCT_FLAGS))
        return self.map(lambda lane: self.emitter.guarded(guard, lane, factor))

    def __mul__(self, slope: Primal | float) -> Linear:
        return self._by("fmul", "product" if self.may_be_infinite else "scale", slope)

    def __truediv__(self, divisor: Primal | float) -> Linear:
        if len(self.lanes) > 1 and isinstance(divisor, Primal):  # one division serves them all
            return self * (1.0 / divisor)
        return self._by("fdiv", "quotient", divisor)

    def __add__(self, other: Linear) -> Linear:
        lanes = add_lanes(self.emitter.builder, self.lanes, other.lanes, self.emitter.sum_flags)
        return Linear(self.emitter, lanes, self.may_be_infinite or other.may_be_infinite)

    def __neg__(self) -> Linear:
        emit = self.emitter.builder.emit
        return self.map(lambda lane: emit(Instruction("fneg", lane.type, (lane,), flags=("nsz",))))

    def where(self, condition: Primal) -> Linear:
        select = self.emitter.builder.select
        return self.map(lambda lane: select(condition.value, lane, zero(lane.type)))

    def unless(self, condition: Primal) -> Linear:
        select = self.emitter.builder.select
        return self.map(lambda lane: select(condition.value, zero(lane.type), lane))

    def to(self, type: Type) -> Linear:
        return self.map(lambda lane: self.emitter.convert(lane, type))


def add_lanes(
    builder: Builder,
    left: Sequence[Value],
    right: Sequence[Value],
    flags: tuple[str, ...] = SUM_FLAGS,
) -> list[Value]:
    pairs = zip(left, right, strict=True)
    return [builder.binary("fadd", a, b, flags=flags) for a, b in pairs]


def widened(builder: Builder, derivative: Value) -> Value:
    """As a `double`: if it was rounded from one, then that."""
    if isinstance(derivative, Instruction) and derivative.opcode == "fptrunc":
        return derivative.operands[0]
    return builder.cast("fpext", derivative, DOUBLE)
