"""A function's dependencies: all that it could be compiled from, found without compiling it.

Code is a graph of *definitions*: functions, classes, modules and Numba types. Each has a *record*,
a text that spells out the data that it holds and has a gap for each definition that it names.
Where in doubt, more is read: every attribute of a user's module whose name occurs anywhere.
"""

import dataclasses
import enum
import functools
import hashlib
from collections.abc import Iterator, Mapping
from types import FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import entrypoints
from numba.core.typing import Signature

from revertase.compile.cache.definitions import DEFINED, loops_of, parts_of, reads_of_function
from revertase.compile.cache.extensions import (
    Extension,
    ambient_extensions,
    extensions_of,
    typer_of,
)
from revertase.derivatives.rules.rule import RULES, Rule
from revertase.host import patches
from revertase.host.aliases import UserValue
from revertase.host.disk.errors import NotCacheableError
from revertase.host.disk.libraries import is_library, library_name
from revertase.host.disk.toolchain import settings_among
from revertase.host.kernels import package_of
from revertase.target.callables import OfFunction
from revertase.target.editing import Source
from revertase.target.foreign import address_of, scipy_export, signature_of
from revertase.target.global_reads import is_copied
from revertase.target.lifting import ITSELF
from revertase.target.resolution import frozen
from revertase.target.substitutes import identity

_PLAIN = frozenset({bool, int, float, complex, type(None), type(...), range})
_NUMBERS = (types.Integer, types.Float, types.Complex, types.Boolean, types.NoneType)
_MOST_LEVELS = 24
# Plain functions and classes from outside the kernel's package. One call to SciPy, in an `objmode`
# block, leads to tens of thousands.
_MOST_INTERPRETED = 200

Record = tuple[str, tuple[object, ...]]  # the text, and the definitions for its gaps


