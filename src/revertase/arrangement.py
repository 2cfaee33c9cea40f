"""The exact treatment of calls that compiled code could not prove plain at a glance.

A derivative finds a shadow's elements with its primal's strides, and assumes that different
regions share nothing that it writes. This module refuses the calls that break the rules on
aliasing, says which arguments must share a region, and stands in working copies for the shadows
that the derivative could not address. It writes nothing of the user's before `Arrangement.store`.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import NoReturn

import numpy as np

from revertase.errors import ActivityError
from revertase.memory import (
    Array,
    address,
    element_addresses,
    float_views,
    overlap,
    overlaps_itself,
    same_strides,
    zeros_laid_out_like,
)

Groups = tuple[tuple[int, ...], ...]  # the sets of two or more places that must share a region


@dataclass(eq=False)
class Operand:
    """An array in the arguments. Those that objects hold all have one place."""

    name: str
    place: int
    primal: Array
    shadows: Sequence[Array]  # one per lane, or none
    is_written: bool


@dataclass
class Arrangement:
    """The arrays that the derivative gets in place of the user's."""

    primals: dict[int, Array] = field(default_factory=dict)  # by place
    shadows: dict[tuple[int, int], Array] = field(default_factory=dict)  # by place and lane
    zeroed: list[Array] = field(default_factory=list)
    copied_in: list[tuple[Array, Array]] = field(default_factory=list)  # the user's, then ours
    copied_out: list[tuple[Array, Array]] = field(default_factory=list)
    added_out: list[tuple[Array, Array]] = field(default_factory=list)

    def load(self) -> None:
        """Before each sweep: make the working shadows stand for the user's."""
        for working in self.zeroed:
            working[...] = np.zeros((), working.dtype)
        for users, working in self.copied_in:
            working[...] = users

    def store(self) -> None:
        """After each sweep. Copies come first, as a sum may go to the same memory."""
        for users, working in self.copied_out:
            for target, source in zip(float_views(users), float_views(working), strict=True):
                target[...] = source
        with np.errstate(all="ignore"):
            for users, working in self.added_out:
                for target, source in zip(float_views(users), float_views(working), strict=True):
                    target += source


def find_groups(
    operands: Sequence[Operand], held: Sequence[Operand], global_arrays: Sequence[Array]
) -> Groups:
    """Check a call against the rules on aliasing. `held` are the arrays inside objects."""
    for operand in operands:
        _check_shadows(operand, [*operands, *held], global_arrays)
    for operand in (*operands, *held):
        if operand.is_written and any(overlap(operand.primal, g) for g in global_arrays):
            _refuse(
                operand,
                "may be written, and overlaps a global array that the kernel reads as a constant. "
                "Pass a copy, or pass the global as an argument too",
            )
    group_of: dict[int, frozenset[int]] = {}
    for first, second in (*combinations(operands, 2), *product(operands, held)):
        if (first.is_written or second.is_written) and overlap(first.primal, second.primal):
            if bool(first.shadows) != bool(second.shadows):
                const, active = (second, first) if first.shadows else (first, second)
                _refuse(
                    const,
                    f"is Const but overlaps `{active.name}`, which has a shadow, and the kernel "
                    "may write to them. Give both shadows that overlap in the same way, or pass "
                    "a copy of one",
                )
            merged = frozenset().union(*(group_of.get(o.place, {o.place}) for o in (first, second)))
            group_of.update(dict.fromkeys(merged, merged))
    return tuple(sorted({tuple(sorted(group)) for group in group_of.values()}))


def arrange(
    operands: Sequence[Operand],
    groups: Groups,
    private: Collection[int],
    width: int,
    is_forward: bool,
) -> Arrangement:
    """`private` are the Const places to which the derivative gives a shadow of its own."""
    leaders = {place: group[0] for group in groups for place in group}
    regions: dict[int, list[Operand]] = {}
    for operand in operands:
        regions.setdefault(leaders.get(operand.place, operand.place), []).append(operand)
    shared = _sharing_shadows(list(regions.values()))
    arrangement = Arrangement()
    for members in regions.values():
        if members[0].shadows:
            _arrange_active(arrangement, members, members[0] in shared, is_forward)
        elif members[0].place in private:
            for lane in range(width):
                arrangement.zeroed += _stand_ins(arrangement, members, lane)
    return arrangement


