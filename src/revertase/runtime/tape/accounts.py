"""The tapes' bytes by source line, from the figures that `accounts.ll` keeps."""

import ctypes
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from revertase.host.source_lines import LIBRARIES
from revertase.runtime.tape.install import call, variable
from revertase_passes.errors import Location
from revertase_passes.lowering.tape_sites import Site

Shares = list[tuple[Location, int]]  # bytes, by the user's line

_measurements = itertools.count(1)
checkpointed: dict[tuple[str, int], None] = {}  # the loops that were, unasked, in this measurement


class _Figures(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_int64) for name in ("next", "held", "at_refusal", "measured", "at_peak")
    ]

    @property
    def site(self) -> Site:
        return Site.parse(ctypes.string_at(ctypes.addressof(self) + ctypes.sizeof(self)))

    def shares(self, size: int) -> Shares:
        return list(self.site.divide(size, LIBRARIES)) if size > 0 else []


@dataclass(frozen=True)
class Refusal:
    """The last request that could not be met, and what the open tapes held at the time."""

    wanted: Shares
    held: Shares
    is_by_system: bool  # rather than by the limit


def last_refusal() -> Refusal | None:
    if not (address := variable("refused_site").value):
        return None
    asking = _Figures.from_address(address)
    return Refusal(
        asking.shares(max(1, variable("refused_bytes").value % 2**64)),
        [share for each in _all_figures() for share in each.shares(each.at_refusal)],
        bool(variable("refused_by_system").value),
    )


def note_checkpoints(loops: Iterable[tuple[str, int]]) -> None:
    if variable("measurement").value:
        checkpointed.update(dict.fromkeys(loops))


def start_measuring() -> None:
    """Tapes that are opened from now on are charged exactly, and their peak is noted."""
    for each in _all_figures():
        each.measured = each.at_peak = 0
    checkpointed.clear()
    variable("measured").value = variable("peak").value = 0
    variable("measurement").value = next(_measurements)


def stop_measuring() -> Shares:
    """What those tapes held at their peak."""
    variable("measurement").value = 0
    call("note_peak")
    return [share for each in _all_figures() for share in each.shares(each.at_peak)]


def _all_figures() -> Iterator[_Figures]:
    address, previous = variable("sites").value, 0
    while address != previous:
        yield (figures := _Figures.from_address(address))
        address, previous = figures.next, address
