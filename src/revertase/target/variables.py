"""The part of the walk that reads one function's variables and defaults, and makes its kernel."""

from __future__ import annotations

import functools
import inspect
import operator
import weakref
from collections.abc import Hashable
from dataclasses import replace
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from revertase.host.aliases import UserValue
from revertase.host.kernels import captured
from revertase.target.attributes import (
    MISSING,
    AttributeWalk,
    Edits,
    Found,
    Step,
    is_like_tuple,
    is_object,
)
from revertase.target.callables import Forwarding
from revertase.target.captures import DATA, data_cells, python_function
from revertase.target.checkpoint_marks import is_marked
from revertase.target.editing import Default, Source
from revertase.target.failures import KERNELS
from revertase.target.global_reads import is_library_code
from revertase.target.lifting import ITSELF, closure_class, kernel_for
from revertase.target.liveness import (
    Live,
    is_live_integer,
    is_overloaded,
    jitable_options,
    require_same_overload,
    settings_of,
)
from revertase.target.proxies import unusable
from revertase.target.python_containers import REFUSALS, as_array, is_integers, is_key, subscript
from revertase.target.reads import SUPER, Uses, Variable, Where, loose_attributes, variables_of
from revertase.target.substitutes import identity, is_replaced

_MODULE_NAMES = "__builtins__", "__file__", "__name__", "__package__"
PASSED: Uses = {(): Where.BODY}


