"""Emit, before a loop, bounds on an integer or an address over all of the loop's iterations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import reduce
from itertools import starmap

from revertase_passes.analysis.affine import Affine, AffineForms, Monomial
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


class _Forms(AffineForms):
    """What is the same in all of a loop's iterations is an atom."""

    def __init__(self, loop: Loop) -> None:
        super().__init__()
        self._loop = loop

    def parts(self, instruction: Instruction) -> Sequence[Value]:
        if not self._loop.defines(instruction):
            return ()
        is_address = instruction.opcode == "ptrtoint" and instruction.type is I64
        return instruction.operands if is_address else super().parts(instruction)

    def combine(self, instruction: Instruction) -> Affine | None:
        if instruction.opcode == "ptrtoint":
            return self.of(instruction.operands[0])
        return super().combine(instruction)


class Ranges(Arithmetic):
    """For the values in `nest`, canonical loops from the outermost in, computed before the first.

    With `doubts`, a choice is taken to go one way in every iteration, as Numba's test for a
    negative index does, and the conditions under which it might not are added to that list.
    """

    def __init__(self, module: Module, nest: Sequence[Loop], doubts: list[Value] | None) -> None:
        super().__init__(module, Builder.before_terminator(nest[0].preheader))
        self._outer, self._doubts, self._forms = nest[0], doubts, _Forms(nest[0])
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
        varies, form = self._outer.defines, self._forms.widened(value)
        if not isinstance(value, Instruction) or not varies(value):
            return ()
        if value not in form.atoms:
            is_linear = all(sum(map(varies, monomial)) < 2 for monomial in form.terms)
            return sorted(form.atoms, key=self._forms.rank.__getitem__) if is_linear else None
        if value in self._counted:
            trips = self._counted[value].trips
            return [trips] if trips else None
        if value.opcode == "select" and value.type in (I64, PTR):
            test, *arms = value.operands
            if not isinstance(test, Instruction) or not varies(test):
                return arms
            is_order = test.predicate in _ORDERS and test.operands[0].type is I64
            return [*test.operands, *arms] if is_order and self._doubts is not None else None
        return value.operands if value.callee_name in _EXTREMES else None

    def _range(self, value: Value) -> Range:
        if not isinstance(value, Instruction) or not self._outer.defines(value):
            return self.exactly(value)
        if value not in (form := self._forms.widened(value)).atoms:
            return reduce(self.add, starmap(self._term, form.terms.items()), self.exactly(_ZERO))
        parts = [self._known[each] for each in self._parts(value) or ()]
        if value in self._counted:
            last = self.extreme("smax", self.builder.sub(parts[0].high, i64(1)), i64(0))
            if self._counted[value] is self._outer or self._outer.parent:
                return Range.between(i64(0), last)
            return Range(i64(0), last, i64(0), i64(0), i64(1), i64(1))
        if value.opcode == "select":
            return self._choice(value.operands[0], parts)
        name = (value.callee_name or "").split(".")[1]
        low = self.extreme(name, parts[0].low, parts[1].low)
        return Range.between(low, self.extreme(name, parts[0].high, parts[1].high))

    def _term(self, monomial: Monomial, factor: int) -> Range:
        atoms = sorted(monomial, key=self._forms.rank.__getitem__)
        fixed = (self._known[each].low for each in atoms if not self._outer.defines(each))
        product = reduce(self.builder.mul, [*fixed, i64(factor)])
        varying = next(filter(self._outer.defines, atoms), None)
        return self.scale(self._known[varying], product) if varying else self.exactly(product)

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
