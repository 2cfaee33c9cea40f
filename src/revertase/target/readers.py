"""Readers: generated functions that check the constants of a kernel, and fetch its live data.

For `lambda x: k * np.sin(x)`, a reader is, in outline:

    def read(v0):
        if v0.__code__ != code or v0.__globals__["np"] is not np: return None
        v1 = v0.__closure__[0].cell_contents
        if type(v1) is not float: return None
        return kernel, Closure(v1)

It holds no data, so it serves every function with that code, and keeps none alive.
"""

import weakref
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from revertase.host.aliases import Dispatcher
from revertase.host.generated_code import GeneratedCode
from revertase.host.invalidation import Change, clear_on

Resolved = tuple[Dispatcher, Any]  # a kernel, and the closure that it takes first, or None
Reader = Callable[..., Resolved | None]

ROOT = "v0"

BY_CODE: dict[Hashable, Reader] = {}  # the latest, which a new function tries first
BY_FUNCTION: weakref.WeakKeyDictionary[object, dict[int, Reader]] = weakref.WeakKeyDictionary()
BY_SHAPE: dict[Hashable, deque[Reader]] = {}  # for the other callables, the latest first
_epoch = [object()]  # of the readers that are valid


def forget_readers() -> None:
    _epoch[0] = object()
    BY_CODE.clear()
    BY_SHAPE.clear()
    BY_FUNCTION.clear()


clear_on(Change.RULE, forget_readers)


class ReaderSource(GeneratedCode):
    def __init__(self) -> None:
        super().__init__({"new": tuple.__new__}, first=1)  # after `ROOT`
        self.require("{}[0] is {}", _epoch, _epoch[0])

    def require(self, condition: str, *values: object) -> None:
        """`condition` has a `{}` for each of `values`."""
        self.add(f"if checks and not ({condition.format(*map(self.constant, values))}): return")

    def unpack(self, name: str, count: int) -> list[str]:
        """The reader gives None for a tuple of another length."""
        items = [f"v{next(self._numbers)}" for _ in range(count)]
        self.add(f"[{', '.join(items)}] = {name}")
        return items

    def make_tuple(self, tuple_class: type, items: list[str]) -> str:
        return self.assign(f"new({self.constant(tuple_class)}, ({', '.join(items)},))")

    def reader(self, kernel: Dispatcher, closure: str | None) -> Reader:
        """Without `checks`, the reader only fetches."""
        body = "\n        ".join([*self._lines, f"return {self.constant(kernel)}, {closure}"])
        # What was there may be gone: an attribute, a global, or the contents of a cell.
        missing = "except (AttributeError, LookupError, TypeError, ValueError): return"
        text = f"def read({ROOT}, checks=True):\n    try:\n        {body}\n    {missing}"
        exec(compile(text, "<revertase reader>", "exec"), self._globals)
        read: Reader = self._globals.pop("read")
        return read