def _check_shadows(
    operand: Operand, everything: Sequence[Operand], global_arrays: Sequence[Array]
) -> None:
    fix = f"make_zero({operand.name}) builds one that fits"
    for shadow in operand.shadows:
        if shadow.shape != operand.primal.shape:
            shapes = f"{operand.primal.shape}, but its shadow has shape {shadow.shape}"
            _refuse(operand, f"has shape {shapes}. {fix}")
        if overlaps_itself(shadow):
            _refuse(operand, f"has a shadow that overlaps itself. {fix}")
        for other in everything:
            if overlap(shadow, other.primal):
                _refuse(operand, f"has a shadow that overlaps the primal `{other.name}`. {fix}")
        if any(overlap(shadow, array) for array in global_arrays):
            _refuse(operand, f"has a shadow that overlaps a global array of the kernel. {fix}")
    if any(overlap(a, b) for a, b in combinations(operand.shadows, 2)):
        _refuse(operand, "has shadows that overlap each other. Give each lane its own")
    if operand.shadows and operand.is_written and overlaps_itself(operand.primal):
        _refuse(operand, "overlaps itself, and the kernel may write to it. Pass a copy")


def _sharing_shadows(regions: Sequence[Sequence[Operand]]) -> set[Operand]:
    """The read-only operands whose shadows overlap another's, and so need a working copy."""
    shared = set()
    located = [(operand, members) for members in regions for operand in members if operand.shadows]
    for (first, firsts), (second, seconds) in combinations(located, 2):
        lanes = product(enumerate(first.shadows), enumerate(second.shadows))
        if not any(overlap(a, b) for (i, a), (j, b) in lanes if firsts is not seconds or i != j):
            continue
        alone = [group[0] for group in (firsts, seconds) if len(group) == 1]
        if first.is_written or second.is_written or not alone:
            _refuse_mismatch(first, second)
        shared.update(alone)
    return shared


def _arrange_active(
    arrangement: Arrangement, members: list[Operand], is_shared: bool, is_forward: bool
) -> None:
    first = members[0]
    is_written = any(member.is_written for member in members)
    if not is_written and overlaps_itself(first.primal):
        # Each element of a broadcast array has a derivative of its own, so it needs an address.
        first.primal = arrangement.primals[first.place] = first.primal.copy()
    for lane in range(len(first.shadows)):
        users = [member.shadows[lane] for member in members]
        if not is_shared and _mirror_their_primals(members, users):
            continue
        if len(members) > 1 and not _overlap_alike(members, users):
            _refuse_mismatch(first, members[1])
        pairs = list(zip(users, _stand_ins(arrangement, members, lane), strict=True))
        if is_written or is_forward:
            arrangement.copied_in += pairs
            arrangement.copied_out += pairs if is_written else []
        else:
            arrangement.zeroed += [working for _, working in pairs]
            arrangement.added_out += pairs


def _stand_ins(arrangement: Arrangement, members: Sequence[Operand], lane: int) -> list[Array]:
    working = zeros_laid_out_like([member.primal for member in members])
    for member, array in zip(members, working, strict=True):
        arrangement.shadows[member.place, lane] = array
    return working


def _mirror_their_primals(members: Sequence[Operand], shadows: Sequence[Array]) -> bool:
    pairs = [(member.primal, shadow) for member, shadow in zip(members, shadows, strict=True)]
    return all(same_strides(primal, shadow) for primal, shadow in pairs) and (
        len(pairs) == 1 or len({address(shadow) - address(primal) for primal, shadow in pairs}) == 1
    )


def _overlap_alike(members: Sequence[Operand], shadows: Sequence[Array]) -> bool:
    """Whether two elements share a shadow exactly when they are the same element."""
    size = members[0].primal.itemsize
    if any(member.primal.itemsize != size for member in members):
        return False
    primal = np.concatenate([element_addresses(member.primal) for member in members])
    shadow = np.concatenate([element_addresses(array) for array in shadows])
    for ours, theirs in ((primal, shadow), (shadow, primal)):
        order = np.argsort(ours)
        gaps = np.diff(ours[order])
        if ((gaps < size) & ((gaps != 0) | (np.diff(theirs[order]) != 0))).any():
            return False
    return True


def _refuse_mismatch(first: Operand, second: Operand) -> NoReturn:
    raise ActivityError(
        f"arguments `{first.name}` and `{second.name}` do not overlap in the same way as their "
        "shadows, and the kernel may write to them. Build the shadows together, with "
        f"make_zero(({first.name}, {second.name})), or pass separate arrays."
    )


def _refuse(operand: Operand, problem: str) -> NoReturn:
    raise ActivityError(f"argument `{operand.name}` {problem}.")
