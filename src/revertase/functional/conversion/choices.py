"""The converted route: the choice of how to read the arguments, and the way back for the result.

What Numba can take goes in as it is. Only if the kernel does not compile so are options tried, the
fewest first, and the choice is kept for later calls with the same types.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from numba import types

from revertase.arguments import trees
from revertase.arguments.leaves import named_leaves
from revertase.errors import ActivityError
from revertase.functional.conversion.places import around_large_integers, places_of
from revertase.functional.conversion.python_calls import PythonCall, TypingError, inner_transform
from revertase.functional.conversion.reading import Option, Place, Reader, Way
from revertase.functional.conversion.restoring import Branch, Reading, refuse_doubtful
from revertase.functional.source import parts_of
from revertase.functional.specialisation.value_types import type_of
from revertase.functional.transform import Derive, Operation, Transform
from revertase.host.aliases import UserValue
from revertase.host.large_integers import may_be_large, rounding_error
from revertase.host.structure import has_floats

Choice = frozenset[Option]

_MOST_TRIES = 16  # for each of three ways to treat the integers
_SHADOW_LISTS = (Operation.GRAD, Operation.VALUE_AND_GRAD, Operation.JVP, Operation.VJP)
_FIELDS_NOTE = (
    "A dictionary or a dataclass reaches the kernel as fixed fields. They can be read, as in "
    'p["k"] or p.k, and their arrays written. They cannot be assigned, iterated over or looked up '
    "by a variable, and there are no methods or properties."
)

_choices: dict[object, tuple[Choice, object]] = {}  # with the types whose addresses are in the key
_unconverted: set[tuple[Transform, object]] = set()


def prepared(transform: Transform, args: Sequence[object], derive: Derive) -> Callable[..., Any]:
    """What to call with `args`, which are as a dispatcher has folded them."""
    return _conversion(transform, args, derive).compile()


def run_vjp(
    transform: Transform, closure: object, primals: tuple[object, ...], derive: Derive
) -> tuple[Any, Callable[..., Any]]:
    """`vjp` from Python. With no dispatcher in front, it notes the types that go in as is."""
    args, signature = (closure, primals), (type_of(closure), type_of(primals))
    if (transform, signature) in _unconverted:
        value, pull = derive(transform).entry_point(args, signature)(*args)
        return value, _Pullback(pull, value, None)
    conversion = _conversion(transform, args, derive)
    # A list is typed by its first item, so only a look at the values shows that it is plain.
    has_lists = any(isinstance(part.type, types.List) for part in parts_of(signature[1]))
    if not (conversion.needs_restoring or has_lists or conversion.may_round):
        _unconverted.add((transform, signature))
    pair: tuple[Any, Any] = conversion.compile()()
    return pair


def _conversion(transform: Transform, args: Sequence[object], derive: Derive) -> _Conversion:
    call = PythonCall(transform, args, derive)
    places = places_of(call)
    first = _Conversion(call, places, frozenset())
    if first.reader.with_large:
        places = around_large_integers(call, places, first.reader)
        first = _Conversion(call, places, frozenset())
    # Types are interned, and slow to hash.
    key = first.transform, *map(id, first.signature), *first.options
    if key not in _choices:
        _choices[key] = _choose(call, places, first), first.signature
    choice = _choices[key][0]
    return _Conversion(call, places, choice) if choice else first


def _choose(call: PythonCall, places: Sequence[Place], first: _Conversion) -> Choice:
    first.require_floats()
    try:
        first.compile()
    except (TypingError, ActivityError) as failure:
        if choice := _search(call, places, first.options):
            _Conversion(call, places, choice).require_floats()
            return choice
        if isinstance(failure, TypingError) and first.builders:
            failure.add_note(_FIELDS_NOTE)
        raise
    return frozenset()


class _Conversion:
    def __init__(self, call: PythonCall, places: Sequence[Place], choice: Choice) -> None:
        self._call = call
        self.reader = reader = _reader(call, choice)
        self._readings = [reader.read(*pair) for pair in zip(call.values, places, strict=True)]
        self.options, self.builders = list(dict.fromkeys(reader.options)), reader.builders
        values = [tree.plain for tree in self._readings]
        tangents = {
            i: None if each is None else self._readings[i].follow(each, "the tangent of ")
            for i, each in call.tangents.items()
        }
        is_changed = any(a is not b for a, b in zip(values, call.values, strict=True))
        self.needs_restoring = is_changed or any(place.promotes for place in places)
        self.transform, self._args = call.replaced(values, tangents, frozenset(reader.listed))
        if reader.with_large or any(place.carries for place in places):
            self.transform = dataclasses.replace(self.transform, keeps_integers=True)
        self.signature = tuple(map(type_of, self._args))
        self._places = places

    @property
    def may_round(self) -> bool:
        """Whether other values of these types could hold a large integer that is differentiated."""
        wanted = (v for v, p in zip(self._call.values, self._places, strict=True) if p.is_wanted)
        return any(may_be_large(part.type) for each in wanted for part in parts_of(type_of(each)))

    def require_floats(self) -> None:
        if self._call.transform.operation not in (Operation.JVP, Operation.VJP):
            for position in self._call.wanted:
                tree = self._readings[position]
                if position in self.reader.with_rounded and not has_floats(type_of(tree.plain)):
                    raise rounding_error(tree.name)
                _require_floats(tree)

    def compile(self) -> Callable[..., Any]:
        for position in self._call.tangents:
            refuse_doubtful(self._readings[position])
        entry = self._call.derive(self.transform).entry_point(self._args, self.signature)
        return lambda *_: self._restore(entry(*self._args))

    def _restore(self, result: UserValue) -> Any:
        transform, operation = self._call.transform, self._call.transform.operation
        if operation is Operation.VJP:
            value = self._value(result[0])
            readings = self._readings if self.needs_restoring else None
            return value, _Pullback(result[1], value, readings)
        if not self.needs_restoring:
            return result
        if operation is Operation.VALUE_AND_GRAD:
            return self._value(result[0]), self._derivative(result[1])
        if operation is Operation.GRAD and transform.has_aux:
            return self._derivative(result[0]), self._value(result[1])
        if operation in (Operation.GRAD, Operation.HVP):
            return self._derivative(result)
        if operation is Operation.HESSIAN:
            return self._derivative(result, self._derivative)
        if operation is Operation.JACOBIAN:
            return self._blocks(result, _height(self._wanted().plain))
        return self._value(result)

    def _wanted(self) -> Reading:
        wanted = [self._readings[position] for position in self._call.wanted]
        if not isinstance(self._call.transform.argnums, tuple):
            return wanted[0]
        return Branch("", None, tuple(tree.plain for tree in wanted), wanted, tuple)

    def _derivative(self, plain: UserValue, inner: Callable[[Any], Any] | None = None) -> Any:
        return self._wanted().restore(plain, inner)

    def _blocks(self, plain: UserValue, height: int) -> Any:
        """The result's structure is on top, and the arguments' is the lowest `height` levels."""
        nodes = trees.flatten(plain, lambda n: trees.TUPLE if _height(n.value) > height else None)
        return trees.fold(nodes, self._block, self._rebuilt)

    def _block(self, leaf: trees.Node) -> Any:
        is_blank = all(each is None for each in named_leaves("", leaf.value).values())
        return leaf.value if is_blank else self._derivative(leaf.value)

    def _value(self, plain: UserValue) -> Any:
        """A kernel may return the fields that it was given."""
        if not self.builders:
            return plain
        nodes = trees.flatten(plain, trees.tuples_only, shared=())
        return trees.fold(nodes, lambda leaf: leaf.value, self._rebuilt)

    def _rebuilt(self, node: trees.Node, items: list[Any]) -> Any:
        build = self.builders.get(type(node.value))
        return build(items) if build else trees.tuple_like(node.value, items)


class _Pullback:
    """`pullback(seed)` gives one derivative per argument. It may be called many times."""

    __slots__ = ("_pull", "_readings", "_value")

    def __init__(
        self, pull: Callable[..., Any], value: object, readings: list[Reading] | None
    ) -> None:
        self._pull, self._value, self._readings = pull, value, readings

    def __call__(self, seed: object = None) -> tuple[Any, ...]:
        if seed is not None and not (type(seed) is type(self._value) is float):
            seed = Reader().read(self._value, Place("result", ())).follow(seed, "the seed of ")
        entries: tuple[Any, ...] = self._pull(seed)
        if self._readings is None:
            return entries
        pairs = zip(self._readings, entries, strict=True)
        return tuple(None if entry is None else tree.restore(entry) for tree, entry in pairs)


def _reader(call: PythonCall, choice: Choice) -> Reader:
    transform = call.transform
    return Reader(
        choice, transform.operation in _SHADOW_LISTS and not inner_transform(transform.kernel)
    )


def _require_floats(tree: Reading) -> None:
    if isinstance(tree, Branch) and tree.keys is not None and not has_floats(type_of(tree.plain)):
        raise ActivityError(
            f"argument `{tree.name}` has no entry that the kernel can take as a float, so it has "
            "no derivative. Differentiate with respect to another argument. [not-float]"
        )


def _search(call: PythonCall, places: Sequence[Place], options: Sequence[Option]) -> Choice | None:
    def compiles(choice: Choice) -> bool:
        reader = _reader(call, choice)
        values = [reader.read(*pair).plain for pair in zip(call.values, places, strict=True)]
        return call.kernel_takes(values, frozenset(reader.listed))

    kept = [option for option in options if option[0] in (Way.INTEGER, Way.INTEGERS)]
    found = next(filter(compiles, _candidates(options, kept)), None) if options else None
    for option in kept:  # as few integers as can be stay integers
        if found and option in found and len(kept) > 1 and compiles(found - {option}):
            found -= {option}
    return found


def _candidates(options: Sequence[Option], kept: Sequence[Option]) -> Iterator[Choice]:
    others = sorted((each for each in options if each not in kept), key=lambda each: each[0].value)
    sizes = (itertools.combinations(others, size) for size in range(len(others) + 1))
    subsets = [*itertools.islice(itertools.chain.from_iterable(sizes), _MOST_TRIES), others]
    scalars = [option for option in kept if option[0] is Way.INTEGER]
    choices = (frozenset((*base, *subset)) for base in ((), scalars, kept) for subset in subsets)
    return iter(dict.fromkeys(choices))


def _height(plain: object) -> int:
    nodes = trees.flatten(plain, trees.tuples_only, shared=())
    depths = trees.inherit(nodes, 1, lambda depth, _: depth + 1)
    return max((depths[node] for node in nodes if node.kind), default=0)
