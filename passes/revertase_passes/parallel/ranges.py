"""Emit, before a loop, bounds on an integer or an address over all of the loop's iterations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.intrinsics import PURE
from revertase_passes.ir.types import I1, I64, PTR
from revertase_passes.ir.values import (
    Argument,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    int_of,
)

_ZERO = i64(0)
_GCD = "revertase_gcd"
_EXTREMES = ("llvm.smax.i64", "llvm.smin.i64")
_ORDERS = {"slt": "sge", "sle": "sgt", "sgt": "sle", "sge": "slt"}  # and the opposite of each


@dataclass(frozen=True)
class Range:
    """Each value lies from `low` to `high`, and is a multiple of `period` away from one that lies
    from `row_low` to `row_high`. Two differ by a multiple of the lowest set bit of `grain`.
    """

    low: Value
    high: Value
    row_low: Value
    row_high: Value
    period: Value = _ZERO
    grain: Value = _ZERO

    @classmethod
    def between(cls, low: Value, high: Value) -> Range:
        return cls(low, high, low, high, grain=i64(0 if low is high else 1))


class Arithmetic:
    def __init__(self, module: Module, builder: Builder) -> None:
        self.module, self.builder = module, builder

    def extreme(self, name: str, left: Value, right: Value) -> Value:
        function = self.module.declare(f"llvm.{name}.i64", I64, (I64, I64), PURE)
        return left if left is right else self.builder.call(function, (left, right))

    def gcd(self, left: Value, right: Value) -> Value:
        if int_of(left) == 0 or int_of(right) == 0:
            return right if int_of(left) == 0 else left
        return self.builder.call(_gcd_function(self.module), (left, right))

    def exactly(self, value: Value) -> Range:
        word = self.builder.cast("ptrtoint" if value.type is PTR else "sext", value, I64)
        return Range.between(word, word)

    def add(self, a: Range, b: Range) -> Range:
        add = self.builder.add
        return Range(
            add(a.low, b.low),
            add(a.high, b.high),
            add(a.row_low, b.row_low),
            add(a.row_high, b.row_high),
            self.gcd(a.period, b.period),
            self.builder.binary("or", a.grain, b.grain),
        )

    def scale(self, a: Range, factor: Value) -> Range:
        mul, sign = self.builder.mul, int_of(factor)
        ends: list[Value] = []
        for pair in ((a.low, a.high), (a.row_low, a.row_high)):
            both = [mul(each, factor) for each in pair]
            if sign is None:
                ends += [self.extreme(name, both[0], both[1]) for name in ("smin", "smax")]
            else:
                ends += both[:: -1 if sign < 0 else 1]
        size = self.extreme("smax", factor, self.builder.sub(i64(0), factor))
        period = a.period if int_of(a.period) == 0 else mul(a.period, size)
        return Range(ends[0], ends[1], ends[2], ends[3], period, mul(a.grain, factor))


class Ranges(Arithmetic):
    """For the values in `nest`, canonical loops from the outermost in, computed before the first.

    With `doubts`, a choice is taken to go one way in every iteration, as Numba's test for a
    negative index does, and the conditions under which it might not are added to that list.
    """

    def __init__(self, module: Module, nest: Sequence[Loop], doubts: list[Value] | None) -> None:
        super().__init__(module, Builder.before_terminator(nest[0].preheader))
        self._outer, self._doubts = nest[0], doubts
        self._counted: dict[Value, Loop] = {each.counter: each for each in nest if each.trips}
        self._known: dict[Value, Range] = {}

    def covers(self, *values: Value) -> bool:
        reached = postorder(values, lambda each: self._parts(each) or ())
        return all(self._parts(each) is not None for each in reached)

    def of(self, value: Value) -> Range:
        for each in postorder([value], lambda v: () if v in self._known else self._parts(v) or ()):
            if each not in self._known:
                self._known[each] = self._range(each)
        return self._known[value]

    def _parts(self, value: Value) -> Sequence[Value] | None:
        """The values whose ranges give this one's, or None if none do."""
        varies = self._outer.defines
        if not isinstance(value, Instruction) or not varies(value):
            return ()
        if value in self._counted:
            trips = self._counted[value].trips
            return [trips] if trips else None
        opcode, operands = value.opcode, value.operands
        if value.type not in (I64, PTR):
            return None
        if opcode == "select":
            test = operands[0]
            if not isinstance(test, Instruction) or not varies(test):
                return operands[1:]
            is_order = test.predicate in _ORDERS and test.operands[0].type is I64
            is_allowed = is_order and self._doubts is not None
            return [*test.operands, *operands[1:]] if is_allowed else None
        is_linear = (
            opcode in ("add", "sub", "getelementptr", "ptrtoint")
            or (opcode == "or" and "disjoint" in value.flags)
            or (opcode == "mul" and not all(map(varies, operands)))
            or (opcode == "shl" and int_of(operands[1]) is not None)
            or (opcode == "xor" and int_of(operands[1]) == -1)
        )
        return operands if is_linear or value.callee_name in _EXTREMES else None

    def _range(self, value: Value) -> Range:
        if not isinstance(value, Instruction) or not self._outer.defines(value):
            return self.exactly(value)
        parts = [self._known[each] for each in self._parts(value) or ()]
        if value in self._counted:
            last = self.extreme("smax", self.builder.sub(parts[0].high, i64(1)), i64(0))
            if self._counted[value] is self._outer or self._outer.parent:
                return Range.between(i64(0), last)
            return Range(i64(0), last, i64(0), i64(0), i64(1), i64(1))
        opcode, first, last_operand = value.opcode, parts[0], value.operands[-1]
        if opcode in ("add", "or"):
            return self.add(first, parts[1])
        if opcode == "sub":
            return self.add(first, self.scale(parts[1], i64(-1)))
        if opcode == "xor":
            return self.add(parts[1], self.scale(first, i64(-1)))
        if opcode == "shl":
            return self.scale(first, i64(1 << (int_of(last_operand) or 0)))
        if opcode == "mul":
            varying = int(self._outer.defines(last_operand))
            return self.scale(parts[varying], value.operands[1 - varying])
        if opcode == "getelementptr":
            return self._address(value, parts)
        if opcode == "select":
            return self._choice(value.operands[0], parts)
        if opcode == "ptrtoint":
            return first
        name = (value.callee_name or "").split(".")[1]
        low = self.extreme(name, first.low, parts[1].low)
        return Range.between(low, self.extreme(name, first.high, parts[1].high))

    def _address(self, value: Instruction, parts: Sequence[Range]) -> Range:
        total, type = parts[0], value.element
        for position, (index, part) in enumerate(zip(value.operands[1:], parts[1:], strict=True)):
            if position and type.kind == "struct":
                type, offset = type.member(int_of(index) or 0)
                total = self.add(total, self.exactly(i64(offset)))
            else:
                type = type.elements[0] if position else type
                total = self.add(total, self.scale(part, i64(type.size)))
        return total

    def _choice(self, test: Value, parts: Sequence[Range]) -> Range:
        builder = self.builder
        if isinstance(test, Instruction) and self._outer.defines(test):
            assert self._doubts is not None
            always, never = (
                builder.icmp(order, parts[0].high, parts[1].low)
                if order.startswith("sl")
                else builder.icmp(order, parts[0].low, parts[1].high)
                for order in (test.predicate, _ORDERS[test.predicate])
            )
            is_decided = builder.binary("or", always, never)
            self._doubts.append(builder.binary("xor", is_decided, constant(I1, 1)))
            test = always
        arms = ((getattr(arm, field.name) for arm in parts[-2:]) for field in fields(Range))
        return Range(*(builder.select(test, next(pair), next(pair)) for pair in arms))


def _gcd_function(module: Module) -> Function:
    """Euclid's algorithm, on unsigned words."""
    if _GCD in module.functions:
        return module.functions[_GCD]
    arguments = [Argument(I64), Argument(I64)]
    function = Function(_GCD, I64, arguments, linkage="internal", attributes=f"noinline {PURE}")
    entry, test, step, done = (Builder(function.add_block()) for _ in range(4))
    entry.jump(test.block)
    larger, smaller = test.phi(I64), test.phi(I64)
    test.branch(test.icmp("eq", smaller, i64(0)), done.block, step.block)
    following = smaller, step.binary("urem", larger, smaller)
    step.jump(test.block)
    for phi, first, then in zip((larger, smaller), arguments, following, strict=True):
        phi.add_incoming(first, entry.block)
        phi.add_incoming(then, step.block)
    done.ret(larger)
    return module.add(function)
