"""The parts that define a function, a class, a Numba type, or a wrapper that Numba makes."""

import builtins
import dis
import enum
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba import types
from numba.core import dispatcher, ir
from numba.core.extending import _Intrinsic
from numba.experimental.jitclass.base import JitClassType
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc
from numba.np.ufunc.ufuncbuilder import UFuncDispatcher
from numba.stencils.stencil import StencilFunc

from revertase.compile.cache.extensions import representation_of
from revertase.derivatives.rules.rule import RULES
from revertase.host.aliases import Dispatcher, NumbaType, UserValue
from revertase.host.disk.errors import NotCacheableError
from revertase.host.disk.libraries import is_library, is_standard
from revertase.host.kernels import (
    IMPORT_NAME,
    LOAD_GLOBAL,
    captured,
    codes_within,
    home_of,
    names_used,
)
from revertase.host.patches import declared_options
from revertase.host.structure import original_of
from revertase.target.foreign import scipy_export
from revertase.target.proxies import ObjectProxy
from revertase.target.substitutes import identity_at

DEFINED = (
    *(FunctionType, type, ModuleType, types.Type, np.ufunc),
    *(dispatcher.Dispatcher, UFuncDispatcher, DUFunc, GUFunc, StencilFunc, _Intrinsic),
)

_REFLECTIVE = ("__import__", "eval", "exec", "globals", "input", "open", "vars")
_FILE_READERS = (np.load, np.loadtxt, np.genfromtxt, np.fromfile, np.fromregex, np.memmap)
_BOOKKEEPING = frozenset(
    """
    __annotations__ __dataclass_fields__ __dataclass_params__ __doc__ __firstlineno__ __orig_bases__
    __signature__ __slotnames__ _abc_impl _impl_cache _compiled_overloads _code name _field_types
    """.split()  # noqa: SIM905
)
_NUMBERED = re.compile(r"#[0-9a-f]+|0x[0-9a-f]+|(?<=Closure)\d+|(?<=Derived)\d+")


def parts_of(value: UserValue) -> tuple[object, ...]:
    """For one of `DEFINED`. What a function reads by name is in `reads_of_function`."""
    if isinstance(value, FunctionType):
        if is_standard(home_of(value)) and not is_library(home_of(value)):
            raise NotCacheableError(f"it uses `{home_of(value)}.{value.__qualname__}`")
        attributes = {k: v for k, v in vars(value).items() if k not in _BOOKKEEPING}
        defaults = value.__defaults__, value.__kwdefaults__
        return value.__qualname__, _code(value.__code__), defaults, attributes
    if isinstance(value, types.Type):
        return _type(value)
    if isinstance(value, type):
        return _class(value)
    if isinstance(value, ObjectProxy):
        return value.__contents__
    if isinstance(value, ModuleType | np.ufunc):  # the ufunc is compiled through its extensions
        return (value.__name__,)
    if isinstance(value, dispatcher.Dispatcher):
        return _dispatcher(value)
    if isinstance(value, UFuncDispatcher):
        return value.py_func, value.targetoptions, value.locals
    if isinstance(value, DUFunc):
        return value._dispatcher, value.identity, value._frozen
    if isinstance(value, GUFunc):
        built = value.gufunc_builder
        return built.nb_func, built.signature, built.writable_args, value._frozen
    if isinstance(value, StencilFunc):
        return _stencil(value)
    return value._defn, value._ctor_kwargs


def loops_of(value: object) -> tuple[str, ...]:
    """Those that a ufunc has so far. A call takes the first to which its arguments convert."""
    is_built = isinstance(value, DUFunc | GUFunc) and getattr(value, "ufunc", None) is not None
    return tuple(value.types) if is_built else ()  # type: ignore[attr-defined]


def reads_of_function(function: FunctionType) -> tuple[dict[str, object], set[str], list[str]]:
    """The variables that it reads, the attributes that it may, and how it may read yet more."""
    reads, namespace = captured(function), function.__globals__
    is_generated = function.__code__.co_filename.startswith("<")
    if is_library(home_of(function)) and not is_generated:  # a wrapper, whose globals are fixed
        return reads, set(), []
    attributes: set[str] = set()
    unknowns = []
    for code in codes_within(function.__code__):
        attributes.update(code.co_names)
        unknowns += [f"imports `{n}`" for n in names_used(code, IMPORT_NAME) if not is_library(n)]
        for name in names_used(code, LOAD_GLOBAL):
            if name in namespace:
                is_also_captured = name in function.__code__.co_freevars
                reads[f"{name}." if is_also_captured else name] = namespace[name]
            elif name in _REFLECTIVE:
                unknowns.append(f"calls `{name}`")
            elif hasattr(builtins, name):
                reads.setdefault(name, getattr(builtins, name))
    readers = {each.__name__ for each in _named_by(function, reads) if _reads_files(each)}
    return reads, attributes, unknowns + [f"calls `np.{name}`" for name in sorted(readers)]


