"""The one primitive behind every wrapped kernel, with its rules for each of JAX's transformations.

Its derivative is the same primitive around the kernel's tangent, whose transpose is the same again
around the adjoint. So both modes compose to any order, and only what is lowered gets compiled.
"""

# mypy: disallow-untyped-calls=False

import functools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from revertase.bridges.pure import Positions
from revertase.errors import NotDifferentiableError
from revertase.jax.calls import Call
from revertase.jax.meshes import Aval, JaxValue, placed_alike, result_type
from revertase.jax.scaling import scale
from revertase.jax.targets import target_for

_kernel = Primitive("revertase")
_kernel.multiple_results = True


def _bind(call: Call, *operands: JaxValue) -> list[Any]:
    return list(_kernel.bind(*placed_alike(operands), call=call))


run = jax.jit(_bind, static_argnums=0)  # so that JAX remembers an eager call's transformations


def _run_eagerly(*operands: JaxValue, call: Call) -> Any:
    with jax.disable_jit(False):
        return run(call, *operands)


def _result_types(*operands: Aval, call: Call) -> list[Any]:
    return [result_type(operands, shape, dtype) for shape, dtype in call.results]


def _lower(context: mlir.LoweringRuleContext, *operands: object, call: Call) -> Any:
    # XLA would drop a call whose result is empty, and with it the check that it should be.
    is_empty = not any(result.size for result in context.avals_out)
    rule = jax.ffi.ffi_lowering(target_for(call, context.avals_in), has_side_effect=is_empty)
    return rule(context, *operands)


def _lower_elsewhere(context: mlir.LoweringRuleContext, *operands: object, call: Call) -> Any:
    platforms = ", ".join(context.platforms or context.module_context.platforms)
    raise NotDifferentiableError(
        f"`{call.origin.kernel}` runs only on the CPU, and JAX is compiling for {platforms}.\n"
        '  Fix: use `jax.device_put(x, jax.devices("cpu")[0])`, outside jit. [cpu-only]'
    )


def _batch(operands: Sequence[JaxValue], axes: Sequence[int | None], *, call: Call) -> Any:
    """A loop of XLA's. A gradient kept for each item could outweigh all the operands."""
    call = replace(call, may_keep_gradient=False)
    mapped = {
        i: jnp.moveaxis(operands[i], axis, 0) for i, axis in enumerate(axes) if axis is not None
    }

    def one(items: dict[int, Any]) -> list[Any]:
        return _bind(call, *(items.get(i, operand) for i, operand in enumerate(operands)))

    return jax.lax.map(one, mapped), [0] * len(call.results)


def _jvp(operands: Sequence[JaxValue], tangents: Sequence[JaxValue], *, call: Call) -> Any:
    floats = call.pure.float_outputs
    active = tuple(i for i in call.pure.float_inputs if not isinstance(tangents[i], ad.Zero))
    given = [tangents[i] for i in active]
    if active and _is_gradient_wanted(call, given):
        values, found = _by_gradient(call, operands, active, given)
    else:
        values = _bind(call, *operands)
        if call.pure.reads_outside and not call.linear_operands:  # a pullback may run much later
            earlier = [jax.lax.stop_gradient(values[i]) for i in floats]
            call, operands = call.anchored(), call.extended(operands, earlier)
        found = _tangents(call, operands, active, tangents) if active and floats else []
    known = dict(zip(floats, found, strict=False))
    zeros = [ad.Zero(jax.typeof(value).to_tangent_aval()) for value in values]
    return values, [known.get(i, zero) for i, zero in enumerate(zeros)]


def _tangents(
    call: Call, operands: Sequence[JaxValue], active: Positions, tangents: Sequence[JaxValue]
) -> list[Any]:
    linear = call.linear_operands
    if active[0] in linear:  # and so are the rest: the call is its own derivative
        moved = {i: ad.instantiate_zeros(tangents[i]) for i in linear}
        return _bind(call, *(moved.get(i, operand) for i, operand in enumerate(operands)))
    return _bind(call.tangent(active), *call.extended(operands, [tangents[i] for i in active]))


def _is_gradient_wanted(call: Call, tangents: Sequence[JaxValue]) -> bool:
    """Whether JAX is linearising one real number, as for `grad`. Either way gives the same."""
    is_scalar = [(shape, dtype.kind) for shape, dtype in call.float_results] == [((), "f")]
    is_postponed = all(isinstance(tangent, partial_eval.JaxprTracer) for tangent in tangents)
    return is_scalar and is_postponed and call.may_keep_gradient and not call.linear_operands


def _by_gradient(
    call: Call, operands: Sequence[JaxValue], active: Positions, tangents: Sequence[JaxValue]
) -> tuple[list[Any], list[Any]]:
    """One run gives the value and the gradient, and the kernel is not needed again."""
    ((_, dtype),), count = call.float_results, len(call.results)
    seeded = call.extended(operands, [jnp.ones((), dtype)])
    results = _bind(call.adjoint(active, operands, with_value=True), *seeded)
    pairs = zip(tangents, results[count:], strict=True)
    terms = [
        scale(tangent, gradient.conj()).real.astype(dtype).sum() for tangent, gradient in pairs
    ]
    return results[:count], [functools.reduce(operator.add, terms)]


def _transpose(cotangents: Sequence[JaxValue], *operands: JaxValue, call: Call) -> list[Any]:
    """JAX's complex cotangents are the conjugates of revertase's seeds and adjoints."""
    wanted = [i for i, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    how, slots = call.derivation, call.linear_operands
    if how is None or wanted[0] not in slots:
        raise NotDifferentiableError(
            f"JAX asks for the transpose of `{call.origin.kernel}`, which is not known to be "
            "linear.\n  Fix: if it is, transpose `lambda v: jax.jvp(op, (zeros,), "
            "(v,))[1]`. [jax-transpose]"
        )
    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(operands)
    base, primals = how.of, [x for i, x in enumerate(operands) if i not in slots]
    active = how.active
    partner = base.tangent(active) if how.is_adjoint else base.adjoint(active, primals)
    seeds = [jnp.conj(ad.instantiate_zeros(cotangent)) for cotangent in cotangents]
    found = dict(zip(slots, _bind(partner, *base.extended(primals, seeds)), strict=True))
    return [found[i].conj() if i in wanted else None for i in range(len(operands))]


_kernel.def_impl(_run_eagerly)
_kernel.def_abstract_eval(_result_types)
mlir.register_lowering(_kernel, _lower_elsewhere)
mlir.register_lowering(_kernel, _lower, platform="cpu")
batching.primitive_batchers[_kernel] = _batch
ad.primitive_jvps[_kernel] = _jvp
ad.primitive_transposes[_kernel] = _transpose
