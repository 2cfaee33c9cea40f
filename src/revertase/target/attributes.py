"""The part of the walk that reads the attributes of modules and objects.

A chain such as `self.model.k` counts as a variable of the function that spells it out, and may be
live. What is passed on whole becomes a module of constants, or a proxy.
"""

from __future__ import annotations

import argparse
import functools
import inspect
import operator
from collections.abc import Generator, Hashable, Iterable
from dataclasses import dataclass, field
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from revertase.host.aliases import UserValue
from revertase.host.disk.libraries import is_library, is_standard
from revertase.host.sparse_matrices import is_sparse
from revertase.memory import Array
from revertase.target.callables import Body, OfFunction, Verbatim, as_method, is_followed, stand_in
from revertase.target.captures import DATA, INEXACT, tuple_leaves
from revertase.target.global_reads import Scalar
from revertase.target.lifting import part_of
from revertase.target.liveness import Live, is_plain, is_typed
from revertase.target.proxies import CALL, IS_TRUE, ObjectProxy, unusable
from revertase.target.python_containers import REFUSALS
from revertase.target.readers import ROOT, ReaderSource
from revertase.target.reads import CALLED, TELLS_LISTS, Uses, Variable, Where, names_in
from revertase.target.substitutes import is_replaced

MISSING = object()
_MOST_OBJECTS, _LONGEST_CHAIN = 500, 8  # a property may make objects without end
_LONGEST_LIST = 200
_NAMESPACES = SimpleNamespace, argparse.Namespace
_CODE = FunctionType, MethodType, BuiltinMethodType, functools.partial, OfFunction, Body, Verbatim
_NO_OBJECTS = Scalar, ModuleType, *_CODE, *DATA
_MEASURES = frozenset({"len", "shape", "size", "ndim"})
_TRUTH = "__bool__", "__len__"
# A closure is a tuple, which would give answers of its own to these.
_OF_TUPLES = *_TRUTH, "__getitem__", "__iter__", "__contains__", "__add__", "__mul__"


class Found(NamedTuple):
    """A constant, which may stand in for the value; or else the reader's name for a live value."""

    constant: Any
    name: str | None = None
    size: int = 0
    is_read_early: bool = False  # see `call.early_reads`


Step = Generator[Any, Any, Any]  # yields the steps that it would call, and is sent their results


@dataclass
class Edits:
    """The variables and chains of one function that its kernel reads from elsewhere."""

    lifted: dict[str, Found] = field(default_factory=dict)  # from its closure
    folded: dict[str, object] = field(default_factory=dict)  # as constants


def is_object(value: object, uses: Uses) -> bool:
    """Whether code that uses it in these ways needs its attributes read by Python."""
    if isinstance(value, tuple):  # a named one, with members besides its fields
        fields = None if is_library(type(value).__module__) else getattr(value, "_fields", None)
        own = (chain[0] for chain in uses if chain and not hasattr(tuple, chain[0]))
        return fields is not None and any(name not in fields for name in own)
    if isinstance(value, _NO_OBJECTS):
        return False
    kind = type(value)
    is_users = not is_library(kind.__module__) and not is_standard(kind.__module__)
    may_be_passed = (is_users and not isinstance(value, type)) or kind in _NAMESPACES
    is_read = any(chain and chain != (CALLED,) for chain in uses)
    return (may_be_passed or is_read) and not is_replaced(value) and not is_typed(value)


