"""Instructions that touch no memory, for a whole group."""

from collections.abc import Container, Mapping

from revertase_passes.ir import intrinsics
from revertase_passes.ir.intrinsics import PURE, mangle
from revertase_passes.ir.types import I8, I64, PTR, Type, array, vector
from revertase_passes.ir.values import Instruction, Value, constant, i64, int_of
from revertase_passes.lowering.expand import expand_guard
from revertase_passes.lowering.vector_math import is_exact
from revertase_passes.request import Request, VectorFunction
from revertase_passes.vectors.exact_math import exact_version, has_exact_version
from revertase_passes.vectors.forms import Forms, VectorBuilder, has_vectors
from revertase_passes.vectors.storage import Storage

# LLVM's intrinsics that give the same bits for vectors, and whose operands all have one type.
_ELEMENTWISE = frozenset(
    {"sqrt", "fabs", "fma", "fmuladd", "copysign", "minnum", "maxnum", "minimum", "maximum"}
    | {"floor", "ceil", "trunc", "rint", "nearbyint", "round", "roundeven"}
    | {"smin", "smax", "umin", "umax", "usub.sat"}
)
_DIVISIONS = ("sdiv", "udiv", "srem", "urem")

VectorMath = Mapping[str, tuple[VectorFunction, ...]]


def _intrinsic_name(call: Instruction) -> str:
    name = call.callee_name or ""
    return name.removeprefix("llvm.").rpartition(".")[0] if name.startswith("llvm.") else ""


def library_version(call: Instruction, offered: VectorMath, width: int) -> VectorFunction | None:
    """The widest vector function that this call may use."""
    versions = () if is_exact(call) else offered.get(call.callee_name or "", ())
    return max((v for v in versions if v.lanes <= width), key=lambda v: v.lanes, default=None)


def is_one_instruction(each: Instruction) -> bool:
    """Whether the same operation on vectors does it for all elements."""
    if not all(has_vectors(value.type) for value in (each, *each.operands)):
        return False
    if intrinsics.guard_of(each) or each.calls(intrinsics.TAPE_TABLE):
        return True
    if each.opcode in _DIVISIONS:
        return int_of(each.operands[1]) not in (None, 0, -1)
    return each.opcode != "call" or _intrinsic_name(each) in _ELEMENTWISE


class Arithmetic:
    def __init__(
        self,
        builder: VectorBuilder,
        forms: Forms,
        varying: Container[Value],
        storage: Storage,
        request: Request,
    ) -> None:
        self._builder, self._forms, self._varying = builder, forms, varying
        self._storage, self._request = storage, request

    def widen(self, each: Instruction) -> None:
        builder, forms = self._builder, self._forms
        if each not in self._varying:
            forms.scalars[each] = self._copy(
                each, each.type, list(map(forms.scalar, each.operands))
            )
            return
        if version := library_version(each, self._request.vector_math, builder.width):
            forms.vectors[each] = self._library_call(each, version)
            return
        if has_exact_version(each, self._request):
            exact = exact_version(builder.module, each, self._request, builder.width)
            forms.vectors[each] = builder.call(exact, [self._ones_elsewhere(each.operands[0])])
            return
        if guard := intrinsics.guard_of(each):
            operands = map(forms.vector, each.operands)
            forms.vectors[each] = expand_guard(builder.module, builder, guard, *operands)
            return
        if is_whole := is_one_instruction(each):
            forms.vectors[each] = self._vector(each)
        # An index is wanted in both forms. Whichever is not used is deleted.
        is_index = not any(v.type.is_float for v in (each, *each.operands))
        if not is_whole or (is_index and all(map(forms.is_scalar, each.operands))):
            may_fail = not is_whole and (each.opcode in _DIVISIONS or each.type.is_float)
            columns = [self._harmless(v) if may_fail else forms.elements(v) for v in each.operands]
            rows = zip(*columns, strict=True)
            forms.lists[each] = [self._copy(each, each.type, list(row)) for row in rows]

    def _harmless(self, value: Value) -> list[Value]:
        """Its elements, with ones for those that are switched off, which might trap or be slow."""
        builder = self._builder
        if not (builder.mask and value in self._varying and has_vectors(value.type)):
            return list(self._forms.elements(value))
        whole = self._ones_elsewhere(value)
        return [builder.at(whole, index) for index in range(builder.width)]

    def _ones_elsewhere(self, value: Value) -> Value:
        whole = self._forms.vector(value)
        return self._builder.if_running(whole, constant(whole.type, 1))

    def _vector(self, each: Instruction) -> Value:
        """An index into a structure must stay a scalar, and a uniform condition may."""
        builder, forms, type = self._builder, self._forms, self._builder.wide(each.type)
        kept = {"select": each.operands[:1], "getelementptr": each.operands}.get(each.opcode, ())
        operands = [
            forms.scalar(v) if at < len(kept) and v not in self._varying else forms.vector(v)
            for at, v in enumerate(each.operands)
        ]
        if each.calls(intrinsics.TAPE_TABLE):
            return self._moved(type, operands[0], self._scaled(each, operands[1], 1))
        if each.opcode == "call":
            return builder.intrinsic(f"{_intrinsic_name(each)}.{mangle(type)}", type, operands)
        return self._copy(each, type, operands)

    def _copy(self, each: Instruction, type: Type, operands: list[Value]) -> Value:
        """An offset into an interleaved block is multiplied by the width; an address, divided."""
        builder, copy = self._builder, each.copy()
        copy.type, copy.operands = type, operands
        if not (operands and self._storage.is_interleaved(each.operands[0])):
            return builder.emit(copy)
        if each.opcode == "getelementptr":
            address, inner = operands[0], array(each.element, 0)
            for index in operands[1:]:
                size = 1
                if inner.kind == "struct":
                    inner, offset = inner.member(int_of(index) or 0)
                    index = i64(offset)
                else:
                    inner, size = inner.elements[0], inner.elements[0].size
                is_wide = "vector" in (address.type.kind, index.type.kind)
                address = self._moved(
                    type if is_wide else PTR, address, self._scaled(each, index, size)
                )
            return address
        if each.calls(intrinsics.TAPE_TABLE):
            copy.operands[1] = self._scaled(each, operands[1], 1)
        builder.emit(copy)
        if each.opcode == "ptrtoint":
            return builder.binary("udiv", copy, constant(type, builder.width))
        return copy

    def _scaled(self, each: Instruction, index: Value, size: int) -> Value:
        """The distance in bytes that `index` moves the first operand of `each`."""
        builder = self._builder
        type = builder.wide(I64) if index.type.kind == "vector" else I64
        size *= builder.width if self._storage.is_interleaved(each.operands[0]) else 1
        return builder.mul(builder.cast("sext", index, type), constant(type, size))

    def _moved(self, type: Type, base: Value, distance: Value) -> Value:
        return self._builder.emit(Instruction("getelementptr", type, (base, distance), element=I8))

    def _library_call(self, call: Instruction, version: VectorFunction) -> Value:
        builder, count = self._builder, version.lanes
        type, operands = vector(call.type, count), list(map(self._ones_elsewhere, call.operands))
        function = builder.module.declare(version.symbol, type, [type] * len(operands), PURE)
        columns = [builder.parts(each, count) for each in operands]
        parts: list[Value] = [builder.call(function, row) for row in zip(*columns, strict=True)]
        while len(parts) > 1:
            count *= 2
            parts = [
                builder.shuffled(a, b, range(count))
                for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return parts[0]
