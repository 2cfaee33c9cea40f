"""The whole function around a body, for compiled code or for the interpreter."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import compiler, registry, targetconfig, typed_passes
from numpy.lib.array_utils import byte_bounds

from revertase.derivatives.callbacks import named_by_callbacks, read_refusal
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.functional.codegen import integers, jacobians, sweeps
from revertase.functional.codegen.interpreter import Clusters, Interpreted, may_overlap, python_call
from revertase.functional.codegen.writer import Writer
from revertase.functional.source import Source, tuple_of
from revertase.functional.specialisation.typed_transform import TypedTransform, plain_type
from revertase.functional.transform import Derive, Operation
from revertase.host.aliases import NumbaType
from revertase.host.kernels import is_cached
from revertase.host.structure import map_type, tuple_like
from revertase.target import context as target

Body = Callable[[TypedTransform, Writer], None]


def _source(typed: TypedTransform, is_interpreted: bool) -> Source:
    transform = typed.transform
    flags = {"check_finite": True} if transform.check_finite else {}
    if transform.finds_dependences or not transform.check_hazards:
        flags["check_hazards"] = False
    # Compiled code is stored with the derivatives that it calls.
    cache = transform.cache and (is_interpreted or transform.operation is Operation.VJP)
    if cache or is_cached(typed.kernel):
        flags["cache"] = cache
    source = Source(transform.operation, typed.arity, **flags)
    integers.write_checks(typed, source, is_interpreted)
    _refuse_hidden_writes(typed, source)
    return source


def _refuse_hidden_writes(typed: TypedTransform, source: Source) -> None:
    """The kernel writes a copy, and a callback would read the original."""
    operands, parts = typed.operands, typed.operands.parts()
    copied = [key for key in operands.copied() if isinstance(parts[key].type, types.Array)]
    for array in named_by_callbacks(typed.program) if copied and operands.calls_back else ():
        low, high = byte_bounds(array)
        for key in copied:
            start = f"{operands.expression(key)}.ctypes.data"
            meets = f"{start} < {high} and {start} + {operands.expression(key)}.nbytes > {low}"
            is_it = f"{start} == {array.ctypes.data}"  # another strided one may interleave with it
            source.raise_if(meets if array.flags.forc else is_it, read_refusal(parts[key].name))


def _written(typed: TypedTransform, body: Body, clusters: Clusters | None) -> Any:
    source = _source(typed, clusters is not None)
    body(typed, Writer(source, typed.operands, clusters))
    return source.function()


def interpreted(typed: TypedTransform, body: Body) -> Interpreted:
    return Interpreted(typed.operands, typed.arity, functools.partial(_written, typed, body))


def compilable(
    typed: TypedTransform, body: Body, given: Sequence[NumbaType], is_nested: bool
) -> Any:
    """The body, behind a test for the calls that it cannot prepare."""
    operands, transform = typed.operands, typed.transform
    container = operands.interpreted_part()
    source = _source(typed, False)
    pairs = [] if container else operands.pairs_to_compare()
    clash = " or ".join(source.call(may_overlap, *map(operands.expression, p)) for p in pairs)
    if is_nested or transform.operation is Operation.VJP or not (container or clash):
        where = "within a function that is being differentiated" if is_nested else "in @njit code"
        if container:
            raise NotDifferentiableError(
                f"{where}, `{transform.name}` cannot copy or shadow argument `{container.name}` "
                f"({container.type}).\n  Fix: pass numbers, arrays and tuples, or use "
                "`autodiff`. [nested-data]"
            )
        if clash:
            message = (
                f"{where}, an argument that `{transform.name}` may write must overlap no other."
            )
            source.raise_if(clash, ActivityError(f"{message} Pass copies. [nested-overlap]"))
        body(typed, Writer(source, operands, None))
        return source.function()

    parameters = tuple_like(None, [map_type(plain_type(t), types.unliteral) for t in given])
    result = _result_type(_written(typed, body, None), tuple(map(plain_type, given)))
    leave = python_call(interpreted(typed, body), parameters, result)
    with source.block(f"if {clash}") if clash else contextlib.nullcontext():
        source.add(f"return {source.call(leave, tuple_of(source.parameters))}")
    if clash:
        body(typed, Writer(source, operands, None))
    return source.function()


def _result_type(function: Callable[..., Any], numba_types: tuple[NumbaType, ...]) -> Any:
    """By type inference alone. The derivatives that this compiles are found again afterwards."""
    contexts = registry.cpu_target.typing_context, registry.cpu_target.target_context
    with target.default_flags():
        pipeline = _Typing(*contexts, None, numba_types, None, targetconfig.ConfigStack().top(), {})
        return pipeline.compile_extra(function)


class _Typing(compiler.CompilerBase):
    def _compile_core(self) -> Any:
        passes = compiler.DefaultPassBuilder.define_untyped_pipeline(self.state)
        passes.add_pass(typed_passes.NopythonTypeInference, "types")
        passes.finalize()
        passes.run(self.state)
        return self.state.return_type


def bodies(typed: TypedTransform, is_nested: bool, derive: Derive) -> list[Body]:
    """The ways to compute it, best first."""
    operation = typed.transform.operation
    if operation in (Operation.GRAD, Operation.VALUE_AND_GRAD):
        return [sweeps.write_gradient]
    if operation in (Operation.JVP, Operation.HVP):
        return [sweeps.write_tangent]
    if operation is Operation.VJP:
        return [sweeps.write_pullback]
    if operation is Operation.JACOBIAN and isinstance(typed.result, types.Float):
        return [sweeps.write_gradient]
    choices = jacobians.sweeps_to_try(typed, is_nested)
    return [
        functools.partial(
            jacobians.write_jacobian, sweeps=choice, is_nested=is_nested, derive=derive
        )
        for choice in choices
    ]
