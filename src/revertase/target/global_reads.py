"""The globals, captured values and module attributes that a compiled function has read."""

from __future__ import annotations

from collections.abc import Iterable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from numba.core import ir, registry

from revertase.host.aliases import CompileResult
from revertase.host.kernels import package_of
from revertase.target.context import is_users
from revertase.target.raw_library import FROZEN_BYTES

Scalar = bool | int | float | complex | str | bytes | np.number | np.bool_ | None

_LIBRARIES = frozenset(
    {"builtins", "cmath", "math", "numba", "numpy", "_operator", "operator", "revertase"}
)


class Snapshot:
    """A value as it is now. Two are equal if Numba would build the same code from them."""

    def __init__(self, value: object) -> None:
        self.value = value
        self.copied: list[Any] = []  # the arrays in it of which Numba freezes a copy
        contents: list[Any] = []
        items = [value]
        for item in items:
            if isinstance(item, tuple):
                items.extend(item)
                contents.append((type(item), len(item)))
            elif isinstance(item, np.ndarray | np.void) and is_copied(np.asarray(item)):
                self.copied.append(item)
                contents.append(
                    (item.dtype, item.shape, item.strides, np.asarray(item).tobytes("A"))
                )
            elif isinstance(item, MethodType):  # which is new each time that it is read
                contents.append((id(item.__self__), id(item.__func__)))
            else:
                token = repr(item) if isinstance(item, Scalar) else id(item)
                contents.append((type(item), token))
        self.contents = tuple(contents)

    def is_among(self, others: Iterable[Snapshot]) -> bool:
        return any(self.contents == other.contents for other in others)


def has_typed_ir(result: CompileResult) -> bool:
    """False for code from Numba's disk cache, which keeps no record of what it read."""
    return hasattr(result.type_annotation, "blocks")


def reads_of(result: CompileResult) -> dict[str, list[Snapshot]]:
    """From a CompileResult's typed IR. Inlined functions may read one name from several modules.

    The IR holds the objects that were read, but not a module's attributes: those are as of now.
    """
    reads: dict[str, dict[int, Snapshot]] = {}
    modules: dict[str, tuple[str, ModuleType]] = {}  # by variable
    blocks = result.type_annotation.blocks
    for assignment in (a for label in sorted(blocks) for a in blocks[label].find_insts(ir.Assign)):
        source = assignment.value
        if isinstance(source, ir.Global | ir.FreeVar):
            name, value = source.name, source.value
        elif isinstance(source, ir.Var) and source.name in modules:
            name, value = modules[source.name]
        elif getattr(source, "op", None) == "getattr" and source.value.name in modules:
            prefix, module = modules[source.value.name]
            name, value = f"{prefix}.{source.attr}", getattr(module, source.attr, None)
        else:
            continue
        if isinstance(value, ModuleType) and not is_library_code(value):
            modules[assignment.target.name] = name, value
        if id(value) not in reads.setdefault(name, {}):
            reads[name][id(value)] = Snapshot(value)
    return {name: list(values.values()) for name, values in reads.items()}


def is_library_code(value: object) -> bool:
    """Whether a value is a module, class or function of Python, NumPy, Numba or revertase."""
    if isinstance(value, ModuleType):
        return package_of(value.__name__) in _LIBRARIES
    if isinstance(value, registry.CPUDispatcher):
        return not is_users(value.py_func)
    if isinstance(value, type) and issubclass(value, tuple):
        return False  # a closure's class stands for the user's code
    is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)
    package = getattr(value, "__module__", None) if is_code else type(value).__module__
    return callable(value) and package_of(package) in _LIBRARIES and not hasattr(value, "address")


def is_copied(array: np.ndarray) -> bool:
    return bool(array.flags.forc and array.nbytes <= FROZEN_BYTES)
