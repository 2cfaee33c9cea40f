"""Custom derivatives. A function with a rule is a black box: its body is never differentiated."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from numba.extending import register_jitable

from revertase.derivatives.rules.registry import define
from revertase.errors import RuleError
from revertase.host.aliases import UserValue

__all__ = ["RuleError", "define_implicit", "define_jvp", "define_vjp", "inactive", "stop_gradient"]

T = TypeVar("T")
Mutates = str | int | Sequence[str | int] | None


def define_vjp(
    f: object, fwd: Callable[..., Any], bwd: Callable[..., Any], *, mutates: Mutates = None
) -> None:
    """Give `f` a reverse-mode rule, which holds wherever `f` is called.

    `fwd(*args)` gives `(result, saved)`. `bwd(saved, seed)` gives a tuple with one entry per
    argument, `None` where there is no derivative. Both are `@njit` or plain functions.

    `mutates` names the float arrays that `f` writes, and `fwd` must write them too. `bwd` then
    takes one more argument for each, the adjoint of its final contents, and its entry is the
    adjoint of the initial contents.
    """
    _define(f, mutates, vjp=(fwd, bwd))


def define_jvp(f: object, rule: Callable[..., Any], *, mutates: Mutates = None) -> None:
    """Give `f` a forward-mode rule. Without a `define_vjp`, its transpose serves reverse mode.

    `rule(primals, tangents)` gives `(result, tangent)`, and is linear in `tangents`. Constant float
    arguments get zero tangents, other arguments `None`.

    `mutates` names the float arrays that `f` writes. The rule updates each, and its tangent.
    """
    _define(f, mutates, jvp=(rule,))


def define_implicit(
    f: object, residual: Callable[..., Any], solve: Callable[..., Any] | None = None
) -> None:
    """Give the solver `f` the derivatives of the equation that it solves, in place of any rule.

    `x = f(*args)` is a number or an array for which `residual(x, *args)`, of the same shape, is
    zero. For a minimiser, the residual is `grad(objective)`.

    `solve(b, transposed, x, *args)` replaces the linear solver. It gives the `y` for which
    `J y = b`, or `J^T y = b`, where `J` is the residual's Jacobian in `x`. It may be approximate.
    """
    _define(f, None, implicit=(residual, solve))


def inactive(f: T, *, mutates: Mutates = None) -> T:
    """Let no derivative flow through `f`, in place of any rule. It may be a decorator."""
    _define(f, mutates)
    return f


def stop_gradient(x: T) -> T:
    """`x`, a number, an array or a tuple of them, as a constant."""
    return x


def _define(f: object, mutates: Mutates, **rule: UserValue) -> None:
    define(f, mutates, token=uuid.uuid4().hex, **rule)


define(register_jitable(stop_gradient), mutates=())
