"""Partners: where a kernel computes both the sine and the cosine of a value, each is the other's
slope, and the reverse sweep need not call either again.
"""

from collections.abc import Iterable, Mapping

from revertase_passes.ir.values import Instruction
from revertase_passes.rules.expressions import Primal
from revertase_passes.rules.lookup import math_name
from revertase_passes.rules.rule import Rule, smooth

_SLOPES = {"sin": ("cos", 1), "cos": ("sin", -1), "sinh": ("cosh", 1), "cosh": ("sinh", 1)}


def partners_among(
    calls: Iterable[Instruction], aliases: Mapping[str, str]
) -> dict[Instruction, tuple[Instruction, Rule]]:
    """For each of a block's math calls that has one: its partner, and a rule that reads only it."""
    named = {(math_name(each, aliases), each.operands[0]): each for each in calls}
    found = {}
    for (name, operand), call in named.items():
        other, sign = _SLOPES.get(name, ("", 0))
        if partner := named.get((other, operand)):
            found[call] = partner, _rule(partner, sign)
    return found


def _rule(partner: Instruction, sign: int) -> Rule:
    return smooth(
        lambda d, r, a: (d if sign > 0 else -d) * Primal(d.emitter, partner, is_fetched=False)
    )
