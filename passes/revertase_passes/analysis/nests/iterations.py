"""Whether the iterations of a loop may run in any order, and so also side by side in lock step.

    nests = Nests(aliases, function)
    found = nests.independence(nests.forest.roots[0], ignores=is_tape_call)
    if found.reason is None:
        is_safe = RunTimeTests(module, nests.code, found.loop).passes(found)

The answer is about memory and calls. What the header's phis carry is left to the caller, and so is
the order of exceptions.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access, Effect, accesses_of, is_plain
from revertase_passes.analysis.nests.conditions import FALSE, TRUE, Condition, Extent, all_of
from revertase_passes.analysis.nests.dependences import are_apart
from revertase_passes.analysis.nests.facts import Code
from revertase_passes.analysis.nests.proofs import Prover
from revertase_passes.analysis.nests.scratch import Scratch
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.types import PTR
from revertase_passes.ir.values import Block, Function, Instruction, Value, i64, int_of, undef
from revertase_passes.marks.checkpoints import pool_key


class Sharing(Enum):
    """How the iterations of a loop share an object."""

    READ = "only read"
    ACCUMULATED = "only accumulated into"
    PER_ITEM = "per item"  # no byte that one iteration changes is touched by another
    LOCAL = "allocated in the iteration"
    SCRATCH = "scratch"  # an iteration reads only what it has written
    CLEARED = "cleared"  # an iteration finds zeros and leaves zeros, as in the shadow of scratch
    CARRIED = "carried"  # none of those can be shown


@dataclass(frozen=True)
class Use:
    """How a loop uses one object, if `condition` holds.

    Each iteration needs a copy of its own of a `SCRATCH` or `CLEARED` object. `extent` holds all
    that the loop touches of it. A `CLEARED` one must start as zeros. If scratch `is_filled`,
    every iteration writes all of its extent, so the last one's copy is all that a later read sees.
    """

    sharing: Sharing
    accesses: tuple[Access, ...]
    condition: Condition = TRUE
    extent: Extent | None = None
    is_read_after: bool = False
    is_filled: bool = False


@dataclass(frozen=True)
class Independence:
    """`reason` says, in the user's words, why the iterations must keep their order, if so."""

    loop: Loop
    uses: dict[Object, Use]
    reason: str | None = None

    @property
    def condition(self) -> Condition:
        return all_of(each.condition for each in self.uses.values())


