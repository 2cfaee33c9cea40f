"""The walk over what a function reads, which finds its live data and writes its reader."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Callable, Generator, Hashable
from dataclasses import replace
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba.core import registry

from revertase.host.aliases import Dispatcher, UserValue
from revertase.host.kernels import as_dispatcher, captured
from revertase.target.captures import DATA, data_cells, python_function, tuple_leaves
from revertase.target.checkpoint_marks import is_marked
from revertase.target.global_reads import Scalar, is_copied, is_library_code
from revertase.target.lifting import ITSELF, Default, Source, closure_class, kernel_for, part_of
from revertase.target.liveness import (
    Live,
    fits_in_tuple,
    has_users_body,
    is_live,
    is_live_integer,
    is_overloaded,
    is_passable,
    is_plain,
    is_same_array,
    jitable_options,
    refuse_cycle,
    settings_of,
)
from revertase.target.readers import ROOT, Reader, ReaderSource, Resolved
from revertase.target.reads import Uses, Variable, Where, names_in, variables_of
from revertase.target.ruled import WITH_RULES
from revertase.target.substitutes import is_replaced

_MOST_LIVE = 200  # values. Past this, a derivative would take too long to compile and to call
_MISSING = object()
_MODULE_NAMES = "__builtins__", "__file__", "__name__", "__package__"


class OfFunction:
    """A callable, such as `grad(f)`, whose kernel is made from that of `function`.

    It is no `ABC`, for which `isinstance` would add a third to the cost of a small call.
    """

    function: Any  # of which `is_resolved` holds
    options: Hashable  # all else that its kernel depends on
    takes_default: bool  # it may need the value of a default, which is then a constant

    def __call__(self, /, *args: UserValue, **kwargs: UserValue) -> Any:
        raise NotImplementedError

    def kernel_over(self, kernel: Dispatcher) -> Dispatcher:
        raise NotImplementedError

    def closure_class_over(self, lifted: Dispatcher) -> Any:
        """Its one field is the closure of `function`."""
        raise NotImplementedError


PLAIN = FunctionType, OfFunction

# The closure of the arrays that an `@njit` function reads in place, or None.
Borrowed = Callable[[UserValue], Any]
BORROWING: weakref.WeakKeyDictionary[Dispatcher, Any] = weakref.WeakKeyDictionary()  # its answers

_as_they_are: dict[object, Dispatcher] = {}  # for a library's function, or one that a rule keeps


class _Found(NamedTuple):
    """A constant, which may stand in for the value; or else the reader's name for a live value."""

    constant: Any
    name: str | None = None
    size: int = 0


_Step = Generator[Any, Any, Any]  # yields the steps that it would call, and is sent their results


def walk(
    f: UserValue, live: Live, borrowed: Borrowed, is_retry: bool = False
) -> tuple[Reader, Resolved]:
    """A reader for `f`, and what it gives now."""
    walker = _Walk(borrowed)
    steps, found = [walker.root(f, live)], None
    while steps:
        try:
            steps.append(steps[-1].send(found))
            found = None
        except StopIteration as done:
            steps.pop()
            found = done.value
    assert found is not None
    if found.size > _MOST_LIVE and live & Live.READ:
        return walk(f, live & Live.CAPTURED, borrowed)
    if found.constant is f:
        return lambda f: (f, None), (f, None)
    read = walker.source.reader(found.constant, found.name)
    if is_retry:  # an attribute may be a new object each time
        return read, read(f, False)  # type: ignore[return-value]
    resolved = read(f)  # None if a rule was renewed meanwhile, or another thread changed a value
    return (read, resolved) if resolved else walk(f, live, borrowed, is_retry=True)


