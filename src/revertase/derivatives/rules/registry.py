"""The definition of rules: checks of what the user passed, then a stub in the function's place."""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType
from weakref import WeakSet

import numba
from numba import types
from numba.core import config, registry
from numba.core.compiler_lock import global_compiler_lock

from revertase.derivatives.rules.rule import RULES, Rule
from revertase.derivatives.rules.stubs import install, is_from_library
from revertase.errors import RuleError
from revertase.host.aliases import Dispatcher, UserValue
from revertase.target.callables import Body, OfFunction, is_bound, is_python_callable, name_of
from revertase.target.context import is_users
from revertase.target.foreign import address_of, signature_of
from revertase.target.liveness import is_registered
from revertase.target.resolution import frozen, frozen_later
from revertase.target.ruled import WITH_RULES, Watched
from revertase.target.substitutes import identity, value_for

_POSITIONAL = inspect.Parameter.POSITIONAL_OR_KEYWORD
_ANY_ARGUMENTS = inspect.Signature([inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)])

_from_plain: WeakSet[Dispatcher] = WeakSet()  # the rules that were given as plain functions


def define(
    function: object,
    mutates: str | int | Sequence[str | int] | None,
    *,
    vjp: tuple[object, object] | None = None,
    jvp: tuple[object] | None = None,
    implicit: tuple[object, object] | None = None,
    token: str | None = None,
) -> None:
    """Define one mode's rule, and keep the other's. With none, the function becomes inactive."""
    if config.DISABLE_JIT:  # the user's module must still import, and `autodiff` will refuse
        return
    title = _title(function)
    signature = _signature(function, title)
    names = tuple(p.name for p in signature.parameters.values() if p.kind is not p.VAR_POSITIONAL)
    written = None if mutates is None else _positions(mutates, names, title)
    vjp = vjp and (_compilable(vjp[0], "fwd", title), _compilable(vjp[1], "bwd", title))
    forward = jvp and _compilable(jvp[0], "rule", title)
    if implicit:
        solve = None if implicit[1] is None else _compilable(implicit[1], "solve", title)
        implicit = _compilable(implicit[0], "residual", title), solve
    with global_compiler_lock:
        old = _rule_of(function)
        if old and ((vjp and old.jvp) or (jvp and old.vjp)):
            if written is not None and old.mutates is not None and written != old.mutates:
                raise RuleError(
                    f"`mutates` for `{title}` differs from that of its rule for the other mode. "
                    "Give both the same, or call `inactive` first to drop the old "
                    "rule. [rule-mutates]"
                )
            vjp, forward = vjp or old.vjp, forward or old.jvp
            written = old.mutates if written is None else written
        install(
            Rule(function, title, names, written, vjp, forward, implicit, token=token), signature
        )
        if token:
            _watch(function)


def adopt(function: object, rule: Rule) -> None:
    """Gives a function the rule that its counterpart has in another process."""
    with global_compiler_lock:
        _rule_of(function)
        install(replace(rule, function=function), _signature(function, rule.title))
        _watch(function)


def _watch(function: UserValue) -> None:
    """A function that only Python can call is run as it is now, and so are its plain rules."""
    is_function = isinstance(function, FunctionType)
    if is_users(function) and not is_registered(function) if is_function else is_bound(function):
        rule = RULES[identity(function)]
        parts = *(rule.vjp or ()), rule.jvp, *(rule.implicit or ())
        plain = [each.py_func for each in parts if each in _from_plain]
        renew = functools.partial(_renew, function)
        WITH_RULES[identity(function)] = Watched([function, *plain], renew)


def _renew(function: object) -> None:
    def afresh(each: Dispatcher) -> Dispatcher:
        return _compilable(each.py_func, "", "") if each in _from_plain else each

    rule = RULES[identity(function)]
    vjp, implicit = (two and (afresh(two[0]), afresh(two[1])) for two in (rule.vjp, rule.implicit))
    renewed = replace(rule, vjp=vjp, jvp=afresh(rule.jvp), implicit=implicit)
    install(renewed, _signature(function, rule.title))


def _rule_of(function: object) -> Rule | None:
    if is_from_library(function):
        value_for(function)  # loads our own rules, which must not replace the user's later
    return RULES.get(identity(function))


def _title(function: object) -> str:
    name = name_of(function) if is_bound(function) else getattr(function, "__name__", None)
    return name if isinstance(name, str) else f"C function at {address_of(function) or 0:#x}"


def _signature(function: UserValue, title: str) -> inspect.Signature:
    if address_of(function) is not None:
        return _foreign_signature(function, title)
    if isinstance(function, registry.CPUDispatcher):
        function = function.py_func
    elif isinstance(function, type) or not callable(function):
        raise RuleError(
            f"`f` has type {type(function).__name__}. A rule is for an @njit function, a function "
            "that Numba can call, a cfunc, or a ctypes or cffi function. [rule-target]"
        )
    if is_bound(function):
        return inspect.signature(frozen(Body(function)).py_func)
    if hasattr(function, "nin"):  # a ufunc
        return _ANY_ARGUMENTS
    try:
        is_plain = isinstance(function, FunctionType)
        signature = inspect.signature(function, follow_wrapped=not is_plain)
    except ValueError:
        return _ANY_ARGUMENTS
    if any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        raise RuleError(f"`{title}` takes `**` arguments, which Numba cannot pass. [rule-target]")
    return signature


def _foreign_signature(function: object, title: str) -> inspect.Signature:
    try:
        signature = signature_of(function)
    except (TypeError, ValueError, numba.errors.NumbaError) as problem:
        raise RuleError(f"Numba cannot call `{title}`: {problem} [rule-target]") from None
    if any(isinstance(each, types.CPointer | types.RawPointer) for each in signature.args):
        raise RuleError(
            f"`{title}` takes a pointer, and a rule cannot know its extent. Call it from an @njit "
            "function that takes arrays, and define the rule for that. [rule-target]"
        )
    names = (f"arg{i}" for i in range(len(signature.args)))
    return inspect.Signature([inspect.Parameter(name, _POSITIONAL) for name in names])


def _positions(
    mutates: str | int | Sequence[str | int], names: tuple[str, ...], title: str
) -> tuple[int, ...]:
    known: dict[object, int] = {key: i for i, name in enumerate(names) for key in (name, i)}
    given = mutates if isinstance(mutates, tuple | list) else [mutates]
    for each in given:
        if not isinstance(each, str | int) or each not in known:
            raise RuleError(
                f"`mutates` has {each!r}, which is not the name or position of a parameter of "
                f"`{title}({', '.join(names)})`. [rule-mutates]"
            )
    return tuple(sorted({known[each] for each in given}))


def _compilable(rule: object, role: str, title: str) -> Dispatcher:
    if isinstance(rule, OfFunction):
        return frozen(rule)
    if is_python_callable(rule):
        _from_plain.add(made := frozen_later(rule))
        return made
    if not isinstance(rule, registry.CPUDispatcher):
        raise RuleError(
            f"`{role}` for `{title}` has type {type(rule).__name__}. Pass an @njit function, or a "
            "plain function that Numba can compile. [rule-target]"
        )
    return rule
