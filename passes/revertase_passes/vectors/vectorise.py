"""Vectorise across the iterations of each loop that allows it and gains by it, outermost first.

The loop stays as it is. Before it comes a call that runs its first iterations in groups, one
iteration to each element of a vector, and gives the loop's phis the values to go on from.
"""

from collections.abc import Iterator

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.iterations import Nests, Sharing, name_of
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.locations import location_of
from revertase_passes.ir.patterns import operands_if
from revertase_passes.ir.values import Function, Instruction, Module, int_of
from revertase_passes.loops.run_time_tests import RunTimeTests
from revertase_passes.lowering.derivative_aliases import derivative_aliases
from revertase_passes.lowering.loop_copies import SMALL
from revertase_passes.lowering.vector_math import is_exact
from revertase_passes.notes import Remark
from revertase_passes.request import Request
from revertase_passes.utils.cfg_edits import add_loop_property, split_edge
from revertase_passes.vectors.costs import gain, has_rare_math, register_width, width_for
from revertase_passes.vectors.drafts import Draft
from revertase_passes.vectors.exact_math import has_exact_version
from revertase_passes.vectors.groups import widen
from revertase_passes.vectors.plan import Plan
from revertase_passes.vectors.records import may_stay
from revertase_passes.vectors.storage import Scratch
from revertase_passes.vectors.sums import sums_of
from revertase_passes.vectors.unfit import UnfitError

_LEAST_GAIN = 1.25
_NO_REMAINDER = '!{!"llvm.loop.unroll.runtime.disable"}'
_LARGEST = 6000  # instructions in a loop
_MOST_DRAFTS = 24  # in one derivative; each costs time to compile


