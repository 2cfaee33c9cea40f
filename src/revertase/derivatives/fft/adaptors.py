"""The one primitive behind every transform, and its derivatives, which call only it again.

    apply(status, _, plan, plan_words, is_transposed, source, source_reals, target, target_reals)

It is linear, so a tangent is the same call on the shadows, an adjoint is the transposed call, and
only the plan goes on the tape. `runtime.fourier` has its body.
"""

from dataclasses import replace
from typing import NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils

from revertase.derivatives.linalg.adaptors import TAPE, Mark, begin, if_present, marking_for
from revertase.derivatives.linalg.primitives import POINTER, STATUS, WORD, Kind, call_primitive
from revertase.derivatives.rules.providers import PROVIDERS, Provider
from revertase.host.aliases import Builder, IRModule, IRType, IRValue
from revertase.host.emission import add_to_shadow, call_external
from revertase.runtime.fourier import APPLY, SHAPE
from revertase_passes.request import (
    NO_SHADOW_MEMORY,
    CustomRule,
    External,
    Mode,
    Region,
    Request,
    Role,
)

_KINDS = {APPLY[str(kind.real)]: kind for kind in (Kind("s"), Kind("d"))}
_SOURCE, _TARGET = 5, 7  # among the parameters, each followed by its count
_ON_INTEGERS = "good_size", "prev_good_size", "get_default_workers", "parse_norm", "check_device"


class Application(NamedTuple):
    plan: IRValue
    plan_words: IRValue
    is_transposed: IRValue
    source: IRValue
    source_reals: IRValue
    target: IRValue
    target_reals: IRValue

    def emit(self, builder: Builder, status: IRValue) -> None:
        """`status` is the address for rocket-fft's own."""
        symbol = APPLY[str(self.source.type.pointee)]
        failure = call_external(builder, symbol, STATUS, status, POINTER(None), *self)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, failure)):
            builder.ret(failure)


def _parameters(kind: Kind) -> list[IRType]:
    return [POINTER, POINTER, WORD.as_pointer(), WORD, WORD, kind.data, WORD, kind.data, WORD]


def _external(kind: Kind) -> External:
    size = 4 if isinstance(kind.real, ir.FloatType) else 8
    rule = CustomRule(
        "the FFT",
        result=(Region("status"),),
        reads=(_SOURCE,),
        updates=((_TARGET, str(kind.real)),),
        refusal="an FFT has no derivative in this context [internal-error]",
        is_linear=True,
        is_smooth=True,
        extents=tuple((each, each + 1, size) for each in (_SOURCE, _TARGET)),
    )
    return External(Role.CUSTOM, rule=rule)


_EXTERNALS = {
    **{symbol: _external(kind) for symbol, kind in _KINDS.items()},
    **{f"rf_{name}": External(Role.INERT) for name in _ON_INTEGERS},
    SHAPE: External(Role.INERT, writes=(0,)),
}


def _with_derivatives(request: Request) -> Request:
    module, externals = llvm.parse_assembly(request.ir), dict(request.externals)
    declared = {function.name for function in module.functions if function.is_declaration}
    adaptors = ir.Module()
    adaptors.triple, adaptors.data_layout = module.triple, module.data_layout
    emit = _tangent if request.mode is Mode.FORWARD else _adjoint
    for symbol in filter(declared.__contains__, _EXTERNALS):
        external = externals[symbol] = _EXTERNALS[symbol]
        if external.rule:
            name = f"{symbol}.{request.name}"  # the module may hold those of a lower order
            emit(adaptors, name, _KINDS[symbol], request.width, marking_for(request))
            rule = replace(external.rule, derivative=name, refusal=None)
            externals[symbol] = replace(external, rule=rule)
    module.link_in(llvm.parse_assembly(str(adaptors)))
    return replace(request, ir=str(module), externals=externals)


def _run_primal(builder: Builder, call: Application) -> None:
    """Returns at once if rocket-fft refuses the call, for the kernel to raise its error."""
    status = builder.function.args[0]
    call.emit(builder, status)
    with builder.if_then(cgutils.is_not_null(builder, status)):
        code = builder.load(builder.bitcast(status, WORD.as_pointer()))
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, code)):
            builder.ret(STATUS(0))


def _tangent(module: IRModule, name: str, kind: Kind, width: int, mark: Mark) -> None:
    builder, primals, lanes, _ = begin(module, name, _parameters(kind), width)
    call = Application(*primals)
    _run_primal(builder, call)
    for _, source, target in lanes:
        blocks = [(source, call.source_reals), (target, call.target_reals)]
        with if_present(builder, target), mark(builder, blocks[:1], blocks[1:]):
            with if_present(builder, source):
                call._replace(source=source, target=target).emit(builder, POINTER(None))
            with builder.if_then(cgutils.is_null(builder, source)):
                cgutils.memset(builder, target, kind.bytes(builder, call.target_reals), 0)
    builder.ret(STATUS(0))


def _adjoint(module: IRModule, name: str, kind: Kind, width: int, mark: Mark) -> None:
    builder, primals, lanes, tape = begin(module, name, _parameters(kind), width, TAPE)
    call = Application(*primals)
    _run_primal(builder, call)
    plan = builder.bitcast(tape.allocate(builder.mul(call.plan_words, WORD(8))), call.plan.type)
    with cgutils.for_range(builder, call.plan_words) as loop:
        word = builder.load(builder.gep(call.plan, [loop.index]))
        builder.store(word, builder.gep(plan, [loop.index]))
    fields = plan, call.plan_words, call.is_transposed, call.source_reals, call.target_reals

    builder, (fields, *lanes) = tape.cross(name, [fields, *(lane[1:] for lane in lanes)])
    plan, plan_words, is_transposed, source_reals, target_reals = fields
    opposite = builder.xor(is_transposed, WORD(1))
    for source, target in lanes:
        blocks = [(source, source_reals), (target, target_reals)]
        with if_present(builder, target), mark(builder, blocks, blocks[:1]):
            with if_present(builder, source):
                operands = target, target_reals, source, source_reals
                _add(builder, kind, Application(plan, plan_words, opposite, *operands))
            cgutils.memset(builder, target, kind.bytes(builder, target_reals), 0)
    builder.ret(STATUS(0))


def _add(builder: Builder, kind: Kind, call: Application) -> None:
    """Adds the result to the target, with sums whose rounding the passes can carry."""
    size = kind.bytes(builder, call.target_reals)
    handle = call_external(builder, "NRT_MemInfo_alloc", POINTER, size)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, handle)):
        builder.ret(STATUS(NO_SHADOW_MEMORY))
    data = call_external(builder, "NRT_MemInfo_data_fast", POINTER, handle)
    terms = builder.bitcast(data, kind.data)
    call_primitive(builder, APPLY[str(kind.real)], *call._replace(target=terms))
    with cgutils.for_range(builder, call.target_reals) as loop:
        shadow, term = (builder.gep(each, [loop.index]) for each in (call.target, terms))
        add_to_shadow(builder, shadow, builder.load(term))
    call_external(builder, "NRT_decref", ir.VoidType(), handle)


PROVIDERS.append(Provider(_EXTERNALS, _with_derivatives))
