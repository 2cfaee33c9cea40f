"""The walk over what a function reads, which finds its live data and writes its reader."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numba.core import registry

from revertase.host.aliases import Dispatcher, UserValue
from revertase.host.kernels import as_dispatcher, require_jit
from revertase.host.sparse_matrices import as_tuple, is_sparse
from revertase.target.attributes import Edits, Found, Step, is_object
from revertase.target.callables import (
    Body,
    Forwarding,
    OfFunction,
    Verbatim,
    as_method,
    forwarding,
    is_followed,
    is_python_callable,
    stand_in,
)
from revertase.target.captures import data_cells, tuple_leaves
from revertase.target.failures import KERNELS
from revertase.target.global_reads import is_copied, is_library_code
from revertase.target.lifting import ITSELF
from revertase.target.liveness import (
    Live,
    fits_in_tuple,
    has_users_body,
    is_live,
    is_overloaded,
    is_passable,
    is_plain,
    is_same_array,
    refuse_cycle,
)
from revertase.target.proxies import unusable
from revertase.target.readers import ROOT, Reader, Resolved
from revertase.target.reads import Variable
from revertase.target.ruled import WITH_RULES
from revertase.target.substitutes import identity, is_replaced
from revertase.target.variables import PASSED, VariableWalk

_MOST_LIVE = 200  # values. Past this, a derivative would take too long to compile and to call


# The closure of the arrays that an `@njit` function reads in place, or None.
Borrowed = Callable[[UserValue], Any]
BORROWING: weakref.WeakKeyDictionary[Dispatcher, Any] = weakref.WeakKeyDictionary()  # its answers

_as_they_are: dict[object, Dispatcher] = {}  # for a library's function, or one that a rule keeps
_watching: set[Hashable] = set()  # those with rules whose walks are under way


def walk(
    f: UserValue, live: Live, borrowed: Borrowed, is_retry: bool = False
) -> tuple[Reader, Resolved]:
    """A reader for `f`, and what it gives now."""
    walker = None
    while walker is None or not walker.is_settled:
        walker = _Walk(borrowed, walker)
        found = _run(walker.root(f, live))
    if found.size > _MOST_LIVE and live & Live.READ:
        return walk(f, live & Live.CAPTURED, borrowed)
    if found.constant is f:
        return lambda f: (f, None), (f, None)
    read = walker.source.reader(found.constant, found.name)
    if is_retry:  # an attribute may be a new object each time
        return read, read(f, False)  # type: ignore[return-value]
    resolved = read(f)  # None if a rule was renewed meanwhile, or another thread changed a value
    return (read, resolved) if resolved else walk(f, live, borrowed, is_retry=True)


def _run(root: Step) -> Any:
    steps, found = [root], None
    while steps:
        try:
            steps.append(steps[-1].send(found))
            found = None
        except StopIteration as done:
            steps.pop()
            found = done.value
    return found


class _Walk(VariableWalk):
    """Each step takes a value with the reader's name for it, and which of its data may be live."""

    def __init__(self, borrowed: Borrowed, earlier: _Walk | None) -> None:
        super().__init__(earlier)
        self._borrowed = borrowed
        self._done: dict[tuple[Hashable, Live], tuple[str, Found]] = {}
        self._objects: list[object] = []  # which keeps each `id` apart

    def _aside(self) -> _Walk:
        return _Walk(self._borrowed, None)

    def root(self, f: UserValue, live: Live, name: str = ROOT) -> Step:
        if isinstance(f, OfFunction) and not is_replaced(f):
            live &= ~Live.DEFAULTS if f.takes_default else live
            return (yield self._of_function(f, live & ~Live.CAPTURED, name))
        if not is_python_callable(f) and not isinstance(f, Body):
            if live == Live.IN_PLACE or (live & Live.CAPTURED and data_cells(f)):
                return (yield self._function(f, live, name, False))
            is_kernel = name == ROOT and self._borrowed(f) is None
            return Found(f) if is_kernel else self._compiled(f, live, name)
        require_jit()
        if isinstance(f, Body):
            return (yield self._callable(f.value, live, self.source.assign(f"{name}.value"), False))
        if isinstance(f, FunctionType | OfFunction) and not has_users_body(f):
            if f not in _as_they_are:
                function = f if isinstance(f, FunctionType) else lambda *args: f(*args)
                _as_they_are[f] = as_dispatcher(function)
            if isinstance(f, OfFunction) or is_replaced(f) or not is_overloaded(f):
                self._ruled(f, name)
                return Found(_as_they_are[f])
        is_numbas = isinstance(f, FunctionType) and is_overloaded(f)
        if is_numbas or is_replaced(f):
            return (yield self._forwarded(f, forwarding(f), live, name, False))
        return (yield self._callable(f, live, name, False))

    def _callable(self, f: UserValue, live: Live, name: str, is_callee: bool) -> Step:
        """By what Python would run, whatever rule it has."""
        source = self.source
        if isinstance(f, FunctionType):
            return (yield self._function(f, live, name, is_callee))
        source.require(f"type({name}) is {{}}", type(f))
        source.require(f"{{}}({name}) is {{}}", is_replaced, is_replaced(f))
        if not (method := as_method(f)):
            return (yield self._forwarded(f, forwarding(f, is_body=True), live, name, is_callee))
        if method is not f:
            name = source.assign(f"{source.constant(MethodType)}(type({name}).__call__, {name})")
        return (yield self._function(method, live & ~Live.CAPTURED, name, is_callee))

    def _forwarded(
        self, f: UserValue, how: Forwarding, live: Live, name: str, is_callee: bool
    ) -> Step:
        self.source.require(f"type({name}) is {{}}", type(f))
        self._objects.append(forwarder := how.forwarder(f))
        its_name = self.source.assign(f"{self.source.constant(how.forwarder)}({name})")
        self._callers[identity(f)] = None
        found = yield self._function(forwarder, live, its_name, is_callee, how)
        self._callers.pop(identity(f), None)
        return found

    def _compiled(self, f: Dispatcher, live: Live, name: str) -> Found:
        if not live & (Live.READ | Live.IN_PLACE) or self._borrowed(f) is None:
            return self._itself(f, name)
        made = type(self._borrowed(f))
        closure = self.source.assign(f"{self.source.constant(BORROWING)}[{name}]")
        self.source.require(f"type({closure}) is {{}}", made)
        return Found(made._kernel, closure, 1)

    def _value(self, value: UserValue, live: Live, name: str, in_python: bool = True) -> Step:
        """Not `in_python`, an `@njit` closure holds it, and has frozen what its callees read."""
        require, inner = self.source.require, value
        if isinstance(value, Verbatim | Body):
            inner, name = value.value, self.source.assign(f"{name}.value")
            if isinstance(value, Body):
                return (yield self._function(inner, live & Live.READ, name, True))
            self._kernels.append(inner)
            return self._ruled(inner, name)
        while isinstance(inner, OfFunction):
            inner = inner.function
        if isinstance(value, KERNELS):
            self._kernels.append(value)
        if callable(inner) and identity(inner) in self._callers:
            if live & Live.CAPTURED and data_cells(value):
                refuse_cycle(value)
            if is_replaced(value) or not isinstance(value, MethodType):
                return self._itself(value, name)
            if self._stack[-1][0] != identity(value):
                self.source.require(f"{name}.__func__ is {{}}", value.__func__)
                return Found(unusable(f"`{value.__name__}` calls itself by way of another"))
            require(f"{name} == {self._stack[-1][1]}")
            return Found(ITSELF)
        if type(value) is registry.CPUDispatcher and not live & Live.CAPTURED:
            return self._compiled(value, live, name)
        if is_live(value, live):
            return self._passed(value, name, live)
        if in_python and isinstance(value, np.ndarray):
            self._early.append(value)
        if isinstance(value, tuple):
            return (yield self._tuple(value, live, name, in_python))
        if in_python and is_sparse(value):
            require(f"type({name}) is {{}}", type(value))
            name = self.source.assign(f"{self.source.constant(as_tuple)}({name}, 'matrix')")
            return (yield self._tuple(as_tuple(value, "matrix"), live & Live.READ, name, True))
        is_closure = bool(live & Live.CAPTURED and data_cells(value))
        if is_closure or (in_python and (is_plain(value) or is_followed(value))):
            live &= live if is_closure or isinstance(value, FunctionType) else Live.READ
            if (key := (identity(value), live)) not in self._done:
                self._objects.append(value)
                step = self._function if is_closure else self._callable
                self._done[key] = name, (yield step(value, live, name, True))
            first, found = self._done[key]
            require(f"{name} {'==' if isinstance(value, MethodType) else 'is'} {first}")
            self._kernels.append(found.constant)
            return found
        if in_python and isinstance(value, OfFunction) and not is_replaced(value):
            return (yield self._of_function(value, live & Live.READ, name))
        if isinstance(value, np.ndarray) and is_passable(value) and is_copied(value):
            copy = value.copy("K")  # which a later compilation, for other types, finds unchanged
            condition = f"type({name}) is {{}} and {{}}({name}, {{}})"
            require(condition, type(value), is_same_array, copy)
            return Found(copy)
        if in_python and isinstance(value, ModuleType) and not is_library_code(value):
            return (yield self._module(value, Live.NOTHING, name, "", PASSED, Edits()))
        if in_python and is_object(value, PASSED):
            return (yield self._object(value, live, name, Variable("", False), PASSED, Edits()))
        if in_python and (other := stand_in(value)):
            self._itself(value, name)
            its_name = self.source.constant(other)
            if isinstance(other, KERNELS):
                return (yield self._value(other, live, its_name))
            return self._ruled(other, its_name)
        if in_python and callable(value):
            return self._ruled(value, name)
        return self._itself(value, name)

    def _ruled(self, f: UserValue, name: str) -> Found:
        """A callable that is not lifted. If it has a rule, that follows what the two read."""
        key = identity(f)
        if (watched := WITH_RULES.get(key)) and key not in _watching:
            _watching.add(key)
            try:  # each by itself, so that its kernel does not depend on who calls it
                walks = [walk(Body(g), Live.NOTHING, self._borrowed) for g in watched.functions]
            finally:
                _watching.remove(key)
            for each, (read, _) in zip(watched.functions, walks, strict=True):
                self.source.require("{}({})", read, Body(each))
            watched.see([kernel._number for _, (kernel, _) in walks])
        return self._itself(f, name)

    def _tuple(self, value: tuple[Any, ...], live: Live, name: str, in_python: bool) -> Step:
        self.source.require(f"type({name}) is {{}}", type(value))
        leaves = tuple_leaves(value) if live else []
        if not live & Live.CAPTURED and not all(map(fits_in_tuple, leaves)):
            live = Live.NOTHING
        has_data = bool(live) and any(is_live(leaf, live) for leaf in leaves)
        items, its_names = [], self.source.unpack(name, len(value))
        for item, its_name in zip(value, its_names, strict=True):
            if has_data and type(item) in (int, bool):  # Numba has no literal for it here
                items.append(self._passed(item, its_name))
            else:
                items.append((yield self._value(item, live, its_name, in_python)))
        if any(item.name for item in items):
            names = [item.name or self.source.constant(item.constant) for item in items]
            made = name if names == its_names else self.source.make_tuple(type(value), names)
            is_early = any(item.is_read_early for item in items)
            return Found(None, made, sum(item.size for item in items), is_early)
        fixed = [item.constant for item in items]
        is_same = all(map(operator.is_, fixed, value))
        return Found(value if is_same else tuple.__new__(type(value), fixed))

    def _of_function(self, value: OfFunction, live: Live, name: str) -> Step:
        self.source.require(f"type({name}) is {{}} and not {{}}({name})", type(value), is_replaced)
        self.source.require(f"{name}.options == {{}}", value.options)
        inner = yield self.root(value.function, live, self.source.assign(f"{name}.function"))
        if inner.name is None:
            return Found(value.kernel_over(inner.constant))
        made = value.closure_class_over(inner.constant)
        return Found(made._kernel, self.source.make_tuple(made, [inner.name]), inner.size)
