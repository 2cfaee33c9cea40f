"""The cost model: rough cycles for one iteration, as the scalar loop runs it and in a group."""

from revertase_passes.activity.hazards import NARROW
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.ir.patterns import operands_if
from revertase_passes.ir.types import DOUBLE
from revertase_passes.ir.values import Block, Instruction, int_of, number_of
from revertase_passes.lowering.vector_math import is_exact
from revertase_passes.request import Request
from revertase_passes.vectors.arithmetic import is_one_instruction, library_version
from revertase_passes.vectors.exact_math import has_exact_version
from revertase_passes.vectors.plan import Pattern, Plan
from revertase_passes.vectors.sums import APPEND, Order

_TRIPS = 12  # of an inner loop whose length is not a constant
_MATH, _DIVISION, _FLOAT, _INTEGER = 15.0, 4.0, 0.5, 0.15
_SCALAR = {Effect.READ: 0.4, Effect.WRITE: 0.6, Effect.ACCUMULATE: 1.2}
_EACH = {Effect.READ: 0.8, Effect.WRITE: 1.2, Effect.ACCUMULATE: 2.0}  # moved to or from a vector
_LOGGING = 3.0
_LATENCY = 3.0  # of a sum that must wait for the one before
_INNER_GAIN = 3.0  # what LLVM gets from vectors along an inner loop, whose length may be small
_MOST_SINGLY, _LONGEST_DOUBLED = 12, 500  # accesses, and instructions
_IDLE = 1.5  # under a mask, some elements do nothing


def register_width(request: Request) -> int:
    return request.vector_bits // DOUBLE.bits


def width_for(plan: Plan, request: Request) -> int:
    """Two registers for each value hide the wait for a result, and halve the cost of short loops.

    That is too much code for a long body, or where many accesses are made an element at a time.
    """
    singly = sum(pattern is Pattern.EACH for pattern in plan.patterns.values())
    is_plain = singly <= _MOST_SINGLY and len(plan.body) <= _LONGEST_DOUBLED
    return max(register_width(request) * (2 if is_plain else 1), 4)


def gain(plan: Plan, request: Request) -> float:
    """How many times faster groups are expected to be."""
    width = register_width(request)
    accesses = {each.instruction: each for each in plan.patterns}
    scalar = wide = 0.0
    # A group lists the terms of these sums, and then adds them no faster than LLVM's loop would.
    listed = {x for each in plan.sums if each.order is Order.MANY_TERMS for x in each.chain}
    trips: dict[Loop | None, float] = {None: 1.0}
    forks = plan.divergence.forks
    share = 1 if forks and all(map(_is_guard, forks)) else 2  # one in so many takes a side
    for loop in plan.forest.loops:
        known = loop.trips and int_of(loop.trips)
        trips[loop] = trips[loop.parent] * (1 if loop is plan.loop else min(known or _TRIPS, 64))
        body = loop.own_instructions()
        is_forked = plan.divergence.partial.__contains__
        cycles = sum(
            _alone(i, accesses.get(i)) / (share if is_forked(i.block) else 1) for i in body
        )
        if _suits_llvm(plan, loop, body, request):
            cycles /= _INNER_GAIN
            wide += trips[loop] * _LATENCY * (not listed.isdisjoint(loop.header.phis))
            # What a mask mostly skips would still sweep a window, many times the array's size.
            masked = (accesses.get(x) for x in body if x.block in plan.divergence.masked)
            windows = sum(plan.patterns[x] is Pattern.WINDOW for x in masked if x)
            wide += trips[loop] * windows * _SCALAR[Effect.ACCUMULATE]
        has_chain = any(map(_is_chain, loop.header.phis))
        scalar += trips[loop] * max(cycles, _LATENCY * has_chain)
        for each in body:
            cost = _in_group(plan, each, accesses.get(each), request, width)
            is_masked = each.block in plan.divergence.masked
            wide += trips[loop] * cost * (_IDLE if is_masked else 1)
    return scalar / wide


def _is_guard(fork: Block) -> bool:
    """Whether it only keeps a size away from 0, so that nearly all elements go one way."""
    sides = operands_if(fork.terminator.operands[0], "fcmp")
    is_size = any(isinstance(each, Instruction) and each.calls("llvm.fabs.") for each in sides)
    return is_size and any(0 < (number_of(each) or 0) <= NARROW for each in sides)


def has_rare_math(loop: Loop) -> bool:
    """Whether it calls a function only where two floats are equal. LLVM's vectors always would."""
    for block in loop.own_blocks:
        test = next(iter(block.terminator.operands), None)
        is_tie = isinstance(test, Instruction) and test.predicate == "oeq"
        if is_tie and any(map(_is_call, block.successors[0].instructions)):
            return True
    return False


def _is_call(each: Instruction) -> bool:
    return each.opcode == "call" and each.type.is_float and not is_one_instruction(each)


def _alone(each: Instruction, access: Access | None) -> float:
    if access:
        return _SCALAR[access.effect]
    if each.opcode in ("phi", "br", "getelementptr"):
        return 0.0
    if each.opcode in ("fdiv", "sdiv", "udiv", "srem", "urem") or each.calls("llvm.sqrt."):
        return _DIVISION
    return _MATH if _is_call(each) else _FLOAT if each.type.is_float else _INTEGER


def _in_group(
    plan: Plan, each: Instruction, access: Access | None, request: Request, width: int
) -> float:
    alone = _alone(each, access)
    if access:
        pattern, logging = plan.patterns[access], _LOGGING * (access in plan.logged)
        if pattern is Pattern.EACH:
            is_transposed = each.opcode == "load" and each.type.is_float and plan.rereading(access)
            return _EACH[access.effect] / (width if is_transposed else 1) + logging
        return alone * (2 if pattern is Pattern.WINDOW else 1.3) / width + logging
    if each not in plan.divergence.varying:
        return alone / width
    if library_version(each, request.vector_math, width) or has_exact_version(each, request):
        return 2 * alone / width
    return alone + _FLOAT if _is_call(each) else 1.3 * alone / width


def _is_chain(phi: Instruction) -> bool:
    """Whether a header's phi holds a float that is not a sum in any order."""
    made = (
        each for each in phi.operands if isinstance(each, Instruction) and each.block is phi.block
    )
    return phi.type.is_float and not any({"reassoc", "fast"} & {*each.flags} for each in made)


def _suits_llvm(plan: Plan, loop: Loop, body: list[Instruction], request: Request) -> bool:
    """Whether LLVM could vectorise this loop of the scalar version."""
    leaves = (s for block in loop.own_blocks for s in block.successors if not loop.contains(s))
    if loop.children or loop.trips is None or len(list(leaves)) > 1 or has_rare_math(loop):
        return False
    calls = filter(_is_call, body)
    if any(is_exact(each) or (each.callee_name or "") not in request.vector_math for each in calls):
        return False
    if any(plan.calls.kind(each) is Call.TAPE_ALLOC for each in body):
        return False
    uses = (each for each in body if each.opcode not in ("fadd", "fsub", "add"))
    carried = set(loop.header.phis[1:])
    return all(each.calls(APPEND) or carried.isdisjoint(each.operands) for each in uses)
