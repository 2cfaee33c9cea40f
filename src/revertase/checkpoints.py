"""Checkpointing: recompute in the reverse sweep what would otherwise be taped."""

from __future__ import annotations

import operator
from typing import TypeVar

from revertase.frontend.checkpoints.overloads import TOO_FEW, define_overloads, mark_function
from revertase.rules import forget_compiled

__all__ = ["checkpoint", "checkpointed_range"]

T = TypeVar("T")


def checkpoint(f: T) -> T:
    """Have reverse mode run each call of `f` again, from a snapshot, in place of taping it.

    Like a rule, this holds wherever `f` is called. It returns `f`, so it may be a decorator.
    """
    if mark_function(f):
        forget_compiled()
    return f


def checkpointed_range(n: int, snapshots: int) -> range:
    """`range(n)`. Reverse mode keeps at most `snapshots` copies of the state of a loop over it,
    and the tape of one step, and recomputes the other steps by the binomial schedule.
    """
    if operator.index(snapshots) < 1:
        raise ValueError(TOO_FEW)
    return range(n)


define_overloads(checkpoint, checkpointed_range)
