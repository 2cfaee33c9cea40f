"""Unit strides: a loop that may stretch an array of one element gets a version that does not.

A broadcast gives such an array a stride of `select(is_stretched, 0, 8)`. There is only one loop to
differentiate, and here it gets the constant strides that vectors and stencils need.
"""

from collections.abc import Iterator

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.nests.accesses import Access
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.patterns import is_undefined, operands_if
from revertase_passes.ir.types import I1, I8, I64
from revertase_passes.ir.values import Instruction, Module, Value, constant, int_of
from revertase_passes.loops.hoisting import is_speculatable
from revertase_passes.lowering.inner_loops import InnerLoop, inner_loops
from revertase_passes.lowering.loop_copies import fall_back_unless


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
    """The reverse sweep has a stride by way of phis, or from the tape."""
    reached = postorder([stride], lambda each: operands_if(each, "phi"))
    return (each for each in reached if not (operands_if(each, "phi") or is_undefined(each)))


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
    builder = Builder.before_terminator(inner.preheader)
    holds: Value = constant(I1, 1)
    for value, number in known.items():
        holds = builder.binary("and", holds, builder.icmp("eq", value, number))
    fall_back_unless(inner, holds, "stretched")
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