class Vectoriser:
    """`aliases` is of the module as it stands. `remarks` says what became of each loop."""

    def __init__(self, aliases: Aliases, request: Request) -> None:
        self._aliases, self._request, self._module = aliases, request, aliases.program.module
        self._drafts_left = _MOST_DRAFTS
        self.verdicts: list[tuple[Loop, str]] = []
        self.groups: list[Function] = []

    def run(self) -> None:
        dominators = {each: Dominators(each) for each in self._aliases.program.functions}
        pending = [(fn, loop) for fn, d in dominators.items() for loop in LoopForest(fn, d).roots]
        while pending:
            drafts, passed_over = [], []
            for fn, loop in filter(lambda pair: self._is_candidate(pair[1]), pending):
                try:
                    drafts.append((fn, self._draft(loop, dominators[fn])))
                except UnfitError as error:
                    passed_over.append((fn, loop, str(error)))  # its traceback would pin callers
            passed_over += self._try(drafts)
            pending = [(fn, child) for fn, loop, _ in passed_over for child in loop.children]
            self.verdicts += [
                (loop, f"This loop is not run in vectors: {why}.") for _, loop, why in passed_over
            ]

    def remarks(self) -> Iterator[Remark]:
        for loop, verdict in self.verdicts:
            body = (each for block in loop.own_blocks[::-1] for each in block.instructions[::-1])
            found = (location_of(self._module, each) for each in body)
            yield Remark(next(filter(None, found), None), "vectors", verdict)

    def _is_candidate(self, loop: Loop) -> bool:
        """LLVM does as well with an innermost loop of one exit, no special math and no record."""
        exits = [s for block in loop.own_blocks for s in block.successors if not loop.contains(s)]
        calls = (each for each in loop.own_instructions() if is_exact(each))
        has_math = any(has_exact_version(each, self._request) for each in calls)
        floats = (each for each in loop.header.phis if each.type.is_float)
        has_record = any(_is_compared(each, loop) and may_stay(each, loop) for each in floats)
        return (
            bool(loop.children) or len(exits) > 1 or has_math or has_record or has_rare_math(loop)
        )

    def _draft(self, loop: Loop, dominators: Dominators) -> Draft:
        if (
            sum(len(block.instructions) for block in loop.blocks) > _LARGEST
            or not self._drafts_left
        ):
            raise UnfitError("the kernel is too large")
        self._drafts_left -= 1
        draft = Draft(loop, self._aliases, dominators)
        (top,) = LoopForest(draft.function).roots
        if top.trips and 0 < (int_of(top.trips) or 0) <= 2 * register_width(self._request):
            raise UnfitError("it is too short")
        sums_of(draft.function, top)
        return draft

    def _try(self, drafts: list[tuple[Function, Draft]]) -> list[tuple[Function, Loop, str]]:
        """All are called at once, so that one alias analysis serves them all."""
        module, calls, failed = self._module, [], []
        for host, draft in drafts:
            draft.function.name = module.unused_name(f"{host.name}.groups")
            before = Builder.before_terminator(draft.original.preheader)
            calls.append(before.call(module.add(draft.function), draft.inputs))
        aliases = derivative_aliases(module, self._request) if drafts else self._aliases
        for (host, draft), call in zip(drafts, calls, strict=True):
            call.block.instructions.remove(call)
            try:
                width = self._widen(draft, aliases)
            except UnfitError as error:
                del module.functions[draft.function.name]
                failed.append((host, draft.original, str(error)))
            else:
                _call_first(host, draft, call)
                _keep_small(self._module, draft.original)
                self.groups.append(draft.function)
                verdict = f"This loop runs {width} iterations at a time, in vectors."
                self.verdicts.append((draft.original, verdict))
        return failed

    def _widen(self, draft: Draft, aliases: Aliases) -> int:
        """Returns the width."""
        fn, nests = draft.function, Nests(aliases, draft.function)
        (loop,), nests.code.allocations = nests.forest.roots, draft.allocations
        found = nests.independence(loop, lambda each: each.calls(intrinsics.TAPE_ALLOC))
        if found.reason:
            raise UnfitError(found.reason)
        tests, scratch = RunTimeTests(self._module, nests.code, loop), {}
        for each, use in found.uses.items():
            if use.sharing in (Sharing.SCRATCH, Sharing.CLEARED):
                if use.extent is None:
                    raise UnfitError(f"how much it uses of {name_of(each)} is not known beforehand")
                bounds = tests.number(use.extent.start), tests.number(use.extent.length)
                is_seen = use.is_filled and draft.outlives_a_raise(each, aliases)
                scratch[each] = Scratch(*bounds, use.sharing is Sharing.CLEARED, is_seen)
        is_safe = tests.passes(found)
        plan = Plan(draft, aliases, found, sums_of(fn, loop), scratch)
        if (expected := gain(plan, self._request)) < _LEAST_GAIN:
            raise UnfitError(f"that would be only about {expected:.1f} times as fast")
        widen(self._module, plan, is_safe, self._request)
        return width_for(plan, self._request)


def _is_compared(phi: Instruction, loop: Loop) -> bool:
    return any(phi in operands_if(each, "fcmp") for each in loop.own_instructions())


def _keep_small(module: Module, loop: Loop) -> None:
    """The scalar loop seldom runs many iterations, so it does not repay the time to unroll it.

    An innermost loop may be long all the same, and is still interleaved.
    """
    for each in postorder([loop], lambda each: each.children):
        for hint in SMALL if each.children else [_NO_REMAINDER]:
            add_loop_property(module, [latch.terminator for latch in each.latches], hint)


def _call_first(host: Function, draft: Draft, call: Instruction) -> None:
    loop = draft.original
    source = split_edge(host, loop.preheader, loop.header, "groups")
    builder, phis = Builder.before_terminator(source), [*draft.state, *draft.twins]
    slots = [Builder(host.entry, 0).alloca(each.type, each.name) for each in phis]
    for phi, slot in zip(phis, slots, strict=True):
        builder.store(phi.incoming(source), slot)
    builder.emit(call).operands += slots
    for phi, slot in zip(phis, slots, strict=True):
        phi.operands[phi.targets.index(source)] = builder.load(phi.type, slot, phi.name)
