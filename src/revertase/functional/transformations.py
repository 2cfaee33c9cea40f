"""The public functions. Each works from Python and inside `@njit` code.

Each takes `check_finite`, `cache` and `check_hazards`, as `autodiff` does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from revertase.arguments.carriers import with_zeros
from revertase.errors import ActivityError
from revertase.functional.conversion.choices import run_vjp
from revertase.functional.dispatch.dispatcher import derive
from revertase.functional.dispatch.live import Derivative
from revertase.functional.overloads import make_compilable
from revertase.functional.transform import WIDTH, Operation, Transform
from revertase.host.aliases import Dispatcher, UserValue
from revertase.host.kernels import as_dispatcher, is_cached
from revertase.pickles import rebuilds
from revertase.target.resolution import is_resolved, resolve

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def grad(
    f: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
) -> Function:
    """The gradient of `f`, which returns a real scalar, as a function of the same arguments.

    It has the structure of argument `argnums`, or is a tuple of such if `argnums` is one. With
    `has_aux`, `f` returns `(value, aux)`, and the new function returns `(gradient, aux)`.
    """
    return _derivative(Operation.GRAD, f, argnums, check_finite, cache, check_hazards, has_aux)


def value_and_grad(
    f: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
) -> Function:
    """As `grad`, but gives `(value, gradient)`, or with `has_aux`, `((value, aux), gradient)`."""
    return _derivative(
        Operation.VALUE_AND_GRAD, f, argnums, check_finite, cache, check_hazards, has_aux
    )


def jacobian(
    f: Function,
    argnums: Argnums = 0,
    sparsity: object = None,
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
) -> Function:
    """The Jacobian of `f`, with shape `result.shape + argument.shape`, by the cheaper mode.

    `sparsity` is "auto", or marks the entries that may be nonzero in a SciPy sparse or a dense
    array of shape `(result.size, argument.size)`. The new function then returns a `csr_array`.
    """
    dense = _derivative(Operation.JACOBIAN, f, argnums, check_finite, cache, check_hazards)
    return dense if sparsity is None else _sparse_jacobian(dense, sparsity)


@rebuilds("functional.sparse_jacobian")
def _sparse_jacobian(dense: Function, sparsity: object) -> Function:
    from revertase.functional.sparse import SparseJacobian  # SciPy is slow to import

    return SparseJacobian(dense, sparsity)


def hessian(
    f: Function,
    argnums: Argnums = 0,
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
    sparsity: object = None,
) -> Function:
    """The Hessian of `f`, by batched forward sweeps over its gradient.

    `sparsity` is as for `jacobian`. One triangle of a pattern will do.
    """
    dense = _derivative(Operation.HESSIAN, f, argnums, check_finite, cache, check_hazards)
    return dense if sparsity is None else _sparse_jacobian(dense, sparsity)


def jacobian_sparsity(f: Function, argnums: int = 0, cache: bool | None = None) -> Function:
    """A function of `f`'s arguments that gives the pattern of its Jacobian.

    That is a `csr_array` of booleans: the entries that can be nonzero along the path that `f` takes
    there. A value that happens to be zero drops no entry.
    """
    return _sparsity(jacobian(f, argnums, cache=cache))


def hessian_sparsity(f: Function, argnums: int = 0, cache: bool | None = None) -> Function:
    """As `jacobian_sparsity`, for the Hessian."""
    return _sparsity(hessian(f, argnums, cache=cache))


@rebuilds("functional.sparsity")
def _sparsity(dense: Function) -> Function:
    from revertase.functional.sparsity import Sparsity  # SciPy is slow to import

    return Sparsity(dense)


def hvp(
    f: Function,
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
) -> Function:
    """`hvp(f)(x, v, *rest)` is the Hessian of `f(x, *rest)` in `x`, times `v`: SciPy's `hessp`."""
    return _derivative(Operation.HVP, f, 0, check_finite, cache, check_hazards)


def jvp(
    f: Function,
    primals: Sequence[UserValue],
    tangents: Sequence[UserValue],
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
) -> tuple[Any, Any]:
    """`(f(*primals), its tangent)`. There is one tangent per primal, and None for a constant."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ActivityError("`jvp` takes tuples, as in `jvp(f, (x,), (v,))`. [bad-tangent]")
    transform, closure = _as_it_is_now(Operation.JVP, f, check_finite, cache, check_hazards)
    direction = with_zeros(primals, tuple(tangents))
    pair: tuple[Any, Any] = derive(transform)(closure, tuple(primals), direction)
    return pair


def vjp(
    f: Function,
    *primals: UserValue,
    check_finite: bool = False,
    cache: bool | None = None,
    check_hazards: bool = True,
) -> tuple[Any, Callable[..., tuple[Any, ...]]]:
    """`(f(*primals), pullback)`. `pullback(seed)` gives one entry per argument, as often as asked.

    `seed` has the structure of the result. The entry of an argument without floats is None.
    """
    transform, closure = _as_it_is_now(Operation.VJP, f, check_finite, cache, check_hazards)
    return run_vjp(transform, closure, primals, derive)


def _derivative(operation: Operation, f: object, *options: UserValue) -> Function:
    if is_resolved(f):
        return Derivative(f, _transform(operation, None, f, *options))
    return derive(_transform(operation, as_dispatcher(f), f, *options))


def _as_it_is_now(
    operation: Operation, f: object, check_finite: bool, cache: bool | None, check_hazards: bool
) -> tuple[Transform, Any]:
    """With the closure that its kernel takes first, or None."""
    kernel, closure = resolve(f) if is_resolved(f) else (as_dispatcher(f), None)
    transform = _transform(
        operation, kernel, f, 0, check_finite, cache, check_hazards, False, closure is not None
    )
    return transform, closure


def _transform(
    operation: Operation,
    kernel: Dispatcher | None,
    f: object,
    argnums: UserValue,
    check_finite: bool,
    cache: bool | None,
    check_hazards: bool,
    has_aux: bool = False,
    is_bound: bool = False,
) -> Transform:
    if isinstance(argnums, tuple | list | range):
        argnums = tuple(map(_plain, argnums))
    elif type(argnums) is not int:
        argnums = _plain(argnums)
    flags = bool(check_finite), is_cached(f, cache), bool(check_hazards)
    return Transform(operation, kernel, argnums, bool(has_aux), is_bound, WIDTH, *flags)


def _plain(number: object) -> Any:
    return int(number) if isinstance(number, np.integer) else number


for _function in (grad, value_and_grad, jacobian, hessian, hvp, jvp, vjp):
    make_compilable(_function)
