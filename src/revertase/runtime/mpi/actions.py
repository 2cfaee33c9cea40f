"""What compiled code asks of the MPI runtime, and the one signature by which it does."""

from enum import IntEnum, auto
from typing import Generic, NamedTuple, TypeVar

from revertase_passes.marks.messages import PREFIX

T = TypeVar("T")


class Action(IntEnum):
    """With the meanings of `Order.first` and `Order.second`."""

    SEND = auto()  # the destination, the tag
    RECEIVE = auto()  # the source, the tag
    POST = auto()  # the same; gives a request
    WAIT = auto()  # that request
    TEST_ALL = auto()  # gives whether all the requests in the source are complete
    TEST_ANY = auto()  # whether to wait for one; gives its index, `NOT_YET` or `NO_REQUEST`
    BARRIER = auto()
    BCAST = auto()  # the root
    REDUCE = auto()  # the root, the operator's address
    ALLREDUCE = auto()  # nothing, the operator's address
    SCATTER = auto()  # the root, the count
    GATHER = auto()  # the root, the count
    ALLGATHER = auto()  # nothing, the count
    REDUCE_SCATTER = auto()  # only as the transpose of that
    RESULT = auto()  # nothing, its `Provenance`
    # These are no steps. The last three have the address of a split derivative's frame, or 0.
    REVERSE = auto()
    OPEN = auto()  # the `Sweep`, the width; `number` says whether code may run again
    CLOSE = auto()  # the call's status
    FORGET = auto()


class Sweep(IntEnum):
    FORWARD = auto()
    REVERSE = auto()
    SPLIT = auto()
    PULLBACK = auto()


class Order(NamedTuple, Generic[T]):
    """The operands after the result and exception pointers. Each lane's two shadows follow."""

    source: T  # the memory that the step reads
    target: T  # and writes
    answer: T  # a word
    action: T
    number: T  # of the step, among those of the call
    source_type: T  # the code of NumPy's character for its dtype
    source_bytes: T
    target_type: T
    target_bytes: T
    first: T
    second: T


POINTERS = 3  # the fields of an order that are

NOT_YET, NO_REQUEST = -1, -2

# A request is `SENT`, or `POSTED + KINDS * slot + kind`. The kind is an index into `REALS`.
SENT, POSTED = 1 << 24, (1 << 24) + 1
REALS = ("other", "float", "double")
KINDS = len(REALS)


def lanes_symbol(width: int) -> str:
    """Takes the result and exception pointers, an `Order`, and two shadows for each lane."""
    return f"{PREFIX}lanes.{width}"


def kind_of(character: str) -> int:
    """Of a NumPy dtype. A complex number is a pair of reals."""
    return {"f": 1, "d": 2}.get(character.lower(), 0)
