"""The plan for one draft: what varies, how each access is made, and what a bail must undo.

A bail hands iterations back to the scalar loop, which must find memory as if they had not begun.
Usually nothing that anyone else sees has been written by then. What may have been is logged.
"""

from collections.abc import Mapping
from enum import Enum, auto
from itertools import pairwise

from revertase_passes.analysis.affine import AffineForms
from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.accesses import Access, Effect
from revertase_passes.analysis.nests.iterations import Independence, Sharing, name_of
from revertase_passes.ir import intrinsics
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.types import DOUBLE
from revertase_passes.ir.values import Block, Instruction
from revertase_passes.vectors.alignment import Alignment
from revertase_passes.vectors.divergence import Divergence
from revertase_passes.vectors.drafts import Draft
from revertase_passes.vectors.storage import Scratch, Storage
from revertase_passes.vectors.sums import APPEND, Order, Sum, list_terms
from revertase_passes.vectors.tables import refuse_uneven_tables, space_tables
from revertase_passes.vectors.unfit import UnfitError


class Pattern(Enum):
    """How the elements of a group make one access."""

    ONCE = auto()  # they agree in address and value
    VECTOR = auto()  # their addresses follow one another, upwards or, if it is `falling`, down
    EACH = auto()  # one at a time
    REGISTER = auto()  # an accumulation to one address throughout: a vector of sums stands in
    WINDOW = auto()  # one to a uniform address: a vector of sums for each address in a range