class AttributeWalk:
    def __init__(self, earlier: AttributeWalk | None) -> None:
        """`earlier` is a walk over the same function, which learned something too late."""
        self.source = ReaderSource()
        self.loose: set[str] = set(earlier.loose if earlier else ())  # see `loose_attributes`
        self.relied_on: frozenset[str] | None = None  # `loose`, when it first decided something
        self._callers: dict[Hashable, CodeType | None] = {}  # with the modules passed whole
        self._count = 0  # of objects
        self._live: list[tuple[Array, bool]] = []  # with whether each was known to be read early
        self._early: list[Array] = [*earlier._early] if earlier else []
        self._properties: set[tuple[type, str]] = set()  # whose reads are being found

    @property
    def is_settled(self) -> bool:
        is_late = any(not was_known and self._is_read_early(each) for each, was_known in self._live)
        return self.relied_on in (None, self.loose) and not is_late

    def _is_read_early(self, array: Array) -> bool:
        return any(np.may_share_memory(array, each) for each in self._early)

    def _aside(self) -> AttributeWalk:
        """A walk whose reader is thrown away."""
        raise NotImplementedError

    def _variable(
        self, value: UserValue, live: Live, name: str, variable: Variable, uses: Uses, edits: Edits
    ) -> Step:
        raise NotImplementedError

    def _value(self, value: UserValue, live: Live, name: str, in_python: bool = True) -> Step:
        raise NotImplementedError

    def _itself(self, value: object, name: str) -> Found:
        if type(value) in (int, str, bytes, MethodType, BuiltinMethodType):
            self.source.require(f"type({name}) is {{}} and {name} == {{}}", type(value), value)
        else:
            self.source.require(f"{name} is {{}}", value)
        return Found(value)

    def _module(
        self, module: ModuleType, live: Live, name: str, path: str, uses: Uses, edits: Edits
    ) -> Step:
        """Adds its live attributes to `edits`. The kernel gets a module of the constant ones."""
        self._itself(module, name)
        by_attribute = _by_attribute(uses)
        by_attribute.pop(CALLED, None)
        if is_passed := () in uses:  # so any attribute may be read, out of sight
            named = {each for code in self._callers.values() if code for each in names_in(code)}
            for attribute, value in list(vars(module).items()):
                is_data = isinstance(value, Scalar | np.ndarray | tuple)
                if attribute in named or (is_data and not attribute.startswith("__")):
                    by_attribute.setdefault(attribute, {})[()] = Where.INNER_FUNCTION
        if is_passed and id(module) in self._callers:  # it holds itself
            return Found(module)
        if is_passed:
            self._callers[id(module)] = None
        fixed = {}
        for attribute, its_uses in by_attribute.items():
            if (value := getattr(module, attribute, MISSING)) is MISSING:
                self.source.require(f"not hasattr({name}, {{}})", attribute)
                continue
            its_name = self.source.assign(f"getattr({name}, {self.source.constant(attribute)})")
            variable = Variable(f"{path}.{attribute}", False)
            found = yield self._variable(value, live, its_name, variable, its_uses, edits)
            if found.name:
                edits.lifted[variable.name] = found
            else:
                fixed[attribute] = found.constant
        if is_passed:
            del self._callers[id(module)]
        return Found(part_of(module, fixed, has_rest=is_passed))

    def _object(
        self, value: UserValue, live: Live, name: str, variable: Variable, uses: Uses, edits: Edits
    ) -> Step:
        """Adds its attributes to `edits`, and finds what is used in its own place."""
        self._count += 1
        kind = value if isinstance(value, type) else type(value)
        self.source.require(f"{name if kind is value else f'type({name})'} is {{}}", kind)
        if self._count > _MOST_OBJECTS or variable.name.count(".") > _LONGEST_CHAIN:
            return Found(unusable(f"`{variable.name}` leads to too many Python objects"))
        self.source.require(f"not {{}}({name})", is_replaced)
        by_attribute = _by_attribute(uses)
        is_called, is_passed = by_attribute.pop(CALLED, None) is not None, () in uses
        # The bytecode for `value[0](x)` starts as that of a call does.
        is_passed |= is_called and any(hasattr(type(value), each) for each in _OF_TUPLES)
        is_data = isinstance(value, (tuple, *DATA)) or is_sparse(value)
        method = as_method(value) if is_called or is_passed else None
        if is_passed and not is_data:
            self._rely_on_loose()
        is_hidden = any(w & Where.INNER_FUNCTION for u in by_attribute.values() for w in u.values())
        is_function = method and not is_hidden and not (is_passed and self._is_looked_into(value))
        if is_passed and not is_function and not is_data:
            for attribute in sorted(self.loose):
                by_attribute.setdefault(attribute, {})[()] = Where.INNER_FUNCTION

        fixed = {}
        for attribute, its_uses in by_attribute.items():
            chain = Variable(f"{variable.name}.{attribute}", False)
            found = yield self._attribute(value, live & Live.READ, name, chain, its_uses, edits)
            if found.name:
                edits.lifted[chain.name] = found
                continue
            fixed[attribute] = found.constant
            if found.constant is not unusable(None) and any(c[:1] == (attribute,) for c in uses):
                edits.folded[chain.name] = found.constant

        where = uses.get((), Where(0)) | uses.get((CALLED,), Where(0))
        if where & Where.INNER_FUNCTION and not variable.is_captured:
            live = Live.NOTHING
        if is_data and is_passed:
            return (yield self._value(value, live & Live.READ, name))
        if method:
            bound = f"{self.source.constant(MethodType)}(type({name}).__call__, {name})"
            its_live = live & Live.READ if is_function else Live.NOTHING
            found = yield self._value(method, its_live, self.source.assign(bound))
            if is_function:
                return found
            fixed[CALL] = found.constant
        elif is_called and kind is value:  # for an error to look into
            return Found(value)
        if not any(hasattr(type(value), each) for each in _TRUTH):
            fixed[IS_TRUE] = True
        return Found(ObjectProxy(kind.__qualname__, fixed))

    def _rely_on_loose(self) -> None:
        self.relied_on = frozenset(self.loose) if self.relied_on is None else self.relied_on

    def _list(self, value: list[object], live: Live, name: str) -> Step:
        """As a tuple, so that code which would change it does not compile."""
        self._rely_on_loose()
        self.source.require(f"{{}}({name}) is {{}}", is_like_tuple, fits := is_like_tuple(value))
        if not fits or TELLS_LISTS in self.loose or id(value) in self._callers:
            return Found(unusable(REFUSALS[list]))
        self._callers[id(value)] = None
        found = yield self._value(tuple(value), live & Live.READ, self.source.assign(f"(*{name},)"))
        del self._callers[id(value)]
        return found

    def _is_looked_into(self, value: object) -> bool:
        """Whether code that is handed a callable object may do more than call it."""
        if not self.loose.isdisjoint(("getattr", "hasattr")):
            return True
        has = (inspect.getattr_static(value, each, MISSING) is not MISSING for each in self.loose)
        return any(has) or any(hasattr(type(value), each) for each in _OF_TUPLES)

    def _attribute(
        self, owner: object, live: Live, name: str, chain: Variable, uses: Uses, edits: Edits
    ) -> Step:
        """It raises nothing, since Python may never come to read it."""
        source, attribute = self.source, chain.name.rpartition(".")[2]
        values: list[object] = []
        if (failure := _failure(owner, attribute, values)) is not None:
            source.require(f"{{}}({name}, {{}}, []) is {{}}", _failure, attribute, failure)
            reason = f"reading `{attribute}` raises {failure.__name__}"
            return Found(unusable(None if issubclass(failure, AttributeError) else reason))
        value, its_name = values[0], source.assign(f"getattr({name}, {source.constant(attribute)})")
        yield self._note_reads_of_property(owner, attribute, value)
        where = functools.reduce(operator.or_, uses.values())
        if where & Where.WITH_BLOCK or _is_usable(value) or is_object(value, uses):
            return (yield self._variable(value, live, its_name, chain, uses, edits))
        if callable(value):
            self._itself(value, its_name)
        else:
            source.require(f"type({its_name}) is {{}}", type(value))
        return Found(unusable(f"Numba cannot take `{attribute}`, a {type(value).__name__}"))

    def _note_reads_of_property(self, owner: UserValue, attribute: str, value: object) -> Step:
        """Python runs it before the call. What it only hands on, or measures, may still change."""
        is_super = isinstance(owner, super)
        kind, owner = (owner.__self_class__, owner.__self__) if is_super else (type(owner), owner)
        found = [vars(each).get(attribute) for each in kind.__mro__]
        getters: list[Any] = [each.fget for each in found if isinstance(each, property)]
        getters += [each.func for each in found if isinstance(each, functools.cached_property)]
        if (static := inspect.getattr_static(owner, attribute, MISSING)) is MISSING:
            getters.append(inspect.getattr_static(kind, "__getattr__", None))
        elif not getters and is_plain(getattr(type(static), "__get__", None)):
            # A descriptor of the user's own may have read any of the object's arrays.
            held = (a for a in getattr(owner, "__dict__", {}).values() if isinstance(a, np.ndarray))
            self._early += _apart_from(value, held)
        getters = [*filter(is_plain, getters)]
        if not getters or (kind, attribute) in self._properties:
            return
        is_measure = all(type(each) is int for each in tuple_leaves(value))
        if is_measure and not _MEASURES.isdisjoint(getters[0].__code__.co_names):
            return
        aside = self._aside()
        aside._properties = self._properties | {(kind, attribute)}
        for getter in getters if is_super else getters[:1]:
            yield aside._value(MethodType(getter, owner), Live.READ, ROOT)
        self._early += (*_apart_from(value, (each for each, _ in aside._live)), *aside._early)


