"""Run groups without most guards against zero times infinity, and start again if that mattered.

A plain product differs from a guarded one only where it is NaN. If that is sure to reach one of the
sums or outputs that the groups leave, a test of those at the end shows whether all was well.
"""

from collections import defaultdict
from collections.abc import Callable

from revertase_passes.analysis.nests.accesses import Access, Effect, accesses_of
from revertase_passes.ir import intrinsics
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import operands_if
from revertase_passes.ir.values import Instruction, Value, number_of
from revertase_passes.lowering.unguarded import keeps_nan, make_plain
from revertase_passes.rules.expressions import is_ordinary
from revertase_passes.vectors.plan import Pattern, Plan
from revertase_passes.vectors.sums import APPEND

_FEWEST_PER_OUTPUT = 4  # fewer guards do not pay for testing each value that is stored


def drop_guards(plan: Plan) -> tuple[bool, set[Instruction]]:
    """Returns whether the sums must be tested, and the stores whose values must be."""
    guards = list(filter(intrinsics.guard_of, plan.body))
    for each in guards:
        if any(map(is_ordinary, each.operands)):
            make_plain(each)
    if not plan.restarts:
        return False, set()
    guards = [each for each in guards if each.callee and not _follows_a_choice(each)]
    sources, roots = _flow_of_nan(plan)
    stores = {each.instruction for each in plan.patterns if _is_output(plan, each)}
    needed = set(postorder((each for each in roots if each not in stores), sources))
    stored = set(postorder(list[Value](filter(stores.__contains__, roots)), sources))
    dropped = [each for each in guards if each not in needed and each not in stored]
    more = [g for g in guards if g in stored and g not in needed and not _has_a_pole(g)]
    users: dict[Value, list[Value]] = defaultdict(list)
    for user in plan.body if more else ():
        for source in sources(user):
            users[source].append(user)
    tested = stores.intersection(postorder(list[Value](more), users.__getitem__))
    if len(more) < _FEWEST_PER_OUTPUT * len(tested):
        more, tested = [], set()
    for each in (*dropped, *more):
        make_plain(each)
    return bool(dropped or more), tested


def _is_output(plan: Plan, access: Access) -> bool:
    """Whether it stores a float that no iteration reads, as the scalar loop would again."""
    each = access.instruction
    is_float = each.opcode == "store" and each.operands[0].type.is_float
    return is_float and not plan.storage.is_private(access.pointer) and plan.can_repeat(access)


def _flow_of_nan(plan: Plan) -> tuple[Callable[[Value], list[Value]], list[Value]]:
    """Where each value may have a NaN from, and the decisions and writes that would hide one."""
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
    return sources, roots


def _has_a_pole(guard: Instruction) -> bool:
    """Whether ordinary data may make its slope infinite, as a distance of zero does."""
    slope = guard.operands[1]
    is_singular = isinstance(slope, Instruction) and slope.opcode in ("fdiv", "call")
    return is_singular or intrinsics.guard_of(guard) == "quotient"


def _follows_a_choice(guard: Instruction) -> bool:
    """Whether it scales what a select may have discarded. There, NaN is an everyday thing."""

    def factors(each: Value) -> list[Value]:
        if isinstance(each, Instruction) and intrinsics.guard_of(each):
            return each.operands
        return operands_if(each, "fmul", "fdiv", "fneg")

    arms = (operands_if(each, "select")[1:] for each in postorder(guard.operands, factors))
    return any(0 in map(number_of, each) for each in arms)