class Plan:
    """With `restarts`, a bail hands back all iterations, and otherwise those from its group on."""

    def __init__(
        self,
        draft: Draft,
        aliases: Aliases,
        found: Independence,
        sums: list[Sum],
        scratch: Mapping[Object, Scratch],
    ) -> None:
        fn, self.calls = draft.function, aliases.program.calls
        self.draft, self.sums, self._uses, self._aliases = draft, sums, found.uses, aliases
        self.storage = storage = Storage(fn, found.loop, aliases, scratch)
        space_tables(fn, storage)
        for total in (each for each in sums if each.order is Order.MANY_TERMS):
            list_terms(total)
        seeds = [found.loop.counter, *(each.phi for each in sums if each.order is Order.ANY)]
        self.divergence = Divergence(LoopForest(fn), seeds, storage.varies)
        self.alignment = Alignment(fn, storage, self.divergence)
        if self.alignment.loops:
            self.divergence = Divergence(LoopForest(fn), seeds, storage.varies)
        refuse_uneven_tables(storage, self.divergence)
        self.forest, self.loop = self.divergence.forest, self.divergence.loop
        self._dominators = dominators = Dominators(fn)
        self.order = list(filter(self.loop.contains, dominators.order))
        self.body = [each for block in self.order for each in block.instructions]
        self._forms = AffineForms()
        self.patterns = {each: self._pattern(each) for each in storage.accesses}
        in_vectors = (a for a, how in self.patterns.items() if how is Pattern.VECTOR)
        shared = (each for each in in_vectors if not storage.is_interleaved(each.pointer))
        self.falling = {each for each in shared if self._direction(each) < 0}
        self._check_scratch()

        early = self._before(list(filter(self._may_bail, self.body)))
        summed = {
            a for a, how in self.patterns.items() if how in (Pattern.REGISTER, Pattern.WINDOW)
        }
        writes = [a for a in storage.accesses if a.effect is not Effect.READ and a not in summed]
        writes = [each for each in writes if not storage.is_private(each.pointer)]
        lasting = [each for each in writes if not self.can_repeat(each)]
        counted = (each for each in summed if not each.instruction.calls(intrinsics.NOTED))
        self.restarts = not lasting or any(each.instruction in early for each in counted)
        self.logged = {a for a in lasting if self.restarts or a.instruction in early}
        self.logged |= {a for a in writes if a.instruction in early and self._would_show(a)}
        self._final = {a.instruction for a in (*writes, *summed)} - early  # no bail may follow
        if any(each.instruction.calls("llvm.mem") for each in self.logged):
            raise UnfitError("it copies or fills part of an array, and may raise afterwards")

    @property
    def may_overlap(self) -> bool:
        """Whether the last group may repeat iterations, if it adds nothing for them."""
        own = (use for use in self._uses.values() if use.sharing is Sharing.PER_ITEM)
        return all(len({each.effect for each in use.accesses}) == 1 for use in own)

    def rereading(self, access: Access) -> tuple[list[Loop], Loop | None] | None:
        """For a load that is made one element at a time: inner loops whose every iteration reads
        the same row of constant memory, and the loop along that row, unless it is one scalar.
        """
        load, loops = access.instruction, self.loops_around(access.instruction)
        uses = (self._uses[each].sharing for each in self.storage.places(access.pointer))
        if load.block in self.divergence.masked or {*uses} != {Sharing.READ}:
            return None
        atoms = set(self._forms.of(access.pointer).atoms)
        along = loops[0] if loops and loops[0].counter in atoms else None
        if along and along.trips is None:
            return None
        inputs = atoms - {along.counter} | {along.trips} if along else atoms
        block, again = load.block, []
        for loop in loops:
            is_same = loop is along or not any(loop.defines(v) for v in inputs if v)
            if not is_same or not self._dominators.dominates(block, loop.latch):
                break
            again += [] if loop is along else [loop]
            block = loop.preheader
        # There may be no room for the row.
        is_undoable = again and (self.restarts or self._final.isdisjoint(self._before([load])))
        return (again, along) if is_undoable else None

    def loops_around(self, each: Instruction) -> list[Loop]:
        """The inner loops that hold it, from the innermost out."""
        loops, loop = [], self.forest.loop_of(each.block)
        while loop and loop is not self.loop:
            loops.append(loop)
            loop = loop.parent
        return loops

    def _pattern(self, access: Access) -> Pattern:
        each, pointer, divergence = access.instruction, access.pointer, self.divergence
        if intrinsics.is_carried(each) and each.operands[1].type is DOUBLE:
            raise UnfitError("it compensates a sum")
        if self.storage.is_interleaved(pointer):
            if intrinsics.is_carried(each):
                raise UnfitError("it adds many times to a local array of float32")
            if pointer in divergence.varying:
                return Pattern.EACH
            return (
                Pattern.ONCE if self.storage.is_uniform_cell(each, divergence) else Pattern.VECTOR
            )
        if each.calls("llvm.mem"):
            return Pattern.EACH
        if pointer in divergence.varying:
            is_whole = each.block not in divergence.masked and not intrinsics.is_carried(each)
            return Pattern.VECTOR if is_whole and self._direction(access) else Pattern.EACH
        if access.effect is Effect.READ:
            return Pattern.ONCE
        if any(
            self._uses[o].sharing is not Sharing.ACCUMULATED for o in self.storage.places(pointer)
        ):
            return Pattern.EACH
        return Pattern.WINDOW if self.loop.defines(pointer) else Pattern.REGISTER

    def _direction(self, access: Access) -> int:
        """1 if each iteration takes the next scalar, -1 if the one before, and otherwise 0."""
        form, counter = self._forms.of(access.pointer), self.loop.counter
        step = form.coefficient(counter).constant
        is_even = self.divergence.varying.isdisjoint(form.without(counter).atoms)
        return step // access.width if step and is_even and abs(step) == access.width else 0

    def _check_scratch(self) -> None:
        """The last iteration, which is scalar, leaves scratch right if all write one part."""
        divergence, aliases, program = self.divergence, self._aliases, self._aliases.program
        draft = self.draft.function
        scratch = {o for o, use in self._uses.items() if use.is_read_after and not use.is_filled}
        for access in (each for each in self.storage.accesses if each.effect is not Effect.READ):
            write = access.instruction
            inputs = [access.pointer, *([access.size] if access.size else [])]
            if write.block in divergence.masked or not divergence.varying.isdisjoint(inputs):
                for target in filter(scratch.__contains__, self.storage.places(access.pointer)):
                    readers = (
                        each
                        for each in program.live
                        if each.opcode == "load"
                        or self.calls.kind(each) in (Call.COPY, Call.CUSTOM)
                        if program.owner.get(each.block, draft) is not draft  # new blocks are too
                        if not self.draft.original.defines(each)
                    )
                    is_read = any(target in aliases.places(v) for i in readers for v in i.operands)
                    if is_read or target in aliases.outliving or target in aliases.escaped:
                        raise UnfitError(
                            f"what it leaves in {name_of(target)} may be read afterwards"
                        )

    def _may_bail(self, each: Instruction) -> bool:
        if each.opcode == "br":
            is_last = each.block is self.loop.latch
            return not is_last and not all(map(self.loop.contains, each.targets))
        return each.calls(APPEND, intrinsics.TAPE_ALLOC)

    def _before(self, points: list[Instruction]) -> set[Instruction]:
        """The instructions after which their own group may come to one of `points`."""
        # The sides of a varying branch run in turn, so one comes before the other.
        orders = (level.order for level in self.divergence.levels.values())
        pairs = (pair for order in orders for pair in pairwise(order))
        before = {block: [earlier] for earlier, block in pairs if block in self.divergence.partial}

        def sources(block: Block) -> list[Block]:
            if block is self.loop.header:
                return []
            return [*self._dominators.predecessors[block], *before.get(block, ())]

        blocks = postorder((source for each in points for source in sources(each.block)), sources)
        found = {each for block in blocks for each in block.instructions}
        for point in points:
            found.update(point.block.instructions[: point.block.instructions.index(point)])
        return found

    def can_repeat(self, write: Access) -> bool:
        """Whether the scalar loop would write the same again, whatever it finds there."""
        uses = (self._uses[each] for each in self.storage.places(write.pointer))
        return all(each.effect is Effect.WRITE for use in uses for each in use.accesses)

    def _would_show(self, write: Access) -> bool:
        """Whether anyone could see it, from an iteration that the scalar loop never reaches."""
        targets = self.storage.places(write.pointer)
        return any(self.draft.outlives_a_raise(each, self._aliases) for each in targets)