class Dependencies:
    """The definitions that `roots` lead to, and their digest. Hold the compiler's lock."""

    def __init__(self, *roots: object, ambient: tuple[Extension | Rule, ...] | None = None) -> None:
        self.roots = roots
        self.ambient = _ambient() if ambient is None else ambient
        self.definitions: list[Any] = []  # in an order that equal digests share
        self.records: dict[tuple[int, str], Record] = {}  # by definition and attribute
        self.reads: dict[str, list[object]] = {}  # the values of global and captured variables
        self.rules: list[Rule] = []
        self.extensions: list[Extension] = []
        self.obstacles: list[str] = []  # why the digest does not cover everything
        self.indices: dict[int, int] = {}  # into `definitions`, by `id`
        self._attributes: set[str] = set()
        self._named: list[object] = []
        self._packages = {_package_of(root) for root in roots}
        self._compiled: set[int] = set()  # what Numba's own objects name
        self._interpreted = 0
        self._hash = hashlib.sha256()
        self._add(roots, "an argument")
        self._add(self.ambient, "an extension of Numba")
        with patches.ignoring(Warning):  # a guessed attribute may be deprecated
            self._finish()
        self._hash.update(repr(settings_among(self._attributes)).encode())
        self.content = self._hash.hexdigest()
        self._hash.update(repr([*map(loops_of, self.definitions)]).encode())
        self.digest = self._hash.hexdigest()  # of that, and of what merely calling may change

    def have_changed(self) -> bool:
        extensions = [each for each in self.ambient if isinstance(each, Extension)]
        now = Dependencies(*self.roots, ambient=(*extensions, *_ambient_rules()))
        return now.content != self.content

    def _finish(self) -> None:
        done = names = 0
        while done < len(self.definitions) or names < len(self._attributes):
            names = len(self._attributes)
            while done < len(self.definitions):
                self._define(self.definitions[done])
                done += 1
            for module in [each for each in self.definitions if isinstance(each, ModuleType)]:
                for name, value in self._new_attributes(module):
                    label = f"`{module.__name__}.{name}`"
                    record = self._add((module, name, value), label)
                    self.records[id(module), name] = record

    def _new_attributes(self, module: ModuleType) -> Iterator[tuple[str, object]]:
        for name in sorted(self._attributes):
            if not name.startswith("__") and (id(module), name) not in self.records:
                try:
                    value = getattr(module, name)
                except Exception:  # the name is a guess, and a lazy module may raise anything
                    continue
                yield name, value

    def _define(self, value: UserValue) -> None:
        own = None if isinstance(value, ModuleType) else getattr(value, "__qualname__", None)
        label = f"`{own or getattr(value, '__name__', value)}`"
        try:
            self._count(value)
            parts = parts_of(value)
        except NotCacheableError as problem:
            self.obstacles.append(str(problem))
            return
        self.records[id(value), ""] = self._add(parts, f"a part of {label}")
        if not isinstance(value, FunctionType | type | ModuleType):
            self._compiled.update(map(id, self._named))
        if isinstance(value, FunctionType):
            reads, attributes, unknowns = reads_of_function(value)
            self._attributes |= attributes
            self.obstacles += [f"{label} {unknown}" for unknown in unknowns]
            for name, read in reads.items():
                self.reads.setdefault(name, []).append(read)
                self.records[id(value), name] = self._add((name, read), f"`{name}`")
        self._add((RULES.get(id(value)), *extensions_of(value)), f"a rule for {label}")

    def _count(self, value: object) -> None:
        is_compiled = id(value) in self._compiled or id(value) in RULES or extensions_of(value)
        if isinstance(value, FunctionType | type) and not is_compiled:
            package = _package_of(value)
            if package not in self._packages and not is_library(package):
                self._interpreted += 1
                if self._interpreted > _MOST_INTERPRETED:
                    raise NotCacheableError(f"it leads to too much Python code, in `{package}`")

    def _add(self, value: object, label: str) -> Record:
        self._label, self._named = label, []
        text = "?"
        try:
            text = self._text(value, 0)
        except NotCacheableError as problem:
            self.obstacles.append(str(problem))
        except Exception as problem:  # from a user's object. Uncached derivatives come here too
            self.obstacles.append(f"looking into {label} raises {problem!r}")
        for named in self._named:
            if id(named) not in self.indices:
                self.indices[id(named)] = len(self.definitions)
                self.definitions.append(named)
        self._hash.update(f"{text}{[self.indices[id(named)] for named in self._named]}".encode())
        return text, tuple(self._named)

    def _text(self, value: UserValue, level: int) -> str:
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if kind is str:
            if value.isidentifier():  # for `getattr`
                self._attributes.add(value)
            return ascii(value)
        if kind is bytes:
            return hashlib.sha256(value).hexdigest()
        if kind in _NUMBERS:
            return f"<{value.name}>"
        if level > _MOST_LEVELS:
            raise NotCacheableError(f"{self._label} holds itself, or is nested too deeply")
        if kind is tuple:
            return f"({','.join([self._text(item, level + 1) for item in value])})"
        if (name := library_name(value)) is not None:
            return f"<{name}>"
        if isinstance(value, DEFINED):
            self._named.append(value)
            return "@"
        if extensions_of(value) or id(value) in RULES:
            self.obstacles.append(f"{self._label} is a {kind.__name__} with an overload or a rule")
        return "=" + self._text((*self._contents(value), typer_of(value)), level + 1)

    def _contents(self, value: UserValue) -> tuple[object, ...]:
        kind = type(value)
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if isinstance(value, tuple | list):
            return kind, *value
        if isinstance(value, Mapping) and "__builtins__" in value:
            raise NotCacheableError(f"{self._label} is all of a module's globals")
        if isinstance(value, dict | MappingProxyType):
            return kind, *value.items()
        if isinstance(value, set | frozenset):
            return kind, *sorted(value, key=repr)
        if isinstance(value, Rule):
            self.rules.append(value)
            return value.function, value.mutates, value.vjp, value.jvp, value.implicit
        if isinstance(value, Extension):
            self.extensions.append(value)
            return value.parts
        if isinstance(value, enum.Enum):
            return kind, value.name, value.value
        if isinstance(value, np.dtype | ir.Type):
            return kind, repr(value) if isinstance(value, np.dtype) else str(value)
        if isinstance(value, Signature):
            return value.return_type, value.args
        if isinstance(value, OfFunction):
            return (frozen(value),)
        if isinstance(value, Source):  # its kernel is a function like any other
            return (
                value.lifted,
                value.declared,
                value.constants,
                value.receiver,
                value.fallback,
                value.is_plain,
            )
        if isinstance(value, staticmethod | classmethod | MethodType):
            return kind, value.__func__, getattr(value, "__self__", None)
        if isinstance(value, property | functools.cached_property):
            return kind, *(getattr(value, name, None) for name in ("fget", "fset", "func"))
        if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
            return kind, vars(value)
        return ("itself",) if value is ITSELF else self._reduced(value)

    def _array(self, value: UserValue) -> tuple[object, ...]:
        array = np.asarray(value)
        if array.dtype.hasobject or not is_copied(array):
            self.obstacles.append(f"{self._label} is an array that compiled code reads in place")
            return ()
        layout = array.dtype, array.shape, array.strides, array.flags.aligned
        return type(value), layout, array.tobytes("A")

    def _reduced(self, value: UserValue) -> tuple[object, ...]:
        """Any other object is what pickling would keep of it."""
        export = scipy_export(address_of(value))
        if export and identity(value) not in RULES:  # which is called by a symbol
            return export.key, signature_of(value)
        if address_of(value) is not None:
            self.rules += filter(None, [RULES.get(identity(value))])
            self.obstacles.append(f"{self._label} is a C function, whose address will change")
            return ()
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:  # whatever its class chooses to raise
            reduced = None
        if not isinstance(reduced, tuple):
            self.obstacles.append(f"{self._label} is a {type(value).__name__}")
            return ()
        return *reduced[:3], *(tuple(items or ()) for items in reduced[3:5])


def _package_of(value: object) -> str:
    return package_of(getattr(value, "__module__", None))


def _ambient() -> tuple[Extension | Rule, ...]:
    entrypoints.init_all()
    return *ambient_extensions(), *_ambient_rules()


def _ambient_rules() -> list[Rule]:
    """Users' rules for libraries' functions, which Numba's own code may call."""
    named = {library_name(rule.function): rule for rule in RULES.values() if rule.token}
    return [named[name] for name in sorted(filter(None, named))]
