"""What a draft does before its loop: test what it assumes, and show where its inputs come from."""

from collections.abc import Iterable, Iterator, Mapping

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.integers import compare
from revertase_passes.ir.patterns import base_of, operands_if
from revertase_passes.ir.types import I64
from revertase_passes.ir.values import Block, Function, Instruction, Value, i64, int_of
from revertase_passes.loops.hoisting import is_speculatable

_GUARD_DEPTH = 8  # blocks between an inner loop and the test that it is not empty


def inner_guards(loop: Loop, dominators: Dominators) -> Iterator[tuple[Value, bool]]:
    """The invariant tests that inner loops are not empty. Without them, few phis are left."""
    sources = dominators.predecessors
    for inner in postorder(loop.children, lambda each: each.children):
        source, block = inner.preheader, inner.header
        for _ in range(_GUARD_DEPTH):
            branch = source.terminator
            holds = branch.targets[0] is block
            for test in branch.operands[:1]:
                if not loop.defines(test) and _outcome_if_large(test) == holds:
                    yield test, holds
            if len(sources[source]) > 1 or source is loop.header:
                break
            source, block = sources[source][0], source


def _outcome_if_large(test: Value) -> bool | None:
    """Of a comparison between a size and 0 or 1."""
    if not isinstance(test, Instruction) or test.opcode != "icmp":
        return None
    size, least = test.operands[0], int_of(test.operands[1])
    is_about_size = size.type is I64 and least in (0, 1)
    return compare(test.predicate, 2, least or 0, I64.bits) if is_about_size else None


def _inputs(fn: Function) -> list[Value]:
    own = set(fn.instructions())
    return [value for each in fn.instructions() for value in each.operands if value not in own]


def add_prologue(fn: Function, assumed: Mapping[Value, bool], loads: Iterable[Instruction]) -> None:
    """It makes `loads`, and repeats the arithmetic that was hoisted, for analyses to see."""
    used, entry, bail = [*assumed, *_inputs(fn)], fn.entry, fn.add_block("bail")
    Builder(bail).unreachable()

    def repeatable(values: Iterable[Value]) -> list[Instruction]:
        made = (each for each in values if isinstance(each, Instruction))
        return [each for each in made if is_speculatable(each) or _is_size(each)]

    values: dict[Value, Value] = {}
    fn.blocks.insert(0, (builder := Builder(Block("start"))).block)
    for each in loads:
        builder.emit(each)
    builder.repeat(postorder(repeatable(used), lambda each: repeatable(each.operands)), values)
    for test, holds in assumed.items():
        onward = fn.add_block("assumed")
        builder.branch(values[test], *((onward, bail) if holds else (bail, onward)))
        builder = Builder(onward)
    builder.jump(entry)
    fn.replace_uses(values)


def _is_size(each: Instruction) -> bool:
    product = each.operands[0] if each.opcode == "extractvalue" else each
    return isinstance(product, Instruction) and product.calls("llvm.smul.with.overflow.")


def whole_blocks(fn: Function, aliases: Aliases) -> Iterator[Value]:
    """The start and then the size of each local array that `fn` reaches from no other address."""

    def choices(base: Value) -> list[Value]:
        return list(map(base_of, operands_if(base, "select")[1:]))

    program, reached = aliases.program, postorder(map(base_of, _inputs(fn)), choices)
    bases = [each for each in reached if not choices(each)]
    held = {target for each in aliases.objects for target in each.held}
    for target in aliases.objects:
        site, found = target.site, [base for base in bases if target in aliases.places(base)]
        if len(found) != 1 or not isinstance(site, Instruction) or target in aliases.movable:
            continue
        later = postorder(site.block.successors, lambda block: block.successors)
        if target in held and (site.block in later or program.callers[program.owner[site.block]]):
            continue  # an earlier allocation may be reached through memory
        start, kind = found[0], program.calls.kind(site)
        if start is site and site.opcode == "alloca" and not site.operands:
            yield from (start, i64(site.element.size))
        elif start is site and kind is Call.TAPE_ALLOC:
            yield from (start, site.operands[1])
        elif kind is Call.ALLOCATE and target.whole and program.direct_allocation(start) is site:
            yield from (start, program.calls.allocated_size(site))
