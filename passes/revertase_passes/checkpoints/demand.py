"""A derivative's demand: a bound on the tape that it will take, known when the call starts.

There is one if each request's size, and the length of each loop around it, follows from the
integer arguments. Every request is taken to be made, whatever the branches around it decide.
"""

from collections.abc import Iterator, Sequence
from functools import reduce

from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.facts import Code
from revertase_passes.analysis.program import Program, callees, defined_callee
from revertase_passes.checkpoints.backups import takes_tape
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import choices_of, is_undefined
from revertase_passes.ir.types import DOUBLE, I1, PTR
from revertase_passes.ir.values import Function, Instruction, Value, constant, i64, int_of, zero
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.lowering.inner_loops import IN_VECTORS
from revertase_passes.prepare.raising import mark_raising_returns
from revertase_passes.utils.cfg_edits import keep_only_edge
from revertase_passes.utils.clone import clone_function

_OVERHEAD = 256  # the most bytes that a request takes beyond its size


class _UnknownError(Exception):
    pass


def demand_of(program: Program, entry: Function) -> Function | None:
    """A function, in no module, from the entry's arguments to that bound as a `double`."""
    module = program.module
    groups = [each for each in module.definitions() if IN_VECTORS in each.attributes]
    called = callees(filter(None, map(defined_callee, entry.instructions())), groups)
    if any(takes_tape(i) for f in called if f not in groups for i in f.instructions()):
        return None  # but groups can do without their tapes
    copy = clone_function(module, entry, f"{entry.name}.demand")
    del module.functions[copy.name]
    _assume_memory(program, copy)
    _drop_early_exits(copy)
    mark_raising_returns(module, copy, program.request.success)
    canonicalise(copy)
    code = Code(copy)
    try:
        terms = [[size, *_repeats(code, at)] for at, size in _requests(program, code).items()]
        return _sum_of(code, terms)
    except _UnknownError:
        return None


def _assume_memory(program: Program, function: Function) -> None:
    blocks = {
        each
        for each in function.instructions()
        if takes_tape(each) or program.calls.kind(each) is Call.ALLOCATE
    }
    tests = (each for each in function.instructions() if each.predicate in ("eq", "ne"))
    tests = (i for i in tests if i.operands[0] in blocks and i.operands[1] is zero(PTR))
    function.replace({each: constant(I1, each.predicate == "ne") for each in tests})


def _drop_early_exits(function: Function) -> None:
    """A loop then runs no less often. LLVM has merged the ways of failing with those of ending."""
    for loop in LoopForest(function).loops:
        for block in loop.own_blocks if not all(map(loop.contains, loop.latch.successors)) else ():
            onward = [each for each in block.successors if loop.contains(each)]
            if block is not loop.latch and len(onward) == 1 < len(block.successors):
                keep_only_edge(block, onward[0])


def _requests(program: Program, code: Code) -> dict[Instruction, Value]:
    """With their sizes. An array that the tape keeps counts where it is allocated."""
    sizes: dict[Instruction, Value] = {}
    for each in filter(takes_tape, code.function.instructions()):
        if each.calls(intrinsics.TAPE_ALLOC, intrinsics.TAPE_REUSE):
            sizes[each] = each.operands[1]
            continue
        if not each.calls(intrinsics.TAPE_KEEP):
            raise _UnknownError
        sizes[each] = i64(0)
        for handle in postorder(each.operands[1:2], choices_of):
            if isinstance(handle, Instruction) and not choices_of(handle):
                if program.calls.kind(handle) is not Call.ALLOCATE:
                    raise _UnknownError
                sizes[handle] = program.calls.allocated_size(handle)
    return sizes


def _repeats(code: Code, request: Instruction) -> Iterator[Value]:
    for loop in code.around(request.block):
        if request.calls(intrinsics.TAPE_ALLOC) and _is_rewound(code, loop, request):
            return
        if loop.trips is None:
            raise _UnknownError
        yield loop.trips


def _is_rewound(code: Code, loop: Loop, request: Instruction) -> bool:
    own, at = loop.own_instructions(), code.position
    sure = [i for i in own if i.callee and code.dominators.dominates(i.block, loop.latch)]
    marks = {i.operands[1] for i in sure if i.calls(intrinsics.TAPE_MARK) and at[i] < at[request]}
    rewinds = (i for i in sure if i.calls(intrinsics.TAPE_REWIND) and at[i] > at[request])
    return any(each.operands[1] in marks for each in rewinds)


def _is_harmless(each: Instruction) -> bool:
    """Whether it can run anywhere, though `Code.inputs` does not look into it."""
    if each.opcode in ("udiv", "sdiv", "urem", "srem"):
        return 0 < (int_of(each.operands[1]) or 0) < 2 ** (8 * each.type.size - 1)
    if each.calls("llvm."):
        return all(operand.type.is_int for operand in each.operands)
    return each.opcode in ("extractvalue", "phi") and len(each.operands) == 1


def _sum_of(code: Code, terms: list[list[Value]]) -> Function:
    """Of a size and its repeats for each request. What no branch guards now must not be poison."""
    function = Function(code.function.name, DOUBLE, code.function.arguments, linkage="internal")
    builder, made = Builder(function.add_block("entry")), dict[Value, Value]()

    def inputs(value: Value) -> Sequence[Value]:
        if not isinstance(value, Instruction):
            return ()
        if not (parts := value.operands if _is_harmless(value) else code.inputs(value)):
            raise _UnknownError
        return parts

    for each in postorder((v for term in terms for v in term), inputs):
        parts = [made[part] for part in inputs(each)]
        if not isinstance(each, Instruction):
            made[each] = zero(each.type) if is_undefined(each) else each
        elif each.opcode == "phi":
            made[each] = builder.select(parts[0], parts[1], parts[2]) if parts[1:] else parts[0]
        else:
            made[each] = copy = builder.emit(each.copy(made))
            copy.flags, copy.call, copy.metadata = (), None, {}

    def real(value: Value) -> Value:
        frozen = builder.emit(Instruction("freeze", value.type, [made.get(value, value)]))
        return builder.cast("uitofp", frozen, DOUBLE)

    total: Value = zero(DOUBLE)
    for size, *repeats in terms:
        padded = builder.binary("fadd", real(size), real(i64(_OVERHEAD)))
        product = reduce(lambda a, b: builder.binary("fmul", a, real(b)), repeats, padded)
        total = builder.binary("fadd", total, product)
    builder.ret(total)
    return function
