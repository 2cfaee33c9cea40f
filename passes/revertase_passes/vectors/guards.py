"""Run groups without most guards against zero times infinity, and start again if that mattered.

A plain product differs from a guarded one only where it is NaN. If that is sure to reach one of the
sums that the groups leave, a test of those at the end shows whether all was well.
"""

from revertase_passes.analysis.nests.accesses import Effect, accesses_of
from revertase_passes.ir import intrinsics
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import operands_if
from revertase_passes.ir.values import Instruction, Value, number_of
from revertase_passes.lowering.unguarded import keeps_nan, make_plain
from revertase_passes.rules.expressions import is_ordinary
from revertase_passes.vectors.plan import Pattern, Plan
from revertase_passes.vectors.sums import APPEND


def drop_guards(plan: Plan) -> bool:
    """Returns whether the sums must be tested."""
    guards = list(filter(intrinsics.guard_of, plan.body))
    for each in guards:
        if any(map(is_ordinary, each.operands)):
            make_plain(each)
    if not plan.restarts:
        return False
    needed = _hiding_nan(plan)
    dropped = [g for g in guards if g.callee and g not in needed and not _follows_a_choice(g)]
    for each in dropped:
        make_plain(each)
    return bool(dropped)


def _hiding_nan(plan: Plan) -> set[Value]:
    """The values from which a NaN may reach a decision, or memory that is not tested."""
    storage, writes, tested = plan.storage, dict[object, list[Value]](), set()
    for access, pattern in plan.patterns.items():
        if access.effect is not Effect.READ and storage.is_private(access.pointer):
            writes.setdefault(storage.class_of(access.pointer), []).append(access.instruction)
            tested.add(access.instruction)
        elif pattern in (Pattern.REGISTER, Pattern.WINDOW):
            tested.add(access.instruction)

    def sources(each: Value) -> list[Value]:
        if not isinstance(each, Instruction) or not plan.loop.defines(each):
            return []
        reads = (a.pointer for a in accesses_of(each, plan.calls) if a.effect is Effect.READ)
        held = (write for at in reads for write in writes.get(storage.class_of(at), ()))
        return [*held, *(v for v in each.operands if v.type.is_float)]

    passing = (i for i in plan.body if i in tested or i.calls(APPEND) or i.opcode == "load")
    harmless = {*passing, *(i for i in plan.body if keeps_nan(i) and i.opcode != "store")}
    integers = [
        i for i in plan.body if i.opcode == "load" and i.type.is_int and storage.is_punned(i)
    ]
    roots: list[Value] = [*(each for each in plan.body if each not in harmless), *integers]
    return set(postorder(roots, sources))


def _follows_a_choice(guard: Instruction) -> bool:
    """Whether it scales what a select may have discarded. There, NaN is an everyday thing."""

    def factors(each: Value) -> list[Value]:
        if isinstance(each, Instruction) and intrinsics.guard_of(each):
            return each.operands
        return operands_if(each, "fmul", "fdiv", "fneg")

    arms = (operands_if(each, "select")[1:] for each in postorder(guard.operands, factors))
    return any(0 in map(number_of, each) for each in arms)
