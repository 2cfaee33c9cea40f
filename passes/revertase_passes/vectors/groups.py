"""Turn a draft into a function that runs whole groups of iterations, and tells how far it got.

It always leaves the last iteration to the scalar loop, which thus gives all that is used later.
"""

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.locations import LOCATION
from revertase_passes.ir.patterns import made_in
from revertase_passes.ir.types import I1, I64, PTR
from revertase_passes.ir.values import (
    Argument,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    literal,
    zero,
)
from revertase_passes.lowering.inner_loops import IN_VECTORS
from revertase_passes.request import Request
from revertase_passes.rules.expressions import SUM_FLAGS
from revertase_passes.utils.cfg_edits import counted_loop, remove_unreachable_blocks
from revertase_passes.utils.dead_code import remove_dead_code
from revertase_passes.utils.ssa import promote_slots, repair_ssa
from revertase_passes.vectors.arena import Arena, Buffer
from revertase_passes.vectors.arithmetic import Arithmetic
from revertase_passes.vectors.control import Control
from revertase_passes.vectors.costs import register_width, width_for
from revertase_passes.vectors.forms import Forms, VectorBuilder
from revertase_passes.vectors.guards import drop_guards
from revertase_passes.vectors.memory import Memory
from revertase_passes.vectors.plan import Plan
from revertase_passes.vectors.records import settle
from revertase_passes.vectors.sums import APPEND, Order, Sum

_FEWEST_FOR_OVERLAP = 3  # iterations, for which one more group is quicker than the scalar loop
_GROUPS_FOR_RECORDS = 8  # in an innermost loop; the first few are likely to set one


def widen(module: Module, plan: Plan, is_safe: Value, request: Request) -> None:
    """Afterwards the draft takes a pointer for each of its `state` and then of its `twins`. If it
    has run any iteration, it stores there what the phi holds for the next.
    """
    _Groups(module, plan, request).write(is_safe)


