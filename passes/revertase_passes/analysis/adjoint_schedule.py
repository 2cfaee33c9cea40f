"""Marks on calls whose adjoints do not run in the usual order. They last until synthesis.

A function that a marked call reaches must be reached in no other way. What a call that is `AT_ONCE`
or `DEFERRED` takes from the tape is given back as soon as it is reversed.
"""

from enum import StrEnum

from revertase_passes.ir.values import Instruction, Module

# `STAND_IN(p, q)`, at the start of a deferred function: `q` is to take the place of its argument
# `p`, whose shadow stays. What the call passes for `p` is then never used.
STAND_IN = "revertase.stand_in"
# On a fill that stands for a fact: the shadow of that memory is zero here. Only the shadow is
# filled, which shows later analyses that it carries nothing from one iteration to the next.
ZERO_SHADOW = "revertase.zero_shadow"


class AdjointSchedule(StrEnum):
    # The callee's reverse sweep runs as soon as it returns, so the adjoints of what it writes must
    # be in place. Its active float operands are defined outside all loops.
    AT_ONCE = "revertase.at_once"
    # The call does not run in the forward sweep. It runs, at once, when the reverse sweep reaches
    # it, so its operands cannot be stack slots.
    DEFERRED = "revertase.deferred"
    # The callee has no reverse sweep, though it keeps shadow pointers up to date. Any other
    # instruction may have this mark too, and is then inactive.
    UNTAPED = "revertase.untaped"


def schedule_of(call: Instruction) -> AdjointSchedule | None:
    if call.callee is None or not call.metadata:
        return None
    return next((each for each in AdjointSchedule if each in call.metadata), None)


def is_untaped(instruction: Instruction) -> bool:
    return AdjointSchedule.UNTAPED in instruction.metadata


def set_schedule(module: Module, call: Instruction, schedule: AdjointSchedule) -> None:
    call.metadata[schedule] = module.add_metadata("!{}")
