"""The sums that a loop carries, and how a group of iterations adds to each in the right order."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

from revertase_passes.analysis.loops import Loop
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder, reverse_postorder
from revertase_passes.ir.patterns import choices_of, is_undefined, users_among
from revertase_passes.ir.types import I64, VOID
from revertase_passes.ir.values import Block, Function, Instruction, Value, i64, undef
from revertase_passes.vectors.unfit import UnfitError

APPEND = "revertase.append"  # (position, term): puts a term in a list, which starts empty
_ADDITIONS = ("fadd", "fsub", "add", "sub")


class Order(Enum):
    ANY = auto()  # each element has a sum of its own, and these are added up at the end
    ONE_TERM = auto()  # an iteration's term is found alone, and added after those before it
    MANY_TERMS = auto()  # an iteration lists its terms, which are added after those before them


@dataclass
class Sum:
    phi: Instruction
    order: Order
    chain: list[Instruction]  # the phi, and every value that the sum has within an iteration
    start: Value
    appends: list[Instruction]

    @property
    def is_maximum(self) -> bool:
        """Of unsigned integers, which like a sum may start from zero in each element."""
        return _is_maximum(self.chain)


def sums_of(fn: Function, loop: Loop) -> list[Sum]:
    """Needs canonical form."""
    users = users_among(each for block in loop.blocks for each in block.instructions)
    chains = {phi: chain for phi in loop.header.phis[1:] if (chain := chain_of(phi, loop, users))}
    return [
        Sum(phi, _order(fn, loop, chain), chain, phi.incoming(loop.preheader), [])
        for phi, chain in chains.items()
    ]


def chain_of(
    phi: Instruction, loop: Loop, users: Mapping[Value, list[Instruction]]
) -> list[Instruction] | None:
    """That of one of the header's phis, if it is a sum."""
    chain = postorder([phi], users.__getitem__)[::-1]
    members, is_maximum = set(chain), _is_maximum(chain)
    if phi.incoming(loop.latch) not in members or phi.type.is_pointer:
        return None
    for each in chain[1:]:
        inside = [value in members for value in each.operands]
        if choices := choices_of(each):
            is_link = each.block is not loop.header or each.opcode == "select"
            is_link &= all(v in members or is_undefined(v) for v in choices)
            is_link &= each.opcode == "phi" or not inside[0]
        elif is_maximum:
            is_link = each.calls("llvm.umax.")
        else:
            is_link = each.opcode in _ADDITIONS and sum(inside) == 1
            is_link &= inside[0] or each.opcode.endswith("add")
        if not is_link:
            return None
    return chain


def _is_maximum(chain: list[Instruction]) -> bool:
    return any(each.calls("llvm.umax.") for each in chain)


def _order(fn: Function, loop: Loop, chain: list[Instruction]) -> Order:
    additions = [each for each in chain if each.opcode in _ADDITIONS]
    if chain[0].type.is_int or all({"reassoc", "fast"} & {*each.flags} for each in additions):
        return Order.ANY
    members = set(chain)

    def onward(each: Instruction) -> list[Instruction]:
        inputs = each.operands if each is not chain[0] else ()
        return [v for v in inputs if isinstance(v, Instruction) and v in members]

    if not any({*postorder(onward(each), onward)}.intersection(additions) for each in additions):
        return Order.ONE_TERM
    if not _has_one_version(fn, loop, members):
        raise UnfitError("a sum in it is computed in several ways at once")
    return Order.MANY_TERMS


def _has_one_version(fn: Function, loop: Loop, members: set[Instruction]) -> bool:
    """Whether no value but its operand outlives an addition, which may overwrite a listed term."""
    blocks = [block for block in reverse_postorder(fn) if loop.contains(block)]
    entering: dict[Block, set[Value]] = {block: set() for block in blocks}
    has_changed = True
    while has_changed:
        has_changed = False
        for block in reversed(blocks):
            live: set[Value] = set()
            for following in filter(loop.contains, block.successors):
                live |= entering[following]
                live |= {phi.incoming(block) for phi in following.phis if phi in members}
            for each in (each for each in reversed(block.instructions) if each in members):
                live.discard(each)
                if each.opcode in _ADDITIONS and not live.intersection(members) <= {*each.operands}:
                    return False
                if each.opcode != "phi":
                    live |= members.intersection(each.operands)
            has_changed |= live != entering[block]
            entering[block] = live
    return True


def list_terms(total: Sum) -> None:
    """Have the chain of a sum with many terms count them, and append each to a list."""
    members, append = set(total.chain), Function(APPEND, VOID, ())
    for each in total.chain:
        each.type, each.flags = I64, ()
        if each.opcode not in _ADDITIONS:
            is_choice = each.opcode == "select"
            choices = [v if v in members else undef(I64) for v in each.operands[is_choice:]]
            each.operands[is_choice:] = choices
            continue
        count, term = each.operands if each.operands[0] in members else each.operands[::-1]
        builder = Builder.before(each)
        if each.opcode == "fsub":
            term = builder.emit(Instruction("fneg", term.type, (term,)))
        total.appends.append(builder.call(append, (count, term)))
        each.opcode, each.operands = "add", [count, i64(1)]
