"""`autodiff` as compiled code calls it.

Typing compiles the derivative, as lowering may not extract. Lowering emits the same checks and
call as for Python; in a function that is itself being differentiated, it links plain IR.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numba import types
from numba.core import errors, imputils
from numba.core.datamodel import models, register_default
from numba.core.typing import templates

from revertase.annotations import Active, Const
from revertase.arguments.binding import check_annotations
from revertase.arguments.call_shapes import (
    CHECK_FINITE,
    UNCHECKED,
    Bound,
    Source,
    check_function_annotation,
    describe,
    take_types_apart,
)
from revertase.call import invocation
from revertase.call.frame import extract
from revertase.call.plan import Plan, calls_own_derivative, plan_for
from revertase.call.tape_type import TapeType, make_tape
from revertase.compile.diagnostics.faults import reports_faults
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.host.aliases import (
    Builder,
    Dispatcher,
    IRValue,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
)
from revertase.host.annotation_types import Annotated, Builtin
from revertase.host.kernels import apply
from revertase.host.large_integers import refuse_rounded
from revertase.host.structure import Part, map_type, original_of, with_originals
from revertase.modes import Mode
from revertase.target import inner_functions
from revertase.target.captures import captures_memory, data_cells
from revertase.target.context import RawContext, Twin
from revertase.target.lifting import kernel_of

_DATA = (types.Number, types.Boolean, types.Array, types.NoneType, types.UnicodeType, types.Tuple)


@dataclass(frozen=True)
class _Site:
    plan: Plan
    values: tuple[Source, ...]


_sites: dict[tuple[Any, ...], _Site] = {}  # the latest for the types of a call


def make_compilable(autodiff: Callable[..., Any]) -> None:
    templates.infer_global(autodiff, _Autodiff("autodiff"))
    inner_functions.install()


class _Autodiff(Builtin):
    @reports_faults
    def get_call_type(
        self, context: TypingContext, args: Sequence[NumbaType], kws: Mapping[str, NumbaType]
    ) -> Signature:
        if set(kws) - {CHECK_FINITE, "cache", "check_hazards"} or len(args) < 2:
            raise ActivityError(
                "compiled code calls `autodiff(mode, f, *arguments)`, with no keywords but "
                "check_finite, check_hazards and cache. [no-keywords]"
            )
        is_nested = context is Twin.targetdescr.typing_context
        site = _site(args, is_nested, **{name: _flag(name, each) for name, each in kws.items()})
        parameters = _with_flags(len(args), kws) if kws else None
        args = (*args, *kws.values())
        _sites[args, parameters, is_nested] = site
        result = invocation.return_type(site.plan)
        if site.plan.call.mode is Mode.ReverseSplit:
            result = TapeType(site.plan, is_nested=is_nested)
        signature = templates.signature(result, *args)
        return signature.replace(pysig=parameters)


def _flag(name: str, numba_type: NumbaType) -> bool:
    if not isinstance(numba_type, types.BooleanLiteral):
        raise ActivityError(f"`{name}` must be a constant in compiled code. [not-constant]")
    return bool(numba_type.literal_value)


def _with_flags(count: int, flags: Iterable[str]) -> inspect.Signature:
    """Numba lowers a call with keywords by way of a signature."""
    names = [*(f"argument{i}" for i in range(count)), *flags]
    return inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    )


register_default(_Autodiff)(models.OpaqueModel)


@imputils.lower_builtin(_Autodiff, types.VarArg(types.Any))
@reports_faults
def _emit(
    context: TargetContext, builder: Builder, signature: Signature, arguments: Sequence[IRValue]
) -> IRValue:
    site = _sites[signature.args, signature.pysig, isinstance(context, RawContext)]
    values = []
    for value, planned in zip(site.values, site.plan.facts.binding.value_types, strict=True):
        item = extract(builder, arguments[value.argument], value.path)
        values.append(context.cast(builder, item, with_originals(value.type), planned))
    call = site.plan.call
    for name, kind, start in zip(call.argument_names(), call.kinds, call.starts, strict=True):
        if kind is Active:  # whose integers are floats in the plan
            given = site.values[start]
            item = extract(builder, arguments[given.argument], given.path)
            refuse_rounded(context, builder, Part(name, given.type), item)
    result = invocation.emit_call(context, builder, site.plan, values)
    return make_tape(builder, result) if site.plan.call.mode is Mode.ReverseSplit else result


def _site(
    args: Sequence[NumbaType],
    is_nested: bool,
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
) -> _Site:
    shape, values = take_types_apart(args, _kernel(args[1]))
    call = describe((*shape, *[CHECK_FINITE] * check_finite, *[UNCHECKED] * (not check_hazards)))
    check_annotations(call)
    given = [with_originals(value.type) for value in values]
    value_types = [map_type(each, types.unliteral) for each in given]
    starts = call.starts
    for start, kind in zip(starts, call.kinds, strict=True):
        if kind is Active:  # or a variable that starts as an integer would give two types of tape
            value_types[start] = map_type(value_types[start], _float_for_integer)
    while True:
        try:
            return _Site(plan_for(call, tuple(value_types), is_nested, cache), tuple(values))
        except errors.ForceLiteralArg as wanted:
            for i in wanted.requested_args:
                if i >= len(call.kinds) or value_types[starts[i]] == given[starts[i]]:
                    raise ActivityError(
                        f"`{call.kernel_name}` is compiled anew for each value of argument "
                        f"`{call.parameters[i].name}`. In compiled code, pass a "
                        "constant. [not-constant]"
                    ) from None
                value_types[starts[i]] = given[starts[i]]


def _float_for_integer(numba_type: NumbaType) -> NumbaType:
    return types.float64 if isinstance(numba_type, types.Integer) else numba_type


def _kernel(given: NumbaType) -> Dispatcher:
    numba_type = given
    if isinstance(given, Annotated):
        check_function_annotation(given.kind)
        numba_type = given.fields[0]
    if isinstance(numba_type, types.RecursiveCall):
        raise calls_own_derivative(numba_type.dispatcher_type.dispatcher.py_func.__qualname__)
    if isinstance(numba_type, types.Dispatcher):
        dispatcher = original_of(numba_type.dispatcher)
        is_lost = captures_memory if getattr(given, "kind", None) is Const else data_cells
        if numba_type is not given and is_lost(dispatcher):
            raise NotDifferentiableError(
                f"`f` is {given.kind.__name__}, but compiled code has frozen the arrays and "
                f"floats that `{dispatcher.py_func.__qualname__}` captures.\n  Fix: pass them as "
                "arguments, define `f` there, or call from Python. [closure-capture]"
            )
        return dispatcher
    if isinstance(numba_type, _DATA) and kernel_of(numba_type) is None:
        raise ActivityError(f"`f` has type {numba_type}. Pass a function. [not-a-kernel]")
    return Bound(kernel_of(numba_type) or apply)
