"""Unit strides: a loop that may stretch an array of one element gets a version that does not.

A broadcast gives such an array a stride of `select(is_stretched, 0, 8)`. There is only one loop to
differentiate, and here it gets the constant strides that vectors and stencils need. The loop for
when something is stretched gets `stretched_accesses`.
"""

from collections.abc import Iterable, Iterator
from functools import partial, reduce

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.nests.accesses import Access
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.patterns import is_undefined, operands_if
from revertase_passes.ir.types import I1, I8, I64
from revertase_passes.ir.values import Instruction, Module, Value, constant, int_of, zero
from revertase_passes.loops.hoisting import is_speculatable
from revertase_passes.lowering.inner_loops import InnerLoop, inner_loops
from revertase_passes.lowering.loop_copies import LoopCopy, fall_back_unless
from revertase_passes.lowering.stretched_accesses import stretch
from revertase_passes.utils.cfg_edits import split_edge


def may_stretch(module: Module) -> bool:
    """A quick test, which most modules fail."""
    return any(
        (each.type is I64 and _stride_chosen_by(each) is not None)
        or (each.opcode == "getelementptr" and _chooses_zero(each.operands[-1]))
        for each in module.instructions()
    )


def version_strides(aliases: Aliases) -> bool:
    """Returns whether any loop has a new version."""
    is_changed = False
    for function in aliases.program.functions:
        for inner in inner_loops(function, aliases, Dominators(function)):
            if guesses := dict(x for each in inner.accesses for x in _guesses(inner, each)):
                _assume(inner, guesses)
                is_changed = True
    return is_changed


def may_be_stretched(stride: Value) -> bool:
    """Whether a broadcast may make it zero, in a module that `may_stretch`."""
    return any(_chooses_zero(each) or operands_if(each, "load") for each in _origins(stride))


def _origins(stride: Value) -> Iterator[Value]:
    """The reverse sweep has a stride by way of phis, or from the tape. A record starts as zeros."""
    reached = postorder([stride], lambda each: operands_if(each, "phi"))
    given = (each for each in reached if not (operands_if(each, "phi") or is_undefined(each)))
    return (each for each in given if int_of(each) != 0)


def _chooses_zero(value: Value) -> bool:
    return 0 in map(int_of, operands_if(value, "select")[1:])


def _moves_if(choice: Instruction) -> bool:
    """The outcome of a select's condition on which it does not give zero."""
    return int_of(choice.operands[1]) != 0


def _is_likely_to_move(choice: Instruction) -> bool:
    """Not if that takes a loop of one iteration, as it does for an extent that is always 1."""
    test, predicate = choice.operands[0], "eq" if _moves_if(choice) else "ne"
    is_about_one = isinstance(test, Instruction) and test.predicate == predicate
    return not (is_about_one and int_of(operands_if(test, "icmp")[1]) == 1)


def _stride_chosen_by(value: Value) -> int | None:
    if not (isinstance(value, Instruction) and _chooses_zero(value)):
        return None
    stride = int_of(value.operands[1 if _moves_if(value) else 2])
    return stride and stride * _is_likely_to_move(value)


def _arithmetic(values: list[Value]) -> list[Instruction]:
    """What computes `values` from loads, phis and arguments, operands first."""

    def pure(operands: list[Value]) -> list[Instruction]:
        return [x for x in operands if isinstance(x, Instruction) and is_speculatable(x)]

    return postorder(pure(values), lambda each: pure(each.operands))


def _guesses(inner: InnerLoop, access: Access) -> Iterator[tuple[Value, int]]:
    """The likely values of the invariants that decide how far an address moves."""
    defines, pointer = inner.loop.defines, access.pointer
    is_in_bytes = isinstance(pointer, Instruction) and pointer.element is I8
    for each in filter(defines, _arithmetic([pointer])):
        if _chooses_zero(each) and not defines(each.operands[0]):  # as for a stride of one byte
            yield each.operands[0], _moves_if(each) == _is_likely_to_move(each)
        for factor in (x for x in operands_if(each, "mul") if not defines(x)):
            taped, defined = access.width if is_in_bytes else None, _origins(factor)
            found = {taped if operands_if(x, "load") else _stride_chosen_by(x) for x in defined}
            if len(found) == 1 and (stride := found.pop()) is not None:
                yield factor, stride


