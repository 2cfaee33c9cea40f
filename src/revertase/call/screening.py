"""A check on entry, which diverts to Python the arguments that Numba mistakes for ordinary ones.

Once its dispatcher has seen an ordinary array, it may give the same type to one that is masked or
byte-swapped. It types a list by its first item, and all integers alike.
"""

import ctypes
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import callwrapper, cgutils, pythonapi
from numba.core.environment import Environment
from numba.core.funcdesc import FunctionDescriptor

from revertase.call.guards import is_swapped
from revertase.host.aliases import Builder, IRValue, Library, NumbaType, TargetContext
from revertase.host.array_checks import any_of
from revertase.host.disk.anchors import load_address
from revertase.host.emission import call_external
from revertase.host.large_integers import LARGE
from revertase.host.structure import Part, leaves

Path = tuple[int, ...]

_WORD, _BYTES = cgutils.intp_t, ctypes.sizeof(ctypes.c_void_p)
_CLASS, _ITEMS = object.__basicsize__ // _BYTES - 1, tuple.__basicsize__ // _BYTES  # in words


class Integers(NamedTuple):
    """Those whose values matter, each by its argument's position and the indices into that."""

    promoted: tuple[Path, ...] = ()  # must be small
    tangents: tuple[Path, ...] = ()  # of those that stay integers; must be 0


def add_python_entry(
    context: TargetContext,
    library: Library,
    description: FunctionDescriptor,
    environment: Environment,
    release_gil: bool,
    divert: Callable[..., Any],
    integers: Integers | None = None,
    *,
    only_masked: bool = False,
) -> None:
    """As Numba's `create_cpython_wrapper`. Such a call goes to `divert`, with its arguments."""
    module = context.create_module("wrapper")
    shape = context.call_conv.get_function_type(description.restype, description.argtypes)
    callee = ir.Function(module, shape, description.llvm_func_name)
    wrapper = _Screen(context, module, callee, description, environment, None, release_gil)
    wrapper.divert, wrapper.only_masked = divert, only_masked
    wrapper.integers = integers or Integers()
    wrapper.build()
    library.add_ir_module(module)


def is_screened(numba_type: NumbaType) -> bool:
    is_list = isinstance(numba_type, types.List) and isinstance(
        numba_type.dtype, types.Number | types.Boolean
    )
    return is_list or type(numba_type) is types.Array


class _Screen(callwrapper.PyCallWrapper):
    divert: Callable[..., Any]
    integers: Integers
    only_masked: bool

    def build_wrapper(
        self,
        api: pythonapi.PythonAPI,
        builder: Builder,
        closure: IRValue,
        args: IRValue,
        kws: IRValue,
    ) -> None:
        diverted = builder.append_basic_block("divert")
        with builder.goto_block(diverted):
            builder.ret(api.call(load_address(builder, self.divert), args))
        for part in leaves(Part("", types.Tuple(self.fndesc.argtypes))):
            if is_screened(part.type) and part.path == part.key:
                value = _item(builder, args, part.path)
                if isinstance(part.type, types.Array):
                    _divert_if_masked(builder, value, diverted)
                if self.only_masked:
                    continue
                if isinstance(part.type, types.List):
                    _divert_if_mixed(api, builder, value, diverted)
                else:
                    with builder.if_then(is_swapped(builder, SimpleNamespace(parent=value))):
                        builder.branch(diverted)
        self._divert_integers(api, builder, args, diverted)
        super().build_wrapper(api, builder, closure, args, kws)

    def _divert_integers(
        self, api: pythonapi.PythonAPI, builder: Builder, args: IRValue, diverted: ir.Block
    ) -> None:
        def read(path: Path) -> IRValue:
            return api.float_as_double(_item(builder, args, path))

        real, doubts = ir.DoubleType(), []
        for value in map(read, self.integers.promoted):
            doubts.append(builder.fcmp_ordered(">=", value, real(LARGE)))
            doubts.append(builder.fcmp_ordered("<=", value, real(-LARGE)))
        doubts += (builder.fcmp_unordered("!=", read(at), real(0)) for at in self.integers.tangents)
        if doubts:
            with cgutils.if_unlikely(builder, any_of(builder, doubts)):
                builder.branch(diverted)


def _item(builder: Builder, args: IRValue, path: Path) -> IRValue:
    for index in path:
        args = _word_of(builder, args, _ITEMS + index)
    return args


def _divert_if_mixed(
    api: pythonapi.PythonAPI, builder: Builder, items: IRValue, diverted: ir.Block
) -> None:
    with cgutils.for_range(builder, api.list_size(items)) as loop:
        pair = (api.list_getitem(items, index) for index in (_WORD(0), loop.index))
        differs = builder.icmp_unsigned("!=", *(_word_of(builder, each, _CLASS) for each in pair))
        with cgutils.if_unlikely(builder, differs):
            builder.branch(diverted)


def _divert_if_masked(builder: Builder, array: IRValue, diverted: ir.Block) -> None:
    its_class = _word_of(builder, array, _CLASS)
    is_subclass = builder.icmp_unsigned("!=", its_class, load_address(builder, np.ndarray))
    with cgutils.if_unlikely(builder, is_subclass):
        masked = load_address(builder, np.ma.MaskedArray)
        is_masked = call_external(builder, "PyType_IsSubtype", cgutils.int32_t, its_class, masked)
        with builder.if_then(cgutils.is_not_null(builder, is_masked)):
            builder.branch(diverted)


def _word_of(builder: Builder, python_object: IRValue, index: int) -> Any:
    words = builder.bitcast(python_object, python_object.type.as_pointer())
    return builder.load(builder.gep(words, [_WORD(index)]))
