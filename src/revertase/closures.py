"""A function as a structure, whose parts are the data that it captures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from revertase.frontend.captures import data_cells, with_cells

F = TypeVar("F")


def captured_values(f: object) -> tuple[Any, ...]:
    """The floats, arrays and containers that `f` captures, and the tuples and functions with any.

    Integers, modules and other code are left out, and so is `f` itself. For a callable that is
    neither a plain function nor a dispatcher there are none.
    """
    return tuple(cell.cell_contents for cell in data_cells(f).values())


def with_captured_values(f: F, values: Sequence[object]) -> F:
    """A function like `f` that captures `values` in place of `captured_values(f)`."""
    replaced = dict(zip(data_cells(f), values, strict=True))
    return cast(F, with_cells(f, replaced)) if replaced else f
