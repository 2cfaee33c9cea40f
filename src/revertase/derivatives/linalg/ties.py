"""Ties and overloads, by which a LAPACK function gets a derivative on the private target.

Numba's own implementation computes the value, as a constant. A *tie* then returns that value
unchanged, and has the function's derivative. So the values and errors are Numba's, a batch
factorises once, and a rule that calls its own tie can be differentiated again.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba import types
from numba.core import target_extension
from numba.core.typing.templates import builtin_registry
from numba.extending import overload

from revertase.derivatives.rules.rule import Rule
from revertase.derivatives.rules.stubs import stub_for
from revertase.host.aliases import Dispatcher, Jitted, NumbaType
from revertase.runtime.intrinsics import Implementation
from revertase.target.context import Twin
from revertase.target.switch import TARGET

BLAS_TYPES = (types.float32, types.float64, types.complex64, types.complex128)

F = TypeVar("F", bound=Callable[..., Any])


def private_overload(function: object) -> Callable[[F], F]:
    """`@overload` for the private target. Where it gives None, Numba's own code or error stands."""

    def register(choose: F) -> F:
        overload(function, target=TARGET, strict=False)(choose)  # lambdas have no annotations
        with target_extension.target_override(TARGET):  # a compilation may be under way
            context = Twin.targetdescr.typing_context
            context.install_registry(builtin_registry)
        return choose

    return register


def is_operand(numba_type: NumbaType, *ranks: int) -> bool:
    is_array = isinstance(numba_type, types.Array)
    return is_array and numba_type.ndim in ranks and numba_type.dtype in BLAS_TYPES


def jit(function: Callable[..., Any]) -> Dispatcher:
    """`njit` for the parts of a rule, where a division by zero gives inf or NaN."""
    return numba.njit(function, error_model="numpy")


def black_box(
    function: Callable[..., object], *names: str, mutates: tuple[int, ...] = (), **rules: Dispatcher
) -> Dispatcher:
    """`function` as Numba's own target compiles it. With no `jvp` or `vjp`, it is inactive."""
    parameters = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
    is_fresh = function.__module__.startswith("numpy.linalg")
    rule = Rule(function, function.__name__, names, mutates, is_fresh=is_fresh, **rules)
    return stub_for(rule, inspect.Signature(parameters))


@jit
def second(first: Jitted, value: Jitted) -> Jitted:
    return value


def tie(name: str, push: Dispatcher, pull: Dispatcher, prepare: Dispatcher = second) -> Dispatcher:
    """A function of `(operands, value)` that returns `value`, which must be a constant.

    `prepare(operands, value)` gives the point at which `push(point, tangents)` is the derivative,
    and `pull(point, seed)` its adjoint.
    """

    def identity(operands: Jitted, value: Jitted) -> Jitted:
        return value

    def jvp(primals: Jitted, tangents: Jitted) -> Jitted:
        value = tied(primals[0], primals[1])
        return value, push(prepare(primals[0], value), tangents[0])

    def forward(operands: Jitted, given: Jitted) -> Jitted:
        value = tied(operands, given)
        return value, prepare(operands, value)

    def backward(point: Jitted, seed: Jitted) -> Jitted:
        return pull(point, seed), None

    identity.__name__ = name
    tied = black_box(identity, "operands", "value", jvp=jit(jvp), vjp=(jit(forward), jit(backward)))
    return tied


def tie_to(function: Callable[..., object], tied: Dispatcher) -> Dispatcher:
    """Give a function of one matrix the derivative of a tie. Returns its `black_box`."""
    numbas = black_box(function, "a")

    @private_overload(function)
    def choose(a: NumbaType) -> Implementation:
        return (lambda a: tied(a, numbas(a))) if is_operand(a, 2) else None

    return numbas
