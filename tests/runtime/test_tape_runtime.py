"""The tape runtime, called as generated code calls it."""

import ctypes
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import llvmlite.binding as llvm
import numpy as np
import pytest
from numba.core.runtime import _nrt_python, nrt

from revertase.runtime.tape.install import POOL_BYTES, pooled_bytes, variable
from revertase.tape_memory import set_tape_limit

POINTER = ctypes.c_void_p
SIGNATURES = {
    "open": (POINTER,),
    "grow": (POINTER, POINTER, ctypes.c_uint64),
    "keep": (ctypes.c_int32, POINTER, POINTER),
    "adopt": (ctypes.c_int32, POINTER, POINTER),
    "for_thread": (POINTER, POINTER, ctypes.c_uint64),
    "rewind": (None, POINTER, POINTER),
    "close": (None, POINTER),
    "drain": (None,),
}


@pytest.fixture
def runtime():
    set_tape_limit(4 * POOL_BYTES)
    functions = SimpleNamespace(
        **{
            name: ctypes.CFUNCTYPE(*types)(llvm.address_of_symbol(f"revertase_tape_{name}"))
            for name, types in SIGNATURES.items()
        }
    )
    functions.drain()
    before = held()
    yield functions
    set_tape_limit(None)
    functions.drain()
    assert (pooled_bytes(), held()) == (0, before)


def held():
    return variable("held").value


def mark(tape):
    words = (ctypes.c_size_t * 8).from_address(tape)
    return (ctypes.c_size_t * 4)(words[0], words[1], words[7], words[3])


def cursor_and_limit(tape):
    return tuple((ctypes.c_size_t * 2).from_address(tape))


def test_grow_gives_aligned_bytes_and_moves_nothing(runtime):
    tape = runtime.open()
    assert cursor_and_limit(tape)[0] % 16 == 0
    blocks = []
    for fill, size in enumerate((16, 0, 100_000, 3_000_000, 48, 256, 16, 256)):
        start = runtime.grow(tape, size)
        cursor, limit = cursor_and_limit(tape)
        assert (start % (64 if size >= 256 else 16), cursor) == (0, start + size)
        assert cursor <= limit
        ctypes.memset(start, fill, limit - start)
        blocks.append((start, size, fill))
    assert all(ctypes.string_at(start, n) == bytes([fill]) * n for start, n, fill in blocks)
    runtime.close(tape)


@pytest.mark.parametrize("size", [2**50, 2**63, 2**64 - 16, 2**64 - 1])
def test_an_absurd_request_fails_and_leaves_the_tape_as_it_was(runtime, size):
    tape = runtime.open()
    before = cursor_and_limit(tape)
    assert runtime.grow(tape, size) is None
    assert cursor_and_limit(tape) == before
    runtime.close(tape)


def test_a_repeated_call_gets_the_same_memory(runtime):
    runs = []
    for _ in range(3):
        tape = runtime.open()
        addresses = [runtime.grow(tape, size) for size in (5_000_000, 16, 200_000, 9_000_000)]
        runtime.close(tape)
        runs.append((tape, addresses, pooled_bytes()))
    assert runs[0] == runs[1] == runs[2]


