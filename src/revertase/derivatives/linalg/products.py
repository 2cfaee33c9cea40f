"""`dot`, `@`, `vdot` and the Euclidean norm, on the primitives, with Numba's values and errors."""

import operator

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np import linalg
from numba.np.arrayobj import array_copy

from revertase.derivatives.linalg import runtime
from revertase.derivatives.linalg.primitives import BIT, BYTE, WORD, Action, Kind, call_primitive
from revertase.derivatives.linalg.ties import is_operand, private_overload
from revertase.errors import NotDifferentiableError
from revertase.host.aliases import IRValue, Jitted, NumbaType
from revertase.host.array_checks import address_range, ranges_meet
from revertase.host.emission import call_external
from revertase.memory import Array
from revertase.runtime.intrinsics import Call, Implementation, emitted

_LARGEST = 2**31 - 1
_TOO_LARGE = "array size too large to fit in C int"
_OVERLAP = (
    "the output of `np.dot(a, b, out)` overlaps an operand, and BLAS leaves such a product "
    "undefined.\n  Fix: write `out[:] = np.dot(a, b)`. [linalg-input]"
)
_FORMS = {
    (1, 1): ("vector * vector", Action.SET),
    (2, 1): ("matrix * vector", Action.SET_MATRIX_VECTOR),
    (1, 2): ("vector * matrix", Action.SET_VECTOR_MATRIX),
    (2, 2): ("matrix * matrix", Action.SET),
}


def _are_operands(*given: NumbaType) -> bool:
    return all(is_operand(each, 1, 2) and each.dtype == given[0].dtype for each in given)


@private_overload(operator.matmul)
@private_overload(np.dot)
def _dot(a: NumbaType, b: NumbaType) -> Implementation:
    if not _are_operands(a, b):
        return None
    mismatch = f"incompatible array sizes for np.dot(a, b) ({_FORMS[a.ndim, b.ndim][0]})"

    def of_vectors(a: Array, b: Array) -> Jitted:
        if a.shape[0] != b.shape[0]:
            raise ValueError(mismatch)
        return _multiply(_contiguous(a), _contiguous(b), None)

    def of_reals(a: Array, b: Array) -> Jitted:
        """The value is that of BLAS. The slopes are those of a loop, which takes no calls."""
        if a.shape[0] != b.shape[0]:
            raise ValueError(mismatch)
        model = a.dtype.type(0)
        for i in range(len(a)):
            model += a[i] * b[i]
        return _with_slope(_multiply(_contiguous(a), _contiguous(b), None), model)

    def of_arrays(a: Array, b: Array) -> Jitted:
        if a.shape[-1] != b.shape[0] and a.shape[-1] != 0:  # Numba does not check an empty sum
            raise ValueError(mismatch)
        out = np.empty(a.shape[:-1] + b.shape[1:], a.dtype)
        _multiply(_contiguous(a), _contiguous(b), out)
        return out

    if a.ndim == b.ndim == 1:
        return of_reals if isinstance(a.dtype, types.Float) else of_vectors
    return of_arrays


@private_overload(np.dot)
def _dot_into(a: NumbaType, b: NumbaType, out: NumbaType) -> Implementation:
    if not _are_operands(a, b, out) or out.ndim != a.ndim + b.ndim - 2:
        return None
    if not out.mutable or (out.ndim, out.layout) == (2, "F"):
        return None
    form = _FORMS[a.ndim, b.ndim][0]
    mismatch = f"incompatible array sizes for np.dot(a, b) ({form})"
    misfit = f"incompatible output array size for np.dot(a, b, out) ({form})"

    def implementation(a: Array, b: Array, out: Array) -> Jitted:
        if a.shape[-1] != b.shape[0]:
            raise ValueError(mismatch)
        if out.shape != a.shape[:-1] + b.shape[1:]:
            raise ValueError(misfit)
        # As in Numba, an `out` that may be strided is left as it was, and its copy is returned.
        left, right, result = _contiguous(a), _contiguous(b), _contiguous(out)
        if _overlap(left, result) | _overlap(right, result):
            raise NotDifferentiableError(_OVERLAP)
        _multiply(left, right, result)
        return result

    return implementation


