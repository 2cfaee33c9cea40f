"""The channel: private communicators, and waits that end if another rank fails.

Sends are buffered, so a rank only ever waits for data. The reverse sweep then waits along the
forward sweep's dependences turned round, and cannot deadlock if that did not.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from mpi4py import MPI

from revertase.errors import RevertaseError
from revertase.memory import Array

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.Get_rank(), WORLD.Get_size()

_NOTICE = 0  # a tag of the control communicator; the others are for adjoints
_TAGS = WORLD.Get_attr(MPI.TAG_UB) or 32767
_SPINS = 16
_SPINNING, _YIELDING, _PATIENCE = 0.0002, 0.1, 2.0  # seconds

_give_way: Callable[[], None] = getattr(os, "sched_yield", lambda: None)


def adjoint_tag(index: int) -> int:
    return int(1 + index % _TAGS)


class Channel:
    """Making one is collective. After a failure it may hold stray messages, and is abandoned."""

    def __init__(self) -> None:
        self.data, self.control = WORLD.Dup(), WORLD.Dup()
        self.is_abandoned = False
        self._sending: deque[MPI.Request] = deque()
        self._unfinished: list[MPI.Request] = []  # whose buffers MPI may use at any time

    def send(self, communicator: MPI.Comm, message: bytes, peer: int, tag: int) -> None:
        sending = self._sending
        sending.append(communicator.Isend(message, peer, tag))
        while sending and sending[0].Test():
            sending.popleft()

    def wait(self, request: MPI.Request, if_late: Callable[[], None] | None = None) -> None:
        try:
            self.wait_until(request.Test, if_late)
        except BaseException:
            self._unfinished.append(request)
            raise

    def wait_until(self, test: Callable[[], bool], if_late: Callable[[], None] | None) -> None:
        """`if_late` may raise, and is called again and again once seconds have passed."""
        start = 0.0
        while True:
            for _ in range(_SPINS):
                if test():
                    return
            self.heed_notices()
            start = start or time.monotonic()
            if (waited := time.monotonic() - start) > _SPINNING:  # ranks may outnumber cores
                _give_way()
            if waited > _YIELDING:  # one may be compiling
                time.sleep(min(waited, _PATIENCE) / 1000)
                if if_late and waited > _PATIENCE:
                    if_late()

    def heed_notices(self) -> None:
        """Raises what a rank that has failed asks for."""
        if self.control.Iprobe(MPI.ANY_SOURCE, _NOTICE):
            self.is_abandoned = True
            raise self.control.recv(tag=_NOTICE)

    def allgather(self, words: Sequence[int]) -> Array:
        """Each rank's words, as a row."""
        rows = np.empty((SIZE, len(words)), np.int64)
        self.wait(self.control.Iallgather(np.array(words, np.int64), rows))
        return rows

    def finish(self) -> None:
        """This returns on every rank or on none."""
        while self._sending:
            self.wait(self._sending.popleft())
        self.wait(self.control.Ibarrier())

    def abandon(
        self, notice: RevertaseError | MemoryError | None, posted: list[MPI.Request]
    ) -> None:
        """The other ranks raise `notice`. With None, they have found the same fault."""
        if notice and not self.is_abandoned:
            others = (rank for rank in range(SIZE) if rank != RANK)
            self._sending += [self.control.isend(notice, rank, _NOTICE) for rank in others]
        self.is_abandoned = True
        for request in filter(None, posted):
            request.Cancel()
            self._unfinished.append(request)


_channels: list[Channel] = []  # never freed, or a later one might get an earlier one's messages


def current_channel() -> Channel:
    if not _channels or _channels[-1].is_abandoned:
        _channels.append(Channel())
    return _channels[-1]
