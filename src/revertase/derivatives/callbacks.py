"""The arrays that a kernel's Python callbacks name, and so may read without being given them."""

import gc
import inspect
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.core.dispatcher import ObjModeLiftedWith

from revertase.errors import ActivityError
from revertase.host.kernels import captured, codes_within
from revertase.host.structure import has_floats
from revertase.memory import Array
from revertase.target.extraction import Program
from revertase.target.global_reads import is_library_code

_MOST_ITEMS = 1000  # of a list or a tuple; a longer one is taken for data
_NAMED = ir.Global | ir.FreeVar | ir.Const

_kept: dict[int, Array] = {}  # compiled code has their addresses


def named_by_callbacks(program: Program) -> list[Array]:
    """As of now, and only by the callbacks that return floats, which may be functions of them."""
    roots: list[object] = []
    names: set[object] = set()
    for typed in (compiled.result.type_annotation for compiled in program.functions):
        for each in _assignments(typed.blocks.values()):
            value = each.value.value if isinstance(each.value, _NAMED) else None
            numba_type = typed.typemap.get(each.target.name)
            if isinstance(value, ObjModeLiftedWith) and has_floats(value.output_types):
                steps = [step.value for step in _assignments(value.func_ir.blocks.values())]
                roots += (step.value for step in steps if isinstance(step, _NAMED))
                names.update(step.attr for step in steps if getattr(step, "op", "") == "getattr")
            elif value is not None and isinstance(numba_type, types.ExternalFunctionPointer):
                roots += _functions_behind(value) if has_floats(numba_type.sig.return_type) else ()
    arrays = _arrays_named(roots, names | {each for each in roots if isinstance(each, str)})
    _kept.update((id(each), each) for each in arrays)
    return arrays


def read_refusal(name: str) -> ActivityError:
    return ActivityError(
        f"the kernel writes argument `{name}`, and a callback that returns floats names the same "
        "memory, so what it reads there would lose its derivative.\n  Fix: pass it the array, from "
        "a function that has a rule or is marked inactive. [callback-alias]"
    )


def _assignments(blocks: Iterable[ir.Block]) -> Iterator[ir.Assign]:
    return (each for block in blocks for each in block.find_insts(ir.Assign))


def _functions_behind(pointer: object) -> list[object]:
    """ctypes holds a callback's function two or three objects down, and cffi in a tuple."""
    found = [pointer]
    for _ in range(3):
        found += gc.get_referents(*(each for each in found if not inspect.isroutine(each)))
        found = [each for each in found if not isinstance(each, type)]
    return [each for each in found if isinstance(each, FunctionType | MethodType)]


def _arrays_named(pending: list[object], names: set[object]) -> list[Array]:
    """An attribute or a key is followed only if some code on the way spells it."""
    seen: dict[int, object] = {}
    while pending := [each for each in pending if id(each) not in seen]:
        for value in pending:  # grows meanwhile
            if id(value) not in seen:
                seen[id(value)] = value
                pending += _held_by(value, names)
        pending = [item for each in seen.values() for item in _members(each, names)]
    return [each for each in seen.values() if isinstance(each, np.ndarray) and each.size]


def _held_by(value: object, names: set[object]) -> list[object]:
    """Adds to `names` those that a function spells."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, list | tuple):
        return list(value) if len(value) <= _MOST_ITEMS else []
    if is_library_code(value) or not isinstance(value, FunctionType):
        return []
    codes = list(codes_within(value.__code__))
    own = {name for code in codes for name in code.co_names}
    names.update(own, (text for code in codes for text in code.co_consts if isinstance(text, str)))
    found = [value.__globals__[name] for name in own.intersection(value.__globals__)]
    return [*found, *captured(value).values(), *(value.__defaults__ or ())]


def _members(value: object, names: set[object]) -> list[object]:
    if is_library_code(value) or isinstance(value, np.ndarray):
        return []
    tables: list[Any] = [value] if isinstance(value, dict) else [getattr(value, "__dict__", {})]
    tables += map(vars, () if is_library_code(type(value)) else type(value).__mro__)
    return [table[name] for table in tables for name in (*names, "__call__") if name in table]
