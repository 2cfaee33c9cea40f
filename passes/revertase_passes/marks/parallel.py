"""How a front end marks a parallel loop, and the runtime that it must then provide.

A parallel loop is one call of a *body*: a function whose name starts with `BODY`, that is never
inlined, and that returns nothing or a status that is 0 on success. Of its `n` iterations it runs
those from `FIRST(n)` up to `END(n)`, and it keeps each reduction in slot `THREAD(0)` of an array.
The three are inert externals that give 0, `n` and 0, so the program is an ordinary serial one. The
mark is the promise that an element which one iteration writes is touched by no other.
`THREAD(1)` is the same number, asked for by the user, whose array may have been sized long before.

The lowering cuts the range into *chunks*. With one thread there is one. Otherwise each thread has
a *task* of two neighbouring chunks, so that a reverse sweep can run the odd ones and then the even.

| the runtime's function                        | does                                           |
| --------------------------------------------- | ---------------------------------------------- |
| `i64 TASKS()`                                 | says how many threads the caller may use now   |
| `i32 FORWARD(chunk, values, i64 tasks, tape)` | runs each chunk; gives the first bad status    |
| `void REVERSE(sweep, values, record, sums)`   | reverses each chunk; totals the doubles `sums` |

It calls `i32 chunk(values, i64 index, i64 chunks, tape)`, with a tape for each task unless `tape`
is null. `sweep` points to the words of `Sweep`, and its two functions are
`void (values, i64 index, sums, plan)`.

A *footprint* is the shadow memory that a chunk's reverse sweep reaches from one base address.
`record` holds the number of tasks and, from `HEADER` on, a row per chunk. A row starts with the
words of `Bound` for each footprint. `plan` has those of `Plan` for each.
"""

from enum import IntEnum

from revertase_passes.ir.values import Function, Value

BODY = "revertase.parallel.body"
RACING = f"{BODY}.racing"  # a body that is known to break the promise

FIRST = "revertase_parallel_first"
END = "revertase_parallel_end"
THREAD = "revertase_parallel_thread"
MARKERS = (FIRST, END, THREAD)

TASKS = "revertase_parallel_tasks"
FORWARD = "revertase_parallel_forward"
REVERSE = "revertase_parallel_reverse"

HEADER = 16
FAR = 1 << 62  # an empty footprint runs from `FAR` to `-FAR`


class Use(IntEnum):
    ADD = 0  # only accumulations, which may go to a copy
    READ = 1
    WRITE = 2


class Bound(IntEnum):
    LOW = 0
    HIGH = 1  # one past the last byte
    COUNT = 2  # about how many accesses there are
    MISALIGNED = 3  # not zero if an address may be no multiple of its float's size
    PERIOD = 4  # divides every step that the loops within an iteration take; 0 if there are none
    ROW_LOW = 5  # the bounds without those steps
    ROW_HIGH = 6


class Sweep(IntEnum):
    PLAIN = 0
    ATOMIC = 1  # or null
    IS_SERIAL = 2
    ROW = 3  # in bytes
    SUMS = 4
    FOOTPRINTS = 5
    MERGE = 6  # null, or what adds a `float` of a copy to its shadow, given their addresses
    CARRIES = 7  # what that takes first
    KINDS = 8  # from here on, the words of `Kind` for each footprint


class Kind(IntEnum):
    USE = 0
    GROUP = 1  # footprints of different groups never meet
    SIZE = 2  # of its floats


class Plan(IntEnum):
    SHIFT = 0  # the bytes from the shadow to the task's own copy of it, or 0
    IS_ATOMIC = 1


def is_body(value: Value | None) -> bool:
    """True of a body's copies and reverse sweeps too, which keep the start of its name."""
    return isinstance(value, Function) and value.name.startswith(BODY)
