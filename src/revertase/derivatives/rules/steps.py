"""The user's rule functions, compiled for a site, with checks of the types that they return."""

import functools
import importlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from numba import types
from numba.core import errors

from revertase.derivatives.rules.arrays import fresh_type
from revertase.derivatives.rules.emitter import Emitter
from revertase.derivatives.rules.raising import blame
from revertase.derivatives.rules.rule import Site, is_plain
from revertase.derivatives.rules.stubs import spreading
from revertase.errors import RuleError
from revertase.host.aliases import CompileResult, Dispatcher, IRValue, NumbaType
from revertase.host.emission import Typed
from revertase.host.structure import (
    Part,
    children,
    fold,
    is_differentiable,
    is_float_array,
    is_inexact,
    items_correspond,
    leaves,
    llvm_parameters,
    map_dispatchers,
    map_type,
    nodes,
    tuple_like,
)
from revertase.target.context import twin_of
from revertase.target.extraction import twin_unless_one

_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_IMPLICIT = "revertase.implicit.rule"  # which takes derivatives, and so is in a higher layer


@dataclass(frozen=True)
class Step:
    """One function of a rule. `emit` takes its arguments as a tuple; both sides are borrowed."""

    title: str
    return_type: NumbaType
    emit: Callable[[Emitter, Typed], IRValue]

    def call(self, emitter: Emitter, arguments: Typed) -> Typed:
        return self.return_type, self.emit(emitter, arguments)


def fwd_step(site: Site) -> Step:
    _check_arguments(site)
    step = _compile(site, "fwd", site.argument_types)
    _check_result(step, site, _pair(step, "saved")[0])

    def emit(emitter: Emitter, arguments: Typed) -> IRValue:
        pair = step.emit(emitter, arguments)
        outcome = emitter.builder.extract_value(pair, (1, 0))
        for code, message in importlib.import_module(_IMPLICIT).refusals_of(site).items():
            is_met = emitter.builder.icmp_signed("==", outcome, outcome.type(int(code)))
            emitter.raise_if(is_met, message)
        return pair

    return replace(step, emit=emit) if site.rule.implicit else step


def vjp_steps(site: Site) -> tuple[Step, Step]:
    forward = fwd_step(site)
    saved = forward.return_type[1]
    for part in nodes(Part("saved", saved)):
        if isinstance(part.type, types.Optional) or not (
            children(part) is not None or _can_save(part.type)
        ):
            fix = "save numbers, arrays, or tuples of them"
            _refuse(forward, f"returns {part.type} as `{part.name}`", fix)
    outputs = [tangent_type(site.argument_types[i]) for i in site.rule.mutates or ()]
    backward = _compile(site, "bwd", [saved, tangent_type(site.return_type), *outputs])
    entries, count = backward.return_type, len(site.argument_types)
    if not isinstance(entries, types.BaseTuple) or len(entries) != count:
        fix = f"return a tuple of {count}, with one entry per argument and None where there is none"
        _refuse(backward, f"returns {entries}", fix)
    for argument, entry in zip(site.each_argument(), entries, strict=True):
        _check_derivative(backward, argument, entry)
    return forward, backward


def jvp_step(site: Site, saved: NumbaType = None) -> Step:
    """That of an implicit rule takes what its `fwd` has saved, in place of the primals."""
    _check_arguments(site)
    tangents = tuple_like(None, [tangent_type(numba_type) for numba_type in site.argument_types])
    step = _compile(site, "rule", [site.arguments.type if saved is None else saved, tangents])
    result, tangent = _pair(step, "tangent")
    _check_result(step, site, result)
    _check_derivative(step, site.result, tangent)
    return step


def tangent_type(numba_type: NumbaType) -> NumbaType:
    """The same structure, with contiguous arrays, and None for each part that has no floats."""

    def leaf(part: Part) -> NumbaType:
        if is_float_array(part.type):
            return fresh_type(part.type)
        return part.type if is_inexact(part.type) else types.none

    def join(part: Part, items: list[NumbaType]) -> NumbaType:
        return tuple_like(part.type, items) if set(items) - {types.none} else types.none

    return fold(Part("", numba_type), leaf, join)


