"""Run straight code without its guards against zero times infinity, and test its results.

A plain product differs from a guarded one only where it is NaN, and a NaN persists through
arithmetic. So a *run* of guards, with the arithmetic on their results, is first done plainly, and
done again with guards unless all that leaves it is finite. Its writes wait until then.

That takes a branch, so loops that LLVM may vectorise are left alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from revertase_passes.analysis.calls import Call, Calls
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.program import Program
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import strong_components
from revertase_passes.ir.patterns import operands_if, users_among
from revertase_passes.ir.types import DOUBLE, FLOAT, struct
from revertase_passes.ir.values import Block, Constant, Function, Instruction, Module, Value, undef
from revertase_passes.lowering.long_blocks import LONGEST
from revertase_passes.lowering.loop_copies import is_fallback
from revertase_passes.lowering.plain_runs import PlainRun, any_not_finite
from revertase_passes.lowering.unguarded import keeps_nan
from revertase_passes.utils.alias_tags import TAG
from revertase_passes.utils.cfg_edits import split_block
from revertase_passes.utils.outlining import take_as_arguments

_FEWEST_GUARDS = 6  # fewer do not pay for the test
_MOST_GUARDS = 256  # all that a run reads stays alive until its test
_SELDOM_RUN = "cold noinline optnone nounwind willreturn memory(none)"
_WITHOUT_MEMORY = (Call.MATH, Call.PURE, Call.TAPE_TABLE)

Users = dict[Value, list[Instruction]]


@dataclass
class _Run:
    arithmetic: dict[Instruction, None] = field(default_factory=dict)
    guards: int = 0
    writes: list[Instruction] = field(default_factory=list)
    tags: set[str | None] = field(default_factory=set)  # of the memory that is written


def drop_guards_in_blocks(program: Program, function: Function) -> None:
    blocks = [each for each in function.blocks if _may_gain(each)]
    if not blocks:
        return
    users = users_among(function.instructions())
    vectorisable = _vectorisable_blocks(function, users)
    joined: dict[Value, Value] = {}
    for block in (each for each in blocks if each not in vectorisable):
        for run, end in list(_runs(block, program.calls)):
            results = [v for v in run.arithmetic if not run.arithmetic.keys() >= {*users[v]}]
            if results and run.guards >= max(_FEWEST_GUARDS, len(results)):
                joined |= _try_plainly(program, function, run, end, results)
    function.replace_uses(joined)


def _may_gain(block: Block) -> bool:
    if len(block.instructions) > LONGEST or is_fallback(block):
        return False
    if any(map(intrinsics.is_carried, block.instructions)):
        return False  # `carries` is still to look at the loop, and at how each amount is made
    return sum(map(_is_scalar_guard, block.instructions)) >= _FEWEST_GUARDS


def _is_scalar_guard(each: Instruction) -> bool:
    return each.type in (FLOAT, DOUBLE) and intrinsics.guard_of(each) is not None


def _vectorisable_blocks(function: Function, users: Users) -> set[Block]:
    """Those of each loop that may be innermost once unrolled, and feeds no product back."""
    sequential: set[Block] = set()
    for cycle in strong_components(list(function.instructions()), users.__getitem__):
        if any(map(intrinsics.guard_of, cycle)):
            sequential.update(each.block for each in cycle if each.opcode == "phi")
    blocks: set[Block] = set()
    flat: set[Loop] = set()
    for loop in reversed(LoopForest(function).loops):
        if all(each in flat and _has_constant_bound(each) for each in loop.children):
            flat.add(loop)
            if loop.header not in sequential:
                blocks |= loop.blocks
    return blocks


def _has_constant_bound(loop: Loop) -> bool:
    """Whether its counter both starts at a constant and is compared with one."""
    tests = loop.latches[0].terminator.operands[:1]
    compared = [each for test in tests for each in operands_if(test, "icmp")]
    counters = {v for each in compared for v in (each, *operands_if(each, "add"))}
    starts = [v for phi in loop.header.phis if phi in counters for v in phi.operands]
    return all(any(isinstance(v, Constant) for v in values) for values in (compared, starts))


def _runs(block: Block, calls: Calls) -> Iterator[tuple[_Run, Instruction]]:
    """Each run, and the first instruction that must follow it."""
    run = _Run()
    for each in block.instructions[len(block.phis) :]:
        is_derived = any(operand in run.arithmetic for operand in each.operands)
        if _is_scalar_guard(each) or (is_derived and _is_arithmetic(each)):
            if run.guards == _MOST_GUARDS:
                yield run, each
                run = _Run()
            run.arithmetic[each] = None
            run.guards += _is_scalar_guard(each)
        elif not run.arithmetic:
            continue
        elif (each.opcode == "store" and not each.flags) or intrinsics.is_accumulation(each):
            run.writes.append(each)
            run.tags.add(each.metadata.get(TAG))
        elif is_derived or each is block.terminator or _is_barrier(each, run, calls):
            yield run, each
            run = _Run()


def _is_arithmetic(each: Instruction) -> bool:
    return each.type in (FLOAT, DOUBLE) and keeps_nan(each)


def _is_barrier(each: Instruction, run: _Run, calls: Calls) -> bool:
    """Whether the writes of `run` cannot wait until after this."""
    if each.opcode == "load" and not each.flags:
        tag = each.metadata.get(TAG)
        return bool(run.tags) and (tag is None or not run.tags.isdisjoint((tag, None)))
    if (kind := calls.kind(each)) is not None:
        return kind not in _WITHOUT_MEMORY or bool(calls.written_operands(each))
    return each.opcode in ("load", "store", "atomicrmw", "cmpxchg", "fence")


def _try_plainly(
    program: Program,
    function: Function,
    run: _Run,
    end: Instruction,
    results: Sequence[Instruction],
) -> dict[Value, Value]:
    """Returns what takes the place of each result."""
    module, head = program.module, end.block
    tail = split_block(function, head, head.instructions.index(end))
    head.remove({*run.arithmetic, *run.writes, head.terminator})
    first, again = Builder(head), Builder(function.add_block("guarded"))
    version = PlainRun(first, run.arithmetic)
    plain = {each: version.result(each) for each in results}
    guarded = _call_out_of_line(module, function, again, run, results)
    guarded |= {each: _negated(again, guarded[each]) for each in results if plain[each][1]}
    again.jump(tail)

    witnesses = version.witnesses(results)
    is_doubtful = any_not_finite(first, witnesses, program.request.width)
    branch = first.branch(is_doubtful, again.block, tail)
    branch.metadata["prof"] = module.add_metadata('!{!"branch_weights", i32 1, i32 2000}')
    after = Builder(tail, 0)
    joined: dict[Value, Value] = {}
    for each, (value, is_negated) in plain.items():
        phi = after.phi(each.type, each.name, (value, head), (guarded[each], again.block))
        joined[each] = _negated(after, phi) if is_negated else phi
    for write in run.writes:
        after.emit(write)
    return joined


def _negated(builder: Builder, value: Value) -> Value:
    return builder.emit(Instruction("fneg", value.type, (value,)))


def _call_out_of_line(
    module: Module, function: Function, builder: Builder, run: _Run, results: Sequence[Instruction]
) -> dict[Value, Value]:
    """The results, from a function that has the guards. Its caller stays small enough to inline."""
    type = struct([each.type for each in results])
    callee = module.define("guarded", type, (), _SELDOM_RUN)
    inside, values = Builder(callee.add_block("entry")), dict[Value, Value]()
    inside.repeat(run.arithmetic, values)
    whole: Value = undef(type)
    for index, each in enumerate(results):
        whole = inside.emit(
            Instruction("insertvalue", type, (whole, values[each]), indices=(index,))
        )
    inside.ret(whole)
    call = builder.call(callee, take_as_arguments(callee))
    return {each: builder.extract(call, index) for index, each in enumerate(results)}
