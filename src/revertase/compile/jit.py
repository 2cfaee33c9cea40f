"""The JIT, from a derivative's text to machine code or a library to differentiate again."""

import re
from collections.abc import Iterable

import llvmlite.binding as llvm
from numba.core.runtime import rtsys

from revertase.host.aliases import Library, ParsedModule
from revertase.host.disk.portable import PortableLibrary
from revertase.host.disk.symbols import provide
from revertase.host.patches import tuned_vectoriser
from revertase.host.processor import optimising_codegen
from revertase.runtime.install import read_ir
from revertase.runtime.tape.install import install_tape_runtime
from revertase.target.context import Twin
from revertase_passes import pipeline
from revertase_passes.errors import InvalidIRError
from revertase_passes.ir.intrinsics import BESIDE_SPECIAL, CARRIES, SETS_UNION

_ON_DEMAND = re.compile(rf"@({re.escape(BESIDE_SPECIAL)}\w+|{SETS_UNION})\(")


class _DerivativeLibrary(PortableLibrary):
    width = 1

    def optimise(self) -> None:
        packs_lanes = self.width > 1  # the SLP vectoriser slows a single lane down
        manager, builder = optimising_codegen()._module_pass_manager(slp_vectorize=packs_lanes)
        with tuned_vectoriser(self.width):
            manager.run(self._final_module, builder)
        if touched := pipeline.after_optimiser(str(self._final_module)):
            self._final_module = _verified(touched)

    def _verify_declare_only_symbols(self) -> None:
        """The JIT ends the process when it meets a symbol that it cannot resolve."""
        module = self._final_module
        for value in (*module.functions, *module.global_variables):
            name = value.name
            if value.is_declaration and not name.startswith("llvm."):
                is_known = self._codegen._engine.is_symbol_defined(name)
                if not is_known and not llvm.address_of_symbol(name):
                    raise InvalidIRError(f"the derivative uses {name!r}, which is not defined")


def compile_module(
    name: str, text: str, width: int = 1, callees: Iterable[Library] = ()
) -> Library:
    """Optimise and compile, with the Numba libraries in `callees`. Hold the compiler's lock."""
    if "@revertase_tape_" in text:
        install_tape_runtime()
    for symbol in sorted(set(_ON_DEMAND.findall(text))):
        provide(symbol)
    library = _DerivativeLibrary(name)
    library.width = width
    library.add_llvm_module(_verified(text))
    if f"@{CARRIES}_" in text:
        library.add_llvm_module(_verified(read_ir("revertase.runtime", "carries.ll")))
    for callee in (*callees, rtsys.library):
        library.add_linking_library(callee)
    library.finalize()
    return library


def raw_library(name: str, text: str) -> Library:
    library = Twin.targetdescr.target_context.codegen().create_library(name)
    library.add_llvm_module(_verified(text))
    library.finalize()
    return library


def _verified(text: str) -> ParsedModule:
    try:
        module = llvm.parse_assembly(text)
        module.verify()
    except RuntimeError as problem:
        raise InvalidIRError(f"LLVM rejects the derivative: {problem}") from None
    return module
