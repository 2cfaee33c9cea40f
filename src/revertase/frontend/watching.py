"""Notices when Numba compiles a user's function again, or from other values than we did."""
# mypy: disallow-subclassing-any=False

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numba.core import event


@dataclass(eq=False)
class _Watch:
    is_stale: Callable[[tuple[Any, ...]], bool]
    on_stale: Callable[[], None]


class _Listener(event.Listener):
    def on_start(self, started: Any) -> None:
        pass

    def on_end(self, ended: Any) -> None:
        watches, signature = _watches.get(ended.data["dispatcher"], []), tuple(ended.data["args"])
        for watch in [each for each in watches if each.is_stale(signature)]:
            watches.remove(watch)
            watch.on_stale()


_watches: dict[Any, list[_Watch]] = {}  # by dispatcher


def after_compiling(
    dispatcher: Any, is_stale: Callable[[tuple[Any, ...]], bool], on_stale: Callable[[], None]
) -> None:
    """Ask `is_stale(argument types)` after each compilation, and call `on_stale` if it is."""
    if not _watches:
        event.register("numba:compile", _Listener())
    _watches.setdefault(dispatcher, []).append(_Watch(is_stale, on_stale))
