"""Runs a launch on the host, with a thread of execution for each CUDA thread.

The threads are coroutines with stacks of their own, taken in a random order, and each waits at a
barrier until its whole block is there. A launch fails if its log shows that two threads race, so a
missing atomic or barrier shows whatever the order was.
"""

import ctypes

import numpy as np
from host_code import (
    AS_GLOBAL,
    AS_SHARED,
    AT,
    ATOMIC,
    DONE,
    FAILED,
    LIBC,
    LOG_ROWS,
    READ,
    SHARED_LIMIT,
    WRITE,
)

STACK, CONTEXT, MOST_THREADS = 1 << 16, 8192, 1024
MARGIN = 256  # bytes around an allocation, which nothing may touch
_KINDS = {
    "reads": [1 << READ],
    "stores": [1 << WRITE],
    "atomics": [1 << ATOMIC],
    "anything": range(8),
}

_stacks = np.zeros((MOST_THREADS, STACK), np.uint8)  # untouched pages cost nothing
_contexts = np.zeros((MOST_THREADS + 1, CONTEXT // 8), np.uint64)  # glibc's `ucontext_t`
_log = np.zeros((LOG_ROWS, 4), np.int64)
_order = np.random.default_rng(0)


class DeviceAssertionError(Exception):
    pass


def run(code, grid, block, dynamic_size, words, allocations, allowed):
    """`words` are the bytes of each parameter, and `allocations` the ranges of global memory."""
    state, shared = code.state, [*code.shared, (code.dynamic, dynamic_size)]
    assert sum(size for _, size in shared) <= SHARED_LIMIT, "too much shared memory"
    for index, word in enumerate(words):
        ctypes.memmove(code.arguments + 8 * index, word, len(word))
    state[3:6], state[9:12] = block, grid
    state[AT["dynamic"]], state[AT["rows"]] = dynamic_size, 0
    state[AT["log"]], state[AT["main"]] = _log.ctypes.data, _contexts[-1].ctypes.data
    state[AT["stacks"]], state[AT["stacks.size"]] = _stacks.ctypes.data, _stacks.size
    threads = [index[::-1] for index in np.ndindex(*block[::-1])]
    blocks = list(np.ndindex(*grid))
    for number in _order.permutation(len(blocks)).tolist():
        for start, size in shared:
            ctypes.memset(start, 0xFF, size)  # NaN
        state[6:9] = blocks[number]
        _run_block(code, number, threads)
    assert state[AT["rows"]] < LOG_ROWS, "the launch is too long to log"
    address, kind, who, phase = _log[: state[AT["rows"]]].T
    on_stack = (address - _stacks.ctypes.data).view(np.uint64) < _stacks.size
    assert not on_stack.any(), "an atomic operation on local memory"
    in_shared, in_global = _within(address, shared), _within(address, allocations)
    assert in_shared[_within(address, [(code.dynamic, SHARED_LIMIT)])].all(), "out of bounds"
    margins = [(start - MARGIN, size + 2 * MARGIN) for start, size in allocations]
    assert in_global[_within(address, margins)].all(), "out of bounds"
    assert in_global[kind == AS_GLOBAL].all() and in_shared[kind == AS_SHARED].all(), "wrong space"
    kind = np.minimum(kind, ATOMIC)
    allowed = [kinds for name in allowed for kinds in _KINDS[name]]
    blocks, seen = who // MOST_THREADS, in_shared | in_global
    _refuse_races(allowed, kind[in_global], blocks[in_global], address[in_global])
    _refuse_races(allowed, kind[seen], who[seen], address[seen], blocks[seen], phase[seen])


def _run_block(code, number, threads):
    state, main = code.state, ctypes.c_void_p(code.state[AT["main"]])
    contexts = [ctypes.c_void_p(_contexts.ctypes.data + CONTEXT * t) for t in range(len(threads))]
    for t, context in enumerate(contexts):
        LIBC.getcontext(context)
        _contexts[t, 1:5] = 0, state[AT["stacks"]] + STACK * t, 0, STACK  # its link and its stack
        LIBC.makecontext(context, code.start, 0)
    running, count, state[AT["phase"]] = list(range(len(threads))), 0, 0
    while running:
        waiting, sites, votes = [], set(), 0
        for t in _order.permutation(running).tolist():
            state[0:3] = threads[t]
            state[AT["laneid"]], state[AT["who"]] = t % 32, number * MOST_THREADS + t
            state[AT["own"]], state[AT["value"]] = contexts[t].value, count
            LIBC.swapcontext(main, contexts[t])
            if state[AT["state"]] == FAILED:
                raise DeviceAssertionError
            if state[AT["state"]] != DONE:
                waiting.append(t)
                sites.add(state[AT["state"]])
                votes += state[AT["value"]] != 0
        assert len(sites) <= 1, "threads wait at barriers that do not match"
        running, count = waiting, votes
        state[AT["phase"]] += 1


def _within(addresses, ranges):
    starts, sizes = np.array(sorted([(0, 0), *ranges])).T
    nearest = np.searchsorted(starts, addresses, "right") - 1
    return addresses < (starts + sizes)[nearest]


def _refuse_races(allowed, kind, who, *places):
    """Those who meet in one place must all do one of the `allowed` things."""
    if len(kind):
        order = np.lexsort(places)
        changes = [np.diff(each[order], prepend=-1) != 0 for each in places]
        starts = np.flatnonzero(np.any(changes, axis=0))
        meet = np.minimum.reduceat(who[order], starts) != np.maximum.reduceat(who[order], starts)
        racing = meet & ~np.isin(np.bitwise_or.reduceat(1 << kind[order], starts), allowed)
        assert not racing.any(), f"threads race at {np.count_nonzero(racing)} address(es)"
