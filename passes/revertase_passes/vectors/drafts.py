"""A draft: a copy of a loop, in a function of its own, that does only what most iterations do.

Where the loop would raise, the draft *bails*: it goes to a block that ends in `unreachable`, which
stands for handing the work back to the loop itself. A loop with a `break` has no draft: a group
would start iterations past it, which may have no data to read, or never end.
"""

from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators
from revertase_passes.ir.patterns import operands_if, users_among
from revertase_passes.ir.types import I1, I32, VOID
from revertase_passes.ir.values import Argument, Block, Function, Instruction, Value, constant, zero
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.utils.cfg_edits import (
    drop_incoming,
    lower_switch,
    remove_unreachable_blocks,
    retarget,
)
from revertase_passes.utils.dead_code import remove_dead_code
from revertase_passes.utils.folding import fold
from revertase_passes.utils.outlining import take_as_arguments
from revertase_passes.vectors.bookkeeping import Bookkeeping
from revertase_passes.vectors.ends import bail_unless, tests_for_the_end
from revertase_passes.vectors.exits import Exit, early_exit
from revertase_passes.vectors.prologue import add_prologue, inner_guards, whole_blocks
from revertase_passes.vectors.records import gather_records
from revertase_passes.vectors.unfit import UnfitError

_UNCOUNTED = "its length is not known beforehand"


class Draft:
    """`function` is in canonical form and in no module yet, and takes `inputs`.

    `state` has what each phi of the `original` holds when an iteration starts. A phi in `twins`
    holds what another does, after the first. `allocations` has the size of each block that a
    parameter starts.
    """

    def __init__(self, loop: Loop, aliases: Aliases, dominators: Dominators) -> None:
        self.original, self._program = loop, aliases.program
        self._host = aliases.program.owner[loop.header]
        self.function = fn = Function("draft", VOID, (), linkage="internal")
        self.twins: dict[Instruction, Instruction] = {}
        self._statuses: list[Instruction] = []  # loads, for the prologue
        assumed = dict(inner_guards(loop, dominators))
        copies, bails = self._copy(dominators)
        fn.replace_uses({test: constant(I1, holds) for test, holds in assumed.items()})
        for test, holds in tests_for_the_end(loop, _last_edge(loop, dominators)[0].terminator):
            bail_unless(fn, copies[test], holds=holds)
        # A call keeps values in sight through the rewrites.
        phis, header = loop.header.phis, fn.entry.successors[0]
        kept = Builder.after_phis(header).call(
            Function("keep", VOID, ()), [copies[p] for p in phis]
        )
        bookkeeping = Bookkeeping(fn, loop, aliases, {new: old for old, new in copies.items()})
        bookkeeping.assume_success()
        _decide_repeated_tests(fn, bails[Exit.RAISES])
        fold(fn)
        if self._host.name != self._program.request.name:
            assumed |= self._assume_no_failure(copies, aliases)
        if bails[Exit.LEAVES] in fn.blocks:
            raise UnfitError("a `break`, a `return` or a caught exception may end it early")
        self._may_raise = bails[Exit.RAISES] in fn.blocks
        for block in (each for each in fn.blocks if each.terminator.opcode == "unreachable"):
            del block.instructions[:-1]
        bookkeeping.remove()
        remove_dead_code(fn)
        _end_loops_at_their_tests(fn)
        phis = self._drop_twins(kept)
        kept.operands += whole_blocks(fn, aliases)
        add_prologue(fn, assumed, self._statuses)
        self.inputs = take_as_arguments(fn)
        canonicalise(fn)
        bookkeeping.remove_unread_blocks()
        kept.block.instructions.remove(kept)
        self.state = dict(zip(phis, kept.operands, strict=False))
        blocks = kept.operands[len(phis) :]
        self.allocations = dict(zip(blocks[::2], blocks[1::2], strict=True))
        roots = LoopForest(fn).roots
        if [each.header for each in roots] != [kept.block] or roots[0].trips is None:
            raise UnfitError(_UNCOUNTED)
        self.records = gather_records(fn, roots[0])

    def outlives_a_raise(self, target: Object, aliases: Aliases) -> bool:
        """Whether the loop may raise, and someone could then see what the object holds."""
        site, owner = target.site, aliases.program.owner
        is_own = isinstance(site, Instruction) and owner.get(site.block) is self._host
        is_local = is_own and target.origin in (Origin.HEAP, Origin.STACK, Origin.TAPE)
        is_hidden = is_local and target not in aliases.outliving and target not in aliases.escaped
        return self._may_raise and not is_hidden

    def _copy(
        self, dominators: Dominators
    ) -> tuple[dict[Instruction, Instruction], dict[Exit, Block]]:
        """Returns the copy of each instruction, and where each kind of early exit goes."""
        loop, fn, request = self.original, self.function, self._program.request
        last, entry = _last_edge(loop, dominators), fn.add_block("draft")
        blocks = {each: fn.add_block(each.name) for each in dominators.order if loop.contains(each)}
        done, bails = fn.add_block("draft.done"), {each: fn.add_block("bail") for each in Exit}
        Builder(entry).jump(blocks[loop.header])
        Builder(done).ret()
        for bail in bails.values():
            Builder(bail).unreachable()
        copies = {i: blocks[b].append(i.copy()) for b in blocks for i in b.instructions}
        for copy in copies.values():
            copy.call = None  # LLVM's notes and promises would not hold of the vector form
            copy.metadata = {k: v for k, v in copy.metadata.items() if k.startswith("revertase.")}
            if copy.opcode == "phi":
                copy.targets = [blocks.get(each, entry) for each in copy.targets]
        for source, block in blocks.items():
            for position, target in enumerate(source.successors):
                edge, exit = (source, target), None
                if len(source.successors) > 1 and edge != last:
                    exit = early_exit(loop, edge, last, request.success, dominators)
                if exit:
                    block.successors[position] = bails[exit]
                    for phi in blocks[target].phis if target in blocks else ():
                        drop_incoming(phi, [block])
                else:
                    block.successors[position] = done if edge == last else blocks[target]
        fn.replace_uses(dict[Value, Value](copies.items()))
        for block in [each for each in fn.blocks if each.terminator.opcode == "switch"]:
            lower_switch(fn, block)
        remove_unreachable_blocks(fn)
        return copies, bails

    def _assume_no_failure(
        self, copies: dict[Instruction, Instruction], aliases: Aliases
    ) -> dict[Value, bool]:
        """A parallel body has its status in memory, which only what is now gone would write.

        Returns the tests that it is zero beforehand.
        """
        fn, calls, left = self.function, self._program.calls, {*self.function.instructions()}
        writes = {i: calls.written_operands(i) for i in copies}
        written = {
            o for i in copies if copies[i] in left for p in writes[i] for o in aliases.places(p)
        }
        stores = (i for i in copies if i.opcode == "store" and i.operands[0].type is I32)
        tests: dict[Value, bool] = {}
        for slot in dict.fromkeys(each.operands[1] for each in stores):
            if isinstance(slot, Argument) and written.isdisjoint(aliases.places(slot)):
                reads = (i for i in left if operands_if(i, "load") == [slot] and i.type is I32)
                fn.replace(dict[Value, Value].fromkeys(reads, zero(I32)))
                status = Instruction("load", I32, [slot], "status")
                tests[Instruction("icmp", I1, (status, zero(I32)), predicate="eq")] = True
                self._statuses.append(status)
                fold(fn)
        return tests

    def _drop_twins(self, kept: Instruction) -> list[Instruction]:
        """Returns the phis of the original that are left. Outlining makes many unused ones."""
        users, header = users_among(self.function.instructions()), kept.block
        state = dict(zip(self.original.header.phis, kept.operands, strict=True))
        onward = {
            phi: each.operands[each.targets[0] is self.function.entry]
            for phi, each in state.items()
            if isinstance(each, Instruction) and each in header.phis
        }
        leaders: dict[Value, Instruction] = {}
        unused = {phi for phi in onward if {*users[state[phi]]} == {kept}}
        for phi in sorted(onward, key=unused.__contains__):
            leader = leaders.setdefault(onward[phi], phi)
            if leader is not phi and phi in unused:
                self.twins[phi] = leader
                del state[phi]
        kept.operands = list(state.values())
        return list(state)


