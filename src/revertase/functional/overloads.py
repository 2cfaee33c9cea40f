"""`grad`, `jvp` and their relatives, as compiled code calls them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numba import types
from numba.core import errors, imputils
from numba.core.datamodel import models, register_default
from numba.core.typing import templates

from revertase.errors import ActivityError
from revertase.functional.dispatch.dispatcher import derive
from revertase.functional.dispatch.live import closure_class_of
from revertase.functional.specialisation.typed_transform import plain_type
from revertase.functional.transform import Operation, Transform
from revertase.host.aliases import (
    Builder,
    IRValue,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
)
from revertase.host.annotation_types import Builtin
from revertase.host.kernels import apply, is_cached
from revertase.target.lifting import kernel_of

_OPTIONS = "check_finite", "cache", "check_hazards"


def make_compilable(function: Callable[..., Any]) -> None:
    """`function` has the name of its operation."""
    is_call = function.__name__ in (Operation.JVP, Operation.VJP)
    numba_type = (_Call if is_call else _Transformation)(function)
    templates.infer_global(function, numba_type)
    if isinstance(numba_type, _Call):
        imputils.lower_builtin(numba_type.operation, types.VarArg(types.Any))(numba_type.lower)


class _Functional(Builtin):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.operation, self.parameters = Operation(function.__name__), inspect.signature(function)
        super().__init__(f"revertase.{self.operation}")

    def bind(self, args: Sequence[NumbaType], kws: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return self.parameters.bind(*args, **kws).arguments
        except TypeError as problem:
            raise errors.TypingError(f"{self.operation}: {problem}") from None


class _Transformation(_Functional):
    """Gives a dispatcher; or for a closure, a closure that holds it."""

    def get_call_type(
        self, context: TypingContext, args: Sequence[NumbaType], kws: Mapping[str, Any]
    ) -> Any:
        given = self.bind(args, kws)
        if given.get("sparsity", types.none) != types.none:
            raise ActivityError(
                "make a sparse derivative in Python; compiled code may then call it. [bad-sparsity]"
            )
        options = {k: _constant(k, v) for k, v in given.items() if k not in ("f", "sparsity")}
        transform = _transform(self.operation, given["f"], **options)
        if transform.is_bound:
            result = types.BaseTuple.from_types([given["f"]], closure_class_of(transform))
        else:
            result = context.resolve_value_type(derive(transform))
        parameters = self.parameters.parameters.values()
        numba_types = [given.get(p.name, types.Omitted(p.default)) for p in parameters]
        return result(*numba_types).replace(pysig=self.parameters)


class _Call(_Functional):
    """`jvp` or `vjp`. Its signature has the derived function's parameters, and then the options."""

    def get_call_type(
        self, context: TypingContext, args: Sequence[NumbaType], kws: Mapping[str, Any]
    ) -> Any:
        given = self.bind(args, kws)
        options = {name: given[name] for name in _OPTIONS if name in given}
        callee = context.resolve_value_type(self._derived(given["f"], options))
        if self.operation is Operation.JVP:
            operands = given["f"], given["primals"], given["tangents"]
            signature = context.resolve_function_type(callee, operands, {})
            names, numba_types = ["f", "primals", "tangents"], signature.args
        else:
            operands = given["f"], *given.get("primals", ())
            signature = context.resolve_function_type(callee, operands, {})
            numba_types = signature.args[0], *signature.args[1]  # Numba has no keywords after a `*`
            names = ["f", *(f"primal{i}" for i in range(1, len(numba_types)))]
        parameters = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
            for name in (*names, *options)
        ]
        whole = signature.return_type(*numba_types, *options.values())
        return whole.replace(pysig=inspect.Signature(parameters))

    def get_impl_key(self, signature: Signature) -> Any:
        return self.operation

    def lower(
        self,
        context: TargetContext,
        builder: Builder,
        signature: Signature,
        values: Sequence[IRValue],
    ) -> Any:
        named = dict(zip(signature.pysig.parameters, signature.args, strict=True))
        options = {name: named.pop(name) for name in _OPTIONS if name in named}
        callee = context.typing_context.resolve_value_type(self._derived(named["f"], options))
        numba_types, operands = list(named.values()), list(values[: len(named)])
        if self.operation is Operation.VJP:
            numba_types[1:] = [types.StarArgTuple(numba_types[1:])]
            operands[1:] = [context.make_tuple(builder, numba_types[1], operands[1:])]
        return context.get_function(callee, signature.return_type(*numba_types))(builder, operands)

    def _derived(self, f: NumbaType, options: Mapping[str, Any]) -> Any:
        constants = {name: _constant(name, numba_type) for name, numba_type in options.items()}
        return derive(_transform(self.operation, f, **constants))


register_default(_Transformation)(models.OpaqueModel)
register_default(_Call)(models.OpaqueModel)


@imputils.lower_builtin(_Transformation, types.VarArg(types.Any))
def _lower_transformation(
    context: TargetContext, builder: Builder, signature: Signature, arguments: Sequence[IRValue]
) -> Any:
    numba_type = signature.return_type
    if isinstance(numba_type, types.Dispatcher):
        return context.get_constant_generic(builder, numba_type, numba_type.dispatcher)
    closure = context.make_tuple(builder, numba_type, arguments[:1])
    return imputils.impl_ret_borrowed(context, builder, numba_type, closure)


def _transform(
    operation: Operation, f: NumbaType, cache: bool | None = None, **options: Any
) -> Transform:
    kernel = plain_type(f).dispatcher if isinstance(f, types.Dispatcher) else None
    options["cache"] = is_cached(kernel, cache)
    if (lifted := kernel_of(f)) is not None:
        return Transform(operation, lifted, is_bound=True, **options)
    if kernel is not None:
        return Transform(operation, kernel, **options)
    if not isinstance(f, types.Callable):
        raise ActivityError(f"`f` has type {f}. Pass a function. [not-a-kernel]")
    return Transform(operation, apply, is_bound=True, **options)


def _constant(name: str, numba_type: NumbaType) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        return tuple(_constant(name, item) for item in numba_type)
    if not isinstance(numba_type, types.Literal):
        raise ActivityError(f"`{name}` must be a constant in compiled code. [not-constant]")
    return numba_type.literal_value