def _apart_from(value: object, arrays: Iterable[Array]) -> list[Array]:
    own = [each for each in tuple_leaves(value) if isinstance(each, np.ndarray)]
    return [each for each in arrays if not any(np.may_share_memory(each, a) for a in own)]


def is_like_tuple(value: object) -> bool:
    """Not a list that may be an index, which a tuple would be in another way."""
    if type(value) is not list or not 0 < len(value) <= _LONGEST_LIST:
        return False
    if any(isinstance(each, np.ndarray) and each.dtype.kind in "fc" for each in value):
        return True
    return any(isinstance(each, INEXACT) or callable(each) or is_object(each, {}) for each in value)


def _by_attribute(uses: Uses) -> dict[str, Uses]:
    by_attribute: dict[str, Uses] = {}
    for chain, where in uses.items():
        if chain:
            by_attribute.setdefault(chain[0], {})[chain[1:]] = where
    return by_attribute


def _failure(owner: object, attribute: str, values: list[object]) -> type[Exception] | None:
    """What reading the attribute raises. If nothing, its value is added to `values`."""
    try:
        values.append(getattr(owner, attribute))
    except Exception as error:
        return type(error)
    return None


def _is_usable(value: object) -> bool:
    def is_usable(leaf: object) -> bool:
        is_code = isinstance(leaf, OfFunction) or is_plain(leaf) or is_followed(leaf)
        if is_code or is_sparse(leaf) or is_replaced(leaf) or stand_in(leaf):
            return True
        return not isinstance(leaf, list | set | dict) and (is_typed(leaf) or is_object(leaf, {}))

    return type(value) in (list, dict) or all(map(is_usable, tuple_leaves(value)))
