"""Turns a derivative's text into machine code, or into a library to be differentiated again."""

# mypy: disallow-subclassing-any=False

from __future__ import annotations

from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, registry
from numba.core.runtime import rtsys

from revertase.frontend.tape_runtime import install_tape_runtime
from revertase.frontend.target import Twin
from revertase_passes.errors import InvalidIRError


class _CheckedLibrary(codegen.JITCodeLibrary):
    def _verify_declare_only_symbols(self) -> None:
        """The JIT ends the process when it meets a symbol that it cannot resolve."""
        module = self._final_module
        for value in (*module.functions, *module.global_variables):
            name = value.name
            if value.is_declaration and not name.startswith("llvm."):
                is_known = self._codegen._engine.is_symbol_defined(name)
                if not is_known and not llvm.address_of_symbol(name):
                    raise InvalidIRError(f"the derivative uses {name!r}, which is not defined")


def compile_module(name: str, text: str) -> Any:
    """Optimise and compile as Numba does its own code. Hold the compiler's lock."""
    install_tape_runtime()
    library = _CheckedLibrary(registry.cpu_target.target_context.codegen(), name)
    library.add_llvm_module(_verified(text))
    library.add_linking_library(rtsys.library)
    library.finalize()
    return library


def raw_library(name: str, text: str) -> Any:
    library = Twin.targetdescr.target_context.codegen().create_library(name)
    library.add_llvm_module(_verified(text))
    library.finalize()
    return library


def _verified(text: str) -> Any:
    try:
        module = llvm.parse_assembly(text)
        module.verify()
    except RuntimeError as problem:
        raise InvalidIRError(f"LLVM rejects the derivative: {problem}") from None
    return module
