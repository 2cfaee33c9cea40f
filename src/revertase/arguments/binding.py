"""A binding: annotated arguments matched to a kernel's parameters, and checked by their types.

Compiled code takes the arguments as one flat list: each value, followed by its shadows.
"""

import inspect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from numba import types
from numba.core import errors

from revertase.annotations import Active, Annotation, BatchDuplicated, Const, Shadowed
from revertase.arguments.type_checks import active_type, check_shadowed, refuse
from revertase.errors import ActivityError
from revertase.host.aliases import Dispatcher, NumbaType
from revertase.host.layouts import has_shadow
from revertase.host.structure import Part, floats_in, leaves, nodes
from revertase.modes import Mode
from revertase.target.size_limits import LANES, VALUES


@dataclass(frozen=True)
class Call:
    """What is known of a call to `autodiff` without looking at its values."""

    mode: Mode
    kernel: Dispatcher
    result: type[Annotation] | None  # the return activity, if one was given
    kinds: tuple[type[Annotation], ...]
    shadow_counts: tuple[int, ...]
    check_finite: bool = False
    check_hazards: bool = True
    is_probe: bool = False  # see `call.hazards.probe`

    @property
    def is_batched(self) -> bool:
        return BatchDuplicated in self.kinds

    @property
    def width(self) -> int:
        return max((1, *self.shadow_counts))

    @property
    def starts(self) -> list[int]:
        """Where each argument is in the flat list."""
        return list(itertools.accumulate((1 + n for n in self.shadow_counts), initial=0))[:-1]

    @property
    def releases_gil(self) -> bool:
        return bool(self.kernel.targetoptions.get("nogil"))

    @property
    def kernel_name(self) -> str:
        return str(self.kernel.py_func.__qualname__)

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.kernel.py_func).parameters.values())

    def argument_names(self) -> list[str]:
        parameters = self.parameters
        names = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL]
        rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
        names += [f"{rest}[{i}]" for i in range(len(self.kinds) - len(names))]
        return names[: len(self.kinds)]


@dataclass(frozen=True)
class Argument:
    name: str
    kind: type[Annotation]
    position: int | None  # in the flat list; None for a default that was left out
    given: NumbaType
    formal: NumbaType  # what the kernel takes: `given`, unless a declared signature converts it
    shadows: tuple[NumbaType, ...] = ()


@dataclass(frozen=True)
class Leaf:
    """A number, array or object within an argument."""

    argument: Argument
    part: Part  # of the formal type
    is_active: bool

    def shadow_part(self, lane: int) -> Part:
        """The same part of the argument's shadow, whose type may differ."""
        parts = nodes(Part(self.argument.name, self.argument.shadows[lane]))
        return next(part for part in parts if part.key == self.part.key)


@dataclass(frozen=True)
class Binding:
    call: Call
    value_types: tuple[NumbaType, ...]
    arguments: tuple[Argument, ...]
    signature: tuple[NumbaType, ...]  # one type per parameter of the kernel
    leaves: tuple[Leaf, ...]  # in the order of the LLVM parameters

    @property
    def passed(self) -> tuple[Argument, ...]:
        return self.arguments[: len(self.call.kinds)]


def check_annotations(call: Call) -> None:
    """The checks that need no types."""
    _check_count(call)
    first: tuple[str, type[Annotation], int] | None = None
    for name, kind, count in zip(
        call.argument_names(), call.kinds, call.shadow_counts, strict=True
    ):
        if kind is Active and call.mode.is_forward:
            refuse(name, "is Active, which is for reverse mode. Use Duplicated. [bad-activity]")
        if not issubclass(kind, Shadowed):
            continue
        if count == 0:
            refuse(name, "is BatchDuplicated with no shadows. Give it at least one. [batch-width]")
        first = first or (name, kind, count)
        if (kind is BatchDuplicated) != (first[1] is BatchDuplicated):
            refuse(
                name,
                f"is {kind.__name__} but `{first[0]}` is {first[1].__name__}. "
                "Make every shadowed argument BatchDuplicated, or none. [batch-width]",
            )
        if count != first[2]:
            refuse(
                name,
                f"has {count} shadow(s) but `{first[0]}` has {first[2]}. "
                "Give every BatchDuplicated argument the same width. [batch-width]",
            )


