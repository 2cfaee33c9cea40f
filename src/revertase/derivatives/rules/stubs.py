"""What the private target compiles in place of a function with a rule: a call to an external.

The external's body is Numba's own code for the function, which is linked in after differentiation.
"""

import functools
import inspect
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

import numba
from numba import types
from numba.core import registry, target_extension
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from revertase.derivatives.rules.arrays import Arrays
from revertase.derivatives.rules.effects import Sharing, is_repeatable, sharing_of
from revertase.derivatives.rules.results import Result
from revertase.derivatives.rules.rule import RULES, Rule, Site, is_plain, new_site
from revertase.errors import RuleError
from revertase.host.aliases import Dispatcher, IRValue, Jitted, NumbaType, Signature, TypingContext
from revertase.host.invalidation import Change, after_compiling, invalidate
from revertase.host.structure import Part, leaves, map_type, tuple_like, with_originals
from revertase.runtime.intrinsics import Call, Lowering, lowering
from revertase.target.callables import Body, is_bound
from revertase.target.context import RawContext, default_flags
from revertase.target.exceptions import mark_as_ours
from revertase.target.foreign import address_of, signature_of
from revertase.target.resolution import frozen, frozen_later
from revertase.target.substitutes import identity, substitute_value, value_for


def install(rule: Rule, signature: inspect.Signature) -> None:
    RULES[identity(rule.function)] = rule
    substitute_value(rule.function, stub_for(rule, signature))
    change = Change.SUBSTITUTE
    if is_from_library(rule.function):
        change |= Change.LIBRARY_SUBSTITUTE
    if rule.token:  # ours have none, and are defined before any derivative can depend on them
        change |= Change.RULE
    invalidate(change)


def is_from_library(function: object) -> bool:
    """Whether Numba's own implementations may call it."""
    if isinstance(function, registry.CPUDispatcher | FunctionType):
        return str(function.__module__).partition(".")[0] in ("numba", "numpy")
    return address_of(function) is None


def stub_for(rule: Rule, signature: inspect.Signature) -> Dispatcher:
    """A dispatcher with the function's parameters, so that Numba folds keywords and defaults."""
    callee = "callee"
    while callee in signature.parameters:
        callee += "_"
    parameters = signature.parameters.values()
    rest = [p.name for p in parameters if p.kind is p.VAR_POSITIONAL]
    named = "".join(f"{name}, " for name in rule.names)
    source = f"lambda {named}: {callee}(({named}))"
    if rest:
        source = f"lambda {named}*{rest[0]}: {callee}(({named}) + {rest[0]})"
    stub = _define(source, rule.title, {callee: _external_call(rule)})
    defaults = [p.default for p in parameters if p.kind is not p.VAR_POSITIONAL]
    while inspect.Parameter.empty in [each for each in defaults if isinstance(each, type)]:
        defaults.pop(0)
    stub.__defaults__ = tuple(defaults) or None
    return numba.njit(stub)


