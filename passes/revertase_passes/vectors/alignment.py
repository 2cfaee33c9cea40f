"""Make the elements of a loop that counts down from different heights end together.

That is the reverse sweep of a loop whose length varies. If each element waits until the count has
come down to its own, they all read the same row of the tape, as one vector. Linked rows are given
consecutive places for this, since an element's last row is then found from its count.
"""

from revertase_passes.analysis.affine import AffineForms
from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import is_undefined, operands_if, users_among
from revertase_passes.ir.types import I8, I64, PTR
from revertase_passes.ir.values import Function, Instruction, Value, i64, int_of, undef
from revertase_passes.utils.cfg_edits import retarget, split_block
from revertase_passes.vectors.divergence import LARGEST, Divergence
from revertase_passes.vectors.storage import Storage

FIRST_ROW = "revertase.first_row"  # (): where the rows of a site start, once its loop has ended


class Alignment:
    """`numbered` has the counter by which each site's rows are placed, and `firsts` the site that
    each call of `FIRST_ROW` is about.
    """

    def __init__(self, fn: Function, storage: Storage, divergence: Divergence) -> None:
        self._fn, self._storage, self._divergence = fn, storage, divergence
        self._users = users_among(fn.instructions())
        self.numbered: dict[Instruction, Value] = {}
        self.firsts: dict[Instruction, Instruction] = {}
        found = {loop: self._count_down(loop) for loop in divergence.forest.loops}
        self.loops = {loop: count for loop, count in found.items() if count}
        for site in storage.sites:
            self._number_rows(site)
        for loop, count in self.loops.items():
            self._align(loop, count)

    def _count_down(self, loop: Loop) -> Instruction | None:
        if loop not in self._divergence.ragged or loop.trips is None:
            return None
        counts = (each for each in self._users[loop.counter] if each.opcode == "sub")
        # From any other height, an element might wait for far longer than any runs.
        return next((each for each in counts if _lead(loop, each) is not None), None)

    def _number_rows(self, site: Instruction) -> None:
        forest, size = self._divergence.forest, int_of(site.operands[1])
        maker = forest.loop_of(site.block)
        if not (
            size and maker and site.block is maker.header and self._storage.is_interleaved(site)
        ):
            return
        links = [phi for phi in maker.header.phis if phi.incoming(maker.latch) is site]
        last = [phi for phi in maker.exit.phis if phi.operands[0] is site]
        if len(links) != 1 or len(last) != 1 or self._escapes(site, maker, [*links, *last]):
            return
        headers = {loop.header: loop for loop in self.loops if loop.parent is maker.parent}

        reached = postorder(last, lambda each: [] if each.block in headers else self._users[each])
        walks = [(each, headers[each.block]) for each in reached if each.block in headers]
        if any(each.opcode != "phi" for each in reached) or len(walks) != 1:
            return
        ((row, loop),) = walks
        count, trips, onward = self.loops[loop], loop.trips, row.incoming(loop.latch)
        (step, *others) = [v for v in operands_if(onward, "phi") if not is_undefined(v)] or [onward]
        assert trips is not None
        is_used = {*self._users[step], *self._users[onward]} - {row, onward}
        if operands_if(step, "load") != [row] or others or is_used:
            return
        lead = _lead(loop, count) or 0
        self._bail_unless_equal(loop, trips, count.operands[0], lead)
        self.numbered[site] = maker.counter
        first = Builder.before_terminator(loop.preheader).call(Function(FIRST_ROW, PTR, ()), ())
        self.firsts[first] = site
        self._storage.alias(first, site)
        self._storage.drop({step, onward})
        loop.header.instructions.remove(row)
        builder = Builder.after(count)
        row.opcode, row.targets, row.element = "getelementptr", [], I8
        row.operands = [first, builder.mul(builder.add(count, i64(lead - 1)), i64(size))]
        builder.emit(row)
        _hoist_before_uses(loop, row)

    def _escapes(self, site: Instruction, loop: Loop, known: list[Instruction]) -> bool:
        """Whether anything else holds a row past its iteration, by when it may have moved."""
        storage = self._storage
        held = [*loop.header.phis, *loop.exit.phis, *filter(loop.defines, storage.stored_values())]
        made = storage.places(site).keys()
        return any(not made.isdisjoint(storage.places(each)) for each in held if each not in known)

    def _bail_unless_equal(self, loop: Loop, trips: Value, height: Value, lead: int) -> None:
        before = loop.preheader
        loop.entering = [split_block(self._fn, before, len(before.instructions) - 1)]
        before.instructions.pop()
        builder, bail = Builder(before), self._fn.add_block("bail")
        builder.branch(
            builder.icmp("eq", trips, builder.add(height, i64(lead))), loop.preheader, bail
        )
        Builder(bail).unreachable()

    def _align(self, loop: Loop, count: Instruction) -> None:
        """Put the body under a test, in a loop that is as long for all."""
        fn, header, latch, exit, trips = self._fn, loop.header, loop.latch, loop.exit, loop.trips
        assert trips is not None
        counter, phis, largest = loop.counter, header.phis[1:], Function(LARGEST, I64, ())
        before = Builder.before_terminator(loop.preheader)
        highest = before.call(largest, count.operands[:1], "highest")
        wait = before.sub(highest, count.operands[0], "wait")
        longest = before.call(largest, [before.add(wait, trips)], "longest")

        top, waits, end = (
            Builder(fn.add_block(name)) for name in ("aligned", "waits", "aligned.latch")
        )
        retarget(loop.preheader.terminator, header, top.block)
        del header.instructions[: len(phis) + 1]
        for each in exit.phis:  # what leaves the loop must now be carried to its end
            carried = Instruction("phi", each.type, (undef(each.type), each.operands[0]))
            carried.targets = [loop.preheader, latch]
            self._storage.alias(carried, each)
            phis.append(carried)
        merged = {}
        for phi in phis:
            merged[phi] = end.phi(
                phi.type, phi.name, (phi.incoming(latch), latch), (phi, waits.block)
            )
            self._storage.alias(merged[phi], phi)
            phi.operands = [phi.incoming(loop.preheader), merged[phi]]
            top.emit(phi).targets = [loop.preheader, end.block]
        for each, carried in zip(exit.phis, phis[len(phis) - len(exit.phis) :], strict=True):
            each.operands, each.targets = [merged[carried]], [end.block]

        step = top.phi(I64, "step", (i64(0), loop.preheader))
        counter.opcode, counter.operands, counter.targets = "sub", [step, wait], []
        top.branch(top.icmp("ult", top.emit(counter), trips), header, waits.block)
        count.operands, count.flags = [highest, step], ()
        latch.instructions.pop()
        Builder(latch).jump(end.block)
        waits.jump(end.block)
        step.add_incoming(following := end.add(step, i64(1)), end.block)
        end.branch(end.icmp("eq", following, longest), exit, top.block)


def _lead(loop: Loop, count: Instruction) -> int | None:
    """By how much the loop's length exceeds the height that `count` comes down from."""
    forms, height = AffineForms(), count.operands[0]
    if loop.trips is None or loop.defines(height):
        return None
    lengths = [loop.trips, *operands_if(loop.trips, "select")[1:2]]
    leads = ((forms.of(each) - forms.of(height)).constant for each in lengths)
    return next((each for each in leads if each is not None), None)


def _hoist_before_uses(loop: Loop, row: Instruction) -> None:
    """Move what computes `row` to the top of the header, where it was a phi."""
    header = loop.header

    def inputs(each: Instruction) -> list[Instruction]:
        made = (v for v in each.operands if isinstance(v, Instruction) and loop.defines(v))
        return [v for v in made if v.opcode != "phi"]

    moved = postorder([row], inputs)
    for each in moved:
        each.block.instructions.remove(each)
    builder = Builder.after_phis(header)
    for each in moved:
        builder.emit(each)
