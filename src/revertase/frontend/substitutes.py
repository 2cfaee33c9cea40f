"""What the private target compiles in place of an implementation that is awkward to differentiate.

A substitute has the same values as its original. Numba's own target never sees one.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

# Each of these registers its substitutes when imported, which is on the first extraction.
_PROVIDERS = ("revertase.frontend.containers", "revertase.frontend.library")

_values: dict[int, tuple[object, object]] = {}
_lowerings: dict[object, Callable[[Any], Any]] = {}


def substitute_value(original: object, replacement: object) -> None:
    """Wherever compiled code names `original`, a function or an intrinsic, it gets the other."""
    _values[id(original)] = (original, replacement)


def substitute_lowering(key: object, choose: Callable[[Any], Any]) -> None:
    """`choose(signature)` gives a lowering for the function `key`, or None to keep Numba's."""
    _lowerings[key] = choose


def value_for(original: object) -> object:
    _load_providers()
    return _values.get(id(original), (original, original))[1]


def lowering_for(key: object, signature: Any) -> Any:
    _load_providers()
    return _lowerings[key](signature) if key in _lowerings else None


@functools.cache
def _load_providers() -> None:
    for name in _PROVIDERS:
        importlib.import_module(name)
