"""Innermost loops and their accesses, after LLVM has tidied them out of canonical form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from revertase_passes.analysis.affine import Affine, AffineForms
from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.calls import Call, Calls
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.nests.accesses import Access, sole_access
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators
from revertase_passes.ir.patterns import users_among
from revertase_passes.ir.values import Block, Function, Instruction, Value, int_of
from revertase_passes.utils.cfg_edits import split_edge

IN_VECTORS = '"revertase.vectors"'  # on a function whose loops need no more work
_MOST_ACCESSES = 200  # pairs of them are compared
_HARMLESS = (None, Call.MATH, Call.PURE, Call.TAPE_TABLE)


@dataclass(frozen=True)
class Induction:
    """`phi` starts at `first` and moves by `step`. The loop ends once `phi + lead` is `limit`."""

    phi: Instruction
    first: Value
    step: int
    limit: Value
    lead: int
    control: tuple[Instruction, ...]  # the step and the exit test


def inner_loops(
    function: Function, aliases: Aliases, dominators: Dominators
) -> Iterator[InnerLoop]:
    """The innermost loops with one way in, one way out at the latch, and only simple effects."""
    if IN_VECTORS in function.attributes:
        return
    users = users_among(function.instructions())
    for loop in LoopForest(function, dominators).loops:
        exits = [b for b in loop.own_blocks for s in b.successors if not loop.contains(s)]
        is_simple = len(loop.entering) == 1 and exits == loop.latches == [loop.latch]
        if loop.children or not is_simple or loop.latch.terminator.opcode != "br":
            continue
        accesses = _accesses(loop, aliases.program.calls)
        if accesses is not None and len(accesses) <= _MOST_ACCESSES and loop.header.phis:
            yield InnerLoop(function, loop, aliases, accesses, users)


def _accesses(loop: Loop, calls: Calls) -> list[Access] | None:
    accesses = []
    for each in loop.own_instructions():
        kind = calls.kind(each)
        if each.opcode in ("load", "store") or kind is Call.ACCUMULATE:
            accesses.append(sole_access(each))
        elif kind not in _HARMLESS or calls.written_operands(each):
            return None
    return accesses


class InnerLoop:
    """Making one gives the loop a `preheader` and an `exit` of its own."""

    def __init__(
        self,
        function: Function,
        loop: Loop,
        aliases: Aliases,
        accesses: list[Access],
        users: dict[Value, list[Instruction]],
    ) -> None:
        self.function = function
        self.loop = loop
        self.aliases = aliases
        self.accesses = accesses
        self.forms = AffineForms()
        self._users = users
        entering = next(b for b in loop.header.phis[0].targets if b is not loop.latch)
        self.preheader = split_edge(function, entering, loop.header)
        self.exit = split_edge(function, loop.latch, loop.exit)

    def users_inside(self, value: Value) -> list[Instruction]:
        return [user for user in self._users.get(value, ()) if self.loop.contains(user.block)]

    def users_outside(self, value: Value) -> list[Instruction]:
        return [user for user in self._users.get(value, ()) if not self.loop.contains(user.block)]

    def leave_through(self, value: Value, join: Block, other: tuple[Value, Block]) -> None:
        """Have what uses `value` after the loop use a phi of it and `other`, in `join`."""
        merged = Builder(join).phi(value.type, value.name, (value, self.exit), other)
        for user in self.users_outside(value):
            user.operands = [merged if each is value else each for each in user.operands]
        self._users[value] = [*self.users_inside(value), merged]

    def may_alias(self, first: Access, second: Access) -> bool:
        ours, theirs = (self.aliases.places(each.pointer) for each in (first, second))
        is_foreign = any(each.is_foreign for each in (*ours, *theirs))
        return is_foreign or not ours or not theirs or any(each in theirs for each in ours)

    def rivals(self, access: Access) -> list[Access]:
        """The other accesses whose order relative to `access` may matter."""
        return [
            other
            for other in self.accesses
            if other is not access
            and not access.commutes_with(other)
            and self.may_alias(access, other)
        ]

    @property
    def body(self) -> Block:
        return self.loop.header

    @cached_property
    def induction(self) -> Induction | None:
        """Only for a loop of one block that counts up or down by one."""
        branch = self.loop.latch.terminator
        test = branch.operands[0]
        leaves_when = "ne" if branch.targets[0] is self.body else "eq"
        if self.loop.latch is not self.body or not isinstance(test, Instruction):
            return None
        if test.predicate != leaves_when or self.loop.defines(test.operands[1]):
            return None
        for phi in self.body.phis:
            following = phi.incoming(self.body)
            if not isinstance(following, Instruction) or following.opcode != "add":
                continue
            step = int_of(following.operands[1])
            is_tested = test.operands[0] in (phi, following) and phi.type.bits == 64
            if following.operands[0] is phi and step in (1, -1) and is_tested:
                first = phi.operands[phi.targets[0] is self.body]
                lead = step * (test.operands[0] is following)
                return Induction(phi, first, step, test.operands[1], lead, (following, test))
        return None

    def stride(self, access: Access) -> Affine | None:
        """How far an address moves as the induction variable grows by one, if that is fixed."""
        assert self.induction is not None
        form, phi = self.forms.of(access.pointer), self.induction.phi
        stride = form.coefficient(phi)
        atoms = (*stride.atoms, *form.without(phi).atoms)
        return None if any(map(self.loop.defines, atoms)) else stride

    def ends(self, access: Access) -> list[Affine]:
        """The address in the first iteration and in the last, for an access with a `stride`."""
        induction, form = self.induction, self.forms.of(access.pointer)
        assert induction is not None
        counts = self.forms.of(induction.first), self.forms.of(induction.limit) - induction.lead
        return [form.without(induction.phi) + form.coefficient(induction.phi) * n for n in counts]
