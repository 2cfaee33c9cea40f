"""Conditions: what a proof leaves to be tested at run time, before a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from revertase_passes.analysis.affine import Affine


class Extent(NamedTuple):
    """`length` bytes from the address `start`."""

    start: Affine
    length: Affine


@dataclass(frozen=True)
class Condition:
    """That all of `parts` hold, or any. A form holds if it is not negative.

    Make one with `all_of` or `any_of`, so that a decided one is `TRUE` or `FALSE` itself. Its depth
    is at most that of the proof, which is bounded.
    """

    is_any: bool
    parts: tuple[Condition | Affine, ...]

    def mapped(self, change: Callable[[Affine], Condition]) -> Condition:
        parts = (change(p) if isinstance(p, Affine) else p.mapped(change) for p in self.parts)
        return _joined(self.is_any, parts)

    def __str__(self) -> str:
        parts = (f"{p} >= 0" if isinstance(p, Affine) else f"({p})" for p in self.parts)
        return (" or " if self.is_any else " and ").join(parts) or str(not self.is_any).lower()


TRUE, FALSE = Condition(False, ()), Condition(True, ())


def all_of(parts: Iterable[Condition | Affine]) -> Condition:
    """Takes no more of `parts` once one is `FALSE`."""
    return _joined(False, parts)


def any_of(parts: Iterable[Condition | Affine]) -> Condition:
    """Takes no more of `parts` once one is `TRUE`."""
    return _joined(True, parts)


def _joined(is_any: bool, parts: Iterable[Condition | Affine]) -> Condition:
    deciding, neutral = (TRUE, FALSE) if is_any else (FALSE, TRUE)
    kept: dict[Condition | Affine, None] = {}
    for part in parts:
        if part is deciding:
            return deciding
        if isinstance(part, Condition) and (part.is_any == is_any or len(part.parts) == 1):
            kept.update(dict.fromkeys(part.parts))
        else:
            kept[part] = None
    if len(kept) == 1 and isinstance(only := next(iter(kept)), Condition):
        return only
    return Condition(is_any, tuple(kept)) if kept else neutral