def _reads_files(value: object) -> bool:
    return any(value is each for each in _FILE_READERS)


def _named_by(function: FunctionType, reads: dict[str, object]) -> Iterator[Any]:
    """The values that it reads, and the attributes that it looks up in NumPy."""
    yield from reads.values()
    for code in codes_within(function.__code__):
        if any(each.__name__ in code.co_names for each in _FILE_READERS):
            for owner, name in pairwise(str(each.argval) for each in dis.get_instructions(code)):
                if reads.get(owner) is np:
                    yield vars(np).get(name)


def _code(root: CodeType) -> tuple[object, ...]:
    """With its lines, which errors and reports name."""
    return tuple(
        (
            code.co_code + code.co_exceptiontable + code.co_linetable,
            f"{code.co_names} {code.co_varnames} {code.co_freevars} {code.co_cellvars}",
            f"{code.co_argcount} {code.co_posonlyargcount} {code.co_kwonlyargcount}",
            f"{code.co_flags} {os.path.basename(code.co_filename)}:{code.co_firstlineno}",
            tuple(... if isinstance(each, CodeType) else each for each in code.co_consts),
        )
        for code in codes_within(root)
    )


def _dispatcher(value: Dispatcher) -> tuple[object, ...]:
    declared = None if value._can_compile else tuple(value.nopython_signatures)
    body = getattr(value.py_func, "_revertase_transform", value.py_func)
    return body, declared_options(value), value.locals, declared, value._compiler.pipeline_class


def _stencil(value: StencilFunc) -> tuple[object, ...]:
    """Its IR holds the variables that it reads as they were when it was decorated."""
    blocks = value.kernel_ir.blocks.values()
    sources = [each.value for block in blocks for each in block.find_insts(ir.Assign)]
    frozen = [each.value for each in sources if isinstance(each, ir.Global | ir.FreeVar)]
    return value.kernel_ir.func_id.func, value.mode, value.options, frozen


def _class(kind: type) -> tuple[object, ...]:
    if isinstance(kind, JitClassType):
        return (kind.class_type,)
    if not is_library(kind.__module__) and is_standard(kind.__module__):
        raise NotCacheableError(f"it uses `{kind.__module__}.{kind.__qualname__}`")
    members = {
        name: member
        for name, member in vars(kind).items()
        if (name not in _BOOKKEEPING or name == "name") and name != "_constants"
    }
    if issubclass(kind, enum.Enum):  # its tables gain an entry for each combination of flags
        members = {name: each for name, each in members.items() if not name.endswith("_map_")}
        members |= kind.__members__
    model = representation_of(kind) if issubclass(kind, types.Type) else ()
    name = _NUMBERED.sub("", kind.__qualname__) if hasattr(kind, "_kernel") else kind.__qualname__
    return kind.__module__, name, kind.__bases__, members, model


def _type(numba_type: NumbaType) -> tuple[object, ...]:
    if isinstance(numba_type, types.FunctionType | types.ExternalFunctionPointer):
        raise NotCacheableError("it takes a function by its address")
    if isinstance(numba_type, types.Dispatcher):
        return (original_of(numba_type.dispatcher),)
    if isinstance(numba_type, types.ExternalFunction):
        export = scipy_export(llvm.address_of_symbol(numba_type.symbol))
        return (
            numba_type.symbol,
            numba_type.sig,
            export and (export.key, identity_at(export.address) in RULES),
        )
    if isinstance(numba_type, types.Function):
        return (numba_type.typing_key,)
    if isinstance(numba_type, types.ClassType):
        methods = numba_type.jit_methods, numba_type.jit_props, numba_type.jit_static_methods
        return numba_type.class_name, dict(numba_type.struct), methods
    fields = {name: field for name, field in vars(numba_type).items() if name not in _BOOKKEEPING}
    name = "" if isinstance(numba_type, types.Omitted) else _NUMBERED.sub("", numba_type.name)
    return type(numba_type), name, fields
