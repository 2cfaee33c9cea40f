"""Small edits to the control-flow graph. Each keeps the phis in step with the edges."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import reverse_postorder
from revertase_passes.ir.spelling import nodes_named_in
from revertase_passes.ir.types import I1, I32, I64
from revertase_passes.ir.values import (
    Block,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    int_of,
    undef,
)


def retarget(instruction: Instruction, old: Block, new: Block) -> None:
    """Make a branch go to, or a phi come from, `new` wherever it named `old`."""
    instruction.targets = [new if block is old else block for block in instruction.targets]


def drop_incoming(phi: Instruction, sources: Container[Block]) -> None:
    kept = [index for index, block in enumerate(phi.targets) if block not in sources]
    phi.operands = [phi.operands[index] for index in kept]
    phi.targets = [phi.targets[index] for index in kept]


def make_jump(block: Block, target: Block) -> None:
    """End `block` in a jump to `target`. No phi is updated."""
    branch = block.terminator
    branch.opcode, branch.operands, branch.targets = "br", [], [target]
    branch.metadata.pop("prof", None)


def keep_only_edge(block: Block, target: Block) -> None:
    """Turn the branch that ends `block` into a jump to `target`, one of its successors."""
    dropped = list(block.successors)
    dropped.remove(target)
    for successor in dropped:
        for phi in successor.phis:
            index = phi.targets.index(block)
            del phi.operands[index], phi.targets[index]
    make_jump(block, target)


def fold_decided_branches(fn: Function) -> None:
    """Turn each branch on a constant, or with only one place to go, into a jump."""
    for block in fn.blocks:
        branch = block.terminator
        if not (branch.targets and branch.operands):
            continue
        decided = int_of(branch.operands[0])
        if len(set(branch.targets)) == 1:
            keep_only_edge(block, branch.targets[0])
        elif decided is not None and branch.opcode == "br":
            keep_only_edge(block, branch.targets[0 if decided else 1])
        elif decided is not None:
            cases = dict(zip(map(int_of, branch.operands[1:]), branch.targets[1:], strict=True))
            keep_only_edge(block, cases.get(decided, branch.targets[0]))


def split_edge(fn: Function, source: Block, target: Block, name: str = "") -> Block:
    """Put a new block on one edge from `source` to `target`, and return it."""
    middle = fn.add_block(name or "edge")
    Builder(middle).jump(target)
    source.successors[source.successors.index(target)] = middle
    for phi in target.phis:
        phi.targets[phi.targets.index(source)] = middle
    return middle


def split_block(fn: Function, block: Block, position: int) -> Block:
    """Move the instructions from `position` on into a new block, jump to it, and return it."""
    tail = Block(f"{block.name}.rest")
    fn.blocks.insert(fn.blocks.index(block) + 1, tail)
    for instruction in block.instructions[position:]:
        tail.append(instruction)
    del block.instructions[position:]
    Builder(block).jump(tail)
    for successor in dict.fromkeys(tail.successors):
        for phi in successor.phis:
            retarget(phi, block, tail)
    return tail


def remove_unreachable_blocks(fn: Function) -> bool:
    """Delete the blocks that the entry cannot reach. Returns whether there were any."""
    unreachable = set(fn.blocks).difference(reverse_postorder(fn))
    if unreachable:
        fn.blocks = [block for block in fn.blocks if block not in unreachable]
        for block in fn.blocks:
            for phi in block.phis:
                drop_incoming(phi, unreachable)
    return bool(unreachable)


def dispatch(
    fn: Function, block: Block, selector: Value, cases: Sequence[tuple[Value, Block]], other: Block
) -> list[tuple[Block, Block]]:
    """End `block` in a chain of equality tests on `selector`. Returns its edges out, in order."""
    edges = []
    for index, (value, target) in enumerate(cases):
        is_last = index == len(cases) - 1
        following = other if is_last else fn.add_block("dispatch")
        builder = Builder(block)
        is_flag = value is constant(I1, 1)
        test = selector if is_flag else builder.icmp("eq", selector, value, "is.case")
        builder.branch(test, target, following)
        edges.append((block, target))
        block = block if is_last else following
    if not cases:
        Builder(block).jump(other)
    return [*edges, (block, other)]


def lower_switch(fn: Function, block: Block, first: Container[Block] = ()) -> None:
    """Replace the `switch` that ends `block` with two-way branches, to those in `first` first."""
    switch = block.instructions.pop()
    selector, *values = switch.operands
    default, *targets = switch.targets
    cases = [case for case in zip(values, targets, strict=True) if case[1] is not default]
    cases.sort(key=lambda case: case[1] not in first)
    if cases and default.instructions[0].opcode == "unreachable":
        default = cases.pop()[1]
    incoming = {
        phi: phi.incoming(block) for target in dict.fromkeys(switch.targets) for phi in target.phis
    }
    for phi in incoming:
        drop_incoming(phi, (block,))
    for source, target in dispatch(fn, block, selector, cases, default):
        for phi in target.phis:
            phi.add_incoming(incoming[phi], source)


def funnel(
    fn: Function, edges: Mapping[Block, Sequence[Block]], targets: Sequence[Block], name: str
) -> list[Block]:
    """Route `edges`, from each source to some of `targets`, through one new block.

    Returns that block, which tests for `targets[0]`, and those after it that test for the others.
    No two edges may join the same blocks, and a source with two edges must end in a `br`. With more
    than one target, the graph gains paths that never run: call `repair_ssa` afterwards.
    """
    hub = fn.add_block(name)
    merged: dict[Instruction, Instruction] = {}
    for target in targets:
        for phi in target.phis:
            incoming = dict(zip(phi.targets, phi.operands, strict=True))
            values = [incoming.get(source, undef(phi.type)) for source in edges]
            merged[phi] = hub.append(
                Instruction("phi", phi.type, values, phi.name, targets=[*edges])
            )
            drop_incoming(phi, edges)

    kind = I1 if len(targets) <= 2 else I32
    codes = {target: constant(kind, number) for number, target in enumerate(targets, 1)}
    selector = Instruction("phi", kind, (), "way")
    if len(targets) > 1:
        hub.append(selector)
    for source, taken in edges.items():
        branch, code = source.terminator, codes[taken[0]]
        branch.metadata.pop("llvm.loop", None)
        if len(taken) == 1:
            selector.add_incoming(code, source)
            retarget(branch, taken[0], hub)
        else:
            if_true, if_false = (codes[target] for target in branch.targets)
            selector.add_incoming(_choose(source, branch.operands[0], if_true, if_false), source)
            make_jump(source, hub)

    cases = [(codes[target], target) for target in targets[:-1]]
    ways_out = dispatch(fn, hub, selector, cases, targets[-1])
    for source, target in ways_out:
        for phi in target.phis:
            phi.add_incoming(merged[phi], source)
    return list(dict.fromkeys(source for source, _ in ways_out))


def _choose(block: Block, condition: Value, if_true: Value, if_false: Value) -> Value:
    builder = Builder.before_terminator(block)
    if if_true.type is not I1:
        return builder.select(condition, if_true, if_false, "way")
    return condition if int_of(if_true) else builder.binary("xor", condition, if_false, "way")


@contextmanager
def counted_loop(fn: Function, builder: Builder, count: Value) -> Iterator[Value]:
    """Gives the index. What `builder` emits meanwhile runs `count` times, in a canonical loop."""
    names = ("loop.before", "loop", "loop.exit", "loop.empty", "loop.done")
    before, body, exit, empty, after = map(fn.add_block, names)
    builder.branch(builder.icmp("sgt", count, i64(0)), before, empty)
    for source, target in ((before, body), (exit, after), (empty, after)):
        Builder(source).jump(target)
    builder.block = body
    index = builder.phi(I64, "index", (i64(0), before))
    yield index
    following = builder.add(index, i64(1), flags=("nuw", "nsw"))
    index.add_incoming(following, builder.block)
    builder.branch(builder.icmp("eq", following, count), exit, body)
    builder.block = after


def add_loop_property(module: Module, branches: Sequence[Instruction], text: str) -> None:
    """Add to the `!llvm.loop` of a loop's back edges, and keep what is there, such as a label."""
    others = nodes_named_in(module.metadata.get(branches[0].metadata.get("llvm.loop", ""), ""))[1:]
    added, node = module.add_metadata(text), module.add_metadata("")
    module.metadata[node] = f"distinct !{{{', '.join([node, *others, added])}}}"
    for branch in branches:
        branch.metadata["llvm.loop"] = node
