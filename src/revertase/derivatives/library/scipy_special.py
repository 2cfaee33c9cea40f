"""What the private target calls in place of an address in SciPy: a function of the same type.

It calls SciPy by a symbol, which the passes have a rule for and which means the same in every
process. A pointer to it has the type of the pointer that it replaces, so it can go wherever that
could, and a call becomes direct once LLVM has folded the constant.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cpu
from numba.core.funcdesc import FunctionDescriptor
from numba.core.typing import ctypes_utils

from revertase.derivatives.library.slopes import (
    declare_pure,
    emit_constant,
    emit_refusal,
    emit_with_slope,
)
from revertase.derivatives.rules.rule import RULES
from revertase.host.aliases import (
    Builder,
    Dispatcher,
    IRFunction,
    IRModule,
    IRType,
    IRValue,
    NumbaType,
    Signature,
    TargetContext,
)
from revertase.host.emission import is_real
from revertase.target.foreign import scipy_export
from revertase.target.substitutes import identity_at, substitute_lowering
from revertase_passes.rules import special

if TYPE_CHECKING:
    from revertase.host.scipy_exports import Export

_NO_RULE = (
    "revertase has no rule for it\n  Fix: give its pointer one with revertase.define_jvp, or call "
    "revertase.inactive on that if its result is meant to be constant [special-function]"
)
_PARAMETER = (
    "argument {} is a parameter that has no ready-made derivative\n  Fix: pass it through "
    "revertase.stop_gradient, or give the pointer a rule with define_jvp [special-function]"
)
_MISDECLARED = (
    "its pointer is declared with other types than `{}` has, which is `{}`\n  Fix: declare those, "
    "or take the address of the version that has yours [special-function]"
)


def _pointer(
    context: TargetContext, builder: Builder, numba_type: NumbaType, function: object
) -> IRValue:
    """A ctypes or cffi function."""
    shape = context.get_function_pointer_type(numba_type).pointee
    found = _recognised(builder.module, numba_type.get_pointer(function), shape)
    return found or cpu.CPUContext.get_constant_generic(context, builder, numba_type, function)


def _symbol(
    context: TargetContext, module: IRModule, description: FunctionDescriptor
) -> IRFunction:
    """A `types.ExternalFunction`."""
    address = llvm.address_of_symbol(description.mangled_name)
    found = _recognised(module, address, context.get_external_function_type(description))
    return found or cpu.CPUContext.declare_external_function(context, module, description)


def caller_of(function: object) -> Dispatcher:
    """For a `WrapperAddressProtocol` of SciPy's or with a rule, an equivalent dispatcher."""
    if not isinstance(function, types.WrapperAddressProtocol):
        return None
    address = function.__wrapper_address__()
    is_known = scipy_export(address) or identity_at(address) in RULES
    return _caller(address, function.signature()) if is_known else None


@functools.cache
def _caller(address: int, signature: Signature) -> Dispatcher:
    c_types = map(ctypes_utils.to_ctypes, (signature.return_type, *signature.args))
    names = ", ".join(f"x{i}" for i in range(len(signature.args)))
    namespace = {"__name__": __name__, "pointer": ctypes.CFUNCTYPE(*c_types)(address)}
    return numba.njit(eval(f"lambda {names}: pointer({names})", namespace))


def _recognised(module: IRModule, address: int | None, shape: IRType) -> IRFunction:
    """A user's rule reaches a pointer by its name. Where it cannot, ours must not stand in."""
    export = scipy_export(address)
    if export is None or "*" in export.declaration or identity_at(export.address) in RULES:
        return None
    return stand_in(module, export, shape)


def stand_in(module: IRModule, export: Export, shape: IRType) -> IRFunction:
    from revertase.host import scipy_exports  # SciPy is slow to import

    name = f"call.{export.key} as {shape}"
    if name not in module.globals:
        scipy_exports.install()
        function = ir.Function(module, shape, name)
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        if _fits(shape, export.shape):
            of_doubles = scipy_exports.OF_DOUBLES.get(export.name)
            result = _emit_call(builder, export, of_doubles, function.args)
        else:
            result = _emit_misdeclared(builder, export, function)
        builder.ret_void() if isinstance(result.type, ir.VoidType) else builder.ret(result)
    return module.globals[name]


def _fits(declared: IRType, true: IRType) -> bool:
    """Most people leave out Cython's `skip_dispatch`, which these functions never read."""
    if true is None or len(true.args) - len(declared.args) not in (0, 1):
        return False
    pairs = [(declared.return_type, true.return_type), *zip(declared.args, true.args, strict=False)]
    return all(a == b or (_is_integer(a) and _is_integer(b)) for a, b in pairs)


def _emit_call(
    builder: Builder, export: Export, of_doubles: Export | None, given: Sequence[IRValue]
) -> IRValue:
    """The value is that of the version that was asked for, and the slope that for doubles."""
    llvm_types, rule = export.shape.args[:-1], special.FUNCTIONS.get(export.name)
    operands = [_convert(builder, *pair) for pair in zip(given, llvm_types, strict=False)]
    if rule is None or of_doubles is None:
        return _call(builder, export, [_refused(builder, x, export, _NO_RULE) for x in operands])
    for position, linear_map in enumerate(rule.maps):
        if linear_map is special.parameter:
            cause = _PARAMETER.format(position + 1)
            operands[position] = _refused(builder, operands[position], export, cause)
    if export == of_doubles:
        return _call(builder, export, operands)
    constants = [x if _is_integer(x.type) else emit_constant(builder, x) for x in operands]
    value = _call(builder, export, constants)
    model = _call(builder, of_doubles, [_convert(builder, x, ir.DoubleType()) for x in operands])
    return emit_with_slope(builder, value, _convert(builder, model, value.type))


def _emit_misdeclared(builder: Builder, export: Export, function: IRFunction) -> IRValue:
    """The same call as Numba would make, by a symbol that has no rule and is never cached."""
    symbol = f"{export.key} as {function.ftype}"
    llvm.add_symbol(symbol, export.address)
    cause = _MISDECLARED.format(export.key, export.declaration)
    operands = [_refused(builder, x, export, cause) for x in function.args]
    return builder.call(declare_pure(builder.module, function.ftype, symbol), operands)


def _call(builder: Builder, export: Export, operands: Sequence[IRValue]) -> IRValue:
    callee = declare_pure(builder.module, export.shape, export.symbol)
    return builder.call(callee, [*operands, export.shape.args[-1](0)])


def _refused(builder: Builder, x: IRValue, export: Export, cause: str) -> IRValue:
    if not is_real(x.type):
        return x
    return emit_refusal(builder, x, f"the call to `scipy.special.{export.name}`", cause)


def _convert(builder: Builder, value: IRValue, llvm_type: IRType) -> IRValue:
    if value.type == llvm_type:
        return value
    if _is_integer(value.type):
        return (builder.sext if _is_integer(llvm_type) else builder.sitofp)(value, llvm_type)
    resize = builder.fpext if isinstance(llvm_type, ir.DoubleType) else builder.fptrunc
    return resize(value, llvm_type)


def _is_integer(llvm_type: IRType) -> bool:
    return isinstance(llvm_type, ir.IntType)


substitute_lowering("pointer", lambda _: _pointer)
substitute_lowering("symbol", lambda _: _symbol)
