"""A library for code that only passes values along, where compile time matters more than speed."""

# mypy: disallow-subclassing-any=False

from __future__ import annotations

from typing import Any

from numba.core import codegen


class GlueLibrary(codegen.JITCodeLibrary):
    """Gets one run of O1, in place of Numba's three pipelines."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder(opt=1, loop_vectorize=False, slp_vectorize=False)
        builder.getModulePassManager().run(self._final_module, builder)
