"""Python source under construction. Values and users' text enter it only as named constants."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from numba import types

from revertase.annotations import Active, BatchDuplicated, Const, Duplicated
from revertase.differentiation import autodiff
from revertase.host.aliases import Dispatcher, NumbaType
from revertase.host.generated_code import GeneratedCode
from revertase.host.structure import Part, fold, numpy_dtype
from revertase.modes import Mode

_NAMES = {
    "__name__": __name__,
    "np": np,
    **{each.__name__: each for each in (Active, BatchDuplicated, Const, Duplicated)},
    **{mode.name: mode for mode in Mode},
}


class Source(GeneratedCode):
    """One function, with the parameters `p0`, `p1` and so on."""

    def __init__(self, name: str, arity: int, **flags: bool) -> None:
        """`flags` are for each call to `autodiff`."""
        super().__init__(_NAMES)
        self._keywords = [f"{name}={value}" for name, value in flags.items()]
        self.parameters = [f"p{i}" for i in range(arity)]
        self._name = name
        self._lines.append(f"def {name}({', '.join(self.parameters)}):")
        self._depth = 1

    def add(self, line: str) -> None:
        super().add("    " * self._depth + line)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(f"{header}:")
        self._depth += 1
        yield
        self._depth -= 1

    def call(self, function: object, *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def autodiff(
        self, mode: Mode, kernel: Dispatcher, *annotated: str, target: object = autodiff
    ) -> str:
        """`target` is the `autodiff` of the device for which the source is."""
        return self.call(target, mode.name, self.constant(kernel), *annotated, *self._keywords)

    def number(self, numba_type: NumbaType, expression: str) -> str:
        return self.call(numpy_dtype(numba_type).type, expression)

    def raise_if(self, condition: str, error: Exception) -> None:
        with self.block(f"if {condition}"):
            self.add(f"raise {self.call(type(error), self.constant(str(error)))}")

    def tree(self, numba_type: NumbaType, leaf: Callable[[Part], str], name: str = "") -> str:
        """An expression with the tuples of `numba_type`, and with `leaf(part)` for all else."""

        def join(part: Part, items: list[str]) -> str:
            if isinstance(part.type, types.BaseNamedTuple):
                return self.call(part.type.instance_class, *items)
            return tuple_of(items)

        return fold(Part(name, numba_type), leaf, join)

    def function(self, names: Sequence[str] = ()) -> Any:
        """Errors call its first arguments by `names`."""
        exec(compile("\n".join(self._lines), f"<revertase {self._name}>", "exec"), self._globals)
        function = self._globals[self._name]
        own = [f"{name}_of_kernel" for name in function.__code__.co_varnames[len(names) :]]
        variables = (*(re.sub(r"\W", "_", name) for name in names), *own)
        if names and len(set(variables)) == len(variables):
            function.__code__ = function.__code__.replace(co_varnames=variables)
        return function

    def wrapper_of(self, kernel: Dispatcher, names: Sequence[str]) -> Any:
        """As a dispatcher whose errors name the user's function, and its first arguments."""
        function = self.function(names)
        function.__qualname__ = kernel.py_func.__qualname__
        return numba.njit(function, nogil=bool(kernel.targetoptions.get("nogil")))


def tuple_of(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


def item(root: str, path: Sequence[int]) -> str:
    return root + "".join(f"[{index}]" for index in path)


def parts_of(numba_type: NumbaType, name: str = "") -> list[Part]:
    """All that the tuples in `numba_type` hold."""
    return fold(
        Part(name, numba_type), lambda part: [part], lambda _, lists: list(itertools.chain(*lists))
    )