class _Walk:
    """Each step takes a value with the reader's name for it, and which of its data may be live."""

    def __init__(self, borrowed: Borrowed) -> None:
        self._borrowed = borrowed
        self.source = ReaderSource()
        self._callers: dict[int, CodeType | None] = {}  # by `id`, with the modules passed whole
        self._done: dict[tuple[int, Live], tuple[str, _Found]] = {}

    def root(self, f: UserValue, live: Live, name: str = ROOT) -> _Step:
        if isinstance(f, OfFunction) and not is_replaced(f):
            live &= ~Live.DEFAULTS if f.takes_default else live
            return (yield self._of_function(f, live & ~Live.CAPTURED, name))
        if not isinstance(f, PLAIN):
            if live == Live.IN_PLACE or (live & Live.CAPTURED and data_cells(f)):
                return (yield self._function(f, live, name, False))
            is_kernel = name == ROOT and self._borrowed(f) is None
            return _Found(f) if is_kernel else self._compiled(f, live, name)
        if has_users_body(f):
            as_dispatcher(f)  # which refuses if Numba is switched off
            return (yield self._function(f, live, name, False))
        if f not in _as_they_are:
            function = f if isinstance(f, FunctionType) else lambda *args: f(*args)
            _as_they_are[f] = as_dispatcher(function)
        yield self._ruled(f, name)
        return _Found(_as_they_are[f])

    def _itself(self, value: object, name: str) -> _Found:
        if type(value) in (int, str, bytes):
            self.source.require(f"type({name}) is {{}} and {name} == {{}}", type(value), value)
        else:
            self.source.require(f"{name} is {{}}", value)
        return _Found(value)

    def _compiled(self, f: Dispatcher, live: Live, name: str) -> _Found:
        if not live & (Live.READ | Live.IN_PLACE) or self._borrowed(f) is None:
            return self._itself(f, name)
        made = type(self._borrowed(f))
        closure = self.source.assign(f"{self.source.constant(BORROWING)}[{name}]")
        self.source.require(f"type({closure}) is {{}}", made)
        return _Found(made._kernel, closure, 1)

    def _passed(self, value: object, name: str) -> _Found:
        self.source.require(f"type({name}) is {{}}", type(value))
        if type(value) is int:
            self.source.require(f"{name}.bit_length() < 64")
        return _Found(None, name, 1)

    def _value(self, value: UserValue, live: Live, name: str, in_python: bool = True) -> _Step:
        """Not `in_python`, an `@njit` closure holds it, and has frozen what its callees read."""
        require, inner = self.source.require, value
        while isinstance(inner, OfFunction):
            inner = inner.function
        if id(inner) in self._callers:
            if live & Live.CAPTURED and data_cells(value):
                refuse_cycle(value)
            return self._itself(value, name)
        if type(value) is registry.CPUDispatcher and not live & Live.CAPTURED:
            return self._compiled(value, live, name)
        if is_live(value, live):
            return self._passed(value, name)
        if isinstance(value, tuple):
            return (yield self._tuple(value, live, name, in_python))
        if (live & Live.CAPTURED and data_cells(value)) or (in_python and is_plain(value)):
            if (id(value), live) not in self._done:
                self._done[id(value), live] = name, (yield self._function(value, live, name, True))
            first, found = self._done[id(value), live]
            require(f"{name} is {first}")
            return found
        if in_python and isinstance(value, OfFunction) and not is_replaced(value):
            return (yield self._of_function(value, live & Live.READ, name))
        if isinstance(value, np.ndarray) and is_passable(value) and is_copied(value):
            copy = value.copy("K")  # which a later compilation, for other types, finds unchanged
            condition = f"type({name}) is {{}} and {{}}({name}, {{}})"
            require(condition, type(value), is_same_array, copy)
            return _Found(copy)
        if in_python and isinstance(value, ModuleType) and not is_library_code(value):
            return (yield self._module(value, Live.NOTHING, name, "", {(): Where.BODY}, {}))
        if in_python and isinstance(value, FunctionType):
            return (yield self._ruled(value, name))
        return self._itself(value, name)

    def _ruled(self, f: UserValue, name: str) -> _Step:
        """A function that cannot be lifted. If it has a rule, that follows what the two read."""
        if watched := WITH_RULES.get(f):
            self._callers[id(f)], kernels = None, []
            for each in watched.functions:
                its_name = self.source.constant(each)
                kernels.append((yield self._function(each, Live.NOTHING, its_name, False)).constant)
                self._callers[id(f)] = None
            del self._callers[id(f)]
            watched.see([kernel._constants for kernel in kernels])
        return self._itself(f, name)

    def _tuple(self, value: tuple[Any, ...], live: Live, name: str, in_python: bool) -> _Step:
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
            return _Found(None, made, sum(item.size for item in items))
        fixed = [item.constant for item in items]
        is_same = all(map(operator.is_, fixed, value))
        return _Found(value if is_same else tuple.__new__(type(value), fixed))

    def _of_function(self, value: OfFunction, live: Live, name: str) -> _Step:
        self.source.require(f"type({name}) is {{}} and not {{}}({name})", type(value), is_replaced)
        self.source.require(f"{name}.options == {{}}", value.options)
        inner = yield self.root(value.function, live, self.source.assign(f"{name}.function"))
        if inner.name is None:
            return _Found(value.kernel_over(inner.constant))
        made = value.closure_class_over(inner.constant)
        return _Found(made._kernel, self.source.make_tuple(made, [inner.name]), inner.size)

    def _function(self, f: UserValue, live: Live, name: str, is_callee: bool) -> _Step:
        source, function = self.source, python_function(f)
        code, cells = function.__code__, captured(function)
        if missing := [each for each in code.co_freevars if each not in cells]:
            raise NameError(
                f"`{function.__qualname__}` captures `{missing[0]}`, which has no "
                "value [closure-capture]"
            )
        own, settings = self._identify(f, name, is_callee)
        self._callers[id(f)] = code
        lifted: dict[str, _Found] = {}
        fixed: dict[str, object] = {}
        namespace = {k: v for k in _MODULE_NAMES if (v := function.__globals__.get(k))}
        its_cells, its_globals = (source.assign(f"{own}.__{a}__") for a in ("closure", "globals"))
        for variable, uses in variables_of(code).items():
            if variable.is_captured:
                value, index = cells[variable.name], code.co_freevars.index(variable.name)
                its_name = source.assign(f"{its_cells}[{index}].cell_contents")
            elif (value := function.__globals__.get(variable.name, _MISSING)) is _MISSING:
                source.require(f"{{}} not in {its_globals}", variable.name)
                continue
            elif function is f:
                its_name = source.assign(f"{its_globals}[{source.constant(variable.name)}]")
            else:  # frozen, as in Numba
                namespace[variable.name] = value
                continue
            if value is f:
                source.require(f"{its_name} is {name}")
                found = _Found(ITSELF)
            elif function is not f:
                found = yield self._value(value, live & ~Live.DEFAULTS, its_name, False)
            elif uses == {(): Where.BODY} and is_live_integer(f, variable.name, value, live):
                found = self._passed(value, its_name)
            else:
                found = yield self._variable(value, live, its_name, variable, uses, lifted)
            if found.name:
                lifted[variable.name] = found
            else:
                (fixed if variable.is_captured else namespace)[variable.name] = found.constant
        defaults: Any = function.__defaults__, function.__kwdefaults__
        if function is f:
            defaults = yield self._defaults(f, live, name, lifted)
        del self._callers[id(f)]

        described = replace(
            Source(code, namespace, fixed, *defaults, *settings),
            others=tuple(each for each in lifted if each not in cells),
            qualname=function.__qualname__,
            is_checkpointed=is_marked(function),
            is_from_python=True,
        )
        if not lifted:
            return _Found(kernel_for(described))
        made, fields = closure_class(described), [lifted[each] for each in described.lifted]
        closure = source.make_tuple(made, [str(field.name) for field in fields])
        return _Found(made._kernel, closure, sum(field.size for field in fields))

    def _identify(self, f: UserValue, name: str, is_callee: bool) -> tuple[str, tuple[Any, ...]]:
        """The reader's name for its Python function, and its options and declared signature."""
        require = self.source.require
        if not isinstance(f, FunctionType):
            require(f"{name} is {{}}()", weakref.ref(f))
            return self.source.assign(f"{name}.py_func"), settings_of(f)
        code = f.__code__
        require(f"type({name}) is {{}}", FunctionType)
        require(f"{name}.__code__ is {{}} or {name}.__code__ == {{}}", code, code)
        # Another with this code may have a rule, a mark or an overload.
        require(f"{{}}({name}) is {{}}", is_replaced, is_replaced(f))
        require(f"len({name}.__dict__) == {len(vars(f))}")
        if not is_callee:
            return name, ()
        require(f"{{}}({name}) is {{}}", is_overloaded, is_overloaded(f))
        return name, (jitable_options(f),)

    def _variable(
        self,
        value: UserValue,
        live: Live,
        name: str,
        variable: Variable,
        uses: Uses,
        lifted: dict[str, _Found],
    ) -> _Step:
        """A plain function's variable, or an attribute of a module that it reads."""
        where = functools.reduce(operator.or_, uses.values(), Where(0))
        if (
            variable.is_captured
            and live & Live.CAPTURED
            and (isinstance(value, (tuple, *DATA)) or data_cells(value))
        ):
            return (yield self._value(value, live & ~Live.DEFAULTS, name))
        if where & Where.WITH_BLOCK and (where is Where.WITH_BLOCK or callable(value)):
            return self._itself(value, name)
        if isinstance(value, ModuleType) and not is_library_code(value):
            return (yield self._module(value, live, name, variable.name, uses, lifted))
        # Lifting edits the body alone, from which an inner function captures.
        is_edited = variable.is_captured or not where & Where.INNER_FUNCTION
        return (yield self._value(value, live & Live.READ if is_edited else Live.NOTHING, name))

    def _module(
        self,
        module: ModuleType,
        live: Live,
        name: str,
        path: str,
        uses: Uses,
        lifted: dict[str, _Found],
    ) -> _Step:
        """Adds its live attributes to `lifted`. The kernel gets a module of the constant ones."""
        self._itself(module, name)
        by_attribute: dict[str, Uses] = {}
        for chain, where in uses.items():
            if chain:
                by_attribute.setdefault(chain[0], {})[chain[1:]] = where
        if is_passed := () in uses:  # so any attribute may be read, out of sight
            named = {each for code in self._callers.values() if code for each in names_in(code)}
            for attribute, value in list(vars(module).items()):
                is_data = isinstance(value, Scalar | np.ndarray | tuple)
                if attribute in named or (is_data and not attribute.startswith("__")):
                    by_attribute.setdefault(attribute, {})[()] = Where.INNER_FUNCTION
        if is_passed and id(module) in self._callers:  # it holds itself
            return _Found(module)
        if is_passed:
            self._callers[id(module)] = None
        fixed = {}
        for attribute, its_uses in by_attribute.items():
            if (value := getattr(module, attribute, _MISSING)) is _MISSING:
                self.source.require(f"not hasattr({name}, {{}})", attribute)
                continue
            its_name = self.source.assign(f"getattr({name}, {self.source.constant(attribute)})")
            variable = Variable(f"{path}.{attribute}", False)
            found = yield self._variable(value, live, its_name, variable, its_uses, lifted)
            if found.name:
                lifted[variable.name] = found
            else:
                fixed[attribute] = found.constant
        if is_passed:
            del self._callers[id(module)]
        return _Found(part_of(module, fixed, has_rest=is_passed))

    def _defaults(self, f: FunctionType, live: Live, name: str, lifted: dict[str, _Found]) -> _Step:
        source, code = self.source, f.__code__
        live = Live.READ if live & Live.DEFAULTS else Live.NOTHING
        given: dict[str, tuple[object, str]] = {}
        positional, keywords = f.__defaults__ or (), f.__kwdefaults__ or {}
        names = code.co_varnames[code.co_argcount - len(positional) : code.co_argcount]
        source.require(f"len({name}.__defaults__ or ()) == {len(positional)}")
        for i, parameter in enumerate(names):
            given[parameter] = positional[i], f"{name}.__defaults__[{i}]"
        if code.co_kwonlyargcount:
            source.require(f"len({name}.__kwdefaults__ or ()) == {len(keywords)}")
        for parameter, value in keywords.items():
            given[parameter] = value, f"{name}.__kwdefaults__[{source.constant(parameter)}]"
        made = {}
        for parameter, (value, expression) in given.items():
            if parameter not in code.co_cellvars and is_live_integer(f, parameter, value, live):
                found = self._passed(value, source.assign(expression))
            else:
                found = yield self._value(value, live, source.assign(expression))
            made[parameter] = Default.LIVE if found.name else found.constant
            if found.name:
                lifted[f"{parameter}="] = found
        return tuple(made[each] for each in names) or None, {k: made[k] for k in keywords} or None
