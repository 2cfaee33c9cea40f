"""The instructions that the reverse sweep may run again, and why not the others."""

from collections.abc import Mapping
from functools import cached_property

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import LoopForest
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.overwrites import Overwrites
from revertase_passes.errors import NoRuleError
from revertase_passes.ir.graph import Dominators
from revertase_passes.ir.locations import location_of
from revertase_passes.ir.values import CASTS, INTEGER_ARITHMETIC, Instruction, Value, i64
from revertase_passes.tape.untouched import is_written_only_beyond

_ALWAYS = CASTS | INTEGER_ARITHMETIC | {"getelementptr", "icmp", "fcmp", "select", "extractvalue"}
_INTEGER_DIVISIONS = ("sdiv", "udiv", "srem", "urem")
_ADDRESS_ARITHMETIC = ("getelementptr", "select", "call")
_LOOSE_FLAGS = frozenset({"fast", "reassoc", "contract", "arcp", "afn", "nnan", "ninf"})
# Each block recomputes what it needs, so chains across blocks would take quadratic space.
_MOST_BLOCKS_CROSSED = 8


class Repeatable:
    def __init__(self, aliases: Aliases, primal_of: Mapping[Value, Value]) -> None:
        self.aliases = aliases
        self._calls = aliases.program.calls
        self.overwrites = Overwrites(aliases)
        self._primal_of = primal_of

    def obstacles(self, forest: LoopForest, dominators: Dominators) -> dict[Value, str]:
        """The reason for each value in a loop that cannot be recomputed from its operands."""
        found: dict[Value, str] = {}
        loose: set[Value] = set()
        crossed: dict[Value, int] = {}
        for block in dominators.order:
            for each in block.instructions if forest.loop_of(block) else ():
                inner = [o for o in each.operands if isinstance(o, Instruction) and o in crossed]
                distance = max((crossed[o] + (o.block is not block) for o in inner), default=0)
                is_loose = not (_LOOSE_FLAGS.isdisjoint(each.flags) and loose.isdisjoint(inner))
                reason = self._obstacle(each)
                if not reason and is_loose and not each.type.is_float:
                    reason = "depends on fastmath arithmetic, which may round otherwise next time"
                if not reason and distance > _MOST_BLOCKS_CROSSED and each.type.is_float:
                    reason = "ends a long chain of arithmetic"
                if reason:
                    found[each] = reason
                    continue
                crossed[each] = distance
                if is_loose:
                    loose.add(each)
        return found

    def must_repeat(self, value: Value) -> bool:
        """Whether this is a shadow address in a container's storage, which may have moved since."""
        primal = self._primal_of.get(value)
        if primal is None or self.aliases.movable.isdisjoint(self.aliases.places(primal)):
            return False
        if not isinstance(primal, Instruction) or primal.opcode not in _ADDRESS_ARITHMETIC:
            module = self.aliases.program.module
            location = location_of(module, primal) if isinstance(primal, Instruction) else None
            cause = "its address is held while the container may grow [growing-list]"
            raise NoRuleError("this item of a container", cause, location)
        return True

    def _obstacle(self, instruction: Instruction) -> str | None:
        if instruction.callee and self.must_repeat(instruction):
            return None
        if instruction.opcode == "load":
            primal = self._primal_of.get(instruction, instruction)
            assert isinstance(primal, Instruction)
            reason = self.overwrites.obstacle(primal, primal.operands[0])
            return None if reason and self._is_passed_by(instruction) else reason
        if instruction.opcode == "phi":
            return "depends on an earlier iteration or on the path taken"
        if not self.is_pure(instruction):
            return "comes from a call or an allocation that must not be repeated"
        rule = self._calls.rule(instruction)
        return "costs more to recompute than to store" if rule and not rule.cheap else None

    def _is_passed_by(self, load: Instruction) -> bool:
        """Whether later writes to the same array miss the number that it reads."""
        program, pointer = self.aliases.program, load.operands[0]
        if (
            not load.type.is_float
            or load.flags
            or program.owner.get(load.block) is not program.entry
        ):
            return False
        writers, size = self.overwrites.writers_of(pointer), list[Value]([i64(load.type.size)])
        return bool(writers and is_written_only_beyond(self._nests, load, pointer, size, writers))

    @cached_property
    def _nests(self) -> Nests:
        return Nests(self.aliases, self.aliases.program.entry)

    def is_pure(self, instruction: Instruction) -> bool:
        """Whether the result depends on nothing but the operands."""
        kind = self._calls.kind(instruction)
        if rule := self._calls.rule(instruction):
            return not rule.writes and instruction.opcode != "freeze"
        return instruction.opcode in _ALWAYS or kind in (Call.PURE, Call.TAPE_TABLE)

    def is_speculatable(self, instruction: Instruction) -> bool:
        """Whether it is pure, and cannot trap wherever it runs."""
        return self.is_pure(instruction) and not instruction.opcode.endswith(_INTEGER_DIVISIONS)

    def is_shadow(self, value: Value) -> bool:
        return value in self._primal_of
