"""Functions of a kink that takes the mean of its sides, for the orders after the first.

At 0, `abs(z)` has slope 0 but the square of its slope is 1 on both sides. So `g(abs(z))` would lose
its curvature there, and `max(z, 0) + log1p(exp(-abs(z)))` all of its own. At the tie we give it the
slopes of `(g(z) + g(-z)) / 2`, which has the same first derivative, and the mean of every other.
"""

from collections.abc import Collection, Iterator

from revertase_passes.activity.varied import Varied
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder, reverse_postorder
from revertase_passes.ir.intrinsics import with_slope
from revertase_passes.ir.values import Function, Instruction, Module, Value, constant
from revertase_passes.rules.lookup import math_name
from revertase_passes.utils.cfg_edits import split_block

_ARITHMETIC = {"fadd", "fsub", "fneg", "fmul", "fdiv", "fpext", "fptrunc"}
_CURVES = {  # no root, whose slopes on the two sides may be opposite infinities
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "erf", "erfc"),
}
_LONGEST = 24  # instructions, from a kink to a function of it

_Chain = list[Instruction]  # a kink, then all that leads from it to the last, in order


def average_folds(varied: Varied, split: Collection[Instruction]) -> bool:
    """`split` are the extrema that take the mean. Returns whether anything has changed."""
    program = varied.program
    found = [(fn, list(_folds(varied, fn, split))) for fn in program.functions]
    for fn, chains in found:
        joins: dict[Value, Value] = {
            chain[-1]: _add_tie(program.module, fn, chain) for chain in chains
        }
        for each in fn.instructions() if joins else ():
            each.operands = [v if joins.get(v, each) is each else joins[v] for v in each.operands]
    return any(chains for _, chains in found)


def _folds(varied: Varied, fn: Function, split: Collection[Instruction]) -> Iterator[_Chain]:
    """The last nonlinear functions of each kink alone. What meets another is left to their sum."""
    program = varied.program
    chains: dict[Value, _Chain] = {}
    kinked: set[Value] = set()
    bends: dict[Instruction, None] = {}
    for each in (each for block in reverse_postorder(fn) for each in block.instructions):
        if each not in varied.types:
            continue
        name, inputs = math_name(each, program.request.aliases), kinked.intersection(each.operands)
        if name == "fabs" or each in split:
            chains[each] = [each]
        elif not inputs:
            continue
        elif (name in _ARITHMETIC or name in _CURVES) and all(v in chains for v in inputs):
            parts = [chains[v] for v in each.operands if v in inputs]
            chain = [*dict.fromkeys(link for part in parts for link in part), each]
            if parts[0][0] is parts[-1][0] and len(chain) <= _LONGEST:
                chains[each] = chain
                is_quotient = name == "fdiv" and each.operands[1] in inputs
                if name in _CURVES or is_quotient or (name == "fmul" and len(parts) == 2):
                    bends[each] = None
        kinked.add(each)

    for bend in bends:

        def onward(each: Instruction, kink: Instruction = chains[bend][0]) -> list[Instruction]:
            is_link = each in chains and chains[each][0] is kink
            return [user for user in program.users[each] if user not in bends] if is_link else []

        reached = postorder([bend], onward)
        if any(each not in chains or chains[each][0] is not chains[bend][0] for each in reached):
            yield chains[bend]


def _add_tie(module: Module, fn: Function, chain: _Chain) -> Value:
    """A branch, so that only a tie pays. Gives what is to stand for the chain's last.

    That is a sum: a choice would hide from the usual path that an adjoint is a constant.
    """
    kink, last, head = chain[0], chain[-1], chain[-1].block
    tail = split_block(fn, head, head.instructions.index(last) + 1)
    head.instructions.pop()
    test, tie = Builder(head), Builder(fn.add_block("tie"))
    test.metadata = tie.metadata = last.metadata
    if len(kink.operands) == 1:
        sides = [kink.operands[0], test.emit(Instruction("fneg", kink.type, kink.operands))]
    else:
        extremum = kink.operands[0]
        assert isinstance(extremum, Instruction)
        sides = extremum.operands[-2:]
    test.branch(test.fcmp("oeq", sides[0], sides[1]), tie.block, tail)
    copies: list[dict[Value, Value]] = [{kink: each} for each in sides]
    for values in copies:
        tie.repeat(chain[1:], values)
    left, right, own = *(values[last] for values in copies), tie.emit(last.copy())
    mean = tie.binary("fmul", tie.binary("fadd", left, right), constant(last.type, 0.5))
    nothing = constant(last.type, -0.0)
    change = with_slope(module, tie, nothing, tie.binary("fsub", mean, own))
    tie.jump(tail)
    join = Builder(tail, 0, last.metadata)
    term = join.phi(last.type, "fold", (nothing, head), (change, tie.block))
    return join.binary("fadd", last, term)
