"""Finds the arrays that a container holds, since they too may overlap an argument."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.experimental.jitclass import _box

from revertase.frontend.structure import Part, children, is_memory, reachable_types
from revertase.memory import Array


def arrays_held_by(root: Part, container: object) -> Iterator[tuple[str, Array]]:
    """Each array, with the name by which the user would reach it."""
    seen = set()
    pending: list[tuple[Part, Any]] = [(root, container)]
    while pending:
        part, value = pending.pop()
        name, kind = part.name, part.type
        if value is None or not _leads_to_memory(kind):
            continue
        if is_memory(kind):
            yield name, np.asarray(memoryview(value) if isinstance(value, bytes) else value)
        elif isinstance(kind, types.Optional):
            pending.append((Part(name, kind.type), value))
        elif isinstance(kind, types.DeferredType):
            pending.append((Part(name, kind.get()), value))
        elif isinstance(kind, types.BaseTuple):
            pending.extend(zip(children(part) or (), value, strict=True))
        elif isinstance(kind, types.DictType):
            pending.extend((Part(f"{name}[{k!r}]", kind.value_type), v) for k, v in value.items())
        elif isinstance(kind, types.List | types.ListType):
            pending.extend((Part(f"{name}[{i}]", kind.dtype), v) for i, v in enumerate(value))
        elif isinstance(kind, types.ClassInstanceType | types.StructRef):
            is_class = isinstance(kind, types.ClassInstanceType)
            identity = _box.box_get_dataptr(value) if is_class else value._meminfo.data
            if identity not in seen:  # instances may form a cycle
                seen.add(identity)
                for field, held in (kind.struct if is_class else kind.field_dict).items():
                    if _leads_to_memory(held):
                        pending.append((Part(f"{name}.{field}", held), _getter(field)(value)))


@functools.cache
def _leads_to_memory(kind: Any) -> bool:
    return any(is_memory(held) for held in reachable_types(kind))


@functools.cache
def _getter(field: str) -> Any:
    """Compiled, because Python need not have access to a structref's fields."""
    return numba.njit(lambda instance: getattr(instance, field))