def _last_edge(loop: Loop, dominators: Dominators) -> tuple[Block, Block]:
    """The exit that comes latest of those that every iteration passes."""
    block: Block | None = loop.latch
    while len(loop.entering) == len(loop.latches) == 1 and block and loop.contains(block):
        outside = [each for each in block.successors if not loop.contains(each)]
        if len(outside) == 1:
            return block, outside[0]
        block = dominators.idom[block]
    raise UnfitError(_UNCOUNTED)


def _decide_repeated_tests(fn: Function, raises: Block) -> None:
    """LLVM merges a path that raises with one that does not, and may part them by the same test."""
    dominators, passed = Dominators(fn), dict[Value, Block]()
    for block in (each for each in dominators.order if len(each.successors) == 2):
        branch = block.terminator
        first = passed.get(branch.operands[0])
        if first and dominators.dominates(first, block):
            branch.operands[0] = constant(I1, first.successors[1] is raises)
        elif raises in branch.targets:
            passed[branch.operands[0]] = block


def _end_loops_at_their_tests(fn: Function) -> None:
    """LLVM sinks the arithmetic that only the next iteration needs below a loop's test."""
    dominators = Dominators(fn)
    for loop in LoopForest(fn, dominators).loops:
        latch, (*work, jump) = loop.latch, loop.latch.instructions
        test, *others = dominators.predecessors[latch]
        is_free = (i.type.is_float and i.opcode not in ("load", "phi") for i in work)
        if not (others or jump.operands or test in loop.latches) and all(is_free):
            for each in work:
                Builder.before_terminator(test).emit(each)
            retarget(test.terminator, latch, loop.header)
            for phi in loop.header.phis:
                retarget(phi, latch, test)
            fn.blocks.remove(latch)
