"""From a trace to the inputs that each output depends on.

Building every set would be quadratic for a long sum, and a search from every output would be so for
a long recurrence. So only sets that are used twice are built, and only up to some size. That size
grows until it passes the number of outputs that are still left, and each of those gets a search.
The time is then at most that of the run, times the colours that the pattern needs.
"""

import numba
import numpy as np

from revertase.memory import Array
from revertase.runtime.dependences.trace import FIRST, Trace

_UNBUILT, _LARGE = -1, -2  # in place of a size
BYTES_PER_SET = 48  # here and in the trace
_BYTES_PER_ENTRY = 24


def rows_of(trace: Trace, memory: int) -> tuple[Array, Array] | None:
    """The `indices` and `indptr` of a CSR array, unsorted. None if they would not fit `memory`."""
    inputs, total, most = trace.inputs, trace.inputs + trace.unions, memory // _BYTES_PER_ENTRY
    # One more place, at -1, serves the empty set.
    starts, sizes = np.arange(total + 1), np.full(total + 1, _UNBUILT, np.int32)
    sizes[:inputs], sizes[-1] = 1, 0
    uses = np.zeros(total + 1, np.uint8)
    uses[trace.outputs] = 2
    _count_uses(trace.pairs, inputs, uses)
    work = np.zeros(total, np.int64), np.empty(trace.unions + 1, np.int32)
    pool, state = np.arange(2 * inputs + 1, dtype=np.int32), np.array([inputs, 0])

    def build(roots: Array, limit: int) -> bool:
        nonlocal pool
        while len(roots) and state[0] <= most:
            if len(pool) - state[0] <= inputs:
                pool = np.concatenate([pool, np.empty_like(pool)])
            done = _build(roots, limit, trace.pairs, inputs, starts, sizes, pool, state, *work)
            roots = roots[done:]
        return not len(roots)

    shared, limit = np.flatnonzero(uses[inputs:total] > 1) + inputs, 16
    while True:
        if not build(shared, limit):
            return None
        left = trace.outputs[sizes[trace.outputs] == _LARGE]
        if len(left) * limit > most:
            return None
        shared, left = shared[sizes[shared] == _LARGE], np.unique(left).astype(np.intp)
        sizes[shared] = _UNBUILT
        if len(left) <= limit:
            break
        limit *= 4
    if not build(left, inputs):
        return None
    lengths = sizes[trace.outputs]
    ends = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    if ends[-1] > most:
        return None
    return pool[np.repeat(starts[trace.outputs] - ends[:-1], lengths) + np.arange(ends[-1])], ends


@numba.njit
def _count_uses(pairs: Array, inputs: int, uses: Array) -> None:
    """Up to two, and only by unions that reach an output."""
    for union in range(len(pairs) - 1, -1, -1):
        if uses[inputs + union]:
            for side in range(2):
                part = pairs[union, side] - FIRST
                assert 0 <= part < inputs + union  # `_build` checks no index
                uses[part] += uses[part] < 2


@numba.njit
def _build(
    roots: Array,
    limit: int,
    pairs: Array,
    inputs: int,
    starts: Array,
    sizes: Array,
    pool: Array,
    state: Array,
    seen: Array,
    stack: Array,
) -> int:
    """Gives how many it has built or found large. `state` has the pool's fill, and a stamp."""
    for done in range(len(roots)):
        fill, root = state[0], roots[done]
        if len(pool) - fill <= inputs:
            return done
        state[1] += 1
        stamp, size, depth, largest = state[1], 0, 1, root
        stack[0] = root
        while depth and size <= limit:
            depth -= 1
            union = stack[depth] - inputs
            for side in range(2):
                part = pairs[union, side] - FIRST
                if seen[part] == stamp or size > limit:
                    continue
                if sizes[part] == _LARGE:
                    size = limit + 1
                elif sizes[part] == _UNBUILT:
                    stack[depth] = part
                    depth += 1
                elif sizes[part] > sizes[largest]:
                    largest = part
                for at in range(starts[part], starts[part] + sizes[part]):
                    if seen[pool[at]] != stamp:
                        seen[pool[at]], pool[fill + size] = stamp, pool[at]
                        size += 1
                seen[part] = stamp
        if size > limit:
            sizes[root] = _LARGE
        elif size == sizes[largest]:  # the same set
            starts[root], sizes[root] = starts[largest], size
        else:
            starts[root], sizes[root], state[0] = fill, size, fill + size
    return len(roots)