def spreading(function: object, count: int) -> Dispatcher:
    """A caller of the function with the items of a tuple. Numba cannot inline a call with `*`."""
    source = f"lambda args: function({', '.join(f'args[{i}]' for i in range(count))})"
    caller = _define(source, "call", {"function": function})
    return numba.njit(caller, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def is_known_to_numba(function: object) -> bool:
    context = registry.cpu_target.typing_context
    with target_extension.target_override("cpu"):
        context.refresh()
    return context._get_global_type(function) is not None


def _define(source: str, title: str, namespace: dict[str, object]) -> Any:
    function = eval(source, {"__name__": __name__, **namespace})  # only identifiers are the user's
    function.__name__ = function.__qualname__ = title if title.isidentifier() else "function"
    return function


def _external_call(rule: Rule) -> Jitted:
    sites: dict[tuple[NumbaType, ...], Site] = {}

    def call(typing_context: TypingContext, arguments: NumbaType) -> tuple[Signature, Lowering]:
        formal = _formal_types(rule, [map_type(each, types.unliteral) for each in arguments])
        theirs = tuple(map(with_originals, formal))
        if theirs not in sites:
            sites[theirs] = _compile_site(rule, theirs)
        site = sites[theirs]
        emit = functools.partial(_emit_call, site, sharing_of(site), _without_rule(site))
        return site.return_type(tuple_like(None, formal)), lowering(emit)

    return intrinsic(call)


def _formal_types(rule: Rule, given: list[NumbaType]) -> Sequence[NumbaType]:
    """The argument types that the rule sees, after any conversion to a declared signature."""
    function = rule.function
    if address_of(function) is not None:
        return list(signature_of(function).args)
    if isinstance(function, registry.CPUDispatcher) and not function._can_compile:
        declared = function.nopython_signatures
        found = function.typingctx.resolve_overload(function, declared, given, {})
        return given if found is None else list(found.args)
    return given


def _compile_site(rule: Rule, argument_types: tuple[NumbaType, ...]) -> Site:
    function = rule.function
    if inspect.isfunction(function) and not is_known_to_numba(function):
        function = frozen_later(function)
    elif is_bound(function):
        function = frozen(Body(function))
    body = spreading(function, len(argument_types))
    signature = (tuple_like(None, argument_types),)
    with default_flags():
        body.compile(signature)
    compiled = body.overloads[signature]
    if isinstance(rule.function, registry.CPUDispatcher):
        _renew_when_recompiled(rule)
    result = compiled.signature.return_type
    if not _is_plain_tree(result):
        raise RuleError(
            f"`{rule.title}` has a rule or is inactive, and returns {result}.\n"
            "  Fix: return numbers, arrays of numbers, tuples of them, or None. [rule-typing]"
        )
    return new_site(rule, argument_types, map_type(result, types.unliteral), compiled)


def _renew_when_recompiled(rule: Rule) -> None:
    """A site links the code that Numba has now, which `recompile()` would replace."""
    function, linked = rule.function, dict(rule.function.overloads)

    def is_stale(_: object) -> bool:
        return any(function.overloads.get(key) is not code for key, code in linked.items())

    after_compiling(function, is_stale, functools.partial(renew, rule))


def renew(rule: Rule) -> None:
    """Define a rule again, unless another has replaced it, so that all of it is compiled afresh."""
    with global_compiler_lock:
        if RULES.get(identity(rule.function)) is rule:
            stub: Dispatcher = value_for(rule.function)
            install(replace(rule), inspect.signature(stub.py_func))


def _is_plain_tree(numba_type: NumbaType) -> bool:
    return all(is_plain(leaf.type) and -1 not in leaf.key for leaf in leaves(Part("", numba_type)))


def _emit_call(site: Site, sharing: dict[Part, Sharing], plain: Site | None, call: Call) -> IRValue:
    """A call, whose result the passes get as fresh memory or as a marked view."""
    context, builder = call.context, call.builder
    call = call._replace(signature=site.return_type(site.arguments.type))
    if not isinstance(context, RawContext):  # a stub that was passed to the body of another
        context.active_code_library.add_linking_library(site.body.library)
        return call.to_symbol(site.body.fndesc.mangled_name)
    mark_as_ours(builder.function)
    raw = call.to_symbol(site.symbol)
    if sharing:
        run_again = functools.partial(call.to_symbol, plain.symbol) if plain else None
        result = Result(call, site, sharing).emit(raw, run_again)
    else:
        result = Arrays(context, builder).copy_all(site.return_type, raw)
    context.nrt.decref(builder, site.return_type, raw)
    return result


@functools.cache
def _without_rule(site: Site) -> Site | None:
    """The function as an inactive one, if calling that is the way to learn where a view lies."""
    is_known = all(each.is_prefix for each in sharing_of(site).values())
    if site.rule.is_inactive or is_known or not is_repeatable(site):
        return None
    rule = replace(site.rule, vjp=None, jvp=None, implicit=None)
    return new_site(rule, site.argument_types, site.return_type, site.body)
