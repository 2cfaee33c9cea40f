"""A function as a structure, whose parts are the data that it captures."""

import functools
import operator
from collections.abc import Callable, Sequence
from types import CellType
from typing import Any, TypeVar, cast

import numpy as np

from revertase.host.aliases import UserValue
from revertase.host.kernels import as_dispatcher, copy_of
from revertase.target.callables import is_python_callable
from revertase.target.captures import INEXACT, data_cells
from revertase.target.liveness import CONST
from revertase.target.resolution import resolve

F = TypeVar("F")
Path = tuple[int, ...]  # of indices into nested tuples


def captured_values(f: object) -> tuple[Any, ...]:
    """The floats, arrays and containers that `f` captures, and the tuples and functions with any.

    Integers, modules and other code are left out, and so is `f` itself. For a callable that is
    neither a plain function nor a dispatcher there are none.
    """
    return tuple(cell.cell_contents for cell in data_cells(f).values())


def with_captured_values(f: F, values: Sequence[object]) -> F:
    """A function like `f` that captures `values` in place of `captured_values(f)`."""
    replaced = dict(zip(data_cells(f), values, strict=True))
    return cast(F, copy_of(f, replaced)) if replaced else f


def store_captured_values(f: F, values: Sequence[object]) -> F:
    """As `with_captured_values`, but in place."""
    for cell, value in zip(data_cells(f).values(), values, strict=True):
        cell.cell_contents = value
    return f


def live(f: object) -> Callable[..., Any]:
    """`f` compiled as `autodiff` runs `Const(f)`: it may write the arrays that it now captures."""
    return functools.partial(_run_live, f if is_python_callable(f) else as_dispatcher(f))


def _run_live(f: object, /, *args: UserValue, **kwargs: UserValue) -> Any:
    kernel, closure = resolve(f, CONST)
    return kernel(*args, **kwargs) if closure is None else kernel(closure, *args, **kwargs)


class CapturedFloats:
    """The floats that a closure's shadow holds by value, to which reverse mode adds.

    A variable that several closures share has the whole derivative in the shadow of each. One
    that the shadow shares with the closure itself is left alone.
    """

    def __init__(self, f: object, shadow: object, closure: UserValue) -> None:
        self._places: list[tuple[Path, CellType, CellType, Path]] = []
        pending: list[tuple[Any, ...]] = [(closure, (), f, shadow, None, None, ())]
        for part, path, primal, its_shadow, cell, shadow_cell, within in pending:  # grows meanwhile
            if isinstance(part, INEXACT):
                self._places.append((path, cell, shadow_cell, within))
            elif hasattr(part, "_cells"):
                own, theirs = (getattr(g, "py_func", g).__closure__ for g in (primal, its_shadow))
                for i, index in enumerate(part._cells):
                    if type(part[i]) is not np.ndarray:
                        cells = own[index], theirs[index]
                        held = cells[0].cell_contents, cells[1].cell_contents
                        pending.append((part[i], (*path, i), *held, *cells, ()))
            elif isinstance(part, tuple):
                for i, items in enumerate(zip(primal, its_shadow, strict=True)):
                    pending.append((part[i], (*path, i), *items, cell, shadow_cell, (*within, i)))

    def zeroed(self, closure: UserValue) -> Any:
        """The shadow's closure, from which a reverse sweep returns just the adjoints."""
        for path, *_ in self._places:
            closure = _added(closure, path, None)
        return closure

    def add(self, adjoints: UserValue) -> None:
        totals: dict[tuple[int, Path], Any] = {}
        for path, cell, _, within in self._places:
            adjoint = functools.reduce(operator.getitem, path, adjoints)
            totals[id(cell), within] = totals.get((id(cell), within), 0) + adjoint
        targets = {(id(c), id(s), within): s for _, c, s, within in self._places if s is not c}
        for (cell_id, _, within), target in targets.items():
            target.cell_contents = _added(target.cell_contents, within, totals[cell_id, within])


def _added(root: UserValue, path: Path, amount: UserValue) -> Any:
    """Nested tuples with `amount` added to the number at `path`, or for None, with zero there."""
    levels, old = [], root
    for index in path:
        levels.append((old, index))
        old = old[index]
    new = type(old)(0 if amount is None else old + amount)
    for level, index in reversed(levels):
        new = tuple.__new__(type(level), (*level[:index], new, *level[index + 1 :]))
    return new