def _assume(inner: InnerLoop, guesses: dict[Value, int]) -> None:
    known: dict[Value, Value] = {each: constant(each.type, int(n)) for each, n in guesses.items()}
    stretchable = {each: x for each in inner.accesses if (x := _decider(inner, each, guesses))}
    if taped := [each for each in stretchable.values() if _is_taped(each)]:  # it may be anything
        _fall_back_unless_among(inner, {x: (known[x], zero(x.type)) for x in taped}, "strided")
    copy = _fall_back_unless_among(inner, {x: (known[x],) for x in known}, "stretched")
    before = Builder.before_terminator(split_edge(inner.function, copy.start, copy.body))
    for access, decider in stretchable.items():
        _stretch(inner, copy, before, access, decider, known[decider])
    builder = Builder.before_terminator(inner.preheader)
    for each in _arithmetic([access.pointer for access in inner.accesses]):
        if each in known:
            continue
        if each.opcode == "select" and each.operands[0] in guesses:
            chosen = each.operands[1 if guesses[each.operands[0]] else 2]
            known[each] = known.get(chosen, chosen)
        elif not inner.loop.defines(each) and any(operand in known for operand in each.operands):
            builder.repeat([each], known)
    for each in inner.loop.own_instructions():
        each.operands = [known.get(operand, operand) for operand in each.operands]


def _fall_back_unless_among(
    inner: InnerLoop, allowed: dict[Value, Iterable[Value]], name: str
) -> LoopCopy:
    builder = Builder.before_terminator(inner.preheader)
    either, both = partial(builder.binary, "or"), partial(builder.binary, "and")
    tests = [
        reduce(either, [builder.icmp("eq", value, each) for each in numbers])
        for value, numbers in allowed.items()
    ]
    return fall_back_unless(inner, reduce(both, tests), name)


def _is_taped(value: Value) -> bool:
    return value.type is not I1 and any(operands_if(each, "load") for each in _origins(value))


def _steps(inner: InnerLoop, access: Access) -> list[Instruction]:
    return list(filter(inner.loop.defines, _arithmetic([access.pointer])))


def _decider(inner: InnerLoop, access: Access, guesses: dict[Value, int]) -> Value | None:
    """The invariant whose guess, if wrong, holds still an access that every iteration makes."""
    loop, each = inner.loop, access.instruction
    if (
        each.opcode == "store"
        or inner.rivals(access)
        or each.block not in (loop.header, loop.latch)
    ):
        return None
    steps, deciders = _steps(inner, access), set[Value]()
    inputs = {x for step in steps for x in step.operands if loop.defines(x)}.difference(steps)
    if not steps or not inputs.issubset(loop.header.phis):
        return None
    moving = set(inputs)
    for step in steps:
        if _chooses_zero(step) and guesses.get(step.operands[0]) == _moves_if(step):
            deciders.add(step.operands[0])
        elif factors := [x for x in operands_if(step, "mul") if guesses.get(x)]:
            deciders.update(factors)
        elif not moving.isdisjoint(step.operands):
            moving.add(step)
    return deciders.pop() if len(deciders) == 1 and access.pointer not in moving else None


def _stretch(
    inner: InnerLoop, copy: LoopCopy, before: Builder, access: Access, decider: Value, guess: Value
) -> None:
    steps, twin = _steps(inner, access), copy.values[access.instruction]
    assert isinstance(twin, Instruction)
    first: dict[Value, Value] = {phi: phi.incoming(inner.preheader) for phi in inner.body.phis}
    before.repeat(steps, first)
    moving = {**copy.values, decider: guess}
    Builder.before(twin).repeat(steps, moving)
    stays, module = before.icmp("ne", decider, guess), inner.aliases.program.module
    stretch(module, twin, stays, first[access.pointer], moving[access.pointer])
