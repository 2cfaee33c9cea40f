"""The runtime that lets code run again unnoticed: in a replay, or after its tape has run out.

*Backups* are copies of the caller's memory, in a list that starts at three zeroed words.

| function         | does                                                                        |
| ---------------- | --------------------------------------------------------------------------- |
| `PROMISE`        | says whether that many bytes of tape are sure to fit, so it needs no backup |
| `EXEMPT`         | lets a tape pass the limit, or not: other threads must not break a promise  |
| `BACK_UP`        | copies a block: an item, and (count, stride) for each axis                  |
| `HOLD`           | keeps the handle in a field alive, to be put back there                     |
| `RESTORE`        | frees the list, and first puts all back if asked; says whether it has all   |
| `GENERATOR_SIZE` | gives the bytes of a generator's state, or -1, from its owner and its start |

A thread's *journal* has the answers of the calls that must happen only once, in order. Code that
runs again is given those. Without a journal, as within such a call, these functions do nothing.

| function | does                                                                                |
| -------- | ----------------------------------------------------------------------------------- |
| `OPEN`   | starts one, or takes up that of a call that starts again; told if it will replay    |
| `WATCH`  | names memory that a callback may write unasked, with its `LateUse`                  |
| `CLOSE`  | ends it, or if asked keeps it for a new start; says whether that can be             |
| `PAUSE`  | precedes a call that cannot be recorded, which rules out a new start                |
| `RESUME` | follows that call                                                                   |
| `IS_NEW` | precedes a print, and says whether no earlier start has made it                     |
| `ASK`    | precedes a call that is recorded, given a key for its function; gives the journal   |
| `GIVE`   | names memory that the call may write, with room for a note of it                    |
| `KNOWS`  | says whether the answer is recorded, so that the call is not to be made             |
| `KEEP`   | keeps a handle that is part of a new answer                                         |
| `ANSWER` | records the result and what was given, or overwrites them with what was recorded    |
| `DEFER`  | says which watched memory is compared only when it is read; with none, catches up   |
| `READ`   | names bytes to be read; a size below 0 means their array or, at null, every array   |
"""

from dataclasses import dataclass, field
from enum import IntEnum

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import DOUBLE, I64, PTR, VOID, Type
from revertase_passes.ir.values import Function, Instruction, Module, Value, Variable, i64
from revertase_passes.request import Extent, External, Request, Role

BACKUPS, JOURNAL = "revertase_restart_", "revertase_journal_"
PROMISE, EXEMPT, BACK_UP, HOLD, RESTORE, GENERATOR_SIZE = (
    BACKUPS + name for name in ("promise", "exempt", "back_up", "hold", "restore", "generator_size")
)
OPEN, WATCH, CLOSE, PAUSE, RESUME, IS_NEW, ASK, GIVE, KNOWS, KEEP, ANSWER, DEFER, READ = (
    JOURNAL + name
    for name in (
        *("open", "watch", "close", "pause", "resume", "is_new"),
        *("ask", "give", "knows", "keep", "answer", "defer", "read"),
    )
)

RECORDED = ".recorded"  # ends the name of an external's version that uses the journal

_SIGNATURES: dict[str, tuple[Type, tuple[Type, ...]]] = {
    PROMISE: (I64, (PTR, DOUBLE)),  # list, bytes
    EXEMPT: (VOID, (PTR, I64)),
    BACK_UP: (VOID, (PTR, PTR, I64, I64, PTR)),  # list, data, size, axes, pairs
    HOLD: (VOID, (PTR, PTR)),  # list, field
    RESTORE: (I64, (PTR, I64)),  # list, whether to put back
    GENERATOR_SIZE: (I64, (PTR, PTR)),
    OPEN: (PTR, (I64,)),
    # journal, late use, handle, data, size, axes, pairs
    WATCH: (VOID, (PTR, I64, PTR, PTR, I64, I64, PTR)),
    CLOSE: (I64, (PTR, I64)),
    PAUSE: (PTR, ()),
    RESUME: (VOID, (PTR,)),
    IS_NEW: (I64, ()),
    ASK: (PTR, (I64,)),
    GIVE: (VOID, (PTR, PTR, PTR, I64, I64, PTR)),  # journal, room, data, size, axes, pairs
    KNOWS: (I64, (PTR,)),
    KEEP: (VOID, (PTR, PTR)),
    ANSWER: (VOID, (PTR, PTR, I64)),  # journal, result, size
    DEFER: (VOID, (I64,)),
    READ: (VOID, (PTR, I64)),
}
EXTERNALS = dict.fromkeys(_SIGNATURES, External(Role.INERT)) | {
    ANSWER: External(Role.INERT, writes=(1,))
}
NOTE_WORDS = 10  # the room that `GIVE` needs, with two more for each axis


class LateUse(IntEnum):
    """The most that a derivative does with some memory once a callback may have run."""

    NONE = 0
    READ = 1
    WRITE = 2


class Deferred(IntEnum):
    """The watched memory whose reads are announced."""

    NONE = 0
    ARGUMENTS = 1
    ALL = 2


@dataclass
class Restart:
    """What one derivative needs of this. A lane of None is the primal's."""

    backups: list[tuple[Extent, int | None]] = field(default_factory=list)
    held: list[tuple[Extent, int | None]] = field(default_factory=list)  # handles in fields
    generators: int = 0
    has_journal: bool = False
    watched: list[tuple[Extent | Variable, LateUse]] = field(default_factory=list)
    obstacle: str | None = None  # a change that no backup can undo
    demand: Function | None = None  # see `checkpoints.demand`

    @property
    def has_backups(self) -> bool:
        return bool(self.backups or self.held or self.generators) and not self.obstacle

    def describe(self, request: Request) -> str:
        names = [
            f"{'' if lane is None else 'the shadow of '}`{request.regions[extent.region].name}`"
            for extent, lane in self.backups
        ]
        names += ["the random generator"] * bool(self.generators)
        if self.obstacle:
            return f"It cannot start again: {self.obstacle}."
        journal = " It keeps a journal." * self.has_journal
        spared = " That is spared if its tape is sure to fit." * bool(self.demand)
        return f"Backed up: {', '.join(dict.fromkeys(names)) or 'nothing'}.{journal}{spared}"


def call_runtime(module: Module, builder: Builder, name: str, *given: Value | int) -> Instruction:
    operands = [i64(each) if isinstance(each, int) else each for each in given]
    return builder.call(module.declare(name, *_SIGNATURES[name], "nomerge nounwind"), operands)
