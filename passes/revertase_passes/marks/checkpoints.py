"""How a front end marks a checkpointed loop, and the runtime that it must then provide.

`token = ENTER()` comes before the loop, and each iteration calls `ITERATE(token, n, snapshots)`.
`n` only guides the schedule, and is 0 if it is unknown. With `snapshots` below zero, the runtime
takes as many as the limit allows. A checkpointed call is a loop that ends when `ONCE(token)` is
true, which it is the first time. All three are external, so that no optimiser sees through them.

The runtime keeps a *table* of the blocks of memory that some loop needs, while they are alive. Each
has the *tag* of the argument or allocation that it comes from, and a count of the references that
the kernel holds. The count is the table's own, so that a replay can set it back. A *snapshot* is a
copy of the table, of each block whose tag has the role `STATE` in that loop, and of the position in
the journal: see `marks.restarts`.

| the runtime's function | does                                                                  |
| ---------------------- | --------------------------------------------------------------------- |
| `OPEN`                 | gives an empty table, for so many loops                               |
| `TRACK_HANDLE`         | enters a new allocation                                               |
| `TRACK`                | enters memory under a key: an item, and (count, stride) for each axis |
| `COUNT`                | adds to the count under a key or handle; the entry goes at zero       |
| `BEGIN`                | gives a *run* of a loop, which keeps its blocks alive from then on    |
| `PASS`                 | precedes each step of the first run, and may take a snapshot          |
| `TAKE`                 | allocates from a loop's pool; every replay gets the same block        |
| `TAKE_SHADOW`          | gives the shadow that goes with that block, in one lane               |
| `NEXT`                 | sets memory up for the next steps to replay, and fills in an `Order`  |
| `WEIGH`                | follows steps that may be taped together, to learn how many will fit  |
| `FINISH`               | undoes all that replays have done to memory, if that is still to do   |
| `IS_FAITHFUL`          | says whether replays have had all the state and answers of first runs |

Those that take the tape return null, or a status other than zero, when memory runs out.
"""

from enum import IntEnum

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I32, I64, PTR, VOID, Type
from revertase_passes.ir.values import Instruction, Module, Value, i64, literal, zero
from revertase_passes.marks import restarts
from revertase_passes.request import External, Role

ENTER, ITERATE, ONCE = (f"revertase.checkpoint.{name}" for name in ("enter", "iterate", "once"))
MARKS = (ENTER, ITERATE, ONCE)

_PREFIX = "revertase_tape_checkpoint_"
OPEN, TRACK_HANDLE, TRACK, COUNT, BEGIN, PASS, TAKE, TAKE_SHADOW, NEXT, WEIGH, FINISH = (
    _PREFIX + name
    for name in (
        *("open", "track_handle", "track", "count", "begin"),
        *("pass", "take", "take_shadow", "next", "weigh", "finish"),
    )
)
IS_FAITHFUL = f"{_PREFIX}is_faithful"

# The result and the parameters. Those in `TAKING_TAPE` take the tape first, as well.
_SIGNATURES: dict[str, tuple[Type, tuple[Type, ...]]] = {
    OPEN: (PTR, (I64,)),  # loops
    TRACK_HANDLE: (I32, (PTR, I64, PTR, I64)),  # table, tag, handle, size
    TRACK: (I32, (PTR, I64, PTR, I64, PTR, I64, PTR)),  # table, tag, data, size, key, axes, pairs
    COUNT: (VOID, (PTR, PTR, I64)),  # table, key, change
    # table, loop, n, snapshots, roles by tag, how many, generators
    BEGIN: (PTR, (PTR, I64, I64, I64, PTR, I64, I64)),
    PASS: (I32, (PTR,)),  # run
    TAKE: (PTR, (PTR, I64, I64, I64, I64)),  # table, loop, tag, size, whether it is counted
    TAKE_SHADOW: (PTR, (PTR, I64, I64, I64, I64, PTR, I64)),  # the same, handle, lane
    NEXT: (I32, (PTR, PTR)),  # run, order
    WEIGH: (I32, (PTR,)),  # run
    FINISH: (VOID, (PTR,)),  # run
    IS_FAITHFUL: (I64, (PTR,)),  # table
}
TAKING_TAPE = frozenset(_SIGNATURES) - {COUNT, FINISH, IS_FAITHFUL}
POOLED = (TAKE, TAKE_SHADOW)
IS_COUNTED = 5  # the position of that operand of theirs
EXTERNALS = {
    **restarts.EXTERNALS,
    **dict.fromkeys((*MARKS, *_SIGNATURES), External(Role.INERT)),
    **dict.fromkeys(POOLED, External(Role.ALLOCATE, size=4)),
    NEXT: External(Role.INERT, writes=(2,)),
}

FOLLOWER = 0  # the key of memory that comes and goes with the entry before it
PERMANENT = 1  # the key of memory that stays in the table
TAG_BITS = 32  # those above tell the tangents of a pool's blocks from the blocks

BLOCKS = Value(PTR, "table")  # stands for the table until that has been handed down

REPLAY = "revertase.checkpoint.replay"  # begins the name of a function whose first operand is a run
UNSEEN = "revertase.unseen"  # metadata on a replayed write that is there only for its adjoint


class Use(IntEnum):
    """The role of a tag in one loop."""

    NONE = 0
    KEPT = 1  # it only has to stay alive
    INPUT = 2  # read by the loop, and may change afterwards
    OUTPUT = 3  # written by the loop, which does not depend on what it held
    STATE = 4  # carried from step to step


class Order(IntEnum):
    """The words that `NEXT` fills in."""

    ACTION = 0
    STEP = 1
    END = 2  # one past the last step to run
    STEPS = 3  # of the first run


class Action(IntEnum):
    STOP = 0
    ADVANCE = 1
    REVERSE = 2


def has_marks(module: Module) -> bool:
    return any(name in module.functions for name in MARKS)


def call_runtime(module: Module, builder: Builder, name: str, *given: Value | int) -> Instruction:
    """The tape is null until the pass that makes shadows, which has one to give."""
    result, parameters = _SIGNATURES[name]
    tape = [zero(PTR)] * (name in TAKING_TAPE)
    operands = [*tape, *(i64(each) if isinstance(each, int) else each for each in given)]
    function = module.declare(name, result, (*[PTR] * len(tape), *parameters), "nomerge nounwind")
    return builder.call(function, operands)


def is_replay(call: Instruction) -> bool:
    return call.calls(REPLAY)


def key(number: int) -> Value:
    return literal(PTR, f"inttoptr (i64 {number} to ptr)") if number else zero(PTR)


def pool_key(call: Instruction) -> tuple[Value, ...] | None:
    """What the calls that share the blocks of a pool have in common."""
    name = call.callee_name
    return (*call.operands[2:4], *call.operands[7:]) if name in POOLED else None