class Nests:
    """The loops of one function in canonical form. Make a new one after editing it."""

    def __init__(self, aliases: Aliases, function: Function) -> None:
        self.aliases, self._program = aliases, aliases.program
        parameters = self._program.request.parameters if function is self._program.entry else ()
        given = zip(function.arguments, parameters, strict=False)
        self.code = Code(function, [each for each, parameter in given if parameter.is_length])
        self.forest = self.code.forest
        self._prover = Prover(self.code, None)

    def independence(
        self, loop: Loop, ignores: Callable[[Instruction], bool] = lambda instruction: False
    ) -> Independence:
        """Takes no account of the instructions that it `ignores`."""
        body = [each for each in self.body(loop) if not ignores(each)]
        for each in body:
            if not is_plain(each, self._program.calls):
                return Independence(loop, {}, self._why_not_plain(each))
        accesses = self.accesses(body)
        if any(not self.aliases.places(each.pointer) for each in accesses):
            return Independence(loop, {}, _UNKNOWN_MEMORY)
        uses = {o: self._use(loop, o, group) for o, group in self.by_object(accesses).items()}
        changed = [o for o, use in uses.items() if use.sharing not in (Sharing.READ, Sharing.LOCAL)]
        if changed and any(each.is_foreign for each in uses):
            return Independence(loop, uses, _UNKNOWN_MEMORY)
        for target in changed:
            if uses[target].sharing is Sharing.CARRIED:
                reason = f"{name_of(target)} may carry values between iterations"
                return Independence(loop, uses, reason)
        return Independence(loop, uses)

    def body(self, loop: Loop) -> list[Instruction]:
        blocks = sorted(loop.blocks, key=lambda block: self.code.position[block.terminator])
        return [each for block in blocks for each in block.instructions]

    def accesses(self, instructions: Iterable[Instruction]) -> list[Access]:
        return [each for one in instructions for each in accesses_of(one, self._program.calls)]

    def by_object(self, accesses: Iterable[Access]) -> dict[Object, list[Access]]:
        """An access is listed under each object that it may touch."""
        found: dict[Object, list[Access]] = {}
        for each in accesses:
            for target in self.aliases.places(each.pointer):
                found.setdefault(target, []).append(each)
        return found

    def _use(self, loop: Loop, target: Object, accesses: Sequence[Access]) -> Use:
        group, effects = tuple(accesses), {each.effect for each in accesses}
        if effects == {Effect.READ}:
            return Use(Sharing.READ, group)
        if self.is_made_in(target, loop) and not self._is_handed_on(target, loop, group):
            return Use(Sharing.LOCAL, group)
        if effects == {Effect.ACCUMULATE}:
            return Use(Sharing.ACCUMULATED, group)
        if (condition := self.are_apart(loop, group)) is not FALSE:
            return Use(Sharing.PER_ITEM, group, condition)
        scratch = Scratch(self.aliases, Prover(self.code, loop), target, group)
        if (condition := scratch.is_written_first(loop)) is not FALSE:
            is_read = self.is_read_after(loop, target)
            whole = scratch.whole(loop)
            filled = None if whole and not is_read else scratch.filled(loop)
            if found := filled or whole:
                condition = all_of([condition, found[1]])
                return Use(Sharing.SCRATCH, group, condition, found[0], is_read, bool(filled))
        condition = scratch.is_left_clear(loop)
        if condition is not FALSE and (found := scratch.whole(loop) or scratch.filled(loop)):
            return Use(Sharing.CLEARED, group, all_of([condition, found[1]]), found[0])
        return Use(Sharing.CARRIED, group, FALSE)

    def are_apart(self, loop: Loop, accesses: Sequence[Access]) -> Condition:
        """When no byte that one iteration changes, or accumulates into, is touched by another."""
        return are_apart(accesses, loop, Prover(self.code, loop))

    def address(self, access: Access) -> Affine:
        """A base plus a polynomial in the counters of loops and in other values."""
        return self.code.at(access.instruction.block).of(access.pointer)

    def is_scratch(
        self, loop: Loop, target: Object, counts: Callable[[Instruction], bool] = bool
    ) -> bool:
        """Whether it is a local array, and each read of it in `loop` that `counts` is sure to see
        what its own iteration wrote.
        """
        if not self._is_local(target) or target.origin is Origin.TAPE:
            return False
        accesses = [each for each in self._accesses_to(target) if loop.defines(each.instruction)]
        scratch = Scratch(self.aliases, self._prover, target, accesses, counts)
        return scratch.is_written_first(loop) is TRUE

    def is_read_after(
        self, loop: Loop, target: Object, counts: Callable[[Instruction], bool] = bool
    ) -> bool:
        """Whether a read that `counts`, outside `loop`, may see what the loop left in `target`."""
        is_callee = bool(self._program.callers[self.code.function])
        if not self._is_local(target) or (is_callee and self._is_touched_elsewhere(target)):
            return True
        scratch = Scratch(self.aliases, self._prover, target, self._accesses_to(target), counts)
        return not scratch.is_refilled_after(loop)

    def is_private(
        self, loop: Loop, target: Object, counts: Callable[[Instruction], bool] = bool
    ) -> bool:
        """Whether it is scratch, and nothing leaves the loop in it either."""
        is_scratch = self.is_scratch(loop, target, counts)
        return is_scratch and not self.is_read_after(loop, target, counts)

    def allocation(self, target: Object, block: Block) -> tuple[Value, Value] | None:
        """The start and the size in bytes of a local array, if both are known in `block`."""
        scratch = Scratch(self.aliases, self._prover, target, ())
        start = scratch.start
        if not (
            isinstance(start, Instruction) and self.code.dominators.dominates(start.block, block)
        ):
            return None
        count, unit = scratch.count
        if (number := int_of(count)) is not None:
            return start, i64(number * unit)
        return (start, count) if unit == 1 else None

    def _is_local(self, target: Object) -> bool:
        """Whether it is one plain block of this function's, which nobody else sees."""
        aliases, site = self.aliases, target.site
        return (
            target.origin in (Origin.HEAP, Origin.STACK, Origin.TAPE)
            and isinstance(site, Instruction)
            and site.block in self.code.dominators.span
            and self._program.calls.kind(site) is not Call.CREATE
            and not any(target in s for s in (aliases.outliving, aliases.escaped, aliases.movable))
        )

    def _is_touched_elsewhere(self, target: Object) -> bool:
        function, owner = self.code.function, self._program.owner
        owners = (owner[each.instruction.block] for each in self._everywhere.get(target, ()))
        return function in self._program.recursive or any(each is not function for each in owners)

    def _accesses_to(self, target: Object) -> list[Access]:
        """This function's. If another touches the object, any call may read it."""
        accesses = list(self._everywhere.get(target, ()))
        if self._is_touched_elsewhere(target):
            calls = filter(defined_callee, self._program.live)
            accesses += (Access(each, Effect.READ, undef(PTR), None) for each in calls)
        return [each for each in accesses if each.instruction.block in self.code.dominators.span]

    @staticmethod
    def is_made_in(target: Object, loop: Loop) -> bool:
        site = target.site
        return isinstance(site, Instruction) and loop.defines(site) and not pool_key(site)

    @cached_property
    def _everywhere(self) -> dict[Object, list[Access]]:
        return self.by_object(self.accesses(self._program.live))

    def _is_handed_on(self, target: Object, loop: Loop, accesses: Iterable[Access]) -> bool:
        """Whether an iteration may reach what another allocated, but for carried memory."""
        places = self.aliases.places
        runs_once = not loop.parent and self.code.function is self._program.entry

        def leading(values: Iterable[Value]) -> Iterator[Value]:
            return (v for v in values if target in places(v) or target.whole in places(v))

        def is_earlier(value: Value) -> bool:
            if not isinstance(value, Instruction) or not loop.defines(value):
                return True
            if value.opcode == "load" and not runs_once:
                return not all(self.is_made_in(o, loop) for o in places(value.operands[0]))
            return value.opcode == "phi" and value.block is loop.header

        def sources(value: Value) -> Iterable[Value]:
            is_open = isinstance(value, Instruction) and not is_earlier(value)
            return leading(value.operands) if is_open and isinstance(value, Instruction) else ()

        return any(map(is_earlier, postorder((each.pointer for each in accesses), sources)))

    def _why_not_plain(self, each: Instruction) -> str:
        kind = self._program.calls.kind(each)
        if kind is Call.CUSTOM:
            return f"it calls `{self._program.calls.custom_rule(each).title}`, which has a rule"
        return _NOT_PLAIN.get(kind, "it calls external code whose calls must keep their order")


_UNKNOWN_MEMORY = "it uses memory that may be any array's"
_NOT_PLAIN: dict[Call | None, str] = {
    None: "it uses an atomic operation",
    Call.DEFINED: "it calls a function that is not inlined",
    Call.CREATE: "it makes a container",
    Call.RESHAPE: "it changes a container",
    **dict.fromkeys((Call.TAPE_OPEN, Call.TAPE_ALLOC, Call.TAPE_KEEP), "its tape grows as it runs"),
}


def name_of(target: Object) -> str:
    return f"`{target.region.name}`" if target.region else "a local array"
