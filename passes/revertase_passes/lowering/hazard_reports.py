"""Have a derivative say which hazards a call met, and in which ways: see `Request.hazard_slot`.

A site adds a weight to a sum, which is all that a loop in vectors may carry. Each way weighs so
much more than the one before that the sum shows the last way that was met.
"""

from collections.abc import Iterable, Sequence
from functools import partial

from revertase_passes.activity.hazards import NARROW, Site
from revertase_passes.ir import intrinsics
from revertase_passes.ir.attributes import without
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import predecessors
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import DOUBLE, I1, I32, I64, VOID
from revertase_passes.ir.values import (
    Block,
    Function,
    Instruction,
    Module,
    Value,
    Variable,
    constant,
    i64,
    number_of,
    zero,
)
from revertase_passes.marks.hashes import HASH
from revertase_passes.prepare.comparisons import holds
from revertase_passes.request import HAZARD_BITS, OVERFLOW_BIT, PROBE_STEPS, HazardKind, Request
from revertase_passes.rules.expressions import Emitter
from revertase_passes.utils.rewriter import rewrite

_STEP = 2.0**40
_EARLY = (8, 3, 2, 1)  # an exit in fewer iterations than each of these is another way
_NEGLIGIBLE = 1e-3
_WORD = 2.0**63 - 2.0**12  # less what three roundings may lose
_OVERFLOW = f"{intrinsics.HAZARD}overflow"
_ATTRIBUTES = "nounwind willreturn memory(inaccessiblemem: readwrite)"


def ways_of(site: Site) -> int:
    if site.kind is HazardKind.EXIT:
        return 1 + len(_EARLY) if site.counter else 1
    is_controller = site.kind is HazardKind.SEARCH and site.value is not site.limit
    return 2 if is_controller or site.kind is HazardKind.BAND else 1


def bits_of(first: int, ways: int) -> list[int]:
    """In a kernel with very many hazards, some share a bit."""
    return [2 << (first + way) % HAZARD_BITS for way in range(ways)]


def note_site(module: Module, site: Site, first: int) -> None:
    """After synthesis, on which a note must have no bearing. `first` numbers its first way."""
    side = _side_that_meets(module, site)
    builder = Builder.after_phis(side) if side else Builder.after(site.at)
    builder.metadata = location_of_copy(site.at)
    size = Emitter(module, builder).math_function("fabs", site.value.type, 1)
    ways: list[Value] = []  # each counts only if the first is met
    if site.kind in (HazardKind.EQUALITY, HazardKind.TIE, HazardKind.ROOT, HazardKind.GAP):
        ways.append(builder.fcmp("oeq", site.value, site.limit))
    else:
        value, limit = (builder.call(size, [each]) for each in (site.value, site.limit))
        ways.append(builder.fcmp("ole", value, limit))
    if site.kind is HazardKind.BAND:
        if number_of(site.limit) is None:
            is_narrow = builder.fcmp("ole", limit, constant(limit.type, NARROW))
            ways[0] = builder.binary("and", ways[0], is_narrow)
        ways.append(builder.fcmp("oeq", value, zero(value.type)))
    elif site.kind is HazardKind.SEARCH:  # a controller that never sees an error is another way
        least = builder.binary("fmul", limit, constant(limit.type, _NEGLIGIBLE))
        ways = [constant(I1, 1), builder.fcmp("oge", value, least)][: ways_of(site)]
    elif site.counter:
        ways += [builder.icmp("ult", site.counter, i64(each)) for each in _EARLY]
    weight: Value = constant(DOUBLE, 1)
    for way, is_met in enumerate(ways[1:], 1):
        weight = builder.select(is_met, constant(DOUBLE, _STEP**way), weight)
    name = f"{intrinsics.HAZARD}{first}.{len(ways)}"
    note = module.declare(name, VOID, (DOUBLE,), _ATTRIBUTES)
    builder.call(note, [builder.select(ways[0], weight, zero(DOUBLE))])


def _side_that_meets(module: Module, site: Site) -> Block | None:
    """The side of its branch on which alone a site is met, so that the other need pay nothing."""
    test, block = site.at, site.at.block
    if test.opcode != "fcmp" or block.terminator.operands != [test]:
        return None
    if site.kind is HazardKind.EQUALITY:
        numbers = [0.0, 0.0]
    elif site.kind is HazardKind.BAND and (limit := number_of(site.limit)) is not None:
        numbers = [limit if each is site.limit else 0.0 for each in test.operands]
    else:
        return None
    side = block.successors[not holds(test.predicate, *numbers)]
    function = next(each for each in module.definitions() if block in each.blocks)
    return side if predecessors(function)[side] == [block] else None


def has_notes(module: Module) -> bool:
    return any(name.startswith((intrinsics.HAZARD, HASH)) for name in module.functions)


