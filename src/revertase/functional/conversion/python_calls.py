"""A call from Python to a derived function, as a flat list of the kernel's arguments."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import dispatcher, errors

from revertase.arguments.carriers import with_zeros
from revertase.errors import RevertaseError
from revertase.functional.source import Source, item
from revertase.functional.specialisation.behaviour import behaviour_of
from revertase.functional.specialisation.typed_transform import (
    argument_names,
    no_vector,
    unpaired_tangents,
    untyped,
)
from revertase.functional.specialisation.value_types import type_of
from revertase.functional.transform import Derive, Operation, Transform, transform_of
from revertase.host.aliases import Dispatcher, NumbaType, UserValue
from revertase.host.patches import compiling
from revertase.host.structure import Part, map_type

TypingError = errors.TypingError
Paths = frozenset[tuple[int, ...]]  # an argument's position, and the indices into its tuples

_PRODUCTS = (Operation.COLUMN_PRODUCTS, Operation.ROW_PRODUCTS)


class PythonCall:
    """`args` are as a dispatcher has folded them: one for each parameter, the last a `*args`."""

    def __init__(self, transform: Transform, args: Sequence[UserValue], derive: Derive) -> None:
        self.derive = derive
        self.transform, operation = transform, transform.operation
        given = [*args[:-1], *args[-1]] if _takes_rest(transform) else list(args)
        self._before: list[Any] = []  # what the derived function takes ahead of the kernel's
        self.tangents: dict[int, Any] = {}  # by position
        if operation in (Operation.JVP, Operation.VJP, *_PRODUCTS):
            self._before = [given.pop(0)]
        self._closure: list[Any] = []  # a bound kernel's first argument, which is not converted
        if transform.is_bound and operation in (Operation.JVP, Operation.VJP):
            self._closure = self._before[:]
        elif transform.is_bound:
            self._before.append(given.pop(0))
            self._closure = [self._before[-1][0]]
        skipped = len(self._closure)
        if skipped and type_of(self._closure[0]) == types.pyobject:
            raise untyped("f", " reads an array that")
        if operation is Operation.JVP:
            given, self.tangents = list(given[0]), dict(enumerate(given[1]))
            if len(given) != len(self.tangents):
                raise unpaired_tangents()
        elif operation is Operation.HVP:
            if len(given) < 2:
                raise no_vector(transform)
            self.tangents = {0: given.pop(1)}
        self._given = given
        self.values = with_defaults(given)
        self.tangents = {i: with_zeros(self.values[i], each) for i, each in self.tangents.items()}
        passed = max((i + 1 for i, v in enumerate(given) if v is self.values[i]), default=0)
        if operation is Operation.JVP:
            self.wanted = tuple(i for i, tangent in self.tangents.items() if tangent is not None)
        elif operation is Operation.VJP:
            self.wanted = tuple(range(len(given)))
        else:
            positions = transform.positions(passed + skipped, len(given) + skipped)
            self.wanted = tuple(position - skipped for position in positions)
        self._used = max([passed, *(position + 1 for position in self.wanted)])
        self.names = argument_names(transform.kernel, len(given) + skipped)[skipped:]

    def replaced(
        self, values: Sequence[UserValue], tangents: dict[int, Any], listed: Paths
    ) -> tuple[Transform, tuple[Any, ...]]:
        """The call with other values. The arrays at `listed` become lists inside it."""
        transform, operation = self.transform, self.transform.operation
        triples = zip(values, self.values, self._given, strict=True)
        given = [folded if new is old else new for new, old, folded in triples]
        is_default_changed = any(
            a is not b for a, b in zip(given[self._used :], self._given[self._used :], strict=True)
        )
        if listed or is_default_changed:
            several = isinstance(transform.argnums, tuple)
            if operation not in (Operation.JVP, Operation.VJP):  # none may count from the end
                argnums = self.wanted if several else self.wanted[0]
                transform = dataclasses.replace(transform, argnums=argnums)
        if listed:
            given = list(values if is_default_changed else values[: self._used])
            transform = dataclasses.replace(transform, kernel=self._with_lists(given, listed))
        if operation is Operation.JVP:
            given = [tuple(given), tuple(tangents.values())]
        elif operation is Operation.HVP:
            given.insert(1, tangents[0])
        given = [*self._before, *given]
        if _takes_rest(transform):
            named = len(transform.parameters()) - 1
            given[named:] = [tuple(given[named:])]
        return transform, tuple(given)

    def kernel_takes(self, values: Sequence[UserValue], listed: Paths) -> bool:
        numba_types = tuple(map(type_of, (*self._closure, *values)))
        kernel = self._with_lists(values, listed) if listed else self.transform.kernel
        try:
            with compiling():
                behaviour_of(kernel, numba_types, is_pure=True)
        except errors.ForceLiteralArg:
            pass
        except (errors.NumbaError, RevertaseError):
            return False
        return True

    def _with_lists(self, values: Sequence[UserValue], listed: Paths) -> Dispatcher:
        skipped = len(self._closure)
        outlines = *[types.none] * skipped, *map(_outline, map(type_of, values))
        paths = frozenset((position + skipped, *path) for position, *path in listed)
        return _with_lists(self.transform.kernel, outlines, paths, self.derive)


def with_defaults(args: Sequence[UserValue]) -> list[Any]:
    """A dispatcher folds an omitted argument to a wrapper of its default."""
    return [each.value if isinstance(each, dispatcher.OmittedArg) else each for each in args]


def inner_transform(kernel: Dispatcher) -> Transform | None:
    """That of a derived function which takes the arguments of its own kernel."""
    transform = transform_of(kernel)
    return transform if transform and transform.operation is not Operation.HVP else None


@functools.cache
def _takes_rest(transform: Transform) -> bool:
    return any(p.kind is p.VAR_POSITIONAL for p in transform.parameters())


def _outline(numba_type: NumbaType) -> Any:
    return map_type(numba_type, lambda _: types.none)


@functools.cache
def _with_lists(
    kernel: Dispatcher, outlines: tuple[NumbaType, ...], listed: Paths, derive: Derive
) -> Any:
    """A list and an array differ in more than type: a slice of one is a copy, and `+` joins two."""
    if transform := inner_transform(kernel):
        inner = _with_lists(transform.kernel, outlines, listed, derive)
        return derive(dataclasses.replace(transform, kernel=inner))
    source = Source("with_lists", len(outlines))

    def argument(position: int) -> str:
        def leaf(part: Part) -> str:
            found = item(source.parameters[position], part.path)
            return f"list({found})" if (position, *part.path) in listed else found

        return source.tree(outlines[position], leaf)

    source.add(f"return {source.call(kernel, *map(argument, range(len(outlines))))}")
    return source.wrapper_of(kernel, argument_names(kernel, len(outlines)))
