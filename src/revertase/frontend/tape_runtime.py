"""Compiles `tape.ll` once per process, and registers its functions with the JIT by name."""

from __future__ import annotations

import ctypes
import functools
import os
from importlib import resources
from typing import Any

import llvmlite.binding as llvm
from numba.core import registry
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from revertase.frontend.glue import GlueLibrary

POOL_BYTES = 512 * 2**20  # closed tapes are kept for reuse up to this much in all

_FUNCTIONS = ("open", "grow", "keep", "adopt", "rewind", "close", "drain")


def install_tape_runtime() -> None:
    """Afterwards any JIT in this process can resolve `revertase_tape_*`."""
    with global_compiler_lock:
        _library()


def pooled_bytes() -> int:
    """The memory that closed tapes hold at present."""
    install_tape_runtime()
    return _variable(_library(), "pool_bytes").value


@functools.cache
def _library() -> Any:
    context = registry.cpu_target.target_context
    rtsys.initialize(context)
    text = resources.files("revertase.frontend").joinpath("tape.ll").read_text(encoding="ascii")
    module = llvm.parse_assembly(text)
    module.triple = llvm.get_process_triple()
    module.verify()
    library = GlueLibrary(context.codegen(), "revertase.tape")
    library.add_llvm_module(module)
    library.add_linking_library(rtsys.library)
    library.finalize()
    for name in _FUNCTIONS:
        symbol = f"revertase_tape_{name}"
        llvm.add_symbol(symbol, library.get_pointer_to_function(symbol))
    _variable(library, "memory").value = _physical_memory()
    _variable(library, "pool_limit").value = POOL_BYTES
    return library


def _variable(library: Any, name: str) -> ctypes.c_uint64:
    address = library.codegen._engine.get_global_value_address(f"revertase_tape_{name}")
    return ctypes.c_uint64.from_address(address)


def _physical_memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):  # Windows, which does not overcommit
        return 2**47
