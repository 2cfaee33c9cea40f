"""Control flow for a group: partial linearisation, after Moll and Hack (PLDI 2018).

A uniform branch stays a branch. After a varying one, each side runs in turn under a mask, and is
skipped if that is empty. A loop goes round while any element does. Masks and phis live in slots.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Block, Instruction, Value, constant, undef, zero
from revertase_passes.lowering.loop_copies import SMALL
from revertase_passes.utils.cfg_edits import add_loop_property
from revertase_passes.vectors.divergence import Divergence, Level
from revertase_passes.vectors.forms import Forms, VectorBuilder, has_vectors


class Control:
    """`emit` writes the body for one group, and leaves the builder at its end."""

    def __init__(
        self, builder: VectorBuilder, forms: Forms, divergence: Divergence, bail: Block
    ) -> None:
        self._builder, self._forms, self._divergence, self._bail = builder, forms, divergence, bail
        self._starts: dict[Block, Block] = {}
        self._masks: dict[Block, Value | None] = {}
        self._mask_slots: dict[Block, Instruction] = {}
        self._phis: dict[Instruction, list[Instruction]] = {}
        # Where to go in place of a successor; for None, where to go if no element runs the block.
        self._onward: dict[Block, dict[Block | None, Block]] = defaultdict(dict)
        self._inherited: dict[Block, Block] = {}
        for loop, level in divergence.levels.items():
            self._plan(loop, level)

    def _plan(self, loop: Loop, level: Level) -> None:
        divergence, builder, first = self._divergence, self._builder, level.position.__getitem__
        waiting: dict[Block, set[Block]] = defaultdict(set)
        sources: dict[Block, list[Block]] = defaultdict(list)
        deferred: set[Block] = set()
        for block in level.order:
            self._starts[block] = builder.function.add_block(block.name)
            successors, pending = level.successors[block], waiting[block]
            ways: dict[Block | None, set[Block]] = {each: {each} for each in successors}
            if block in divergence.forks:
                ways = {each: set(successors) for each in successors}
            if block in divergence.partial:
                source, *others = sources[block]
                if others or source in divergence.forks or block in deferred:
                    self._mask_slots[block] = builder.slot(builder.wide(I1), "mask")
                    ways |= {None: set()} if pending else {}
                else:
                    self._inherited[block] = source
            for way, targets in ways.items():
                following, *rest = sorted(targets | pending, key=first)
                self._onward[block][way] = following
                waiting[following].update(rest)
                deferred.update(rest)
            for each in successors:
                sources[each].append(block)
            for phi in block.phis if block is not divergence.loop.header else ():
                self._phis[phi] = self._slots_for(phi)
        if loop in divergence.ragged:
            self._mask_slots[loop.header] = builder.slot(builder.wide(I1), "running")

    def _slots_for(self, phi: Instruction) -> list[Instruction]:
        builder = self._builder
        if phi not in self._divergence.varying:
            return [builder.slot(phi.type, phi.name)]
        if has_vectors(phi.type):
            return [builder.slot(builder.wide(phi.type), phi.name)]
        return [builder.slot(phi.type, phi.name) for _ in range(builder.width)]

    def emit(self, order: Sequence[Block], widen: Callable[[Instruction], None]) -> None:
        """`order` has each of the loop's blocks after those that dominate it."""
        builder, top = self._builder, self._divergence.loop
        builder.jump(self._starts[top.header])
        end = builder.function.add_block("group.done")
        for block in order:
            loop = self._divergence.forest.loop_of(block)
            assert loop is not None
            builder.block, builder.metadata = self._starts[block], {}
            self._enter(block, loop)
            for each in block.instructions[len(block.phis) : -1]:
                builder.metadata = each.metadata
                widen(each)
            builder.metadata = {}
            if block is top.latch:
                builder.jump(end)
            elif block is loop.latch:
                self._go_round(loop)
            else:
                self._leave(block, loop)
        builder.block, builder.mask = end, None

    def _enter(self, block: Block, loop: Loop) -> None:
        builder, divergence, forms = self._builder, self._divergence, self._forms
        if block in self._mask_slots:
            builder.mask = builder.read(self._mask_slots[block])
        elif block is loop.header:
            builder.mask = self._masks.get(loop.preheader)
        else:
            builder.mask = self._masks[self._inherited.get(block, loop.header)]
        self._masks[block] = builder.mask
        if builder.mask and (skip := self._onward[block].get(None)):
            onward = builder.function.add_block(block.name)
            builder.branch(builder.any(builder.mask), onward, self._starts[skip])
            builder.block = onward
        for phi in (each for each in block.phis if each in self._phis):
            values = [builder.read(slot) for slot in self._phis[phi]]
            if phi not in divergence.varying:
                forms.scalars[phi] = values[0]
            elif has_vectors(phi.type):
                forms.vectors[phi] = values[0]
            else:
                forms.lists[phi] = values
        for each in loop.own_blocks[1:] if block is loop.header else ():
            # Or the slots would carry values round the loop.
            if slot := self._mask_slots.get(each):
                builder.store(zero(slot.element), slot)
            for slot in (slot for phi in each.phis for slot in self._phis[phi]):
                builder.store(undef(slot.element), slot)

    def _running(self) -> Value:
        return self._builder.mask or self._builder.spread(constant(I1, 1))

    def _leave(self, block: Block, loop: Loop) -> None:
        builder, branch = self._builder, block.terminator
        live = [each for each in branch.targets if self._divergence.loop.contains(each)]
        if len(live) == 2:
            self._choose(block)
            return
        if len(branch.targets) == 2:
            self._bail_unless(branch.operands[0], branch.targets[0] in live)
        (target,) = live
        self._hand_on(block, target)
        self._add_to_mask(target, self._running(), is_first=target not in loop.own_blocks)
        builder.jump(self._starts[self._onward[block].get(target, target)])

    def _bail_unless(self, condition: Value, outcome: bool) -> None:
        builder, forms = self._builder, self._forms
        is_varying = condition in self._divergence.varying
        fails = forms.vector(condition) if is_varying else forms.scalar(condition)
        fails = builder.negated(fails) if outcome else fails
        fails = builder.any(builder.within_mask(fails)) if is_varying else fails
        builder.go_on_if(builder.negated(fails), self._bail)

    def _choose(self, block: Block) -> None:
        builder, (condition,), targets = self._builder, block.terminator.operands, block.successors
        if not self._mask_slots.keys().isdisjoint(targets):
            holds = self._forms.vector(condition)
            for target, taken in zip(targets, (holds, builder.negated(holds)), strict=True):
                self._add_to_mask(target, builder.within_mask(taken), is_first=True)
        first, second = (self._starts[self._onward[block][each]] for each in targets)
        if first is second:
            builder.jump(first)
        else:
            builder.branch(self._forms.scalar(condition), first, second)

    def _add_to_mask(self, target: Block, mask: Value, *, is_first: bool) -> None:
        if slot := self._mask_slots.get(target):
            builder = self._builder
            builder.store(
                mask if is_first else builder.binary("or", builder.read(slot), mask), slot
            )

    def _go_round(self, loop: Loop) -> None:
        builder, branch = self._builder, loop.latch.terminator
        self._hand_on(loop.latch, loop.exit)
        self._hand_on(loop.latch, loop.header)
        targets = branch.targets
        if loop in self._divergence.ragged:
            holds = self._forms.vector(branch.operands[0])
            staying = builder.within_mask(
                holds if targets[0] is loop.header else builder.negated(holds)
            )
            builder.store(staying, self._mask_slots[loop.header])
            condition, targets = builder.any(staying), [loop.header, loop.exit]
        else:
            condition = self._forms.scalar(branch.operands[0])
        back = builder.branch(condition, *(self._starts[each] for each in targets))
        for hint in SMALL[1:]:
            add_loop_property(builder.module, [back], hint)

    def _hand_on(self, source: Block, target: Block) -> None:
        """Give the phis of `target` their values, but for elements that come another way."""
        builder, forms = self._builder, self._forms
        mask = builder.mask if target in self._divergence.joins else None
        for phi in target.phis:
            value, slots = phi.incoming(source), self._phis[phi]
            if phi not in self._divergence.varying:
                builder.store(forms.scalar(value), slots[0])
                continue
            is_vector = has_vectors(phi.type)
            values = [forms.vector(value)] if is_vector else forms.elements(value)
            for index, (new, slot) in enumerate(zip(values, slots, strict=True)):
                runs = mask and (mask if is_vector else builder.at(mask, index))
                builder.store(builder.select(runs, new, builder.read(slot)) if runs else new, slot)
