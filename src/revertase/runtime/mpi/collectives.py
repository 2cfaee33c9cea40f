"""Collectives as linear maps. The transpose of each is another, and a maximum is a masked sum."""

from typing import NamedTuple

import numpy as np
from mpi4py import MPI

from revertase.errors import NotDifferentiableError
from revertase.memory import Array
from revertase.runtime.mpi.actions import Action
from revertase.runtime.mpi.channel import RANK, SIZE, Channel

_PAIRS = (
    (Action.BCAST, Action.REDUCE),
    (Action.SCATTER, Action.GATHER),
    (Action.ALLGATHER, Action.REDUCE_SCATTER),
    (Action.ALLREDUCE, Action.ALLREDUCE),
)
_TRANSPOSES = {one: other for pair in _PAIRS for one, other in (pair, pair[::-1])}
_NAMES = ("SUM", "MAX", "MIN", "PROD", "LAND", "LOR", "LXOR", "BAND", "BOR", "BXOR")
_OPERATORS: dict[int, MPI.Op] = {MPI._addressof(op): op for op in (getattr(MPI, n) for n in _NAMES)}


def operator_at(address: int, dtype: np.dtype[np.generic]) -> MPI.Op:
    """numba-mpi names an operator by the address of mpi4py's object."""
    operator = _OPERATORS.get(address)
    allowed = {"f": (MPI.SUM, MPI.MAX, MPI.MIN), "c": (MPI.SUM,)}.get(dtype.kind)
    if operator is None or (allowed and operator not in allowed):
        raise NotDifferentiableError(
            f"this operator has no derivative in a reduction of {dtype}.\n  Fix: use SUM, or for "
            "real numbers MAX or MIN; or `allgather` it, and reduce in a loop. [mpi-operator]"
        )
    return operator


class Collective(NamedTuple):
    action: Action
    root: int
    dtype: np.dtype[np.generic]
    block: int  # the numbers that are one rank's
    winners: Array | None = None  # of a maximum or minimum: the elements that this rank decides

    @property
    def read(self) -> int:
        """How many numbers this rank gives."""
        return self.transpose().written

    @property
    def written(self) -> int:
        if self.action in (Action.REDUCE, Action.GATHER) and self.root != RANK:
            return 0
        return self.block * (SIZE if self.action in (Action.GATHER, Action.ALLGATHER) else 1)

    def transpose(self) -> "Collective":
        return Collective(_TRANSPOSES[self.action], self.root, self.dtype, self.block)

    def run(self, channel: Channel, given: Array | None, operator: MPI.Op = MPI.SUM) -> Array:
        """None stands for zeros. MPI gets a copy, since a failure leaves it with its buffers."""
        mine = np.zeros(self.read, self.dtype) if given is None else given.copy()
        result, communicator = np.empty(self.written, self.dtype), channel.control
        match self.action:
            case Action.BCAST:
                result = mine if self.root == RANK else result
                request = communicator.Ibcast(result, self.root)
            case Action.REDUCE:
                request = communicator.Ireduce(mine, result, operator, self.root)
            case Action.ALLREDUCE:
                request = communicator.Iallreduce(mine, result, operator)
            case Action.SCATTER:
                request = communicator.Iscatter(mine, result, self.root)
            case Action.GATHER:
                request = communicator.Igather(mine, result, self.root)
            case Action.ALLGATHER:
                request = communicator.Iallgather(mine, result)
            case _:
                request = communicator.Ireduce_scatter_block(mine, result)
        channel.wait(request)
        return result

    def with_winners(self, channel: Channel, given: Array, operator: MPI.Op) -> "Collective":
        """A tie goes to the lowest rank."""
        extremes = self._replace(action=Action.ALLREDUCE)
        is_extreme = given == extremes.run(channel, given, operator)
        claims = np.where(is_extreme, RANK, SIZE).astype(self.dtype)
        return self._replace(winners=extremes.run(channel, claims, MPI.MIN) == RANK)

    def push(self, channel: Channel, tangent: Array | None) -> Array:
        return self.run(channel, None if tangent is None else self._masked(tangent))

    def pull(self, channel: Channel, seeds: Array | None, width: int) -> Array:
        transpose, lanes = self.transpose(), [None] * width if seeds is None else seeds
        return self._masked(np.array([transpose.run(channel, each) for each in lanes]))

    def _masked(self, numbers: Array) -> Array:
        return numbers if self.winners is None else np.where(self.winners, numbers, 0)
