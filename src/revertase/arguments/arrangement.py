"""Temporary shadows, for calls whose own the derivative cannot use.

A derivative finds a shadow's elements with its primal's strides, and assumes that different
regions share nothing that it writes. Nothing of the user's is written before `Arrangement.store`.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from revertase.arguments.overlap import Group, Operand, check_one_dtype, mirrors_primals
from revertase.errors import ActivityError
from revertase.memory import Array, float_views, overlaps_itself, zeros_laid_out_like


class Staged(Protocol):
    def load(self) -> None: ...
    def store(self) -> None: ...


@dataclass
class Arrangement:
    """The arrays that the derivative gets in place of the user's, and the copies between them."""

    primals: dict[int, Array] = field(default_factory=dict)  # by place
    shadows: dict[tuple[int, int], Array] = field(default_factory=dict)  # by place and lane
    zeroed: list[Array] = field(default_factory=list)
    copied_in: list[tuple[Array, Array]] = field(default_factory=list)  # the user's, then ours
    copied_out: list[tuple[Array, Array]] = field(default_factory=list)
    added_out: list[tuple[Array, Array]] = field(default_factory=list)
    containers: Staged | None = None
    watched: list[tuple[str, Array, bytes]] = field(default_factory=list)  # as before the call

    def verify(self) -> None:
        """Once the kernel has run."""
        watched, self.watched = self.watched, []
        for name, view, before in watched:
            if view.tobytes() != before:
                raise refill_refusal(f"argument `{name}`")

    def load(self) -> None:
        """Before each sweep on the CPU: make the temporary shadows stand for the user's."""
        if self.containers:
            self.containers.load()
        for working in self.zeroed:
            working[...] = np.zeros((), working.dtype)
        for users, working in self.copied_in:
            working[...] = users

    def store(self) -> None:
        """After each sweep on the CPU. Copies come first, as a sum may go to the same memory."""
        for users, working in self.copied_out:
            for target, source in zip(float_views(users), float_views(working), strict=True):
                target[...] = source
        with np.errstate(all="ignore"):
            for users, working in self.added_out:
                for target, source in zip(float_views(users), float_views(working), strict=True):
                    target += source
        if self.containers:
            self.containers.store()


def refill_refusal(subject: str) -> ActivityError:
    return ActivityError(
        f"a callback changed {subject}, which has a derivative, where the derivative cannot follow."
        "\n  Fix: give it none, or pass it as a bare array and refill it by a call whose result is "
        "not used. [unseen-refill]"
    )


def arrange(
    groups: Sequence[Group],
    summed_apart: Collection[Operand],
    private: Collection[int],
    width: int,
    is_forward: bool,
    zeros_like: Callable[[Sequence[Array]], list[Array]] = zeros_laid_out_like,
) -> Arrangement:
    """The arrangement for a call that `check_overlap` has passed.

    The adjoints of `summed_apart` share memory with others', so each is summed by itself and then
    added. `private` are the Const places to which the derivative gives a shadow of its own.
    """
    arrangement = Arrangement()

    def stand_ins(group: Group, lane: int) -> list[Array]:
        working = zeros_like([member.primal for member in group])
        for member, array in zip(group, working, strict=True):
            member.stand_ins[lane] = array
            if member.place >= 0:
                arrangement.shadows[member.place, lane] = array
        return working

    for group in groups:
        first, is_written = group[0], any(member.is_written for member in group)
        if not first.shadows and any(member.place in private for member in group):
            check_one_dtype(group)
            for lane in range(width):
                arrangement.zeroed += stand_ins(group, lane)
        if first.shadows and overlaps_itself(first.primal):
            # Each element of a broadcast array has a derivative of its own, so it needs an address.
            first.primal = arrangement.primals[first.place] = first.primal.copy()
        for lane in range(len(first.shadows)):
            if (is_forward or first not in summed_apart) and mirrors_primals(group, lane):
                continue
            users = [member.shadows[lane] for member in group]
            pairs = list(zip(users, stand_ins(group, lane), strict=True))
            if is_written or is_forward:
                arrangement.copied_in += pairs
                arrangement.copied_out += pairs if is_written else []
            else:
                arrangement.zeroed += [working for _, working in pairs]
                arrangement.added_out += pairs
    return arrangement
