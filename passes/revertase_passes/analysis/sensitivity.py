"""Sensitivity to rounding: the values whose last bits may decide something.

A value must be *exact* if it reaches a comparison, a rounding, an integer or code that we cannot
see, by way of any arithmetic, memory or calls. A root, a logarithm, a divisor and a comparison with
zero ask only for its *sign*. That rests on the last bits only where terms may cancel, so
`sqrt(exp(x) - c)` needs an exact `exp`, and `log(exp(x) + exp(y))` does not.

A maximum or minimum is continuous, and asks only that *ties* stay ties. Those of inner products do,
however the terms that they share are rounded, so a softmax asks nothing of the layer before it.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import NamedTuple

from revertase_passes.analysis.aliases import Aliases, Object, Origin, reachable
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import Program, defined_callee
from revertase_passes.analysis.spans import ANYWHERE, UNBOUNDED, Cells, Span, length_of
from revertase_passes.ir.graph import postorder, strong_components
from revertase_passes.ir.patterns import made_in, operands_if
from revertase_passes.ir.values import Argument, Block, Constant, Instruction, Value, number_of
from revertase_passes.rules.lookup import math_name

# Operations, by opcode, by the name of a function for doubles, or by the kind of call.
_MOVES = {
    *("phi", "select", "freeze", "load", "store", "ret", "extractvalue", "insertvalue", "bitcast"),
    *("fpext", "fptrunc", "with_slope", "provisional_slope", "DEFINED", "COPY", "FILL"),
}
_POSITIVE = {"exp", "exp2", "exp10", "cosh", "erfc", "squared_sech"}
_SUMS = {"fadd", "fma", "fmuladd", "ACCUMULATE"}
_PRODUCTS = {"fmul", "scale", "product"}
_QUOTIENTS = {"fdiv", "quotient"}
_ODD = {"expm1", "sinh", "tanh", "asinh", "atan", "erf"}
_MAGNITUDES = {"sqrt", "fabs", "hypot"}
_POWERS = {"pow", "powi", "cbrt"}

_SMOOTH = _MOVES | _POSITIVE | _SUMS | _PRODUCTS | _ODD | {"fneg", "fsub", "sin", "cos", "tan"}
_SMOOTH_OFF_ZERO = _MAGNITUDES | _POWERS | {"log", "log2", "log10", "atan2", "copysign"}
_SIGN_OF_INPUTS = _MOVES | _PRODUCTS | _QUOTIENTS | _ODD | _MAGNITUDES | _POWERS | {"fneg"}
_NEGATIVE_ONLY_IF_INPUTS = (_SIGN_OF_INPUTS | _SUMS | {"log1p"}) - {"fneg"}
_EXTREMA = {"fmin", "fmax", "minnum", "maxnum", "minimum", "maximum"}
_OPAQUE = (Call.UNKNOWN, Call.CUSTOM, Call.CREATE, Call.RESHAPE)
_LOCAL = (Origin.STACK, Origin.HEAP, Origin.TAPE)


class _Read(NamedTuple):
    holder: Object
    span: Span
    size: int
    time: float  # it sees the writes whose times are not later


_Node = Value | _Read


def exact_values(aliases: Aliases) -> set[Value]:
    flow = _Flow(aliases)
    exact: list[_Node] = list(flow.unseen_writes())
    signs: list[_Node] = []
    ties: list[_Node] = []
    for each in aliases.program.instructions:
        asked = signs if flow.asks_only_signs(each) else ties if flow.is_extremum(each) else exact
        asked += flow.decided_by(each)
    for node in postorder(signs, lambda node: flow.sign_sources(node) or ()):
        if flow.sign_sources(node) is None:
            exact.append(node)
    found = *postorder(exact, flow.sources), *postorder(ties, flow.tie_sources)
    return {node for node in found if isinstance(node, Value)}


def _times(program: Program) -> dict[Block, int]:
    """Numbers for the entry's blocks, such that none runs after one with a higher number."""
    if program.callers[program.entry]:
        return {}
    groups = strong_components([program.entry.entry], lambda block: block.successors)
    return {block: time for time, group in enumerate(reversed(groups)) for block in group}


