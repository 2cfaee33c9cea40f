"""The private target's libraries: LLVM IR as Numba lowers it, with lines and nothing more."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar
from weakref import WeakValueDictionary

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, debuginfo
from numpy.lib.array_utils import byte_bounds

from revertase.host.aliases import (
    Builder,
    CompileResult,
    Dispatcher,
    IRFunction,
    IRType,
    IRValue,
    NumbaType,
    ParsedModule,
    TargetContext,
)
from revertase.target.inlined_lines import InlinedLine
from revertase_passes.notes import Remark
from revertase_passes.request import LIVE_GLOBAL

FROZEN_BYTES = 10**6  # Numba copies a contiguous global array up to this size into the module


@dataclass(frozen=True)
class Compiled:
    """One function as the private target compiled it."""

    twin: Dispatcher
    result: CompileResult


class RawLibrary(codegen.JITCodeLibrary):
    """IR as it was lowered: never optimised, never handed to the JIT."""

    by_function: ClassVar[WeakValueDictionary[str, RawLibrary]] = WeakValueDictionary()

    def __init__(self, owner: codegen.Codegen, name: str) -> None:
        super().__init__(owner, name)
        self.compiled: Compiled | None = None
        self.live_arrays: dict[str, np.ndarray] = {}  # globals read in place, by symbol
        self.remarks: list[Remark] = []  # of fusion
        self.inlinable: object = None  # the function's typed IR, if fusion may want it in a caller

    def _optimize_functions(self, module: ParsedModule) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


class RawCodegen(codegen.JITCPUCodegen):
    _library_class = RawLibrary

    def insert_unresolved_ref(
        self, builder: Builder, function_type: IRType, name: str
    ) -> IRFunction:
        # Mutual recursion: the whole program is linked at once, so the call can be direct.
        return cgutils.get_or_insert_function(builder.module, function_type, name)


class LinesOnly(debuginfo.DIBuilder):
    """Debug information without variables or types, which would only slow the passes down."""

    def mark_variable(self, *args: object, **kwargs: object) -> None:
        pass

    @functools.cached_property
    def _scopes(self) -> dict[tuple[str, str], IRValue]:
        return {}

    def _di_location(self, line: int) -> IRValue:
        inlined = []
        while isinstance(line, InlinedLine):
            inlined.append(line)
            line = line.call
        location = self.own_location(line)
        for each in reversed(inlined):
            location = self.inlined(each.file, each.function, each.function, 1, location)(each)
        return location

    def own_location(self, line: int) -> IRValue:
        return super()._di_location(line)

    def inlined(
        self, file: str, name: str, symbol: str, first_line: int, site: IRValue
    ) -> Callable[[int], IRValue]:
        """The locations in a function that is inlined at `site`, as LLVM's inliner leaves them."""
        scopes = self._scopes
        if (file, symbol) not in scopes:
            lines = copy.copy(self)
            lines.filepath = file
            lines.difile = lines._di_file()
            scopes[file, symbol] = lines._di_subprogram(name, symbol, first_line, None, {})
        fields = {"column": 1, "scope": scopes[file, symbol], "inlinedAt": site}
        return lambda line: self.module.add_debug_info("DILocation", {"line": int(line), **fields})

    def _di_subroutine_type(self, line: int, function: IRFunction, argmap: object) -> IRValue:
        empty = self.module.add_metadata([])
        return self.module.add_debug_info("DISubroutineType", {"types": empty})


def array_in_place(
    context: TargetContext, builder: Builder, numba_type: NumbaType, value: np.ndarray
) -> IRValue:
    """Give a global array that Numba does not copy a symbol of known size, not a bare address."""
    low, high = byte_bounds(value)
    symbol = f"{LIVE_GLOBAL}{low:x}.{high - low}"
    variable = builder.module.globals.get(symbol)
    if variable is None:
        storage = ir.ArrayType(cgutils.int8_t, high - low)
        variable = ir.GlobalVariable(builder.module, storage, symbol)
        llvm.add_symbol(symbol, low)
    context.active_code_library.live_arrays[f"{symbol}.{id(value)}"] = value
    first = builder.gep(variable, [cgutils.intp_t(0), cgutils.intp_t(value.ctypes.data - low)])
    return borrowed_array(context, builder, numba_type, first, value.shape, value.strides)


def borrowed_array(
    context: TargetContext,
    builder: Builder,
    array_type: NumbaType,
    data: IRValue,
    shape: Sequence[int],
    strides: Sequence[int] | None = None,
) -> IRValue:
    """An array without a handle. With no `strides`, it is a contiguous vector."""
    array = context.make_array(array_type)(context, builder)
    size = context.get_abi_sizeof(array.data.type.pointee)
    context.populate_array(
        array,
        data=builder.bitcast(data, array.data.type),
        shape=[cgutils.intp_t(n) for n in shape],
        strides=[cgutils.intp_t(n) for n in ([size] if strides is None else strides)],
        itemsize=cgutils.intp_t(size),
        meminfo=None,
    )
    return array._getvalue()