def sum_notes(module: Module, request: Request) -> None:
    """Each function has sums of its own. All but the entry report through a variable."""
    entry, shared = module.functions[request.name], None
    for function in module.definitions():
        rewrite(function, partial(_note_overflow, module))
        if function is not entry and (sums := _sums_in(module, function)):
            if shared is None:
                shared = Variable(module.unused_name("revertase.hazards"), I64, i64(0))
                module.variables[shared.name] = shared
            for builder in _returns(function):
                before = builder.load(I64, shared)
                _update(function, builder, shared, before, _bits_met(builder, sums, before))
    assert request.hazard_slot is not None
    sums, slot = _sums_in(module, entry), entry.arguments[request.hazard_slot]
    slot.attributes = ""  # LLVM has inferred what each function touches, without these
    for function in module.definitions() if shared else [entry]:
        function.attributes = without(function.attributes, {"memory"})
    for builder in _returns(entry):
        others = builder.load(I64, shared) if shared else i64(0)
        if shared:
            _update(entry, builder, shared, others, i64(0))
        word = builder.binary("or", _bits_met(builder, sums, others), i64(1))
        stored: Value = builder.load(I64, slot)
        for code in request.success:
            status = builder.block.terminator.operands[0]
            stored = builder.select(builder.icmp("eq", status, constant(I32, code)), word, stored)
        builder.store(stored, slot)


def _note_overflow(module: Module, builder: Builder, mark: Instruction) -> Value | None:
    """The step is done again in floats, which vectors have, and which LLVM assumes nothing of."""
    if not mark.calls(HASH):
        return None
    opcode = (mark.callee_name or "").removeprefix(HASH)
    left, right = (builder.cast("sitofp", each, DOUBLE) for each in mark.operands)
    fabs = Emitter(module, builder).math_function("fabs", DOUBLE, 1)
    size = builder.call(fabs, [builder.binary(f"f{opcode}", left, right)])
    overflows = builder.fcmp("oge", size, constant(DOUBLE, _WORD))
    weight = builder.select(overflows, constant(DOUBLE, 1), zero(DOUBLE))
    return builder.call(module.declare(_OVERFLOW, VOID, (DOUBLE,), _ATTRIBUTES), [weight])


def _sums_in(module: Module, function: Function) -> dict[str, Instruction]:
    names = {
        i.callee_name or "": None for i in function.instructions() if i.calls(intrinsics.HAZARD)
    }
    start = Builder(function.entry, 0)
    sums = {name: start.alloca(DOUBLE, "hazard") for name in names}
    for each in sums.values():
        start.store(zero(DOUBLE), each)

    def add(builder: Builder, call: Instruction) -> Value | None:
        total = sums.get(call.callee_name or "")
        return total and intrinsics.accumulate(
            module, builder, total, call.operands[0], intrinsics.NOTED
        )

    if sums:
        rewrite(function, add)
    return sums


def _returns(function: Function) -> list[Builder]:
    return [Builder.before_terminator(b) for b in function.blocks if b.terminator.opcode == "ret"]


def _bits_met(builder: Builder, sums: dict[str, Instruction], bits: Value) -> Value:
    for name, address in sums.items():
        total = builder.load(DOUBLE, address)
        chosen: Value = i64(0)
        ways = [OVERFLOW_BIT] if name == _OVERFLOW else bits_of(*map(int, name.split(".")[-2:]))
        for way, bit in enumerate(ways):
            is_met = builder.fcmp("oge", total, constant(DOUBLE, _STEP**way))
            chosen = builder.select(is_met, i64(bit), chosen)
        bits = builder.binary("or", bits, chosen)
    return bits


def _update(function: Function, builder: Builder, shared: Value, old: Value, new: Value) -> None:
    """Only a change is stored there, or threads would fight over it."""
    elsewhere = Builder(function.entry, 0).alloca(I64, "unchanged")
    if builder.block is function.entry and builder.position is not None:
        builder.position += 1
    builder.store(new, builder.select(builder.icmp("eq", old, new), elsewhere, shared))


def confine(
    module: Module, latches: Sequence[tuple[Instruction, bool]], silenced: Iterable[str]
) -> None:
    """Make a probe: see `Request.silenced`. Each branch comes with whether true is to go on."""
    steps = module.variables[PROBE_STEPS] = Variable(PROBE_STEPS, I64, linkage="external")
    for branch, goes_on in latches:
        builder = Builder.before(branch)
        left = builder.sub(builder.load(I64, steps), i64(1))
        builder.store(left, steps)
        verdict = builder.icmp("sge" if goes_on else "slt", left, i64(0))
        branch.operands[0] = builder.binary("and" if goes_on else "or", branch.operands[0], verdict)
    names = set(silenced)
    for function in module.definitions() if names else ():
        rewrite(function, lambda _, each: zero(each.type) if each.callee_name in names else None)
