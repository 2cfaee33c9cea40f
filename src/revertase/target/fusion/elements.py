"""Operations on one element of an array, typed and lowered as in Numba's own kernels."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numba import types
from numba.core.imputils import force_error_model
from numba.core.typing import npydecl
from numba.np import npyimpl

from revertase.host.aliases import Builder, IRValue, NumbaType, TargetContext

Compute = Callable[..., IRValue]  # emits one element, from one of each operand
Operator = Any  # a function of `operator`, or a ufunc

# Costs are in additions. A read counts twice, since it has an adjoint to add to memory.
READ, DIVISION, CALL = 2, 4, 20

_DIVISIONS = (operator.truediv, np.true_divide, np.sqrt, np.reciprocal)
_POWERS = (operator.pow, operator.ipow, np.power, np.float_power)
_ARITHMETIC = (
    *(operator.add, operator.sub, operator.mul, operator.neg, operator.pos),
    *(np.add, np.subtract, np.multiply, np.negative, np.square, np.conjugate),
    *(operator.iadd, operator.isub, operator.imul),
)
_CHEAP = (
    *_ARITHMETIC,
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
    *(operator.and_, operator.or_, operator.xor, operator.invert),
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.logical_and, np.logical_or, np.logical_not, np.isnan, np.isfinite),
    *(np.absolute, np.fabs, np.minimum, np.maximum),
)


def cost_of(function: Operator, last: object = None) -> int:
    """`last` is the last operand, if that is a constant."""
    if function in _CHEAP or _is_product(function, last):
        return 1
    return DIVISION if function in _DIVISIONS else CALL


def may_raise(function: Operator, operands: Sequence[NumbaType], last: object = None) -> bool:
    """Complex functions and integer powers divide as Python does, even inside an array."""
    if any(isinstance(each, types.Complex) for each in operands):
        return function not in _CHEAP
    is_integer = not isinstance(operands[-1], types.Float)
    return function in _POWERS and is_integer and not _is_product(function, last)


def _is_product(function: Operator, last: object) -> bool:
    return function is operator.pow and type(last) is int and 0 <= last <= 64


def constant_type(context: TargetContext, value: object) -> NumbaType:
    return types.maybe_literal(value) or context.typing_context.resolve_value_type(value)


def result_type(
    context: TargetContext, function: Operator, operands: Sequence[NumbaType]
) -> NumbaType:
    return _resolve(context, function, operands)[1].return_type


def scalar_operation(
    context: TargetContext,
    builder: Builder,
    function: Operator,
    operands: Sequence[NumbaType],
    last: object = None,
) -> Compute:
    """An array expression follows the rules of scalars, so `int8 + int8` is an `int64`."""
    callee, signature = _resolve(context, function, operands)

    def compute(*values: IRValue) -> IRValue:
        with force_error_model(context, "numpy"):
            triples = zip(values, operands, signature.args, strict=True)
            given = [context.cast(builder, *each) for each in triples]
            is_real = isinstance(real := signature.args[0], types.Float)
            if is_real and real == signature.return_type and _is_product(function, last):
                return _power(builder, given[0], cast(int, last))
            return context.get_function(callee, signature)(builder, given)

    return compute


def _resolve(context: TargetContext, function: Operator, operands: Sequence[NumbaType]) -> Any:
    callee = context.typing_context.resolve_value_type(function)
    return callee, context.typing_context.resolve_function_type(callee, tuple(operands), {})


def _power(builder: Builder, base: IRValue, exponent: int) -> IRValue:
    """The products that Numba's loop makes, in its order."""
    result = base.type(1)
    for bit in reversed(f"{exponent:b}"):
        result = builder.fmul(result, base) if bit == "1" else result
        base = builder.fmul(base, base)
    return result


def update_operation(
    context: TargetContext, builder: Builder, function: Operator, old: NumbaType, given: NumbaType
) -> Compute:
    """An operator in place follows the rules of its ufunc."""
    ufunc = getattr(np, npydecl.NumpyRulesInplaceArrayOperator._op_map[function])
    signature = npyimpl._ufunc_loop_sig([old], [old, given])
    compute: Compute = npyimpl._ufunc_db_function(ufunc)(context, builder, signature).generate
    return compute