def tangent_of(emitter: Emitter, root: Part, leaf: Callable[[Part], IRValue]) -> Typed:
    """A value of `tangent_type`, given that of each differentiable leaf."""

    def typed(part: Part) -> Typed:
        numba_type = tangent_type(part.type)
        return emitter.none() if numba_type == types.none else (numba_type, leaf(part))

    def join(part: Part, items: list[Typed]) -> Typed:
        is_empty = tangent_type(part.type) == types.none
        return emitter.none() if is_empty else emitter.pack(items, part.type)

    return fold(root, typed, join)


def item(emitter: Emitter, whole: Typed, path: Sequence[int]) -> Typed | None:
    """A part of what a rule returned, or None if it, or a tuple around it, is None."""
    numba_type, value = whole
    for index in path:
        if numba_type == types.none:
            return None
        numba_type, value = numba_type.types[index], emitter.builder.extract_value(value, index)
    return None if numba_type == types.none else (numba_type, value)


def halves(emitter: Emitter, pair: Typed) -> tuple[Typed, Typed]:
    first, second = ((pair[0][i], emitter.builder.extract_value(pair[1], i)) for i in range(2))
    return first, second


def check_shape(emitter: Emitter, step: Step, part: Part, given: Typed, wanted: Typed) -> None:
    message = (
        f"{step.title} returned a derivative for `{part.name}` that does not have its "
        "shape. [rule-result]"
    )
    emitter.raise_if(emitter.shapes_differ(given, wanted), message)


def check_separate(emitter: Emitter, site: Site, arguments: IRValue) -> None:
    """Refuse overlap with a mutated array: a rule gets each derivative as a separate copy."""
    arrays = [leaf for leaf in site.leaves() if is_float_array(leaf.type)]
    for written in filter(site.is_mutated, arrays):
        for other in (leaf for leaf in arrays if leaf != written):
            pair = [emitter.typed(arguments, leaf) for leaf in (written, other)]
            message = (
                f"`{site.rule.title}` has a rule and mutates `{written.name}`, which may overlap "
                f"`{other.name}`. Pass it separate arrays. [rule-mutates]"
            )
            emitter.raise_if(emitter.may_overlap(*pair), message)


def title_of(function: Dispatcher, role: str, site: Site) -> str:
    code = function.py_func.__code__
    where = f"{code.co_filename}:{code.co_firstlineno}"
    return f"`{function.__name__}` ({where}), the `{role}` of `{site.rule.title}`,"


def compile_for(
    function: Dispatcher, title: str, argument_types: Sequence[NumbaType]
) -> CompileResult:
    """A caller of the function, which takes its arguments as a tuple."""
    signature = (map_dispatchers(tuple_like(None, argument_types), twin_unless_one),)
    twin = twin_of(spreading(function, len(argument_types)))
    try:
        twin.compile(signature)
    except (errors.NumbaError, TypeError) as problem:
        listed, reason = ", ".join(map(str, argument_types)), _COLOURS.sub("", str(problem))
        raise RuleError(
            f"{title} cannot be compiled for ({listed}):\n{reason} [rule-typing]"
        ) from None
    return twin.overloads[signature]


def _function(site: Site, role: str) -> tuple[Dispatcher, str]:
    """The function that has this role in the site's rule, and its title."""
    rule = site.rule
    if rule.implicit:
        made = importlib.import_module(_IMPLICIT).functions_of(site)
        return made[role], title_of(rule.implicit[0], "residual", site)
    function = dict(zip(("rule", "fwd", "bwd"), (rule.jvp, *(rule.vjp or ())), strict=False))[role]
    return function, title_of(function, role, site)


