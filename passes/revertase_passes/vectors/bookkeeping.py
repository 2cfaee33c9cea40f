"""Take the bookkeeping of memory out of a draft.

Afterwards it counts no references, and takes all its memory from `tape.alloc`, which never fails
and whose blocks last to the end of the iteration. A handle that the loop makes is its own payload.
"""

from collections.abc import Mapping

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import Dominators, postorder
from revertase_passes.ir.patterns import base_of, operands_if, users_among
from revertase_passes.ir.types import I1, I32, PTR
from revertase_passes.ir.values import Function, Instruction, Module, Value, constant, i64, zero
from revertase_passes.notes import operation_of
from revertase_passes.utils.rewriter import rewrite
from revertase_passes.vectors.unfit import UnfitError

_PLAIN = (None, Call.MATH, Call.PURE, Call.COPY, Call.FILL, Call.ACCUMULATE, Call.TAPE_TABLE)
_NO_VECTOR_FORM = ("alloca", "inttoptr", "atomicrmw", "cmpxchg", "fence")
_HINTS = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.", "llvm.stack")
_OBJECTIONS = {
    Call.DEFINED: "it calls a function that is not inlined, or one with a rule",
    Call.TAPE_KEEP: "it is taped whole",
    **dict.fromkeys((Call.CREATE, Call.RESHAPE, Call.ALLOCATE), "it makes or changes a container"),
    Call.PAYLOAD: "it uses an array that may be its own or another's",
}


def allocate(module: Module, builder: Builder, size: Value, name: str) -> Instruction:
    function = intrinsics.tape_function(module, intrinsics.TAPE_ALLOC)
    return builder.call(function, (zero(PTR), size), name)


class Bookkeeping:
    """`originals` has the instruction of `loop` that each of `fn`'s is a copy of."""

    def __init__(
        self, fn: Function, loop: Loop, aliases: Aliases, originals: Mapping[Value, Instruction]
    ) -> None:
        self._fn, self._loop, self._aliases, self._originals = fn, loop, aliases, originals
        self._calls, self._module = aliases.program.calls, aliases.program.module
        self._rewinds = any(i.calls(intrinsics.TAPE_REWIND) for i in loop.own_instructions())

    def assume_success(self) -> None:
        """Decide each test for a want of memory."""
        kind, outcomes = self._calls.kind, dict[Value, Value]()
        for each in self._fn.instructions():
            if kind(each) is Call.TAPE_KEEP:
                outcomes[each] = zero(I32)
            elif each.predicate in ("eq", "ne") and each.operands[1] is zero(PTR):
                (tested,) = operands_if(each.operands[0], "freeze") or each.operands[:1]
                block = self._originals.get(tested)
                if block and kind(block) in (Call.ALLOCATE, Call.TAPE_ALLOC):
                    outcomes[each] = constant(I1, each.predicate == "ne")
        self._fn.replace_uses(outcomes)

    def remove(self) -> None:
        """Refuses whatever else has no vector form."""
        self._localise_slots()
        rewrite(self._fn, self._replacement)

    def remove_unread_blocks(self) -> None:
        """Such as the cache of `tape.reuse`."""
        fn, kind = self._fn, self._calls.kind
        users = users_among(fn.instructions())
        for each in [each for each in fn.instructions() if kind(each) is Call.TAPE_ALLOC]:
            if all(kind(user) is Call.FILL for user in users[each]):
                fn.remove({each, *users[each]})

    def _localise_slots(self) -> None:
        """A stack slot whose life starts within an iteration becomes a block of that iteration."""
        places, dominators = self._aliases.places, Dominators(self._fn)
        positions = {each: at for at, each in enumerate(self._fn.instructions())}
        for start in (each for each in positions if each.calls("llvm.lifetime.start")):
            slot = start.operands[-1]
            if not isinstance(slot, Instruction) or slot.opcode != "alloca" or slot.operands:
                continue
            uses = [
                (user, value)
                for user in positions
                for value in user.operands
                if not places(value).keys().isdisjoint(places(slot))
            ]
            if all(
                base_of(value) is slot
                and dominators.dominates(start.block, user.block)
                and (user.block is not start.block or positions[user] >= positions[start])
                for user, value in uses
            ):
                builder = Builder.before(start)
                block = allocate(self._module, builder, i64(slot.element.size), "slot")
                values: dict[Value, Value] = {slot: block}
                steps = postorder(
                    (v for _, v in uses), lambda v: operands_if(v, "getelementptr")[:1]
                )
                builder.repeat(
                    (v for v in steps if isinstance(v, Instruction) and v is not slot), values
                )
                for user, _ in uses:
                    user.operands = [values.get(each, each) for each in user.operands]

    def _replacement(self, builder: Builder, each: Instruction) -> Value | None:
        calls, module, operands = self._calls, self._module, each.operands
        if each not in self._originals:
            return None
        kind = calls.kind(each)
        if each.opcode == "freeze" and each.type.is_pointer:
            return operands[0]
        if kind in _PLAIN and _has_vector_form(each):
            if kind is not Call.MATH or not calls.written_operands(each):
                return None
        elif self._is_needless(each):
            return zero(I32)
        elif kind is Call.PAYLOAD and len(owned := self._owned(each, 0)) < 2:
            return operands[0] if owned == {True} else None
        elif kind is Call.TAPE_ALLOC:
            block = allocate(module, builder, operands[1], each.name)
            if each.calls(intrinsics.TAPE_REUSE):
                intrinsics.clear(module, builder, block, operands[1])
            return block
        elif kind is Call.ALLOCATE and not ((made := calls.external(each)).prefix or made.discard):
            return allocate(module, builder, calls.allocated_size(each), "array")
        if kind in _PLAIN:
            raise UnfitError(f"{operation_of(each)} in it has no vector form")
        raise UnfitError(_OBJECTIONS.get(kind or Call.UNKNOWN, "it calls external code"))

    def _is_needless(self, call: Instruction) -> bool:
        kind = self._calls.kind(call)
        if kind is Call.TAPE_KEEP:
            return self._rewinds or all(self._owned(call, 1))
        is_hint = call.calls(*_HINTS, intrinsics.TAPE_MARK, intrinsics.TAPE_REWIND)
        return is_hint or kind in (Call.RETAIN, Call.RELEASE)

    def _owned(self, call: Instruction, position: int) -> set[bool]:
        """For each handle that an operand may be, whether the loop makes it."""
        places = self._aliases.places(self._originals[call].operands[position])
        return {bool(each.site and self._loop.defines(each.site)) for each in places}


def _has_vector_form(each: Instruction) -> bool:
    if each.opcode in ("load", "store"):
        type = each.type if each.opcode == "load" else each.operands[0].type
        is_scalar = type.kind in ("int", "float", "ptr") and type.bits in (8, 16, 32, 64)
        return is_scalar and not each.flags
    is_vector = any(value.type.kind == "vector" for value in (each, *each.operands))
    return not is_vector and each.opcode not in _NO_VECTOR_FORM
