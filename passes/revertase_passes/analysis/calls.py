"""The kinds of call. An external function that nobody vouches for may do anything."""

from enum import Enum, auto

from revertase_passes.analysis.adjoint_schedule import STAND_IN
from revertase_passes.ir import intrinsics
from revertase_passes.ir.values import Function, Instruction, Value
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks import views
from revertase_passes.marks.hashes import HASH
from revertase_passes.request import FAIL, CustomRule, External, Request, Role
from revertase_passes.rules.lookup import function_rule, rule_for
from revertase_passes.rules.rule import Rule


class Call(Enum):
    DEFINED = auto()  # its body is in the module
    MATH = auto()  # has a rule
    PURE = auto()  # a function of its operands, with no rule
    COPY = auto()  # (to, from, bytes)
    FILL = auto()  # (to, byte, bytes)
    ACCUMULATE = auto()  # (address, amount)
    ALLOCATE = auto()
    PAYLOAD = auto()
    RETAIN = auto()
    RELEASE = auto()
    TAPE_OPEN = auto()
    TAPE_ALLOC = auto()
    TAPE_TABLE = auto()
    TAPE_KEEP = auto()
    CREATE = auto()
    RESHAPE = auto()
    CUSTOM = auto()
    INERT = auto()
    UNKNOWN = auto()


_BY_ROLE = {role: Call[role.name] for role in Role}
_BY_PREFIX = {
    "llvm.memcpy.": Call.COPY,
    "llvm.memmove.": Call.COPY,
    "llvm.memset.": Call.FILL,
    "llvm.lifetime.": Call.INERT,
    "llvm.assume": Call.INERT,
    "llvm.experimental.noalias.": Call.INERT,
    "llvm.stacksave": Call.INERT,
    "llvm.stackrestore": Call.INERT,
    "llvm.trap": Call.INERT,
    views.PREFIX: Call.INERT,
    STAND_IN: Call.INERT,
    FAIL: Call.INERT,
    intrinsics.HAZARD: Call.INERT,
    HASH: Call.INERT,
    intrinsics.ACCUMULATE: Call.ACCUMULATE,
    intrinsics.TAPE_OPEN: Call.TAPE_OPEN,
    intrinsics.TAPE_ALLOC: Call.TAPE_ALLOC,
    intrinsics.TAPE_REUSE: Call.TAPE_ALLOC,
    intrinsics.TAPE_ENLARGE: Call.TAPE_ALLOC,
    intrinsics.TAPE_WINDOW: Call.TAPE_ALLOC,
    intrinsics.TAPE_UNDO: Call.INERT,
    intrinsics.TAPE_TABLE: Call.TAPE_TABLE,
    intrinsics.TAPE_KEEP: Call.TAPE_KEEP,
    intrinsics.TAPE_ADOPT: Call.INERT,
    intrinsics.TAPE_CLOSE: Call.INERT,
    intrinsics.TAPE_MARK: Call.INERT,
    intrinsics.TAPE_REWIND: Call.INERT,
}


class Calls:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._externals = {**request.externals, **marks.EXTERNALS}
        self._kinds: dict[Function, Call] = {}

    def kind(self, instruction: Instruction) -> Call | None:
        """None if the instruction is no call."""
        callee = instruction.callee
        if not isinstance(callee, Function):
            return None if callee is None else Call.UNKNOWN
        if callee not in self._kinds:
            self._kinds[callee] = self._classify(callee)
        return self._kinds[callee]

    def _classify(self, callee: Function) -> Call:
        if not callee.is_declaration:
            return Call.DEFINED
        if function_rule(callee, self._request.aliases):
            return Call.MATH
        if callee.name in self._externals:
            return _BY_ROLE[self._externals[callee.name].role]
        for prefix, kind in _BY_PREFIX.items():
            if callee.name.startswith(prefix):
                return kind
        types = [callee.result, *(argument.type for argument in callee.arguments)]
        is_pure = callee.name.startswith("llvm.") or "memory(none)" in callee.attributes
        return Call.PURE if is_pure and not any(t.is_pointer for t in types) else Call.UNKNOWN

    def rule(self, instruction: Instruction) -> Rule | None:
        return rule_for(instruction, self._request.aliases)

    def external(self, call: Instruction) -> External:
        return self._externals[call.callee_name or ""]

    def releaser(self) -> str | None:
        """The name of the ordinary function that releases a handle."""
        discards = {each.discard for each in self._externals.values()}
        names = (name for name, each in self._externals.items() if each.role is Role.RELEASE)
        return next((name for name in names if name not in discards), None)

    def custom_rule(self, call: Instruction) -> CustomRule:
        rule = self.external(call).rule
        assert rule is not None
        return rule

    def custom_inputs(self, call: Instruction) -> list[Value]:
        """The floats, and the pointers to floats, that a function with a custom rule reads."""
        rule = self.custom_rule(call)
        pointers = {*rule.reads, *(position for position, _ in rule.updates)}
        return [each for i, each in enumerate(call.operands) if i in pointers or each.type.is_float]

    def allocated_size(self, call: Instruction) -> Value:
        return call.operands[self.external(call).size]

    def written_operands(self, instruction: Instruction) -> list[Value]:
        """The pointers that an instruction stores through. A defined callee speaks for itself."""
        kind, operands = self.kind(instruction), instruction.operands
        if instruction.opcode == "store":
            return [operands[1]]
        if kind in (Call.COPY, Call.FILL, Call.ACCUMULATE):
            return [operands[0]]
        if kind is Call.UNKNOWN or instruction.opcode in ("atomicrmw", "cmpxchg"):
            return operands
        if kind is Call.MATH and (rule := self.rule(instruction)):
            return [operands[position] for position in rule.writes]
        if kind is Call.CUSTOM:
            positions = [0, 1, *(position for position, _ in self.custom_rule(instruction).updates)]
        elif kind in (Call.RESHAPE, Call.INERT) and instruction.callee_name in self._externals:
            positions = [0] if kind is Call.RESHAPE else []
        else:
            return []
        return [operands[i] for i in (*positions, *self.external(instruction).writes)]
