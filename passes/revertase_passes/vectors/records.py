"""Records: what a loop carries and seldom changes, such as a running maximum and its index.

Each element of a group tries its iteration on the records as the group found them. If none would
change them, then none does. Otherwise the *tail*, which is all that depends on them, runs again
for one element after another. So ties and NaNs go as they do in the scalar loop.
"""

from collections.abc import Mapping
from typing import NamedTuple

from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder, predecessors, reverse_postorder
from revertase_passes.ir.patterns import choices_of, operands_if, users_among
from revertase_passes.ir.types import I1, integer
from revertase_passes.ir.values import Function, Instruction, Value, constant
from revertase_passes.loops.hoisting import is_speculatable
from revertase_passes.utils.cfg_edits import make_jump
from revertase_passes.utils.ssa import repair_ssa
from revertase_passes.vectors.forms import Forms, VectorBuilder
from revertase_passes.vectors.sums import chain_of
from revertase_passes.vectors.unfit import UnfitError

_CARRIED = "each iteration needs a value from the one before"
_EXTREMES = ("llvm.max", "llvm.min", "llvm.smax.", "llvm.smin.", "llvm.umax.", "llvm.umin.")
_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "fneg", "fcmp", "select", "sitofp", "uitofp")
_IN_TAIL = frozenset({"phi", "select", "fcmp", "icmp", "and", "or", "xor", "fpext", "fneg"})


class Records(NamedTuple):
    """`following` has the value that each of the header's phis takes next. `tail` is in order."""

    following: dict[Instruction, Value]
    tail: list[Instruction]


def may_stay(phi: Instruction, loop: Loop) -> bool:
    """Whether an iteration may hand on what it was given in one of the header's phis."""

    def arms(value: Value) -> list[Value]:
        if not isinstance(value, Instruction) or not loop.defines(value) or value in phis:
            return []
        is_extreme = value.calls(*_EXTREMES)
        return value.operands if is_extreme else choices_of(value) or operands_if(value, "or")

    phis = set(loop.header.phis)
    return phi in postorder([phi.incoming(loop.latch)], arms)


def gather_records(fn: Function, loop: Loop) -> Records:
    """Move the tail to the end of the latch, as straight code. Needs canonical form, and keeps it.

    Refuses a loop that carries anything but sums and records.
    """
    while True:
        blocks = filter(loop.contains, reverse_postorder(fn))
        users = users_among(body := [each for block in blocks for each in block.instructions])
        phis = [each for each in loop.header.phis[1:] if not chain_of(each, loop, users)]
        if not all(may_stay(each, loop) for each in phis):
            raise UnfitError(_CARRIED)
        reached = set(postorder(phis, users.__getitem__)).difference(phis)
        tail = [each for each in body if each in reached]
        if not any(_flatten(fn, each) for each in tail if each.opcode == "br"):
            break
    for each in tail:
        is_simple = each.opcode in _IN_TAIL or each.calls(*_EXTREMES, "llvm.fabs.")
        if not is_simple or each.block not in loop.own_blocks or each in loop.header.phis:
            raise UnfitError(_CARRIED)
    if not all(each.type.is_int or each.type.is_float for each in (*phis, *tail)):
        raise UnfitError(_CARRIED)
    fn.remove(reached)
    tail = [new for each in tail for new in (_as_selects(each) if each.targets else [each])]
    builder = Builder.before_terminator(loop.latch)
    for each in tail:
        builder.emit(each)
    if tail:
        repair_ssa(fn)
    return Records({phi: phi.incoming(loop.latch) for phi in phis}, tail)


def _flatten(fn: Function, branch: Instruction) -> bool:
    """Turn it into selects, if its sides do nothing but arithmetic. Returns whether it did."""
    fork, sides, sources = branch.block, branch.targets, predecessors(fn)
    join, *others = dict.fromkeys(each for side in sides for each in side.successors or [fork])
    work = [each for side in sides for each in side.instructions[:-1]]
    is_pure = all(is_speculatable(each) or each.opcode in _ARITHMETIC for each in work)
    is_closed = {*sources[join]} == {*sides} and all(sources[each] == [fork] for each in sides)
    if others or not (is_pure and is_closed):
        return False
    builder = Builder.before(branch)
    for each in work:
        builder.emit(each)
    for phi in join.phis:
        phi.operands = [branch.operands[0], *map(phi.incoming, sides)]
        phi.opcode, phi.targets = "select", []
    make_jump(fork, join)
    fn.blocks = [each for each in fn.blocks if each not in sides]
    return True


def _as_selects(phi: Instruction) -> list[Instruction]:
    """Selects by the way that was taken to its block. `phi` itself becomes the last."""
    chosen, made = phi.operands[0], list[Instruction]()
    for value, source in zip(phi.operands, phi.targets, strict=True):
        flags = [constant(I1, each is source) for each in phi.targets]
        way = Builder.after_phis(phi.block).emit(
            Instruction("phi", I1, flags, "way", targets=phi.targets)
        )
        made.append(chosen := Instruction("select", phi.type, (way, value, chosen), phi.name))
    phi.opcode, phi.operands, phi.targets = "select", made.pop().operands, []
    return [*made, phi]


def settle(
    records: Records,
    forms: Forms,
    builder: VectorBuilder,
    slots: Mapping[Value, Instruction],
    fresh: Value | None,
) -> None:
    """At the end of a group, bring the records' `slots` up to date for its `fresh` elements."""

    def bits(value: Value) -> Value:
        whole = forms.vector(value)
        frozen = builder.emit(Instruction("freeze", whole.type, (whole,)))
        return builder.cast("bitcast", frozen, builder.wide(integer(value.type.bits)))

    changes: Value = builder.spread(constant(I1, 0))
    for phi, following in records.following.items():
        changes = builder.binary("or", changes, builder.icmp("ne", bits(following), bits(phi)))
    with builder.unless(builder.negated(builder.any(changes)), "record"):
        own = {*records.following, *records.tail}
        used = (*(v for each in records.tail for v in each.operands), *records.following.values())
        wholes = {each: forms.vector(each) for each in used if each not in own}
        with builder.each_element() as element:

            def part(whole: Value) -> Value:
                operands = (whole, element)
                return builder.emit(Instruction("extractelement", whole.type.scalar, operands))

            values = {each: part(whole) for each, whole in wholes.items()}
            values |= {phi: builder.read(slots[phi]) for phi in records.following}
            builder.repeat(records.tail, values)
            for phi, following in records.following.items():
                new = values[following]
                new = builder.select(part(fresh), new, values[phi]) if fresh else new
                builder.store(new, slots[phi])