def test_the_pool_is_bounded_and_favours_the_newest(runtime):
    tapes = [runtime.open() for _ in range(3)]
    for tape in tapes:
        start = runtime.grow(tape, POOL_BYTES // 2 + 16)  # never touched, so never resident
    for tape in tapes:
        runtime.close(tape)
        assert pooled_bytes() <= POOL_BYTES
    tape = runtime.open()
    assert runtime.grow(tape, POOL_BYTES // 2) == start
    runtime.grow(tape, POOL_BYTES)
    runtime.close(tape)
    assert pooled_bytes() <= POOL_BYTES


def test_kept_memory_lives_until_the_last_of_a_long_chain_of_tapes_closes(runtime):
    array = np.zeros(1)
    alive = weakref.ref(array)
    meminfo = _nrt_python.meminfo_new(array.ctypes.data, array)
    owner = nrt.MemInfo(meminfo)
    tape = runtime.open()
    assert [runtime.keep(tape, pointer) for pointer in [meminfo, None] * 100] == [0] * 200
    assert owner.refcount == 2  # once is enough
    del array, owner
    for _ in range(20_000):
        outer = runtime.open()
        assert runtime.adopt(outer, tape) == runtime.adopt(outer, outer) == 0
        runtime.close(tape)
        tape = outer
    runtime.close(None)
    assert alive() is not None
    runtime.close(tape)
    assert alive() is None


def test_threads_never_share_a_tape(runtime):
    def work(mark):
        for _ in range(2000):
            tape = runtime.open()
            start = runtime.grow(tape, 4096)
            ctypes.memset(start, mark, 4096)
            is_mine = ctypes.string_at(start, 4096) == bytes([mark]) * 4096
            runtime.close(tape)
            if not is_mine:
                return False
        return True

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_a_rewind_gives_back_bytes_arrays_and_tapes(runtime):
    meminfo = _nrt_python.meminfo_alloc(1_000_000)
    owner = nrt.MemInfo(meminfo)
    tape = runtime.open()
    runtime.grow(tape, 60_000)
    position, before, blocks = mark(tape), held(), set()
    for _ in range(3):
        blocks.add(runtime.grow(tape, 100_000))  # past the end of the chunk
        other = runtime.open()
        runtime.keep(other, meminfo)
        runtime.adopt(tape, other)
        runtime.close(other)
        assert held() > before + 1_100_000
        runtime.rewind(tape, position)
        assert (held(), owner.refcount, mark(tape)[:]) == (before, 1, position[:])
    assert len(blocks) == 1
    runtime.close(tape)


def test_requests_that_grow_between_rewinds_leave_one_spare(runtime):
    tape = runtime.open()
    position = mark(tape)
    for megabytes in range(1, 21):
        runtime.grow(tape, megabytes * 10**6)
        runtime.rewind(tape, position)
    runtime.close(tape)
    assert pooled_bytes() < 21 * 10**6


def test_an_array_is_charged_for_once_however_often_it_is_kept(runtime):
    meminfos = [_nrt_python.meminfo_alloc(1_000_000) for _ in range(100)]
    owners = [nrt.MemInfo(each) for each in meminfos]
    tape, before = runtime.open(), held()
    assert not any(runtime.keep(tape, each) for each in meminfos * 10)
    assert held() - before == pytest.approx(100_000_000, rel=0.001)
    runtime.close(tape)
    assert {owner.refcount for owner in owners} == {1}


def test_the_limit_is_on_all_tapes_together(runtime):
    set_tape_limit(held() + 1_000_000)
    first, second = runtime.open(), runtime.open()
    assert runtime.grow(first, 400_000) and runtime.grow(runtime.for_thread(first, 2), 400_000)
    assert runtime.grow(second, 400_000) is None
    runtime.close(first)
    assert runtime.grow(second, 900_000)
    runtime.close(second)


def test_thread_tapes_are_rewound_and_pooled_with_their_tape(runtime):
    runs = []
    for _ in range(2):
        tape = runtime.open()
        thread_tapes = [runtime.for_thread(tape, index) for index in (3, 0, 300)]
        blocks = [runtime.grow(thread_tape, 100_000) for thread_tape in thread_tapes]
        position, before, inner = mark(tape), held(), mark(thread_tapes[0])
        for _ in range(2):
            assert runtime.for_thread(tape, 3) == thread_tapes[0]
            runtime.grow(thread_tapes[0], 200_000)
        runtime.rewind(tape, position)
        assert (held(), mark(thread_tapes[0])[:]) == (before, inner[:])
        runtime.close(tape)
        runs.append((thread_tapes, blocks))
    assert runs[0] == runs[1]
    assert len({*thread_tapes, *blocks}) == 6
