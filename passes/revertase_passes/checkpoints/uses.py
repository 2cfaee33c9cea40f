"""What a loop does with each object that is not a temporary of one step; see `marks.Use`."""

from collections.abc import Collection, Iterator

from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.overwrites import Overwrites
from revertase_passes.analysis.program import callees
from revertase_passes.checkpoints.effects import (
    generators_of,
    is_generator_draw,
    refusal,
    refuse_lasting_effects,
)
from revertase_passes.checkpoints.pools import COUNTING, Pool
from revertase_passes.checkpoints.tags import region_tag, tag_of
from revertase_passes.ir.locations import location_of
from revertase_passes.ir.values import Instruction, Value, int_of
from revertase_passes.marks.checkpoints import Use
from revertase_passes.request import Mode

_TRACKED = (Origin.REGION, Origin.HANDLE, Origin.HEAP, Origin.STACK, Origin.TAPE)
_NOT_READING = (None, Call.DEFINED, Call.FILL, Call.ALLOCATE, Call.PAYLOAD, *COUNTING)


class LoopUses:
    """`refilled` are the tags of arrays that each step fills before it reads them.

    `unseen` are the writes of a replay that can be left out, as no step reads what they write.
    """

    def __init__(
        self, aliases: Aliases, overwrites: Overwrites, pool: Pool, refilled: Collection[int | None]
    ) -> None:
        self._aliases, self._program, self._overwrites = aliases, aliases.program, overwrites
        self.pool, self._checkpoint = pool, pool.checkpoint
        program, replay = self._program, self._program.request.replay
        assert replay is not None
        self._uncharted = replay.uncharted
        advancing = set(callees([self._checkpoint.advance]))
        steps = [each for each in program.live if program.owner[each.block] in advancing]
        refuse_lasting_effects(aliases, self._checkpoint, steps, replay)
        self.generators = generators_of(steps, replay)
        draws = any(is_generator_draw(each, program) for each in steps)
        self.given_generators = {each.region for each in replay.extents if each.owner and draws}

        read = {o: i for i in steps[::-1] for o in self._objects(self._read_by(i))}
        writes = {i: self._objects(program.calls.written_operands(i)) for i in steps}
        written = {o: i for i in steps[::-1] for o in writes[i]}
        plain = {o for o in written if not (o in read or o.pointers or pool.is_pooled(o))}
        while firm := [
            o for i in steps if not self._is_optional(i, plain) for o in writes[i] if o in plain
        ]:
            plain.difference_update(firm)
        replayed = (each for each in program.live if program.owner[each.block] in pool.replayed)
        self.unseen = [each for each in replayed if self._is_optional(each, plain)]

        held = (i for i in steps if program.calls.kind(i) in (Call.PAYLOAD, *COUNTING))
        self.objects = {each: Use.KEPT for i in held for each in self._objects(i.operands)}
        for each, at in (read | written).items():
            if each in plain:
                use = Use.KEPT
            elif each in written:
                use = Use.STATE if each in read and tag_of(each) not in refilled else Use.OUTPUT
            else:
                use = Use.INPUT if self._may_change(each) else Use.KEPT
            self._require_snapshot(each, use, at, each in written)
            self.objects[each] = use
        for owner in [owner for each in self.objects for owner in self._owners(each)]:
            self.objects.setdefault(owner, Use.KEPT)

    def by_tag(self) -> dict[int, Use]:
        found: dict[int, Use] = {}
        for each, use in self.objects.items():
            if (tag := tag_of(each)) is not None:
                found[tag] = max(use, found.get(tag, use))
            if each.region:
                found[region_tag(each.number, True)] = min(use, Use.INPUT)
        found |= {region_tag(each): Use.STATE for each in self.given_generators}
        pooled = map(tag_of, self.pool.objects())
        return found | {tag: Use.STATE for tag in pooled if tag is not None}

    def name(self, each: Object) -> str:
        if each.region:
            return f"`{each.region.name}`"
        site = each.site
        location = isinstance(site, Instruction) and location_of(self._program.module, site)
        return f"what line {location.line} makes" if location else "a local array"

    def _objects(self, pointers: list[Value]) -> list[Object]:
        request, entry = self._program.request, self._program.entry
        places = self._aliases.places
        ignored = () if request.exception is None else places(entry.arguments[request.exception])
        return [
            each
            for pointer in pointers
            for each in places(pointer)
            if each.origin in _TRACKED and not self.pool.is_inner(each) and each not in ignored
        ]

    def _read_by(self, instruction: Instruction) -> list[Value]:
        kind, operands = self._program.calls.kind(instruction), instruction.operands
        if instruction.opcode == "load":
            return operands
        return [] if kind in _NOT_READING else operands[kind is Call.COPY :]

    def _is_optional(self, write: Instruction, plain: set[Object]) -> bool:
        calls = self._program.calls
        if write.opcode != "store" and calls.kind(write) not in (Call.COPY, Call.FILL):
            return False
        places = self._aliases.places(calls.written_operands(write)[0])
        return bool(places) and plain.issuperset(places)

    def _may_change(self, each: Object) -> bool:
        program, call = self._program, self._checkpoint.replay_call
        is_exposed = program.request.mode is Mode.SPLIT and each in self._aliases.outliving
        is_exposed &= program.owner[call.block] not in program.reversed_at_once
        if each.origin is Origin.HANDLE and tag_of(each) is not None:
            return False  # it is read only for its payload
        return (
            is_exposed or self.pool.is_pooled(each) or self._overwrites.is_written_after(call, each)
        )

    def _owners(self, each: Object) -> Iterator[Object]:
        """The handles that keep it alive. A container is owned by a handle that points to it."""
        whole = each.whole or each
        if whole.origin is Origin.HANDLE and tag_of(whole) is not None:
            yield whole
        elif whole.origin is Origin.HANDLE:
            for holder in self._aliases.objects:
                if holder.whole and whole in holder.held:
                    yield holder.whole

    def _require_snapshot(self, each: Object, use: Use, at: Instruction, is_written: bool) -> None:
        site, is_copied = each.site, use > Use.KEPT
        if each.region:
            is_lost = each.number in self._uncharted or each.region.is_result
            is_lost &= is_copied or self._overwrites.may_be_dropped(each)
        elif each.origin in (Origin.STACK, Origin.TAPE):
            is_lost = tag_of(each) is None and each.origin is Origin.TAPE
        else:
            assert isinstance(site, Instruction)
            block = next(iter(each.parts.values()), each)
            is_lost = tag_of(each) is None or block in self._aliases.movable
            if not is_lost and block.pointers:
                is_lost = int_of(self._program.calls.allocated_size(site)) is None
            is_lost &= is_copied
        if is_lost:
            name = self.name(each)
            if is_written:
                cause = f"it changes {name}"
            elif (
                self._overwrites.is_written_after(self._checkpoint.replay_call, each)
                or not is_copied
            ):
                cause = f"it reads {name}, which may change afterwards"
            else:
                cause = f"it reads {name}, which the caller may change before the pullback"
            cause += ", and a snapshot cannot hold a list or other container [replay-state]"
            fix = "keep that data in arrays, which may be in tuples or a jitclass"
            raise refusal(self._aliases, self._checkpoint, at, cause, fix)
