"""The derivatives of the steps, with the signatures that `CustomRule` describes.

They only hand the shadows to the runtime, whose log has all else that the reverse sweep needs.
"""

from dataclasses import replace

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils

from revertase.derivatives.linalg.primitives import define
from revertase.derivatives.mpi.primitives import (
    ANSWER,
    POINTER,
    QUERIES,
    SOURCE,
    STATUS,
    STEPS,
    TARGET,
    WITH_FLOATS,
    WORD,
)
from revertase.derivatives.mpi.state import with_state
from revertase.derivatives.rules.providers import PROVIDERS, Provider
from revertase.host.abi import FIRST_PARAMETER
from revertase.host.aliases import Builder, IRModule, IRType, IRValue
from revertase.host.emission import call_external
from revertase.runtime.mpi.actions import POINTERS, Action, Order, lanes_symbol
from revertase.runtime.mpi.install import install_mpi_runtime
from revertase_passes.ir.intrinsics import TAPE_ALLOC
from revertase_passes.marks.messages import IS_JOINED
from revertase_passes.request import OUT_OF_MEMORY, CustomRule, External, Mode, Request, Role

_POINTERS = [POINTER] * (FIRST_PARAMETER + POINTERS)
_PARAMETERS = [*_POINTERS, *[WORD] * (len(Order._fields) - POINTERS)]


def _with_derivatives(request: Request) -> Request:
    install_mpi_runtime(0)
    request = replace(request, externals={**request.externals, **QUERIES})
    if f"@{IS_JOINED}" not in request.ir:
        return request
    request, is_joined = with_state(request)
    if not is_joined:
        return request
    install_mpi_runtime(request.width)
    module, externals = llvm.parse_assembly(request.ir), dict(request.externals)
    adaptors = ir.Module()
    adaptors.triple, adaptors.data_layout = module.triple, module.data_layout
    for symbol in [each.name for each in module.functions if each.name in STEPS]:
        llvm.add_symbol(symbol, llvm.address_of_symbol(lanes_symbol(0)))
        externals[symbol] = external = STEPS[symbol]
        if symbol in WITH_FLOATS:
            assert external.rule is not None
            name = f"{symbol}.{request.name}"
            emit = _tangent if request.mode is Mode.FORWARD else _adjoint
            emit(adaptors, name, symbol, request.width)
            rule = replace(external.rule, derivative=name, refusal=None)
            externals[symbol] = replace(external, rule=rule)
    shadows = range(len(_PARAMETERS), len(_PARAMETERS) + 2 * request.width)
    lanes = CustomRule("numba_mpi", reads=(SOURCE, *shadows))
    externals[lanes_symbol(request.width)] = External(
        Role.CUSTOM, writes=(TARGET, ANSWER, *shadows), rule=lanes
    )
    module.link_in(llvm.parse_assembly(str(adaptors)))
    return replace(request, ir=str(module), externals=externals)


def _begin(
    module: IRModule, name: str, width: int, *last: IRType
) -> tuple[Builder, list[IRValue], list[IRValue]]:
    """A builder, the step's operands, and each lane's shadows of its source and target."""
    builder, values = define(module, name, [*_PARAMETERS, *_POINTERS * width, *last])
    starts = (len(_PARAMETERS) + lane * len(_POINTERS) for lane in range(width))
    shadows = [values[start + at] for start in starts for at in (SOURCE, TARGET)]
    return builder, values[: len(_PARAMETERS)], shadows


def _tangent(module: IRModule, name: str, symbol: str, width: int) -> None:
    builder, operands, shadows = _begin(module, name, width)
    builder.ret(call_external(builder, lanes_symbol(width), STATUS, *operands, *shadows))


def _adjoint(module: IRModule, name: str, symbol: str, width: int) -> None:
    builder, operands, shadows = _begin(module, name, width, POINTER, POINTER.as_pointer())
    (tape, record_out), fields = builder.function.args[-2:], [*shadows]
    fields.append(Order._make(operands[FIRST_PARAMETER:]).number)
    record_type = ir.LiteralStructType([each.type for each in fields]).as_pointer()
    record = call_external(builder, TAPE_ALLOC, POINTER, tape, WORD(8 * len(fields)))
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, record)):
        builder.ret(STATUS(OUT_OF_MEMORY))
    for at, value in enumerate(fields):
        field = cgutils.gep_inbounds(builder, builder.bitcast(record, record_type), 0, at)
        builder.store(value, field)
    builder.store(record, record_out)
    builder.ret(call_external(builder, symbol, STATUS, *operands))

    builder, (record, _) = define(module, f"{name}.reverse", [record_type, POINTER])
    with builder.if_then(cgutils.is_null(builder, record)):
        builder.ret(STATUS(0))
    *shadows, index = (
        builder.load(cgutils.gep_inbounds(builder, record, 0, at)) for at in range(len(fields))
    )
    answer = builder.bitcast(cgutils.alloca_once(builder, WORD), POINTER)
    order = Order(*(each(None) for each in _PARAMETERS[FIRST_PARAMETER:]))
    order = order._replace(answer=answer, action=WORD(int(Action.REVERSE)), number=index)
    given = POINTER(None), POINTER(None), *order, *shadows
    builder.ret(call_external(builder, lanes_symbol(width), STATUS, *given))


PROVIDERS.append(Provider({**STEPS, **QUERIES}, _with_derivatives))
