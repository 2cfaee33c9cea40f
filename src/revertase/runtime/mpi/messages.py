"""Point-to-point messages, with their tangents, and the adjoints that answer them.

A message is a header, the data, and then each lane's tangents if the sender has any. An adjoint is
matched by the index of the step that sent the message, so wildcards and tags play no part in it.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from revertase.errors import RevertaseError
from revertase.memory import Array
from revertase.runtime.mpi.channel import RANK, WORLD, Channel, adjoint_tag

_HEADER = struct.Struct("4q")  # the sender's rank and step, the kind of the data, and its bytes
_ADJOINT = struct.Struct("2q")  # that step again, and whether the adjoints follow or are all zero
_DTYPES: dict[int, np.dtype[np.floating]] = {1: np.dtype(np.float32), 2: np.dtype(np.float64)}
_MOST_BYTES = (1 << 31) - 1  # a count is a C `int`


class Sent(NamedTuple):
    """A message of floats, as the reverse sweep needs it."""

    peer: int
    step: int
    dtype: np.dtype[np.floating]
    read: int

    @property
    def written(self) -> int:
        return 0

    def pull(self, channel: Channel, seeds: Array | None, width: int) -> Array | None:
        reply = bytearray(_ADJOINT.size + width * self.read * self.dtype.itemsize)
        channel.wait(channel.control.Irecv(reply, self.peer, adjoint_tag(self.step)))
        step, has_adjoints = _ADJOINT.unpack_from(reply)
        if step != self.step:
            raise RevertaseError(
                "a message is received so long after later ones that MPI has too few tags to tell "
                "their adjoints apart.\n  Fix: receive it sooner. [mpi-message]"
            )
        if not has_adjoints:
            return None
        return np.frombuffer(reply, self.dtype, offset=_ADJOINT.size).reshape(width, -1)


class Received(NamedTuple):
    peer: int
    step: int  # the peer's
    dtype: np.dtype[np.floating]
    written: int

    def pull(self, channel: Channel, seeds: Array | None, width: int) -> None:
        reply = _ADJOINT.pack(self.step, seeds is not None)
        if seeds is not None:
            reply += seeds.data
        channel.send(channel.control, reply, self.peer, adjoint_tag(self.step))


def send(
    channel: Channel,
    step: int,
    kind: int,
    rows: Sequence[memoryview],
    peer: int,
    tag: int,
    width: int,
) -> Sent | None:
    """`rows` are the data, and any tangents."""
    size = len(rows[0])
    if _HEADER.size + size * (1 + width * bool(kind)) > _MOST_BYTES:
        raise RevertaseError(
            f"a message of {size} bytes passes 2 GiB with its derivatives.\n"
            "  Fix: send it in parts. [mpi-message]"
        )
    channel.send(channel.data, b"".join((_HEADER.pack(RANK, step, kind, size), *rows)), peer, tag)
    return (
        Sent(peer, step, _DTYPES[kind], size // _DTYPES[kind].itemsize) if kind and size else None
    )


class Posted:
    """A receive under way, with room for `size` bytes and as many in each of `lanes`."""

    __slots__ = ("_channel", "_kind", "_match", "_message", "_size", "request")

    def __init__(
        self, channel: Channel, kind: int, size: int, lanes: int, peer: int, tag: int
    ) -> None:
        self._channel, self._kind, self._size, self._match = channel, kind, size, (peer, tag)
        self._message = bytearray(_HEADER.size + size * (1 + lanes))
        self.request = channel.data.Irecv(self._message, peer, tag)

    def finish(self) -> tuple[bytes, int, Received | None]:
        """The data with any tangents, the bytes of the data alone, and what reverses it."""
        self._channel.wait(self.request, self.refuse_stray)
        peer, step, kind, size = _HEADER.unpack_from(self._message)
        if kind != self._kind or size > self._size:
            raise RevertaseError(
                f"a message of {size} bytes from rank {peer} does not have the dtype of the array "
                f"of {self._size} bytes that receives it, or does not fit.\n"
                "  Fix: receive it in an array like the one that is sent. [mpi-message]"
            )
        rows = (len(self._message) - _HEADER.size) // max(self._size, 1)  # unsent ones are zeros
        contents = bytes(memoryview(self._message)[_HEADER.size : _HEADER.size + size * rows])
        if not (kind and size):
            return contents, size, None
        return contents, size, Received(peer, step, _DTYPES[kind], size // _DTYPES[kind].itemsize)

    def refuse_stray(self) -> None:
        if WORLD.Iprobe(*self._match) and not self.request.Test():
            raise RevertaseError(
                "the kernel waits for a message that was sent outside the derivative, or by a "
                "function that has a rule or is inactive.\n"
                "  Fix: receive it in the same way, and pass the data in. [mpi-message]"
            )