class _Flow:
    """Which values each is made from. An instruction that writes stands for what it writes."""

    def __init__(self, aliases: Aliases) -> None:
        self._aliases, program = aliases, aliases.program
        self._calls = program.calls
        self._names = {each: self._name(each) for each in program.instructions}
        self._writes: dict[Object, Cells[Instruction]] = {
            each: Cells(each.prefix) for each in aliases.objects
        }
        self._times = _times(program)
        self._histories: dict[_Read, tuple[list[float], dict[float, list[_Node]]]] = {}
        self._inputs: dict[_Node, list[_Node]] = defaultdict(list)
        for each in program.instructions:
            self._add(each)
        users: dict[_Node, list[_Node]] = defaultdict(list)
        nodes = postorder(list[_Node](program.instructions), self.sources)
        for node in nodes:
            for source in self.sources(node) if not self._is_never_negative(node) else ():
                users[source].append(node)
        negative = filter(self._starts_negative, nodes)
        self._may_be_negative = set(postorder(negative, users.__getitem__))

    def _name(self, instruction: Instruction) -> str:
        kind = self._calls.kind(instruction)
        if kind is not Call.MATH:
            return kind.name if kind else instruction.opcode
        return math_name(instruction, self._aliases.program.request.aliases)

    def _add(self, each: Instruction) -> None:
        program, operands, kind = self._aliases.program, each.operands, self._calls.kind(each)
        inputs = self._inputs[each]
        if callee := defined_callee(each):
            for argument, operand in zip(callee.arguments, operands, strict=False):
                self._inputs[argument].append(operand)
            return
        if each.opcode == "ret":
            for call in program.callers[program.owner[each.block]]:
                self._inputs[call].append(each)
        inputs += (v for v in operands[each.opcode == "select" :] if not v.type.is_pointer)
        if each.opcode == "load":
            inputs += self._reads(each, operands[0], each.type.size)
        elif each.opcode == "store":
            self._write(each, self._reads(each, operands[1], operands[0].type.size))
        elif kind in (Call.COPY, Call.FILL):
            size = length_of(operands[2])
            inputs[:] = self._reads(each, operands[1], size) if kind is Call.COPY else operands[1:2]
            self._write(each, self._reads(each, operands[0], size))
        elif kind is Call.ACCUMULATE:
            inputs += (cells := self._reads(each, operands[0], operands[1].type.size))
            self._write(each, cells)
        elif kind is Call.CUSTOM and (rule := self._calls.custom_rule(each)).is_smooth:
            result = each.copy()  # the call itself stands for its status
            result.block = each.block
            self._inputs[result] += self._all_behind(each, self._calls.custom_inputs(each))
            self._write(result, self._all_behind(each, [operands[at] for at, _ in rule.updates]))
        elif kind is Call.INERT and not each.calls("revertase.tape.", "revertase_tape_"):
            inputs += (cell for v in operands for cell in self._reads(each, v, UNBOUNDED))
        elif kind in _OPAQUE:
            inputs += (cells := self._all_behind(each, operands))
            self._write(each, cells)

    def _reads(self, reader: Instruction, pointer: Value, size: int) -> list[_Read]:
        time = self._times.get(reader.block, math.inf)
        return [_Read(*place, size, time) for place in self._aliases.places(pointer).items()]

    def _all_behind(self, reader: Instruction, pointers: Iterable[Value]) -> list[_Read]:
        roots = (each for pointer in pointers for each in self._aliases.places(pointer))
        time = self._times.get(reader.block, math.inf)
        return [_Read(each, ANYWHERE, UNBOUNDED, time) for each in reachable(roots)]

    def _write(self, writer: Instruction, cells: Iterable[_Read]) -> None:
        for holder, span, size, _ in cells:
            self._writes[holder].add(span, size, writer)

    def _seen_by(self, read: _Read) -> list[_Node]:
        """The writes of its own time, and a read for the earlier ones, which keeps this linear."""
        if (cell := read._replace(time=0)) not in self._histories:
            by_time: dict[float, list[_Node]] = defaultdict(list)
            for _, _, writer in self._writes[read.holder].overlapping(read.span, read.size):
                by_time[self._times.get(writer.block, 0)].append(writer)
            self._histories[cell] = sorted(by_time), by_time
        times, by_time = self._histories[cell]
        earlier = bisect_left(times, read.time)
        before = [read._replace(time=times[earlier - 1])] if earlier else []
        return [*by_time[read.time], *before]

    def sources(self, node: _Node) -> list[_Node]:
        """A comparison has none: it asks for as much as makes its outcome certain."""
        if isinstance(node, _Read) and node not in self._inputs:
            self._inputs[node] = self._seen_by(node)
        return [] if self._operation(node) == "fcmp" else self._inputs[node]

    def tie_sources(self, node: _Node) -> list[_Node]:
        """Its sources, but for the factors that the elements of a matrix product share."""
        if not isinstance(node, Instruction):
            return self.sources(node)
        if node not in self._names:  # a smooth function's result
            return []
        users = self._aliases.program.users[node]
        for total, term in permutations(operands_if(node, "fadd"), 2):
            factors, address = operands_if(term, "fmul"), operands_if(total, "load")
            if factors and total in users:
                return [total]
            if factors and address and any(u.operands[1:] == address for u in users):
                return [total, *made_in(node.block, factors)]
        return self.sources(node)

    def is_extremum(self, each: Instruction) -> bool:
        """Whether all that it does is to pick the larger or the smaller of its operands."""
        if each.opcode != "fcmp" or each.predicate[1:] in ("eq", "ne"):
            return self._names[each] in _EXTREMA
        users = self._aliases.program.users[each]
        return all(u.opcode == "select" and {*u.operands[1:]} == {*each.operands} for u in users)

    def _operation(self, node: _Node) -> str:
        return self._names.get(node, "") if isinstance(node, Instruction) else "phi"

    def _is_never_negative(self, node: _Node) -> bool:
        name = self._operation(node)
        is_square = name == "fmul" and len(set(self._inputs[node])) == 1
        return is_square or name in _POSITIVE or name in _MAGNITUDES or name == "uitofp"

    def _starts_negative(self, node: _Node) -> bool:
        """Whether it may be negative although none of its sources is."""
        if isinstance(node, _Read):
            return node.holder.origin not in _LOCAL or node.holder in self._aliases.escaped
        if isinstance(node, Constant):
            return (number_of(node) or 0) < 0 or node.type.is_aggregate
        if isinstance(node, Argument):
            return node in self._aliases.program.entry.arguments
        keeps_sign = self._operation(node) in _NEGATIVE_ONLY_IF_INPUTS
        return not (keeps_sign or self._is_never_negative(node))

    def sign_sources(self, node: _Node) -> list[_Node] | None:
        """The values whose signs settle that of `node`, or None if its last bits may."""
        name = self._operation(node)
        if name in _POSITIVE:
            return []
        is_settled = name in _SIGN_OF_INPUTS or node not in self._may_be_negative
        return self.sources(node) if is_settled else None

    def decided_by(self, each: Instruction) -> list[_Node]:
        """The inputs in which `each` may have a jump, a kink, a pole or the edge of its domain."""
        name, inputs = self._names[each], self._inputs[each]
        if name == "fcmp":
            is_about_infinity = number_of(each.operands[1]) in (math.inf, -math.inf)
            return [] if is_about_infinity or each.predicate in ("ord", "uno") else inputs
        is_smooth = name in _SMOOTH or (name == "log1p" and each not in self._may_be_negative)
        return [] if is_smooth else inputs[name in _QUOTIENTS :]

    def asks_only_signs(self, each: Instruction) -> bool:
        name = self._names[each]
        if name == "fcmp":
            return 0 in map(number_of, each.operands)
        if name == "pow":  # of a negative base, it asks whether the exponent is whole
            base, exponent = each.operands
            return base not in self._may_be_negative or isinstance(exponent, Constant)
        return name in _SMOOTH_OFF_ZERO or name in _QUOTIENTS

    def unseen_writes(self) -> Iterator[Instruction]:
        """Those to memory that may be read under another name."""
        for holder, cells in self._writes.items():
            if holder.is_foreign or holder in self._aliases.escaped:
                yield from (writer for _, _, writer in cells)
