"""Kinks that meet: those at one place, which do not all take the slope of the same side there.

Alone, either side's slope will do. But `max(z, 0) + log1p(exp(-abs(z)))` is smooth at 0 only
because two kinks cancel. If each takes the mean of its slopes, as `abs` does, their sum is right.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from revertase_passes.activity.varied import Varied
from revertase_passes.analysis.loops import LoopForest
from revertase_passes.analysis.program import Program
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.intrinsics import with_slope
from revertase_passes.ir.patterns import choices_of, operands_if
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Block, Instruction, Module, Value, constant, number_of
from revertase_passes.rules.expressions import is_ordinary
from revertase_passes.rules.lookup import math_name

WINNER = "revertase.winner"  # on a choice that only notes which iteration an extremum is from
_ABOVE, _BELOW, _MEAN = 1, -1, 0
# Whether a tie goes as if the first operand were the larger.
_SIDES = {"ge": _ABOVE, "lt": _ABOVE, "gt": _BELOW, "le": _BELOW}
_EXTREMA = dict.fromkeys(("fmax", "maxnum", "maximum"), _ABOVE)
_EXTREMA |= dict.fromkeys(("fmin", "minnum", "minimum"), _BELOW)
_RISING = ("exp", "expm1", "log1p", "tanh", "sinh", "asinh", "atan", "erf")
_MOST_TERMS = 8

_Form = dict[Value | None, float]  # a factor for each value; None has the constant


class Kink(NamedTuple):
    at: Instruction  # a comparison, or a call
    side: Hashable
    extrema: list[Instruction] | None  # what picks one of its operands; None if it decides more


def extrema_of(test: Instruction, program: Program) -> list[Instruction] | None:
    """The selects by which a comparison picks one of its operands, if that is all that it does."""
    found = postorder([test], lambda each: program.users[each] if each.type is I1 else ())
    uses = [each for each in found if each.type is not I1 and WINNER not in each.metadata]
    others = {v for each in found if each.type is I1 and each is not test for v in each.operands}
    is_alone = all(map(_only_looks_for_nan, others.difference(found)))
    return uses if is_alone and all(picks_an_operand(each, test) for each in uses) else None


def forget_winners(module: Module) -> None:
    """Those of an inner derivative decide its slopes, which are values to this one."""
    for function in module.definitions():
        for each in function.instructions():
            each.metadata.pop(WINNER, None)


def _only_looks_for_nan(flag: Value) -> bool:
    def parts(each: Value) -> list[Value]:
        return operands_if(each, "and", "or", "xor", "select")

    ends = (each for each in postorder([flag], parts) if not parts(each))
    return all(
        each.predicate in ("ord", "uno")
        if isinstance(each, Instruction)
        else number_of(each) is not None
        for each in ends
    )


def picks_an_operand(choice: Instruction, test: Instruction) -> bool:
    arms, operands = ({_plain(v) for v in values} for values in (choices_of(choice), test.operands))
    return arms == operands


def _plain(value: Value) -> object:
    while isinstance(value, Instruction) and value.opcode == "fpext":
        value = value.operands[0]
    return value if (number := number_of(value)) is None else number


def kinks_that_meet(varied: Varied) -> list[list[Kink]]:
    return _meetings(varied, list(_kinks(varied)))


def _meetings(varied: Varied, found: list[Kink]) -> list[list[Kink]]:
    if len(found) < 2:
        return []
    program, forms = varied.program, _Forms(varied)
    groups: dict[Hashable, dict[Hashable, list[Kink]]] = defaultdict(lambda: defaultdict(list))
    for kink in found:
        exact, loose, turn = forms.place_of(kink.at)
        side = kink.side * turn if isinstance(kink.side, int) and turn else kink.side and kink.at
        groups[loose][exact].append(kink._replace(side=side))

    forests: dict[object, LoopForest] = {}

    def loop_of(block: Block) -> object:
        if (function := program.owner[block]) not in forests:
            forests[function] = LoopForest(function)
        return forests[function].loop_of(block) or function

    met: list[list[Kink]] = []
    for parts in (list(each.values()) for each in groups.values()):
        whole = [kink for part in parts for kink in part]
        # Two loops may read the same element. Within one, that would be a single load.
        is_one = len(parts) > 1 and len({loop_of(kink.at.block) for kink in whole}) > 1
        met += [whole] if is_one else parts
    return [group for group in met if len({kink.side for kink in group}) > 1]


def split_ties(varied: Varied) -> list[Instruction]:
    """If only `min`, `max` and `abs` meet somewhere, each takes the mean. Returns their models.

    All of them do: one that kept its side may be at that place too, by a way that we do not see.
    """
    module, kinks = varied.program.module, list(_kinks(varied))
    if not any(all(k.extrema is not None for k in group) for group in _meetings(varied, kinks)):
        return []
    extrema = dict.fromkeys(each for kink in kinks for each in kink.extrema or ())
    models = {each: with_slope(module, Builder.after(each), each, each) for each in extrema}
    for each in varied.program.instructions:  # which has none of the models
        each.operands = [models.get(v, v) for v in each.operands]  # type: ignore[call-overload]
    for each, model in models.items():
        builder, (left, right) = Builder.before(model, each.metadata), each.operands[-2:]
        mean = builder.binary("fmul", builder.binary("fadd", left, right), constant(each.type, 0.5))
        model.operands[1] = builder.select(builder.fcmp("oeq", left, right), mean, each)
    return list(models.values())


def _kinks(varied: Varied) -> Iterator[Kink]:
    program = varied.program
    for each in program.live:
        if (each.callee or each.opcode == "fcmp") and any(v in varied.types for v in each.operands):
            name = math_name(each, program.request.aliases)
            if name == "fcmp" and each.predicate[1:] in _SIDES:
                yield Kink(each, _SIDES[each.predicate[1:]], extrema_of(each, program))
            elif name in _EXTREMA:
                yield Kink(each, _EXTREMA[name], [each])
            elif name == "fabs":
                yield Kink(each, _MEAN, [])


class _Forms:
    """Values as sums of multiples of others."""

    def __init__(self, varied: Varied) -> None:
        self._varied = varied
        self._forms: dict[Value, _Form] = {}
        self._ranks: dict[Hashable, int] = {}

    def place_of(self, kink: Instruction) -> tuple[Hashable, Hashable, int]:
        """What is zero at the kink, exactly and with an array for each of its elements.

        Also whether that rises with the first operand, or falls, or 0 if that is unknown.
        """
        form = _combined(zip(map(self._of, kink.operands), (1.0, -1.0), strict=False))
        is_known = True
        while len(form) == 1 and isinstance(product := next(iter(form)), Instruction):
            factors = [v for v in product.operands if v in self._varied.types]
            if product.opcode not in ("fmul", "fdiv") or len(factors) != 1:
                break
            form, is_known = self._of(factors[0]), False
        form = self._with_same_sign(form)
        names = {v: self._holders(v) for v in form}
        if len(set(names.values())) < len(names):
            names = {v: v for v in form}
        order = sorted(form, key=lambda v: self._ranks.setdefault(names[v], len(self._ranks)))
        first = form[order[0]] if order else 1.0
        scaled = [(v, float(f"{form[v] / first:.12g}")) for v in order]
        turn = (1 if first > 0 else -1) * is_known
        return tuple(scaled), tuple((names[v], factor) for v, factor in scaled), turn

    def _with_same_sign(self, form: _Form) -> _Form:
        """`exp(x) - 1` and `tanh(x)` have the sign of `x`, so an ELU's kinks are in one place."""
        terms = [v for v in form if v is not None]
        if len(terms) == 1 and isinstance(call := terms[0], Instruction):
            name = math_name(call, self._varied.program.request.aliases)
            if form.get(None, 0) == (-form[call] if name == "exp" else 0) and name in _RISING:
                return {v: its * form[call] for v, its in self._of(call.operands[0]).items()}
        return form

    def _holders(self, value: Value | None) -> Hashable:
        if isinstance(value, Instruction) and value.opcode == "load":
            return frozenset(self._varied.aliases.places(value.operands[0]))
        return value

    def _of(self, value: Value) -> _Form:
        def unknown(each: Value) -> list[Value]:
            return [] if each in self._forms else [v for v, _ in _terms(each)]

        for each in postorder([value], unknown):
            if (number := number_of(each)) is not None:
                self._forms[each] = {None: number} if number else {}
            elif each not in self._forms:
                form = _combined((self._forms[v], factor) for v, factor in _terms(each))
                self._forms[each] = form if 0 < len(form) <= _MOST_TERMS else {each: 1.0}
        return self._forms[value]


def _terms(value: Value) -> list[tuple[Value, float]]:
    if not isinstance(value, Instruction):
        return []
    opcode, operands = value.opcode, value.operands
    if opcode in ("fadd", "fsub"):
        return [(operands[0], 1.0), (operands[1], 1.0 if opcode == "fadd" else -1.0)]
    if opcode in ("fneg", "fpext", "fptrunc"):
        return [(operands[0], -1.0 if opcode == "fneg" else 1.0)]
    if opcode in ("fmul", "fdiv") and is_ordinary(operands[1]):
        factor = float(number_of(operands[1]) or 1)
        return [(operands[0], factor if opcode == "fmul" else 1 / factor)]
    return []


def _combined(terms: Iterator[tuple[_Form, float]]) -> _Form:
    total: _Form = defaultdict(float)
    for form, factor in terms:
        for value, its in form.items():
            total[value] += factor * its
    return {value: factor for value, factor in total.items() if factor}
