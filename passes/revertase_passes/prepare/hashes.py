"""Hashes: the signed integers that a kernel may let overflow, and marks on their steps.

The marks go into raw IR, since LLVM may later fold a hash away on the strength of Numba's promise
that it never overflows. Each is a call with its step's operands. See `prepare.overflow`.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder, strong_components
from revertase_passes.ir.patterns import base_of, operands_if
from revertase_passes.ir.types import I64, VOID
from revertase_passes.ir.values import INTEGER_ARITHMETIC, Instruction, Module, Value, i64, int_of
from revertase_passes.marks.hashes import HASH

_HUGE = 2**32  # no index or count moves by so much
_LARGE = 2**14  # a multiplier of which five overflow
_BITS_OF_FACTOR, _BITS_OF_HASH = 6, 30  # so five factors make one, as does one over 2**23
_AFFINE = frozenset({"add", "sub", "mul", "phi", "select", "insertvalue", "extractvalue"})
_MODULAR = _AFFINE | {"and", "or", "xor", "shl", "freeze"}
_CARRIERS = _MODULAR | INTEGER_ARITHMETIC | {"sext", "zext", "trunc"}
_NUMBAS = "_ZN5numba"
_MEMORY = Value(VOID, "memory")
_ATTRIBUTES = "nounwind willreturn memory(inaccessiblemem: readwrite)"


class IntegerFlow:
    """Where each integer goes: into instructions, parameters, slots, and any other memory."""

    def __init__(self, module: Module) -> None:
        self._onward: dict[Value, list[Value]] = defaultdict(list)
        self._other_users: dict[Value, list[Instruction]] = defaultdict(list)
        self._promising: list[Instruction] = []
        for function in module.definitions():
            for each in function.instructions():
                self._add(each, function.arguments[:1])

    def _add(self, each: Instruction, result: Sequence[Value]) -> None:
        def slot(address: Value) -> Value:
            base = base_of(address)
            is_local = isinstance(base, Instruction) and base.opcode == "alloca"
            return base if is_local or base in result else _MEMORY

        if callee := defined_callee(each):
            for given, parameter in zip(each.operands, callee.arguments, strict=False):
                if _is_integer(given):
                    self._onward[given].append(parameter)
                elif given is each.operands[0] and given.type.is_pointer:  # for the result
                    self._onward[parameter].append(slot(given))
        elif each.opcode == "store" and _is_integer(each.operands[0]):
            self._onward[each.operands[0]].append(slot(each.operands[1]))
        elif each.opcode == "load" and _is_integer(each):
            self._onward[slot(each.operands[0])].append(each)
        elif not each.calls(HASH):
            is_carrier = each.opcode in _CARRIERS and _is_integer(each)
            for operand in each.operands:
                (self._onward if is_carrier else self._other_users)[operand].append(each)
            if "nsw" in each.flags and each.type is I64 and each.opcode in INTEGER_ARITHMETIC:
                self._promising.append(each)

    def roots(self) -> list[Instruction]:
        """The promising steps that have a huge constant, many factors, or feed on their product."""
        bits: dict[Value, int] = {}
        found: dict[Value, None] = {}
        for each in postorder(list[Value](self._promising), _factors):
            sizes = [bits[operand] for operand in _factors(each)]
            number = int_of(each)
            least = _BITS_OF_FACTOR if number is None else number.bit_length()
            bits[each] = sum(sizes) if operands_if(each, "mul") else max(sizes, default=least)
        for each in self._promising:
            if _has_constant(each, _HUGE) or (each.opcode == "mul" and bits[each] >= _BITS_OF_HASH):
                found[each] = None
        for cycle in strong_components(list[Value](self._promising), self._onward.__getitem__):
            products = [each for each in cycle if operands_if(each, "mul")]
            if len(cycle) > 1 and (products or any(operands_if(each, "shl") for each in cycle)):
                found |= dict.fromkeys(products or cycle)
        return [each for each in self._promising if each in found and not self._is_index(each)]

    def made_from(self, roots: Iterable[Value], opcodes: frozenset[str] = _CARRIERS) -> set[Value]:
        """With the roots, and not by way of memory."""
        return set(postorder(roots, lambda value: self._by_value(value, opcodes)))

    def _is_index(self, root: Instruction) -> bool:
        """Whether it is part of an address as it stands, which would miss if it overflowed."""
        users = (u for each in self.made_from([root], _AFFINE) for u in self._other_users[each])
        return any(each.opcode in ("getelementptr", "inttoptr") for each in users)

    def has_sign_read(self, root: Instruction) -> bool:
        """Whether its top bits reach more than arithmetic modulo 2**64, and memory."""

        def unmasked(value: Value) -> list[Value]:
            return [each for each in self._onward[value] if not _masks(each)]

        return any(
            self._other_users[each] or operands_if(each, *_CARRIERS - _MODULAR)
            for each in postorder(list[Value]([root]), unmasked)
        )

    def _by_value(self, value: Value, opcodes: frozenset[str]) -> list[Value]:
        return [
            each
            for each in self._onward[value]
            if each is not _MEMORY
            and not (isinstance(each, Instruction) and each.opcode in _CARRIERS - opcodes)
        ]


def mark_hashes(module: Module) -> None:
    """Only in the user's code. Numba's `**`, for one, overflows a square that it then drops."""
    flow = IntegerFlow(module)
    numbas = {b for fn in module.definitions() if fn.name.startswith(_NUMBAS) for b in fn.blocks}
    roots = [each for each in flow.roots() if "dbg" in each.metadata and each.block not in numbas]
    large = {each: None for each in roots if each.opcode == "mul" and _has_constant(each, _LARGE)}
    unreduced = flow.made_from(large, _AFFINE | {"xor"})
    later = [each for each in large if not unreduced.isdisjoint(each.operands)]
    chained = set(postorder(list[Value](later), _factors))
    for each in (root for root in roots if flow.has_sign_read(root)):
        # A chain is all but sure to overflow, and a further use would change how LLVM folds it.
        operands = [i64(_HUGE)] * 2 if each in large and each in chained else each.operands
        mark = module.declare(HASH + each.opcode, VOID, (I64, I64), _ATTRIBUTES)
        Builder.before(each, each.metadata).call(mark, operands)


def _is_integer(value: Value) -> bool:
    """Or a tuple of numbers. An array's shape is none of a hash's business."""
    kind = value.type
    return kind.bits > 1 if kind.is_int else kind.is_aggregate and "ptr" not in kind.text


def _has_constant(step: Instruction, least: int) -> bool:
    return any(abs(int_of(each) or 0) >= least for each in step.operands)


def _factors(value: Value) -> list[Value]:
    return operands_if(value, "mul", "add", "sub", "xor")


def _masks(value: Value) -> bool:
    masks = (int_of(each) for each in operands_if(value, "and"))
    return bool(operands_if(value, "trunc")) or any(m is not None and 0 <= m < 2**62 for m in masks)
