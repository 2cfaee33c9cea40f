"""Substitutes: what the private target compiles in place of code that is hard to differentiate.

A substitute has the same values as its original. Numba's own target never sees one.
"""

import functools
import importlib
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from numba.core.registry import CPUDispatcher

from revertase.host import patches
from revertase.host.aliases import Lowering
from revertase.target.foreign import address_of

# Each of these registers its substitutes when imported, which is on the first extraction.
_PROVIDERS = ("revertase.derivatives.containers", "revertase.derivatives.library")
# And these when compiled code first names a function of an optional package.
_PROVIDERS_BY_PACKAGE = {"numba_mpi": "revertase.derivatives.mpi"}

_values: dict[object, tuple[object, object]] = {}
_lowerings: dict[object, Callable[[Any], Any]] = {}
_loops: dict[object, dict[str, Any]] = {}
_values_by_class: dict[type, Callable[[Any], object]] = {}
_lowerings_by_class: dict[type, Callable[[Any], Any]] = {}


def substitute_value(original: object, replacement: object) -> None:
    """Wherever compiled code names `original`, a function or an intrinsic, it gets the other."""
    _values[identity(original)] = (original, replacement)
    patches.control_inlining(original)


def identity(function: object) -> object:
    """One C function may have several Python objects, and so may one bound method."""
    if type(function) is MethodType:
        return id(function.__self__), id(function.__func__)
    address = address_of(function)
    return id(function) if address is None else identity_at(address)


def identity_at(address: int) -> object:
    return "foreign", address


def substitute_lowering(key: object, choose: Callable[[Any], Any]) -> None:
    """`choose(signature)` gives a lowering for the function `key`, or None to keep Numba's."""
    _lowerings[key] = choose


def substitute_loop(ufunc: object, loop: str, lowering: Lowering) -> None:
    """`lowering` computes one element of a ufunc's loop, such as "dd->d"."""
    _loops.setdefault(ufunc, {})[loop] = lowering


def substitute_instances(kind: type, replace: Callable[[Any], object]) -> None:
    """As `substitute_value`, for every instance of a class that has no substitute of its own."""
    _values_by_class[kind] = replace


def substitute_calls(kind: type, lowering_of: Callable[[Any], Any]) -> None:
    """`lowering_of(function)` lowers the calls to each function of this class."""
    _lowerings_by_class[kind] = lowering_of


def value_for(original: object) -> object:
    _load_providers()
    if isinstance(original, CPUDispatcher | FunctionType):
        _load_provider_for(str(original.__module__).partition(".")[0])
    found = _values.get(identity(original))
    if found is None and isinstance(original, CPUDispatcher):
        found = _values.get(id(original.py_func))
    if found is None and type(original) in _values_by_class:
        return _values_by_class[type(original)](original)
    return original if found is None else found[1]


def is_replaced(function: object) -> bool:
    """As `value_for(function) is not function`, but quick, for a Python callable of the user's."""
    key = identity(function) if type(function) is MethodType else id(function)
    return key in _values and _values[key][1] is not function


def lowering_for(key: object, signature: object) -> Lowering:
    _load_providers()
    if type(key) in _lowerings_by_class:
        return _lowerings_by_class[type(key)](key)
    return _lowerings[key](signature) if key in _lowerings else None


def loops_for(ufunc: object, numbas: dict[str, Any]) -> dict[str, Any]:
    _load_providers()
    return {**numbas, **_loops.get(ufunc, {})}


def _load_provider_for(package: str) -> None:
    if package in _PROVIDERS_BY_PACKAGE:
        importlib.import_module(_PROVIDERS_BY_PACKAGE[package])


@functools.cache
def _load_providers() -> None:
    for name in _PROVIDERS:
        importlib.import_module(name)
