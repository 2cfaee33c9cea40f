"""A library for a small runtime, where compile time matters more than speed."""

# mypy: disallow-subclassing-any=False

from __future__ import annotations

import hashlib
from collections.abc import Collection
from typing import Any, NamedTuple

from numba.core import codegen


class Compiled(NamedTuple):
    functions: tuple[str, ...]
    machine_code: bytes


COMPILED: dict[str, Compiled] = {}  # by the hash of the IR; a cached derivative brings its own


class GlueLibrary(codegen.JITCodeLibrary):
    """Gets one run of O1, in place of Numba's three pipelines."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._digest = hashlib.sha256(str(self._final_module).encode()).hexdigest()
        self.enable_object_caching()
        if self._digest in COMPILED:
            self._set_compiled_object(COMPILED[self._digest].machine_code)
        else:
            optimise_lightly(self)

    def finalize(self) -> None:
        super().finalize()
        if self._digest not in COMPILED:
            functions = tuple(function.name for function in self.get_defined_functions())
            COMPILED[self._digest] = Compiled(functions, self._get_compiled_object())


def optimise_lightly(library: Any) -> None:
    builder = library.codegen._pass_builder(opt=1, loop_vectorize=False, slp_vectorize=False)
    builder.getModulePassManager().run(library._final_module, builder)


def compiled_for(symbols: Collection[str]) -> dict[str, Compiled]:
    """The runtimes that define any of these, perhaps under a name that ends in `.body`."""
    wanted = {name for s in symbols if not s.startswith("NRT_") for name in (s, f"{s}.body")}
    return {key: each for key, each in COMPILED.items() if wanted.intersection(each.functions)}