def _compile(site: Site, role: str, argument_types: Sequence[NumbaType]) -> Step:
    function, title = _function(site, role)
    compiled = compile_for(function, title, argument_types)
    result = map_type(compiled.signature.return_type, types.unliteral)

    def emit(emitter: Emitter, arguments: Typed) -> IRValue:
        emitter.context.active_code_library.add_linking_library(compiled.library)
        returned = compiled.signature.return_type
        primals = None if role == "bwd" else arguments[1]
        if role == "rule":
            primals = None if site.rule.implicit else emitter.builder.extract_value(primals, 0)
        on_failure = functools.partial(blame, emitter, site, primals)
        value = emitter.call(compiled.fndesc.mangled_name, returned, arguments, on_failure)
        return emitter.context.cast(emitter.builder, value, returned, result)

    return Step(title, result, emit)


def _check_arguments(site: Site) -> None:
    for index in site.rule.mutates or ():
        arrays = [leaf.type for leaf in leaves(site.argument(index)) if is_float_array(leaf.type)]
        if not arrays or not all(numba_type.mutable for numba_type in arrays):
            argument = site.argument(index)
            raise RuleError(
                f"`mutates` for `{site.rule.title}` names `{argument.name}`, which is "
                f"{argument.type}.\n  Fix: name only writable float arrays. [rule-mutates]"
            )
    for argument in site.each_argument():
        for part in nodes(argument):
            inside = [leaf.type for leaf in leaves(part)]
            is_odd = isinstance(part.type, types.Optional) or (
                inside == [part.type] and not is_plain(part.type)
            )
            if is_odd and any(is_differentiable(t) or isinstance(t, types.Record) for t in inside):
                raise RuleError(
                    f"`{site.rule.title}` has a rule, and its argument `{part.name}` is "
                    f"{part.type}.\n  Fix: pass numbers, arrays or tuples. [rule-typing]"
                )


def _can_save(numba_type: NumbaType) -> bool:
    if isinstance(numba_type, types.UnicodeType | types.Dispatcher | types.DTypeSpec):
        return True
    return is_plain(numba_type) or not any(each.is_pointer for each in llvm_parameters(numba_type))


def _pair(step: Step, second: str) -> tuple[NumbaType, NumbaType]:
    numba_type = step.return_type
    if not isinstance(numba_type, types.BaseTuple) or len(numba_type) != 2:
        _refuse(step, f"returns {numba_type}", f"return the pair `(result, {second})`")
    return numba_type[0], numba_type[1]


def _check_result(step: Step, site: Site, given: NumbaType) -> None:
    pending = [(site.result, given)]
    for part, found in pending:
        if not _fits(found, part.type):
            problem = f"gives {found} as `{part.name}`, where `{site.rule.title}` gives {part.type}"
            _refuse(step, problem, "return the function's own result first")
        pending += zip(children(part) or (), getattr(found, "types", ()), strict=False)


def _check_derivative(step: Step, root: Part, given: NumbaType) -> None:
    pending = [(root, given)]
    for part, found in pending:
        # What is returned for an integer is ignored, since another call may pass a float there.
        if found == types.none or tangent_type(part.type) == types.none:
            continue
        if not _fits(found, part.type):
            problem = f"returns {found} as the derivative for `{part.name}`, which is {part.type}"
            _refuse(step, problem, "return a value of the same structure, or None")
        pending += zip(children(part) or (), getattr(found, "types", ()), strict=False)


def _fits(given: NumbaType, wanted: NumbaType) -> bool:
    if isinstance(wanted, types.BaseTuple):
        return items_correspond(given, wanted)
    if isinstance(wanted, types.Array):
        is_alike = isinstance(given, types.Array) and given.ndim == wanted.ndim
        return is_alike and _fits(given.dtype, wanted.dtype)
    if isinstance(wanted, types.Complex):
        return isinstance(given, types.Number)
    if isinstance(wanted, types.Float):
        return isinstance(given, types.Float | types.Integer)
    return (
        isinstance(given, types.Integer) if isinstance(wanted, types.Integer) else given == wanted
    )


def _refuse(step: Step, problem: str, fix: str) -> NoReturn:
    raise RuleError(f"{step.title} {problem}.\n  Fix: {fix}. [rule-result]")