def _check_count(call: Call) -> None:
    """As in Numba, keyword-only parameters may be passed by position."""
    parameters, count = call.parameters, len(call.kinds)
    named = [p for p in parameters if p.kind is not p.VAR_POSITIONAL]
    missing = [f"`{p.name}`" for p in named[count:] if p.default is p.empty]
    if missing or count > len(named) == len(parameters):
        problem = f"{', '.join(missing)} is missing" if missing else "that is too many"
        raise ActivityError(
            f"`{call.kernel_name}({', '.join(p.name for p in parameters)})` cannot take {count} "
            f"argument(s): {problem}. Pass one for each parameter, in order. [arg-count]"
        )


def bind(call: Call, value_types: Sequence[NumbaType]) -> Binding:
    names = call.argument_names()
    positions, given, shadows = call.starts, [], []
    for name, kind, position, count in zip(
        names, call.kinds, positions, call.shadow_counts, strict=True
    ):
        value = value_types[position]
        lanes = tuple(value_types[position + 1 : position + 1 + count])
        if kind is Active:
            value = active_type(name, value)
        elif kind is not Const:
            check_shadowed(name, value, lanes, call.mode)
        given.append(value)
        shadows.append(lanes)

    parameters = call.parameters
    folded = [
        types.StarArgTuple(given[i:])
        if parameter.kind is parameter.VAR_POSITIONAL
        else (given[i] if i < len(given) else types.Omitted(parameter.default))
        for i, parameter in enumerate(parameters)
    ]
    signature = _declared_signature(call, names, given, tuple(folded))
    arguments: list[Argument] = []
    for parameter, passed, formal in zip(parameters, folded, signature, strict=True):
        for numba_type in formal if parameter.kind is parameter.VAR_POSITIONAL else [formal]:
            i = len(arguments)
            arguments.append(
                Argument(names[i], call.kinds[i], positions[i], given[i], numba_type, shadows[i])
                if i < len(given)
                else Argument(parameter.name, Const, None, passed, numba_type)
            )
    found = tuple(leaf for argument in arguments for leaf in _leaves_of(argument))
    return Binding(call, tuple(value_types), tuple(arguments), signature, found)


def _leaves_of(argument: Argument) -> list[Leaf]:
    given = leaves(Part(argument.name, argument.given)) if argument.kind is not Const else []
    active = {part.key for part in given if _takes_shadow(part)}
    return [
        Leaf(argument, part, part.key in active and _takes_shadow(part))
        for part in leaves(Part(argument.name, argument.formal))
    ]


def _takes_shadow(part: Part) -> bool:
    """A record that is passed alone lies in memory, as an array does."""
    is_record = isinstance(part.type, types.Record)
    return has_shadow(part.type) or (is_record and bool(floats_in(part.type)))


def _declared_signature(
    call: Call, names: list[str], given: list[NumbaType], folded: tuple[NumbaType, ...]
) -> tuple[NumbaType, ...]:
    """The types for which Numba would run the kernel."""
    kernel = call.kernel
    if kernel._can_compile:
        return folded
    declared = kernel.nopython_signatures
    try:
        match = kernel.typingctx.resolve_overload(
            call.kernel_name, declared, folded, {}, allow_ambiguous=False
        )
    except (TypeError, errors.NumbaError):
        match = None
    if match is None:
        passed = ", ".join(f"`{name}`: {each}" for name, each in zip(names, given, strict=True))
        options = "; ".join(f"({', '.join(map(str, signature.args))})" for signature in declared)
        raise ActivityError(
            f"no single signature of `{call.kernel_name}` matches ({passed}). "
            f"Convert the arguments to one of those that it declares: {options}. [arg-type]"
        )
    return tuple(match.args)


def count_values(binding: Binding) -> int:
    return sum(1 + leaf.is_active * binding.call.width for leaf in binding.leaves)


def check_size(binding: Binding) -> None:
    call = binding.call
    LANES.check(call.width, call.kernel_name)
    VALUES.check(count_values(binding), call.kernel_name)
