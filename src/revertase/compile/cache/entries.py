"""A cache entry: one thing that has been compiled, as it is stored and found again."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import os
import pickle
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from numba.core import caching, errors, serialize
from numba.core.environment import Environment

from revertase.compile.cache import freshness
from revertase.compile.cache.dependencies import Dependencies
from revertase.host import patches
from revertase.host.disk import own_source
from revertase.host.disk.errors import NotCacheableError
from revertase.host.disk.files import EntryFile
from revertase.host.disk.libraries import is_library
from revertase.host.disk.toolchain import toolchain
from revertase.host.kernels import home_of
from revertase.report import DUMP_VARIABLE
from revertase.target.extraction import Program

T = TypeVar("T")


class CarriesRules(ABC):
    """An object that is ordinarily pickled with the rules that it relies on, which a key covers."""

    @abstractmethod
    def without_rules(self) -> tuple[Any, ...]:
        """As `__reduce__`, for a pickler that sees to them itself."""


class Stored:
    """An object that compiles more later on, and stores that beside the entry that holds it."""

    origin: Entry | None = None

    def related(self, *request: object) -> Entry | None:
        return self.origin and entry_for(*self.origin.found.roots, *request)


def fetch(
    entry: Entry | None, compile: Callable[[], T], on_stale: Callable[[], None] | None = None
) -> T:
    """What the entry holds; or else what `compile` gives, which it then holds."""
    value: T | None = entry.load(on_stale) if entry else None
    if value is None:
        value = compile()
        if entry:
            entry.save(value)
    return value


def entry_for(*request: object) -> Entry | None:
    """`request` is all that is asked for, the kernel first. Hold the compiler's lock throughout."""
    if os.environ.get(DUMP_VARIABLE):  # there would be no passes to show
        return None
    found = Dependencies(*request)
    freshness.remember(found)
    functions = [each for each in found.definitions if isinstance(each, FunctionType)]
    if not (function := next(filter(_is_written_by_user, functions), None)):
        return None
    try:
        if found.obstacles:
            raise NotCacheableError(found.obstacles[0])
        return Entry(found, function)
    except NotCacheableError as reason:
        _warn(function, reason)
        return None


def _is_written_by_user(function: FunctionType) -> bool:
    """Not a library's extension of Numba, a forwarder, or the constructor of a closure's class."""
    is_forwarder = function.__code__.co_filename.startswith("<revertase ")
    home = home_of(function)
    return not (is_library(home) or is_forwarder or "namedtuple_" in home)


class Entry:
    def __init__(self, found: Dependencies, function: FunctionType) -> None:
        self.found, self._function = found, function
        key = hashlib.sha256(f"{toolchain()}{found.digest}".encode()).hexdigest()
        self._file = EntryFile(function, key)

    def load(self, on_stale: Callable[[], None] | None = None) -> Any:
        """None if it has to be compiled. See `freshness.watch` for `on_stale`."""
        payload = self._file.read()
        if payload is None or freshness.find_outdated(self.found, trusts_disk=True):
            return None
        try:
            value, stored, classes = _Unpickler(payload, self.found).load()
        except Exception as problem:  # unpickling runs imports, which may raise anything
            caching._cache_log("[cache] derivative in %r is unusable: %r", self._file.path, problem)
            return None
        patches.dynamic_classes().update(classes)
        self._hold(stored)
        if on_stale:
            freshness.watch(self.found, on_stale)
        caching._cache_log("[cache] derivative loaded from %r", self._file.path)
        return value

    def save(self, value: object) -> None:
        stream = io.BytesIO()
        pickler = _Pickler(stream, self.found)
        try:
            own_source.check_unchanged()
            freshness.check_fit_to_store(self.found)
            pickler.dump((value, pickler.stored, self._classes()))
            self._file.write(stream.getvalue())
        except (NotCacheableError, pickle.PicklingError, TypeError, ValueError) as reason:
            _warn(self._function, reason)
        else:
            self._hold(pickler.stored)
            caching._cache_log("[cache] derivative saved to %r", self._file.path)

    def _hold(self, stored: list[Stored]) -> None:
        for each in stored:
            each.origin = each.origin or self

    def _classes(self) -> dict[str, type]:
        """Compiled code has pickles of the classes of `__main__` that it returns or raises.

        Under these numbers they come back as the present classes, and not as copies.
        """
        known = patches.dynamic_classes().items()
        return {number: kind for number, kind in known if id(kind) in self.found.indices}


class _Pickler(serialize.NumbaPickler):
    """Stores the user's functions, classes and types as their places among the dependencies."""

    def __init__(self, stream: io.BytesIO, found: Dependencies) -> None:
        super().__init__(stream, protocol=5)
        self._indices = found.indices
        self.stored: list[Stored] = []

    def persistent_id(self, value: object) -> int | None:
        return self._indices.get(id(value))

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Stored):
            self.stored.append(value)
        elif isinstance(value, CarriesRules):
            return value.without_rules()
        elif isinstance(value, Environment):
            return _environment, (value.consts,)
        elif isinstance(value, Program):
            if value.live_arrays:
                raise NotCacheableError("it reads a global array in place")
            outline = dataclasses.replace(value, ir="", declarations=(), functions=())
            return object.__new__, (Program,), vars(outline)
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, payload: bytes, found: Dependencies) -> None:
        super().__init__(io.BytesIO(payload))
        self._definitions = found.definitions

    def persistent_load(self, index: int) -> object:
        return self._definitions[index]


def _environment(constants: list[object]) -> Environment:
    """Numba would take any that has the same name, which is only a coincidence of numbering."""
    environment = Environment({})
    environment.consts[:] = constants
    return environment


def _warn(function: FunctionType, reason: Exception) -> None:
    code = function.__code__
    message = f'Cannot cache the derivative of "{function.__qualname__}" as {reason}'
    registry = function.__globals__.setdefault("__warningregistry__", {})  # so it is shown once
    warnings.warn_explicit(
        message, errors.NumbaWarning, code.co_filename, code.co_firstlineno, registry=registry
    )
