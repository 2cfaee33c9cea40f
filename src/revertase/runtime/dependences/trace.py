"""The record of one run's unions.

Sets are numbered: first each input alone, then each union in its turn. The bits of a set's
`float32` are its number plus `FIRST`, so it is a normal number, and 0 is left for the empty set.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from revertase.host.aliases import Library
from revertase.memory import Array
from revertase.runtime.install import install_ir, once, read_ir
from revertase.runtime.intrinsics import jitable

FIRST, MOST = 2**23, 2**31 - 2**24

_lock = threading.RLock()  # a process has one state
_open: list[Array] = []  # more than one if a callback finds a pattern too


class Trace(NamedTuple):
    inputs: int
    unions: int
    digest: int  # of the pairs, in their order
    outputs: Array  # the number of each one's set, or -1
    pairs: Array  # the bits of each union's two sets, as far as there was room

    def is_like(self, other: "Trace") -> bool:
        """Then both have the same pattern."""
        return self[:3] == other[:3] and np.array_equal(self.outputs, other.outputs)


@once
def install_sets() -> Library:
    return install_ir("revertase.sets", read_ir(__package__, "unions.ll"))


@jitable
def singletons(state: Array, count: int) -> Array:
    """The seeds: one row, with a set for each input."""
    state[0, 0] = count
    bits = np.empty((1, count), np.int32)
    for i in range(count):
        bits[0, i] = FIRST + i
    return bits.view(np.float32)


def traced(run: Callable[[Array], Array], capacity: int) -> Trace:
    """`run` takes the state, to hand to `singletons`, and gives the set of each output."""
    pairs = np.empty((capacity, 2), np.int32)  # its pages cost nothing until they are written
    state = np.array([[0, 0, capacity, 0, pairs.ctypes.data]], np.int64)
    address = install_sets().get_pointer_to_function("revertase_sets_open")
    use = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
    with _lock:
        _open.append(state)
        try:
            use(state.ctypes.data)
            bits = run(state).ravel().astype(np.float32).view(np.int32)
        finally:
            _open.pop()
            use(_open[-1].ctypes.data if _open else None)
    inputs, unions, _, digest, _ = map(int, state[0])
    return Trace(inputs, unions, digest, np.maximum(bits - FIRST, -1), pairs[:unions])