@private_overload(np.vdot)
def _vdot(left: NumbaType, right: NumbaType) -> Implementation:
    if not _are_operands(left, right) or left.ndim + right.ndim != 2:
        return None
    if isinstance(left.dtype, types.Complex):
        return lambda left, right: np.dot(np.conj(left), right)
    return lambda left, right: np.dot(left, right)


@private_overload(linalg._oneD_norm_2)
def _euclidean_norm(a: NumbaType) -> Implementation:
    return (lambda a: _norm(_contiguous(a))) if is_operand(a, 1) else None


def _installed(dtype: NumbaType) -> Kind:
    kind = Kind(linalg.get_blas_kind(dtype))
    runtime.install_for(kind.letter)
    return kind


@emitted(lambda a: (types.Array(a.dtype, a.ndim, "C") if a.layout == "A" else a)(a))
def _contiguous(call: Call) -> IRValue:
    """An array, or its contiguous copy. It compiles `copy` only for the types that need it."""
    if call.signature.args[0].layout == "A":
        return array_copy(*call)
    call.context.nrt.incref(call.builder, call.signature.args[0], call.operands[0])
    return call.operands[0]


@emitted(lambda value, model: value(value, model))
def _with_slope(call: Call) -> IRValue:
    real = call.operands[0].type
    name, pure = f"revertase.with_slope.{real.intrinsic_name}", ("readnone", "nounwind")
    return call_external(call.builder, name, real, *call.operands, attributes=pure)


@emitted(lambda first, second: types.boolean(first, second))
def _overlap(call: Call) -> IRValue:
    """Whether two contiguous arrays overlap."""
    ranges = (address_range(call.builder, call.array(i), "C") for i in range(2))
    return ranges_meet(call.builder, *ranges)


@emitted(lambda a, b, out: (a.dtype if out == types.none else types.none)(a, b, out))
def _multiply(call: Call) -> IRValue:
    """The product of contiguous arrays whose shapes fit: in `out`, or returned if that is None."""
    context, builder, (a, b, out) = call.context, call.builder, call.signature.args
    kind, is_scalar = _installed(a.dtype), out == types.none
    left, right = call.array(0), call.array(1)
    m, k = [WORD(1), *cgutils.unpack_tuple(builder, left.shape)][-2:]
    n = [*cgutils.unpack_tuple(builder, right.shape), WORD(1)][1]
    largest = builder.or_(builder.or_(m, n), k)
    with cgutils.if_unlikely(builder, builder.icmp_signed(">", largest, WORD(_LARGEST))):
        context.call_conv.return_user_exc(builder, OverflowError, (_TOO_LARGE,))
    if is_scalar:
        target = cgutils.alloca_once(builder, context.get_value_type(a.dtype))
    else:
        target = call.array(2).data
    x, y, z = (builder.bitcast(each, kind.data) for each in (left.data, right.data, target))
    x_is_transposed, y_is_transposed = BIT(a.layout == "F"), BIT(b.layout == "F")
    action = BYTE(int(_FORMS[a.ndim, b.ndim][1]))
    operands = m, n, k, x, x_is_transposed, y, y_is_transposed, z, action
    call_primitive(builder, kind.product, *operands)
    return builder.load(target) if is_scalar else context.get_dummy_value()


@emitted(lambda vector: getattr(vector.dtype, "underlying_float", vector.dtype)(vector))
def _norm(call: Call) -> IRValue:
    builder, kind, array = call.builder, _installed(call.signature.args[0].dtype), call.array(0)
    out = cgutils.alloca_once(builder, kind.real)
    data = builder.bitcast(array.data, kind.data)
    call_primitive(builder, kind.norm, array.nitems, data, out)
    return builder.load(out)
