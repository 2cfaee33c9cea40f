"""What follows when a call's tape runs out: a version with checkpoints, and a new start.

By then the derivative has undone all that the call did. Each call tries the full tape first, so
whether one is checkpointed does not depend on those before it.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from types import CodeType
from weakref import WeakKeyDictionary

from revertase.arguments.binding import Call
from revertase.arguments.overlap import Groups
from revertase.compile.versions import Version
from revertase.errors import NotDifferentiableError
from revertase.host.source_lines import LIBRARIES
from revertase.runtime.checkpoints.restarts import journal_set_aside
from revertase.runtime.tape import accounts, exhaustion, limits
from revertase_passes.request import OUT_OF_MEMORY, HeavyLines, Line

_ANYWHERE: Line = ()
_UNRECORDED = (
    "it had made a call to foreign code that takes addresses, or from a thread, or had more "
    "answers than it keeps, or more arrays to watch than it could afford"
)

# What the last call of each kernel that was checkpointed had, and under which limit.
_latest: WeakKeyDictionary[CodeType, tuple[limits.Setting, HeavyLines]] = WeakKeyDictionary()


def latest_choice(call: Call) -> HeavyLines:
    setting, lines = _latest.get(call.kernel.py_func.__code__, (None, ()))
    return lines if setting == limits.setting() else ()


class Restarts:
    """Those of one plan. `version_for` compiles a version, or finds it."""

    def __init__(self, call: Call, version_for: Callable[[Groups, HeavyLines], Version]) -> None:
        self._call, self._version_for = call, version_for
        self._known: dict[Groups, Version] = {}  # the last that was not found wanting

    def follow(self, failed: Version, status: int, addresses: int) -> bool:
        """Whether there is a version to try next. Its sweeps are then stored at `addresses`."""
        restart = failed.derivative.restart
        if restart is None or status != OUT_OF_MEMORY:
            cause = restart and f"the call cannot start again, as {restart.obstacle or _UNRECORDED}"
            exhaustion.note_obstacles([cause] if cause else [])
            return False
        refusal = accounts.last_refusal()
        with journal_set_aside() if restart.has_journal else nullcontext(bool) as hand_on:
            version = self._known.get(failed.groups) if not failed.heavy_lines else None
            if refusal and not version:
                version = self._deeper(failed, refusal)
            if not version:
                self._known.pop(failed.groups, None)
                return False
            if version.derivative.restart and version.derivative.restart.has_journal:
                hand_on()
        self._known[failed.groups] = version
        _latest[self._call.kernel.py_func.__code__] = limits.setting(), version.heavy_lines
        accounts.note_checkpoints(_of_user(each)[0] for each in version.derivative.chosen if each)
        sweeps = (ctypes.c_ssize_t * len(version.sweeps)).from_address(addresses)
        sweeps[:] = [*version.addresses]
        return True

    def _deeper(self, failed: Version, refusal: accounts.Refusal) -> Version | None:
        obstacles: dict[str, None] = {}
        for lines in _suspects(refusal, is_first=not failed.heavy_lines):
            try:
                version = self._version_for(failed.groups, (*failed.heavy_lines, lines))
            except NotDifferentiableError as error:
                obstacles[str(error).partition(" [")[0]] = None
                break
            obstacles |= dict.fromkeys(version.derivative.unfit)
            fits_frame = version.private <= failed.private
            fits_frame &= version.usage.private <= failed.usage.private
            if fits_frame and len(version.derivative.chosen) > len(failed.derivative.chosen):
                return version
            if obstacles:
                break
        exhaustion.note_obstacles(list(obstacles))
        return None


def _suspects(refusal: accounts.Refusal, is_first: bool) -> Iterator[tuple[Line, ...]]:
    """The lines whose loops to checkpoint. Other calls' tapes may hide this one's at first."""
    heaviest, wanted = (_heaviest(each) for each in (refusal.held + refusal.wanted, refusal.wanted))
    yield heaviest if is_first else tuple(dict.fromkeys(heaviest + wanted))
    if is_first:
        yield (_ANYWHERE,)


def _of_user(line: Line) -> Line:
    return tuple(each for each in line if not each[0].startswith(LIBRARIES)) or line


def _heaviest(shares: accounts.Shares) -> tuple[Line, ...]:
    sizes: dict[Line, int] = {}
    for location, size in shares:
        line = _of_user(tuple((each.file, each.line) for each in location.chain()))
        sizes[line] = sizes.get(line, 0) + size
    return tuple(sorted(line for line, size in sizes.items() if 2 * size >= max(sizes.values())))