class VariableWalk(AttributeWalk):
    def __init__(self, earlier: AttributeWalk | None) -> None:
        super().__init__(earlier)
        self._kernels: list[object] = []  # that the functions under way have met
        self._stack: list[tuple[Hashable, str]] = []  # those functions, and their names

    def _passed(self, value: object, name: str, live: Live = Live.READ) -> Found:
        self.source.require(f"type({name}) is {{}}", type(value))
        if type(value) is int:
            self.source.require(f"{name}.bit_length() < 64")
        if not isinstance(value, np.ndarray) or live & (Live.CAPTURED | Live.IN_PLACE):
            return Found(None, name, 1)
        self._live.append((value, is_early := self._is_read_early(value)))
        return Found(None, name, 1, is_early)

    def _function(
        self, f: UserValue, live: Live, name: str, is_callee: bool, how: Forwarding | None = None
    ) -> Step:
        """A plain function or a forwarder, a method with a receiver, or an `@njit` closure."""
        source, is_method = self.source, isinstance(f, MethodType)
        own, function = (f.__func__, f.__func__) if is_method else (f, python_function(f))
        code, cells = function.__code__, captured(function)
        if missing := [each for each in code.co_freevars if each not in cells]:
            raise NameError(
                f"`{function.__qualname__}` captures `{missing[0]}`, which has no "
                "value [closure-capture]"
            )
        own_name = source.assign(f"{name}.__func__") if is_method else name
        in_python, receiver = own is function, code.co_varnames[0] if is_method else None
        python, settings = (name, ()) if how else self._identify(own, own_name, is_callee)
        key, first_kernel = identity(f), len(self._kernels)
        self._callers[key] = code
        self._stack.append((key, name))
        self.loose |= loose_attributes(code, receiver)
        edits = Edits()
        fixed: dict[str, object] = {}
        namespace = {k: v for k in _MODULE_NAMES if (v := function.__globals__.get(k))}
        its_cells = source.assign(f"{python}.__closure__")
        its_globals = source.assign(f"{python}.__globals__")
        for variable, uses in variables_of(code, receiver).items():
            is_receiver = variable.name in (receiver, SUPER)
            if variable.is_captured:
                value, index = cells[variable.name], code.co_freevars.index(variable.name)
                its_name = source.assign(f"{its_cells}[{index}].cell_contents")
            elif variable.name == SUPER:
                value = super(kind := cells["__class__"], f.__self__)
                its_name = source.assign(f"super({source.constant(kind)}, {name}.__self__)")
            elif is_receiver:
                value, its_name = f.__self__, source.assign(f"{name}.__self__")
            elif (value := function.__globals__.get(variable.name, MISSING)) is MISSING:
                source.require(f"{{}} not in {its_globals}", variable.name)
                continue
            elif in_python:
                its_name = source.assign(f"{its_globals}[{source.constant(variable.name)}]")
            else:  # frozen, as in Numba
                namespace[variable.name] = value
                continue
            if not uses and (is_receiver or variable.name == "__class__"):
                found = Found(None)
            elif value is f:
                source.require(f"{its_name} is {name}")
                found = Found(ITSELF)
            elif not in_python:
                found = yield self._value(value, live & ~Live.DEFAULTS, its_name, False)
            elif uses == PASSED and is_live_integer(function, variable.name, value, live):
                found = self._passed(value, its_name)
            else:
                found = yield self._variable(value, live, its_name, variable, uses, edits)
            if found.name:
                edits.lifted[variable.name] = found
            elif is_receiver:
                edits.folded[variable.name] = found.constant
            else:
                (fixed if variable.is_captured else namespace)[variable.name] = found.constant
        defaults: Any = function.__defaults__, function.__kwdefaults__
        if in_python:
            live |= Live.DEFAULTS if how and is_callee and live & Live.READ else live
            defaults = yield self._defaults(
                function, live, python, edits.lifted, bool(how or is_callee)
            )
        kernels, self._kernels[first_kernel:] = self._kernels[first_kernel:], []
        self._stack.pop()
        self._callers.pop(key, None)

        described = replace(
            Source(code, namespace | edits.folded, fixed, *defaults, *settings),
            others=tuple(each for each in edits.lifted if each not in cells),
            qualname=function.__qualname__,
            is_checkpointed=is_marked(function),
            is_from_python=True,
            receiver=receiver,
            folded=tuple(edits.folded),
            fallback=how.fallback if how else None,
            is_plain=in_python,
            read_early=tuple(k for k, each in edits.lifted.items() if each.is_read_early),
            is_callee=is_callee,
            callees=tuple(weakref.ref(k) for k in kernels if isinstance(k, KERNELS)),
        )
        if is_callee and code.co_kwonlyargcount and code.co_flags & inspect.CO_VARARGS:
            self._kernels += kernels  # Numba would bind the last of the `*` to the keyword
            return Found(unusable(f"`{function.__qualname__}` has keywords after a `*` parameter"))
        if not edits.lifted:
            return Found(kernel_for(described))
        made, fields = closure_class(described), [edits.lifted[each] for each in described.lifted]
        closure = source.make_tuple(made, [str(field.name) for field in fields])
        return Found(made._kernel, closure, sum(field.size for field in fields))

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
        require_same_overload(self.source, f, name)
        return name, (jitable_options(f),) if is_callee and not is_overloaded(f) else ()

    def _variable(
        self, value: UserValue, live: Live, name: str, variable: Variable, uses: Uses, edits: Edits
    ) -> Step:
        """A plain function's variable, or an attribute of a module or an object that it reads."""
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
            return (yield self._module(value, live, name, variable.name, uses, edits))
        if not uses.get((), Where(0)) & Where.WITH_BLOCK and is_object(value, uses):
            return (yield self._object(value, live, name, variable, uses, edits))
        # Lifting edits the body alone, from which an inner function captures.
        is_edited = variable.is_captured or not where & Where.INNER_FUNCTION
        live = live & Live.READ if is_edited else Live.NOTHING
        if type(value) not in (list, dict, set) or where & Where.WITH_BLOCK:
            return (yield self._value(value, live, name))
        self.source.require(f"type({name}) is {{}}", type(value))
        found = Found(unusable(REFUSALS[type(value)]))
        if type(value) is list:
            self.source.require(f"{{}}({name}) is {{}}", is_integers, is_integers(value))
            if not is_integers(value):
                return (yield self._list(value, live, name))
        if type(value) is set or not where & Where.BODY:
            return found
        edits.folded[variable.name] = found.constant
        if type(value) is dict:
            yield self._items(value, live, name, variable, edits)
        else:
            self.source.require(f"{name} == {{}}", value.copy())
            edits.folded[as_array(variable.name)] = tuple(value)
        return found

    def _items(
        self, value: dict[object, object], live: Live, name: str, owner: Variable, edits: Edits
    ) -> Step:
        """Adds to `edits` those whose keys are among the constants of the code."""
        if id(value) in self._callers:  # it holds itself
            return
        code = self._callers[self._stack[-1][0]]
        self._callers[id(value)] = None
        for key in filter(is_key, code.co_consts if code else ()):
            self.source.require(f"({{}} in {name}) is {{}}", key, key in value)
            if key in value:
                item = Variable(f"{owner.name}.{subscript(key)}", False)
                its_name = self.source.assign(f"{name}[{self.source.constant(key)}]")
                found = yield self._variable(value[key], live, its_name, item, PASSED, edits)
                if found.name:
                    edits.lifted[item.name] = found
                else:
                    edits.folded[item.name] = found.constant
        del self._callers[id(value)]

    def _defaults(
        self, f: FunctionType, live: Live, name: str, lifted: dict[str, Found], takes_lists: bool
    ) -> Step:
        """Without `takes_lists`, a list is left for `grad` to convert."""
        source, code = self.source, f.__code__
        live = Live.READ if live & Live.DEFAULTS else Live.NOTHING
        given: dict[str, tuple[UserValue, str]] = {}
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
                step = self._list if takes_lists and is_like_tuple(value) else self._value
                found = yield step(value, live, source.assign(expression))
            made[parameter] = Default.LIVE if found.name else found.constant
            if found.name:
                lifted[f"{parameter}="] = found
        return tuple(made[each] for each in names) or None, {k: made[k] for k in keywords} or None
