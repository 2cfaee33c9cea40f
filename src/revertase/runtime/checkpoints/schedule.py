"""Griewank's binomial schedule, and its sizes for a loop that is checkpointed unasked. Compiled.

With `s` snapshots, and no step advanced more than `r` times, `reach(s, r) = C(s + r, s)` steps can
be reversed. Where the next snapshot goes follows from the least `r` that reaches far enough.
"""

import math

from revertase.runtime.intrinsics import jitable

NEVER = -1

_LARGE_SNAPSHOT = 1 << 16
_SHARE, _LONGEST_LEAF = 10, 8  # a leaf's tape may add a tenth to what the snapshots take

_MOST_UNASKED, _MOST_ONLINE = 4096, 512  # snapshots, past which copying costs more than it saves
_CACHED_LEAF = 1 << 22  # bytes of tape that are still in the cache when they are reversed
_MOST_RUNS = 200  # of one step, past which a loop counts as not fitting

# No product below overflows. Past these a schedule is still valid, though not the shortest.
_MOST_STEPS, _MOST_SNAPSHOTS = 1 << 40, 1 << 21


@jitable
def next_snapshot(start: int, end: int, free: int, leaf: int) -> int:
    """Where to put one of `free` more snapshots, given one at `start`, to reverse up to `end`.

    Of the places that cost the fewest steps, this is one that takes the fewest snapshots. It
    counts `leaf` steps as one, from the end.
    """
    leaves = (end - start + leaf - 1) // leaf
    steps, s = min(leaves, _MOST_STEPS), min(free + 1, _MOST_SNAPSHOTS)
    if free < 1 or steps < 3:
        return NEVER
    r, reach, most = 0, 1, 1
    while reach < steps:
        r += 1
        most, reach = reach, reach * (s + r) // r
    least = most * (r - 1) // (s + r - 1)  # reach(s, r - 2), as `most` is reach(s, r - 1)
    one_fewer = most * s // (s + r - 1)  # reach(s - 1, r - 1)
    two_fewer = one_fewer * (s - 1) // (s + r - 2)  # reach(s - 2, r - 1)
    return end - leaf * (leaves - max(min(steps - one_fewer - two_fewer, most), least, 1))


@jitable
def next_leaf(leaf: int, step_tape: int, snapshot: int, snapshots: int) -> int:
    """How many steps to tape together, from the bytes that a step and a snapshot take.

    Copying a large state can cost more than a step. Steps may differ, so this grows by doubling.
    """
    if snapshot < _LARGE_SNAPSHOT:
        return 1
    room = snapshot * min(snapshots, _SHARE * _LONGEST_LEAF) // _SHARE
    return max(min(room // max(step_tape, 1), 2 * leaf, _LONGEST_LEAF), 1)


@jitable
def snapshots_in(room: int, snapshot: int, steps: int) -> int:
    """How many to keep in `room` bytes, if the user has not said. `steps` is 0 if it is unknown."""
    most = min(2 * int(math.sqrt(steps)) + 1, _MOST_UNASKED) if steps else _MOST_ONLINE
    return max(min(room // snapshot, most), 1)


@jitable
def leaf_in(room: int, leaf: int, step_tape: int, snapshot: int) -> int:
    """As `next_leaf`, for a tape of `room` bytes at most."""
    room = min(room, max(_CACHED_LEAF, _LONGEST_LEAF * snapshot))
    return max(min(room // max(step_tape, 1), 2 * leaf), 1)


@jitable
def most_steps(snapshots: int) -> int:
    """How many can be reversed in a time that anyone would wait for."""
    reach = 1
    for s in range(1, min(snapshots, 8) + 1):
        reach = reach * (_MOST_RUNS + s) // s
    return reach
