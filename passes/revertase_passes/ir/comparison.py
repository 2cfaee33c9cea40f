"""What the predicates of `icmp` mean."""

from __future__ import annotations

import operator
from collections.abc import Callable

_RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
INVERSE = {"eq": "ne", "slt": "sge", "sle": "sgt", "ult": "uge", "ule": "ugt"}
INVERSE |= {inverse: predicate for predicate, inverse in INVERSE.items()}


def compare(predicate: str, left: int, right: int, bits: int) -> bool:
    """What `icmp` gives for two numbers of `bits` bits."""
    bias = 1 << (bits - 1) if predicate[0] == "s" else 0
    return _RELATIONS[predicate[-2:]]((left + bias) % 2**bits, (right + bias) % 2**bits)
