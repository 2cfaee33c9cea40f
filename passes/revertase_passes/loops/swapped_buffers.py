"""Start each iteration with the same buffers in the same roles, if they are only scratch.

An inner loop that swaps two buffers leaves them either way round, so its outer loop carries two
pointers, though it cannot matter which is which.
"""

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.ir.patterns import base_of, choices_of
from revertase_passes.ir.values import Function, Instruction, Value
from revertase_passes.loops.canonical import canonicalise

_MOST_CASES = 64


def reset_swapped_buffers(aliases: Aliases, function: Function) -> bool:
    """Needs canonical form, and keeps it. Returns whether `function` changed."""
    phis = (each for block in function.blocks for each in block.phis)
    if not any(map(aliases.places, phis)):
        return False
    nests, initial = Nests(aliases, function), dict[Value, Value]()
    for loop in (each for each in nests.forest.loops if each.children):
        carried = [each for each in loop.header.phis if aliases.places(each)]
        if carried and _are_permuted(carried, loop, nests) and _are_alike(carried, loop, nests):
            starts = {each.incoming(loop.latch): each.incoming(loop.preheader) for each in carried}
            initial |= {each: each.incoming(loop.preheader) for each in carried}
            initial |= {i: starts[i.operands[0]] for i in loop.exit.phis if i.operands[0] in starts}
    if initial:
        function.replace(initial)
        canonicalise(function)
    return bool(initial)


def _are_permuted(carried: list[Instruction], loop: Loop, nests: Nests) -> bool:
    """Whether an iteration hands on the pointers that it got, each once, whatever path it takes."""
    cases = [[each.incoming(loop.latch) for each in carried]]
    for case in cases:  # grows meanwhile
        unresolved = [each for each in case if each not in carried]
        if not unresolved and len(set(case)) == len(case):
            continue
        last = max(unresolved, key=lambda each: nests.code.position.get(each, -1), default=None)
        if not (last and loop.defines(last) and choices_of(last)) or len(cases) > _MOST_CASES:
            return False
        assert isinstance(last, Instruction)
        if last.opcode == "select":
            alike = [v for v in unresolved if _condition(v) is last.operands[0]]
            ways = [{each: choices_of(each)[arm] for each in alike} for arm in (0, 1)]
        elif any(last.block is each.header for each in nests.code.around(last.block)):
            return False
        else:
            ways = [{phi: phi.incoming(b) for phi in last.block.phis} for b in last.targets]
        cases += ([way.get(each, each) for each in case] for way in ways)
    return True


def _condition(value: Value) -> Value | None:
    is_select = isinstance(value, Instruction) and value.opcode == "select"
    return value.operands[0] if isinstance(value, Instruction) and is_select else None


def _are_alike(carried: list[Instruction], loop: Loop, nests: Nests) -> bool:
    """Whether they are different scratch arrays of one size, which nothing else reaches."""
    aliases, code = nests.aliases, nests.code
    calls, starts = aliases.program.calls, [each.incoming(loop.preheader) for each in carried]
    made = [each for each in starts if isinstance(each, Instruction)]
    sites = [each.operands[0] for each in made if calls.kind(each) is Call.PAYLOAD]
    handles = [each for each in made if calls.kind(each) is Call.ALLOCATE]
    allocations = [
        v for v in sites if isinstance(v, Instruction) and calls.kind(v) is Call.ALLOCATE
    ]
    if len({*allocations}) + len({*handles}) != len(carried) or not {*handles} <= {*allocations}:
        return False
    facts = code.at(loop.preheader)
    if len({facts.of(calls.allocated_size(each)) for each in allocations}) != 1:
        return False
    arrays = {o for each in carried for o in aliases.places(each) if o.whole}
    held = {target.site for each in aliases.objects for target in each.held}
    if any(code.forest.loop_of(each.block) is not loop.parent for each in allocations):
        return False
    if not held.isdisjoint(allocations) or not all(nests.is_private(loop, o) for o in arrays):
        return False
    first = code.position[loop.counter]
    later = (each for each in code.function.instructions() if code.position.get(each, 0) > first)
    used = (v for each in nests.body(loop) if each not in carried for v in each.operands)
    others = [each for each in used if not loop.defines(base_of(each))]
    others += (a.pointer for a in nests.accesses(later) if not loop.defines(a.instruction))
    return all(arrays.isdisjoint(aliases.places(each)) for each in others)
