"""The seed of a result that each rank returns: once in all if it is one number, or else on each."""

import zlib
from typing import NamedTuple

import numpy as np

from revertase.errors import ActivityError
from revertase.memory import Array
from revertase.runtime.mpi.channel import SIZE, Channel
from revertase_passes.marks.messages import Provenance


def ambiguous_result() -> ActivityError:
    return ActivityError(
        "every rank returns the same number, which may be one loss or equal terms of a sum.\n"
        "  Fix: return the whole loss on rank 0, and 0.0 on the others. [mpi-result]"
    )


class Result(NamedTuple):
    dtype: np.dtype[np.floating]
    is_replicated: bool
    is_certain: bool  # or else the first adjoints to reach a collective must bear it out

    @property
    def written(self) -> int:
        return 1

    def pull(self, channel: Channel, seeds: Array | None, width: int) -> Array | None:
        return seeds / SIZE if self.is_replicated and seeds is not None else seeds

    def confirm(self, channel: Channel, seeds: Array | None) -> bool | None:
        """Ranks that compute one number have the same slopes. None if all of these are zero."""
        digest = zlib.crc32((seeds + 0).data) if seeds is not None and seeds.any() else -1
        digests = channel.allgather([digest])
        if (digests == -1).all():
            return None
        return bool((digests == digest).all()) == self.is_replicated


def judge(dtype: np.dtype[np.floating], bits: Array, provenances: Array) -> Result | None:
    """From what each rank returns. A provenance is -1 if it has no seed. None if in doubt."""
    provenance = int(np.bitwise_or.reduce(provenances))
    is_equal = SIZE > 1 and provenance >= 0 and (bits == bits[0]).all()
    if not (is_equal and provenance & Provenance.COMBINED):
        return Result(dtype, is_replicated=False, is_certain=True)
    has_own = bool(provenance & Provenance.OWN)
    if provenance & Provenance.ZERO and not bits[0]:  # as if one rank alone returned the loss
        return Result(dtype, is_replicated=False, is_certain=has_own)
    return None if has_own else Result(dtype, is_replicated=True, is_certain=False)