class _Groups:
    def __init__(self, module: Module, plan: Plan, request: Request) -> None:
        self._tests_sums, self._outputs = drop_guards(plan)
        self._plan, self._fn, self._loop = plan, plan.draft.function, plan.loop
        self._start, self._bail = self._fn.add_block("group"), self._fn.add_block("bail")
        self._builder = builder = VectorBuilder(
            module, self._fn, self._start, width_for(plan, request)
        )
        varying = plan.divergence.varying
        self._forms, self._arena = Forms(builder, varying), Arena(builder, self._bail)
        self._memory = Memory(plan, self._forms, self._arena, register_width(request))
        self._arithmetic = Arithmetic(builder, self._forms, varying, plan.storage, request)
        self._done = builder.slot(I64, "done", i64(0))
        self._stored_nan = builder.slot(builder.wide(I1), "stored.nan", zero(builder.wide(I1)))
        self._records = plan.draft.records
        self._totals: dict[Value, Instruction] = {}  # a slot for each sum and each record
        self._lists: dict[Value, Buffer] = {}  # by the sum's phi, and by each call that appends

    def write(self, is_safe: Value) -> None:
        fn, builder, loop, trips = self._fn, self._builder, self._loop, self._loop.trips
        assert trips is not None
        first = self._begin_group()
        Control(builder, self._forms, self._plan.divergence, self._bail).emit(
            self._plan.order, self._widen
        )
        end, finish, close = builder.block, fn.add_block("finish"), fn.add_block("close")
        self._end_group()
        builder.store(following := builder.add(first, i64(builder.width)), self._done)
        least = i64(_FEWEST_FOR_OVERLAP if self._plan.may_overlap else builder.width)
        builder.branch(
            builder.icmp("slt", builder.add(following, least), trips), self._start, finish
        )

        builder.block = self._bail
        if self._memory.log:
            self._memory.log.undo()
        if self._plan.restarts:
            builder.jump(close)
        else:
            builder.branch(builder.icmp("eq", builder.read(self._done), i64(0)), close, finish)
        builder.block = finish
        if self._tests_sums:
            self._bail_at_nan()
        self._memory.accumulators.flush()
        self._hand_back()
        builder.jump(close)
        builder.block = close
        self._arena.close()
        builder.ret()

        builder.block = loop.preheader
        builder.block.instructions.pop()
        builder.go_on_if(is_safe, refuse := fn.add_block("refuse"))
        is_search = self._records.tail and not loop.children
        fewest = i64(builder.width * (_GROUPS_FOR_RECORDS if is_search else 1))
        builder.branch(builder.icmp("sgt", trips, fewest), enter := fn.add_block("enter"), refuse)
        Builder(refuse).ret()
        builder.block = enter
        self._begin_sums()
        located = (each for each in self._plan.body if LOCATION in each.metadata)
        self._arena.open(self._start, end, next(located, loop.counter))
        builder.jump(self._start)
        self._tidy()

    def _bail_at_nan(self) -> None:
        builder, has_nan = self._builder, self._memory.accumulators.has_nan()
        has_nan = builder.binary("or", has_nan, builder.any(builder.read(self._stored_nan)))
        for total in (
            builder.read(slot) for slot in self._totals.values() if slot.element.scalar.is_float
        ):
            is_nan = builder.fcmp("uno", total, total)
            has_nan = builder.binary(
                "or", has_nan, is_nan if total.type.is_float else builder.any(is_nan)
            )
        builder.go_on_if(builder.negated(has_nan), self._bail)

    def _tidy(self) -> None:
        fn, self._fn.attributes = self._fn, f"noinline {IN_VECTORS}"
        remove_unreachable_blocks(fn)
        for block in (each for each in fn.blocks if each.terminator.opcode == "unreachable"):
            block.instructions.clear()
            Builder(block).ret()
        promote_slots(fn, self._builder.slots)
        remove_dead_code(fn)
        repair_ssa(fn)

    def _test_output(self, value: Value) -> None:
        builder, slot = self._builder, self._stored_nan
        whole = self._forms.vector(value)
        whole = builder.emit(Instruction("freeze", whole.type, (whole,)))
        is_nan = builder.within_mask(builder.fcmp("uno", whole, whole))
        builder.store(builder.binary("or", builder.read(slot), is_nan), slot)

    def _widen(self, each: Instruction) -> None:
        if each in self._outputs:
            self._test_output(each.operands[0])
        if each.calls(APPEND):
            self._append(each)
        elif not self._memory.widen(each):
            self._arithmetic.widen(each)

    def _begin_group(self) -> Value:
        builder, forms, counter = self._builder, self._forms, self._loop.counter
        first = done = builder.read(self._done)
        indices, trips = range(builder.width), self._loop.trips
        if trips and self._plan.may_overlap:
            first = builder.intrinsic(
                "smin.i64", I64, (done, builder.sub(trips, i64(builder.width + 1)))
            )
        forms.lists[counter] = [builder.add(first, i64(n), flags=("nuw", "nsw")) for n in indices]
        steps = literal(builder.wide(I64), f"<{', '.join(f'i64 {each}' for each in indices)}>")
        forms.vectors[counter] = builder.binary("add", builder.spread(first), steps)
        if first is not done:
            self._memory.fresh = builder.icmp("sge", forms.vectors[counter], builder.spread(done))
        for total in self._plan.sums:
            phi, type = total.phi, total.start.type
            is_wide = total.order is Order.ANY
            self._totals[phi] = builder.slot(builder.wide(type) if is_wide else type, phi.name)
            if is_wide:
                forms.vectors[phi] = builder.read(self._totals[phi])
            elif total.order is Order.ONE_TERM:
                forms.scalars[phi] = constant(type, -0.0)
            else:
                forms.scalars[phi] = i64(0)
                self._lists |= dict.fromkeys([phi, *total.appends], Buffer(self._arena, "terms"))
        for phi in self._records.following:
            self._totals[phi] = builder.slot(phi.type, phi.name)
            forms.scalars[phi] = builder.read(self._totals[phi])
        return first

    def _begin_sums(self) -> None:
        for total in self._plan.sums:
            slot = self._totals[total.phi]
            self._builder.store(
                zero(slot.element) if total.order is Order.ANY else total.start, slot
            )
        for phi in self._records.following:
            start = Instruction("freeze", phi.type, [phi.incoming(self._loop.preheader)])
            self._builder.store(self._builder.emit(start), self._totals[phi])

    def _append(self, call: Instruction) -> None:
        builder, forms, (count, term) = self._builder, self._forms, call.operands
        row = builder.wide(term.type)
        rows = self._lists[call].with_room(
            builder.add(self._memory.largest(count), i64(1)), row.size
        )
        if count not in self._plan.divergence.varying:
            address = builder.element(row, rows, forms.scalar(count))
            old = builder.load(row, address, align=1)
            builder.store(builder.if_running(forms.vector(term), old), address, align=1)
            return
        spare = builder.local(term.type, "spare")
        for n, (at, each) in enumerate(
            zip(forms.elements(count), forms.elements(term), strict=True)
        ):
            address = builder.element(term.type, builder.element(row, rows, at), i64(n))
            runs = builder.mask and builder.at(builder.mask, n)
            builder.store(each, builder.select(runs, address, spare) if runs else address)

    def _end_group(self) -> None:
        builder, forms = self._builder, self._forms
        for total in self._plan.sums:
            slot, last = self._totals[total.phi], total.phi.incoming(self._loop.latch)
            found = forms.vector(last)
            if fresh := self._memory.fresh:
                found = builder.select(fresh, found, forms.vector(total.phi))
            if total.order is Order.ANY:
                builder.store(found, slot)
            elif total.order is Order.ONE_TERM:
                builder.store(builder.reduced("fadd", builder.read(slot), found), slot)
            else:
                self._add_listed(total, found)
        if self._records.tail:
            settle(self._records, forms, builder, self._totals, self._memory.fresh)
        self._memory.leave_scratch()
        if self._memory.log and not self._plan.restarts:
            self._memory.log.forget()

    def _add_listed(self, total: Sum, counts: Value) -> None:
        builder, fn, slot = self._builder, self._fn, self._totals[total.phi]
        rows, type = builder.read(self._lists[total.phi].start), slot.element
        with builder.each_element() as element:
            count = builder.emit(Instruction("extractelement", I64, (counts, element)))
            column = builder.element(type, rows, element)
            with counted_loop(fn, builder, count) as index:
                term = builder.load(type, builder.element(builder.wide(type), column, index))
                builder.store(builder.binary("fadd", builder.read(slot), term), slot)

    def _hand_back(self) -> None:
        builder, draft, header = self._builder, self._plan.draft, self._loop.header
        values: dict[Value, Value] = {self._loop.counter: builder.read(self._done)}
        values |= {phi: builder.read(self._totals[phi]) for phi in self._records.following}
        for total in self._plan.sums:
            found = builder.read(self._totals[total.phi])
            if total.is_maximum:
                both = total.start, builder.reduced("umax", found)
                found = builder.intrinsic(f"umax.{total.start.type}", total.start.type, both)
            elif total.order is Order.ANY and found.type.scalar.is_int:
                found = builder.add(total.start, builder.reduced("add", found))
            elif total.order is Order.ANY:
                found = builder.reduced("fadd", total.start, found)
                found.flags = SUM_FLAGS
            values[total.phi] = found

        def unknown(operands: list[Value]) -> list[Instruction]:
            return [each for each in made_in(header, operands) if each not in values]

        roots = unknown(list(draft.state.values()))
        builder.repeat(postorder(roots, lambda each: unknown(each.operands)), values)
        for phi in (*draft.state, *draft.twins):
            value = draft.state[draft.twins.get(phi, phi)]
            self._fn.arguments.append(Argument(PTR, f"{phi.name}.next"))
            builder.store(values.get(value, value), self._fn.arguments[-1])
