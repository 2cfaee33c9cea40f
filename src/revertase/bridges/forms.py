"""A kernel at one set of types, as a function that returns what it would have written."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import DTypeLike

from revertase.bridges.calls import Fixed, Group, Node, Skeleton, fill
from revertase.bridges.pure import Pure
from revertase.bridges.survey import survey
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.functional.codegen import arrays
from revertase.functional.source import Source, item, parts_of, tuple_of
from revertase.functional.specialisation.effects import Effects
from revertase.host.aliases import Dispatcher, NumbaType
from revertase.host.invalidation import Change, clear_on
from revertase.host.structure import Part, fold, numpy_dtype

Shape = tuple[Any, ...]  # of integers, or of a library's symbols for them


@functools.cache
def type_of(dtype: DTypeLike, ndim: int, is_array: bool = False) -> Any:
    """The type of a leaf. With no dimensions it is a number, unless `is_array`."""
    element = numba.from_dtype(np.dtype(dtype))
    return types.Array(element, ndim, "C") if ndim or is_array else element


@functools.cache
def dtype_of(numba_type: NumbaType) -> np.dtype[Any]:
    return numpy_dtype(numba_type.dtype if isinstance(numba_type, types.Array) else numba_type)


def ndim_of(numba_type: NumbaType) -> int:
    return int(numba_type.ndim) if isinstance(numba_type, types.Array) else 0


@dataclass(frozen=True, eq=False)
class Form:
    pure: Pure  # takes the leaves of a call, and gives those of the op's result
    effects: Effects
    result: Node  # the structure of the op's result
    sources: tuple[int | None, ...]  # for each output, the input whose final contents it is
    written: frozenset[int]  # the inputs that `pure` copies

    def assemble(self, outputs: Sequence[object]) -> Any:
        """What the op returns."""
        return fill(self.result, iter(outputs))

    @property
    def needs_shapes(self) -> bool:
        """Whether the kernel returns an array, whose shape only running it would show."""
        return any(ndim_of(self.pure.outputs[i]) for i in self._returned)

    def output_shapes(self, inputs: Sequence[Shape], declared: object) -> list[Shape]:
        """`declared` is what `shapes=` gave: None, a shape, or a tuple of shapes.

        A tuple has a shape for each array in the result, or for each array and number.
        """
        shapes = [() if source is None else tuple(inputs[source]) for source in self.sources]
        if not self.needs_shapes:
            return shapes
        name, leaf_types = self.pure.name, self.pure.outputs
        if declared is None:
            raise ActivityError(
                f"`{name}` returns an array, whose shape must be known before it runs. Give it, as "
                "in `wrap(f, shapes=lambda x: x.shape)`. [bad-shapes]"
            )
        wanted = [i for i in self._returned if ndim_of(leaf_types[i])]
        given = _as_shape(declared)
        if len(wanted) == 1 and not any(isinstance(each, tuple | list) for each in given):
            given = (given,)
        wanted = self._returned if len(given) == len(self._returned) else wanted
        found = [_as_shape(each) for each in given]
        ranks = [ndim_of(leaf_types[i]) for i in wanted]
        if [len(shape) for shape in found] != ranks or not all(map(_is_shape, found)):
            raise ActivityError(
                f"`shapes` gave {declared!r}, which does not fit what `{name}` returns: "
                f"{', '.join(str(leaf_types[i]) for i in self._returned)}. Give a tuple of lengths "
                "for each array. [bad-shapes]"
            )
        for i, shape in zip(wanted, found, strict=True):
            shapes[i] = shape
        return shapes

    @property
    def _returned(self) -> list[int]:
        return [i for i, source in enumerate(self.sources) if source is None]


def wrong_shape(name: str, returned: Shape, declared: Shape) -> ActivityError:
    return ActivityError(
        f"`{name}` returned an array of shape {returned}, but `shapes` gave {declared}. "
        "Make `shapes` give the shapes that the kernel returns. [bad-shapes]"
    )


@functools.cache
def form_of(
    kernel: Dispatcher,
    outputs: tuple[str, ...] | None,
    skeleton: Skeleton,
    leaf_types: tuple[NumbaType, ...],
    check_hazards: bool,
) -> Form:
    name = kernel.py_func.__qualname__
    found = survey(kernel, skeleton.fill(leaf_types, numba.typeof, _tuple_type))
    places = list(skeleton.leaves())
    written = [i for i, key in enumerate(places) if key in found.written]

    source = Source("value", len(leaf_types))
    leaves = list(source.parameters)
    for i in written:
        leaves[i] = source.assign(source.call(arrays.copy, leaves[i]))

    def group(numba_type: type[Any], items: list[str]) -> str:
        return tuple_of(items) if numba_type is tuple else source.call(numba_type, *items)

    source.add(f"result = {source.call(kernel, *skeleton.fill(leaves, source.constant, group))}")

    parts = [part for part in parts_of(found.result, "result") if part.type != types.none]
    nodes = [_structure(found.result)] * (found.result != types.none)
    if outputs is None:
        filled = [] if nodes else written
        nodes += [None] * len(filled)
    else:
        positions = [skeleton.names.index(each) for each in outputs]
        filled = [i for p in positions for i, key in enumerate(places) if key[0] == p]
        nodes += [skeleton.nodes[p] for p in positions]
    if not parts and not filled:
        raise ActivityError(
            f"`{name}` returns nothing, and no argument that it fills. Return its result, or "
            "write it to an array. [bad-outputs]"
        )
    expressions = [item("result", part.path) for part in parts] + [leaves[i] for i in filled]
    source.add(f"return {tuple_of(expressions)}")
    made = [_output_type(name, part) for part in parts] + [leaf_types[i] for i in filled]
    nogil = bool(kernel.targetoptions.get("nogil"))
    names = skeleton.leaf_names()
    return Form(
        Pure(source, name, leaf_types, made, nogil, found.effects, None, check_hazards, names),
        found.effects,
        nodes[0] if len(nodes) == 1 else Group(tuple, tuple(nodes)),
        (*[None] * len(parts), *filled),
        frozenset(written),
    )


@functools.cache
def takes_layouts(pure: Pure, leaf_types: tuple[NumbaType, ...]) -> bool:
    """Whether a form's function may have arrays of these types, in place of ones in C order.

    A kernel that reshapes does not compile for them. One that writes `np.asfortranarray(x)` writes
    a copy of `x` only as long as `x` is in C order.
    """
    try:
        return leaf_types == pure.inputs or not survey(pure.compiled, leaf_types).written
    except numba.TypingError:
        return False


# After `recompile()`, a kernel may have other values, writes and effects.
clear_on(Change.RECOMPILATION, form_of.cache_clear, takes_layouts.cache_clear)


def _tuple_type(numba_type: type[Any], items: list[Any]) -> Any:
    return types.BaseTuple.from_types(items, numba_type)


def _structure(result: NumbaType) -> Node:
    def leaf(part: Part) -> Node:
        return Fixed(None) if part.type == types.none else None

    def join(part: Part, items: list[Node]) -> Node:
        return Group(getattr(part.type, "instance_class", tuple), tuple(items))

    return fold(Part("", result), leaf, join)


def _output_type(name: str, part: Part) -> Any:
    is_array = isinstance(part.type, types.Array)
    element = part.type.dtype if is_array else part.type
    if not isinstance(element, types.Number | types.Boolean):
        raise NotDifferentiableError(
            f"the {part.name} of `{name}` is {part.type}, which another library cannot hold.\n"
            "  Fix: return numbers, arrays of numbers, or tuples of them. [result-type]"
        )
    return types.Array(element, part.type.ndim, "C") if is_array else element


def _as_shape(value: object) -> Shape:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _is_shape(shape: Shape) -> bool:
    """A length that is no plain value is a symbol, which is its library's to judge."""
    return not any(
        length is None
        or isinstance(length, tuple | list | str | float | np.floating)
        or (isinstance(length, int | np.integer) and length < 0)
        for length in shape
    )
