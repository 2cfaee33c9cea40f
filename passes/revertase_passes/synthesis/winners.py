"""Take the slope of a running maximum or minimum from its winner alone.

After `nearest = min(nearest, distance(c))`, only one iteration has a part in the derivative. So the
loop notes which that is, and its *candidate* is computed again after the loop, for its slope. The
choices are then inactive: they need no tape, no tangents and no reverse loop.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from revertase_passes.activity.activity import Activity
from revertase_passes.activity.kinks import WINNER, extrema_of
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import is_plain
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.intrinsics import with_slope
from revertase_passes.ir.patterns import choices_of, is_undefined
from revertase_passes.ir.types import I64
from revertase_passes.ir.values import Block, Function, Instruction, Module, Value, i64
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.tape.reruns import may_round_otherwise
from revertase_passes.utils.cfg_edits import split_block

_NOBODY = i64(-1)
_MOST_REPEATED = 400  # instructions


@dataclass(frozen=True)
class _Contest:
    """`chain` has a header's phi, the choices that it passes through, and last a phi in the exit.

    `nest` has the loops around the `candidate`, from that header's inwards. `ways` has the blocks
    that lead to it within an iteration of each, and their successors that do. It takes `steps`.
    """

    chain: list[Instruction]
    candidate: Instruction
    nest: list[Loop]
    ways: dict[Block, list[Block]]
    steps: set[Instruction]


def repeat_winners(function: Function, activity: Activity) -> bool:
    """Needs canonical form, and keeps it. Returns whether `function` changed.

    A candidate may hold a contest of its own, which is left for the next call.
    """
    phis = (i for i in function.instructions() if i.opcode == "phi" and i.type.is_float)
    if not any(each in activity.values for each in phis):
        return False
    contests = list(_Finder(function, activity).contests())
    for each in contests:
        _repeat(activity.program.module, function, each)
    if contests:
        canonicalise(function)
    return bool(contests)


class _Finder:
    def __init__(self, function: Function, activity: Activity) -> None:
        self._activity, self._program = activity, activity.program
        self._nests = Nests(activity.aliases, function)
        self._dominators, self._forest = self._nests.code.dominators, self._nests.forest

    def contests(self) -> Iterator[_Contest]:
        pending = self._forest.roots[::-1]
        while pending:
            loop = pending.pop()
            phis = (p for p in loop.header.phis if p.type.is_float and p in self._activity.values)
            found = [contest for phi in phis if (contest := self._contest(loop, phi))]
            yield from found
            pending += [] if found else loop.children[::-1]

    def _contest(self, loop: Loop, phi: Instruction) -> _Contest | None:
        def users(each: Instruction) -> list[Instruction]:
            is_open = loop.defines(each) and choices_of(each)
            return [*filter(self._activity.is_active, self._program.users[each])] if is_open else []

        reached = postorder([phi], users)[::-1]
        inside, outside = ([i for i in reached if loop.defines(i) is x] for x in (True, False))
        if len(outside) != 1 or outside[0].block is not loop.exit:
            return None
        if not all(map(choices_of, reached)) or phi.incoming(loop.latch) not in inside:
            return None
        arms = {v for each in inside[1:] for v in choices_of(each) if not is_undefined(v)}
        match [*arms.difference(inside)]:
            case [Instruction() as candidate] if loop.defines(candidate):
                if set(loop.header.phis).isdisjoint(inside[1:]):
                    return self._with_steps([*inside, *outside], candidate, loop)
        return None

    def _with_steps(
        self, chain: list[Instruction], candidate: Instruction, loop: Loop
    ) -> _Contest | None:
        nest = [x for x in self._forest.loops if loop.encloses(x) and x.contains(candidate.block)]
        entries = {each.header: [each.preheader] * (each is not loop) for each in nest}
        sources = self._dominators.predecessors
        blocks = set(postorder([candidate.block], lambda b: entries.get(b, sources[b])))
        ways = {
            block: [s for s in block.successors if s in blocks and block is not candidate.block]
            for block in self._dominators.order
            if block in blocks
        }
        counters = {each.counter for each in nest}

        def made(values: list[Value]) -> list[Instruction]:
            own = (v for v in values if loop.defines(v) and v not in counters)
            return [each for each in own if isinstance(each, Instruction)]

        tests = (block.terminator.operands[0] for block in ways if len({*ways[block]}) > 1)
        steps = postorder(made([candidate, *tests]), lambda each: made(each.operands))
        is_carried = any(each.opcode == "phi" and each.block in entries for each in steps)
        if is_carried or len(steps) > _MOST_REPEATED or not self._can_repeat(steps, loop):
            return None
        is_long = any(self._forest.loop_of(each.block) not in nest for each in steps)
        if not is_long and self._reads_scratch(steps, loop):
            return None
        return _Contest(chain, candidate, nest, ways, set(steps))

    def _reads_scratch(self, steps: list[Instruction], loop: Loop) -> bool:
        """Items that run in vectors go through their scratch faster than each finds one place."""
        if (items := loop.parent) is None:
            return False
        nests = self._nests
        loads = (each for each in steps if each.opcode == "load")
        read = (o for each in loads for o in self._activity.aliases.places(each.operands[0]))
        return any(nests.is_made_in(o, items) or nests.is_scratch(items, o) for o in read)

    def _can_repeat(self, steps: list[Instruction], loop: Loop) -> bool:
        """Whether they would do after the loop just what they did in it."""
        calls, places = self._program.calls, self._activity.aliases.places
        body = [each for block in loop.blocks for each in block.instructions]
        if not all(is_plain(each, calls) for each in body):
            return False
        held: set[Value] = {i for i in body if calls.kind(i) is Call.ALLOCATE}
        held |= {i.operands[0] for i in body if calls.kind(i) is Call.RETAIN}
        if not held.issuperset(i.operands[0] for i in body if calls.kind(i) is Call.RELEASE):
            return False  # it may free what they read
        targets = [places(p) for each in body for p in calls.written_operands(each)]
        sources = [places(each.operands[0]) for each in steps if each.opcode == "load"]
        written, read = ({o for each in found for o in each} for found in (targets, sources))
        is_unknown = not all((*targets, *sources)) or any(o.is_foreign for o in written | read)
        if (targets and is_unknown) or written & read:
            return False
        is_loose = any(map(may_round_otherwise, steps))
        for each in steps:
            if each.opcode == "alloca" or calls.written_operands(each):
                return False
            if each.callee and calls.kind(each) not in (Call.MATH, Call.PURE):
                return False
            is_decision = each.type.is_int and any(v.type.is_float for v in each.operands)
            if is_loose and (is_decision or each.opcode == "frem" or each.callee):
                return False
            # A second copy of a hazard would seem to meet the first.
            is_test = each.opcode == "fcmp" and each.predicate not in ("ord", "uno")
            is_test &= any(v in self._activity.varied.types for v in each.operands)
            if is_test and extrema_of(each, self._program) is None:
                return False
        return True


def _repeat(module: Module, function: Function, contest: _Contest) -> None:
    (phi, *_, result), loop = contest.chain, contest.nest[0]
    start, trips = phi.operands[phi.targets[0] is loop.latch], loop.trips
    mark = module.add_metadata("!{}")
    values: dict[Value, Value] = {
        each.counter: _winner(contest, each.counter, mark) for each in contest.nest
    }
    fork = result.block
    join = split_block(function, fork, len(fork.phis))
    first, last = _copy_steps(function, contest, values, join)

    fork.instructions.pop()
    builder, winner = Builder(fork), values[loop.counter]
    # The first form shows later analyses that the winner's accesses lie among the loop's.
    has_won = builder.icmp("ult", winner, trips) if trips else builder.icmp("ne", winner, _NOBODY)
    builder.branch(has_won, first, join)
    builder = Builder(join, 0, contest.chain[-2].metadata)
    model = builder.phi(phi.type, "winner", (start, fork), last)
    sloped = with_slope(module, builder, result, model)
    function.replace_uses({result: sloped})
    sloped.operands[0] = result


def _winner(contest: _Contest, counter: Value, mark: str) -> Value:
    """What `counter` was when the chain last took the candidate, found by the same choices."""
    twins: dict[Value, Value] = {contest.candidate: counter}
    made = [each.copy() for each in contest.chain]
    twins |= zip(contest.chain, made, strict=True)
    for each, twin in zip(contest.chain, made, strict=True):
        arms = slice(each.opcode == "select", None)
        twin.operands[arms] = [twins.get(v, _NOBODY) for v in each.operands[arms]]
        twin.type, twin.name, twin.flags = I64, "winner", ()
        twin.metadata = {**each.metadata, WINNER: mark}
        Builder.after(each).emit(twin)
    return made[-1]


def _copy_steps(
    function: Function, contest: _Contest, values: dict[Value, Value], join: Block
) -> tuple[Block, tuple[Value, Block]]:
    """Returns the first block, and the candidate with the block from which it reaches `join`."""
    blocks = {each: function.add_block(f"{each.name}.winner") for each in contest.ways}
    for block, ways in contest.ways.items():
        builder = Builder(blocks[block])
        for each in filter(contest.steps.__contains__, block.instructions):
            values[each] = builder.emit(each.copy())
        if len({*ways}) > 1:
            builder.emit(block.terminator.copy())
        else:
            builder.jump(ways[0] if ways else join)
    for copy in (each for block in blocks.values() for each in block.instructions):
        copy.map_inputs(lambda value, _: values.get(value, value))
        copy.targets = [blocks.get(each, each) for each in copy.targets]
    last = values[contest.candidate], blocks[contest.candidate.block]
    return blocks[contest.nest[0].header], last
