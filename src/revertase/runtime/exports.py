"""Installation of the runtimes that are written in Numba, whose machine code is kept on disk."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import llvmlite.binding as llvm
from numba import types
from numba.core.ccallback import CFunc

from revertase.host import abi
from revertase.host.aliases import NumbaType
from revertase.host.disk.errors import NotCacheableError
from revertase.host.disk.own_source import source_digest
from revertase.target.context import default_flags
from revertase.target.switch import on_cpu
from revertase_passes import marks

# All that they are compiled from. Numba's cache would look at one file for each function.
_SOURCES = (os.path.dirname(__file__), os.path.dirname(abi.__file__), *marks.__path__)


def export(functions: Mapping[str, Callable[..., float]], number: type = int) -> list[object]:
    """Give the JIT functions on words or doubles. Hold the compiler's lock; keep the result."""
    element = types.intp if number is int else types.float64
    stamp = None
    with suppress(NotCacheableError):
        stamp = source_digest(*_SOURCES)
    with default_flags(), on_cpu():
        return [_export(name, each, element, stamp) for name, each in functions.items()]


def _export(
    name: str, function: Callable[..., float], element: NumbaType, stamp: str | None
) -> object:
    signature = (element,) * function.__code__.co_argcount, element
    compiled: Any = CFunc(function, signature, locals={}, options={"error_model": "numpy"})
    if stamp is not None:
        with suppress(RuntimeError):  # no directory is writable
            compiled.enable_caching()
            compiled._cache._cache_file._source_stamp = stamp
    compiled.compile()
    llvm.add_symbol(name, compiled.address)
    return compiled
