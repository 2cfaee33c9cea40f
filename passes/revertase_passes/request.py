"""The whole contract between a front end and the passes: a `Request` in, a `Derivative` out.

**The entry** returns an `i32` status and passes its result through memory, like any other output.

**The derivative** takes the entry's parameters, then once per lane a companion for each float or
pointer parameter, in order. A pointer's companion is its shadow. A float's is its tangent in
forward mode, and in reverse mode the address where its adjoint is stored. The companion of a
`CONST` parameter is not touched, unless its region is in `Derivative.needs_shadow`.

| mode      | functions that `Request.name` = `d` gives                                          |
| --------- | ---------------------------------------------------------------------------------- |
| `FORWARD` | `i32 d(parameters, companions)`                                                    |
| `REVERSE` | `i32 d(parameters, companions)`                                                    |
| `SPLIT`   | `i32 d(parameters, companions of pointers, ptr tape, ptr record_out)`, and         |
|           | `i32 d.reverse(ptr record, companions of floats)`, any number of times             |

In `SPLIT` the caller opens and closes the tape, and keeps every shadow alive meanwhile. A
derivative returns the entry's status, or `OUT_OF_MEMORY`. If the request names an `exception`
parameter, `d.reverse` takes such a pointer too, last: a custom rule may raise there.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

OUT_OF_MEMORY = -100
NO_SHADOW_MEMORY = -101  # a shadow that is not on the tape could not be allocated
DIVERGED = -102  # the replay of a checkpointed loop did not end where its first run did
UNREPEATED = -103  # such a replay lacked an answer, or some state, that its first run had
TOO_DEEP = -104  # a recursive function could have no more stack
NOT_UNDONE = -106  # as `OUT_OF_MEMORY`, where the call has had an effect that still stands
REFILLED = -107  # a callback changed an active argument: see `views.refills`

FAIL = "revertase.fail"  # `void (i32 status)`: unless that is 0, the derivative returns it at once
LIVE_GLOBAL = "revertase.global."  # prefixes a variable that only code outside the entry writes
PROBE_STEPS = "revertase_probe_steps"  # an `i64` of the front end's: see `Request.silenced`
HAZARD_BITS = 60
OVERFLOW_BIT = 2 << HAZARD_BITS  # beside those: see `prepare.overflow`


class Mode(StrEnum):
    REVERSE = "reverse"
    SPLIT = "split"
    FORWARD = "forward"


class Activity(StrEnum):
    CONST = "const"
    ACTIVE = "active"  # a float with a tangent or adjoint, or a pointer with a shadow


@dataclass(frozen=True)
class Region:
    """Memory that the caller owns. Different regions share no byte that the entry writes.

    Nor do their shadows share any. Arguments that do overlap must point to one region.
    """

    name: str  # the user's name for it, for reports and errors
    activity: Activity = Activity.CONST
    floats: tuple[tuple[int, str], ...] = ()  # (offset, "float" or "double")
    pointers: tuple[tuple[int, int], ...] = ()  # (offset, index of the region pointed to)
    stride: int = 0  # the fields repeat this many bytes apart; 0 if they do not
    prefix: int = 0  # leading bytes of bookkeeping, which no computed index reaches
    payload: int | None = None  # for a handle, the region that `Role.PAYLOAD` gives
    is_result: bool = False  # holds nothing on entry; the result is written here
    is_needed: bool = True  # whether the caller reads its final contents


@dataclass(frozen=True)
class Parameter:
    """One LLVM parameter of the entry. A pointer with no region is never dereferenced."""

    name: str  # the user's name for the argument that this is a part of
    activity: Activity = Activity.CONST
    region: int | None = None
    is_contained: bool = False  # if it is a function's address: see `Request.contained`
    is_length: bool = False  # an integer that is never negative
    # If it points to the first item of an array: the bytes in an item, the parameters that are
    # the lengths of the axes and, unless it is contiguous, those that are their strides in bytes.
    item_size: int = 0
    axes: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    contiguous_stride: int | None = None  # otherwise, that of the axis whose items are adjacent


class Role(StrEnum):
    """What an external function does. One with no role may read, write and keep anything."""

    ALLOCATE = "allocate"  # returns a counted handle, or null, to `size` new bytes
    PAYLOAD = "payload"  # returns the address of the bytes behind its argument, a handle
    RETAIN = "retain"  # counts one more reference to a handle; null is allowed
    RELEASE = "release"  # counts one fewer, and frees at zero; null is allowed
    CREATE = "create"  # returns a new, empty container, or null; a handle owns and frees it
    RESHAPE = "reshape"  # adds or drops slots of a handle or container, and may move its payload
    INERT = "inert"  # carries no derivative and keeps no pointer; writes only through `writes`
    CUSTOM = "custom"  # is described by a `CustomRule`


@dataclass(frozen=True)
class CustomRule:
    """An external `i32 f(ptr result, ptr exception, ...)` that brings its own derivative.

    It keeps no pointer, and follows none but its parameters. `derivative` names functions in the
    module, with the signatures above for the request's width: `FORWARD` in forward mode, otherwise
    `SPLIT` with an exception pointer. They replace an active call, and are not differentiated
    themselves. A shadow that is not needed is null, the result's included. The reverse function
    consumes the adjoints of all that `f` wrote, and does nothing if its record is null.

    With `asks_intact`, the first `SPLIT` function takes one more `i64`. Bit k is set if the memory
    behind `reads[k]` stays as it is until the reverse sweep, so that it need not be copied.

    The result's memory is read, at once, by a copy and nothing else, so it may alias an argument.
    """

    title: str  # the user's name for `f`
    result: tuple[Region, ...] = ()  # what parameter 0 is left holding, then what that points to
    reads: tuple[int, ...] = ()  # the pointer parameters through which it reads floats
    updates: tuple[tuple[int, str], ...] = ()  # those through which it writes them, and their type
    derivative: str | None = None
    asks_intact: bool = False  # see above
    refusal: str | None = None  # why there is no derivative; with neither, `f` is inactive
    is_linear: bool = False  # whether `derivative` is known to be linear in the shadows
    extents: tuple[tuple[int, int, int], ...] = ()  # (pointer parameter, that of its count, size)
    matrices: tuple[tuple[int, int, int, int], ...] = ()  # the same with two counts, for `reads`
    gives_tangents: bool = False  # its result is what the rule `title`, being transposed, takes
    takes_tangents: bool = False  # and this takes what such a rule gives
    is_smooth: bool = False  # whether `f` only adds and multiplies floats, and so decides nothing
    calls_back: bool = False  # whether it or `derivative` runs a callback: see `analysis.callbacks`
    has_effects: bool = False  # whether either does so, or prints
    takes_gap: bool = False  # it marks its one float as the least gap in a spectrum
    norm_reals: int = 0  # if `f(_, _, count, data, out)` is the 2-norm: the floats in an element
    answer: str | None = None  # has the signature of `f`, and runs the first half of `derivative`


@dataclass(frozen=True)
class External:
    """`CREATE` and `RESHAPE` are repeated for the shadow, with their other arguments unchanged.

    The container is `RESHAPE`'s first argument. On a shadow, `shadow` is called in its place, and
    returns an `i32` that is not zero if memory ran out. It must leave new slots zero and, for
    reverse mode, keep every slot that ever held a float, at the same offset: the reverse sweep
    asks for the payload again. If it cannot, `renumbers` says so, and reverse mode is refused.
    A `RESHAPE` that fails must leave the container fit for its destructor.

    `discard` names a `void f(ptr)` for a result, or null, that a failure leaves half made. It frees
    what `CREATE` gave, or releases what `ALLOCATE` gave and keeps its destructor from running.
    """

    role: Role
    size: int = 0  # ALLOCATE: the position of the argument that is the size in bytes
    writes: tuple[int, ...] = ()  # INERT, CUSTOM: the arguments through which it stores integers
    prefix: int = 0  # ALLOCATE: as for a region
    shadow: str | None = None
    renumbers: bool = False
    discard: str | None = None
    rule: CustomRule | None = None


@dataclass(frozen=True)
class VectorFunction:
    """An external function that does to each element of a vector what a scalar one does."""

    symbol: str
    lanes: int  # elements of the vector, under the name that stored requests have


@dataclass(frozen=True)
class Processor:
    """One of this process's architecture, in LLVM's words. The default is the plainest."""

    name: str = ""
    features: str = ""


# How to find a word on entry: take a parameter, then load from each offset in turn.
Path = tuple[int, ...]
PAYLOAD = -1  # in place of an offset: the payload of a handle


@dataclass(frozen=True)
class Extent:
    """A block of a region: one item of `size` bytes, or an array of them."""

    region: int
    data: Path
    size: int
    handle: Path | None  # what keeps it alive
    axes: tuple[tuple[Path, Path], ...] = ()  # the length and the stride in bytes of each
    is_constant: bool = False  # the entry cannot write it, and it may be read-only memory
    owner: Path | None = None  # of a generator's state, whose size then comes from this object


@dataclass(frozen=True)
class Span:
    """An item of `size` bytes, or an array of them. Paths start at the operands of a call."""

    data: Path
    size: int
    axes: tuple[tuple[Path, Path], ...] = ()  # the length and the stride in bytes of each
    offset: int = 0  # added to `data`


Line = tuple[tuple[str, int], ...]  # a file and a number, and those of the calls that led there
HeavyLines = tuple[tuple[Line, ...], ...]  # for each start that failed, those that held most tape


@dataclass(frozen=True)
class Replay:
    """What must be known to run code again: see `marks.checkpoints` and `marks.restarts`."""

    extents: tuple[Extent, ...] = ()
    uncharted: frozenset[int] = frozenset()  # regions with memory that no extent covers
    draws: Mapping[str, int] = field(default_factory=dict)  # a bit per generator, by external
    silent: frozenset[str] = frozenset()  # externals that print: a replay drops them, giving null
    harmless: frozenset[str] = frozenset()  # externals with no role that a replay may call
    showing: frozenset[str] = frozenset()  # those of `silent` that show something
    foreign: frozenset[str] = frozenset()  # externals that are the user's own C or Python
    recorded: frozenset[str] = frozenset()  # externals that have a version that uses the journal
    generators: tuple[tuple[str, int], ...] = ()  # for each bit: what gives its state, and the size
    heavy_lines: HeavyLines = ()  # loops around these are checkpointed too


@dataclass(frozen=True)
class Request:
    ir: str
    entry: str
    name: str
    parameters: tuple[Parameter, ...]
    regions: tuple[Region, ...] = ()
    mode: Mode = Mode.REVERSE
    width: int = 1
    success: tuple[int, ...] = (0,)  # any other status means that the entry raised
    exception: int | None = None  # the parameter through which it passes a pointer when it raises
    externals: Mapping[str, External] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # external name to its libm name
    vector_math: Mapping[str, tuple[VectorFunction, ...]] = field(default_factory=dict)
    vector_bits: int = 0  # of the processor's registers; with 0, no loop is run in groups
    libm_errors: Mapping[str, float] = field(default_factory=dict)  # at worst, in ulp, where known
    check_finite: bool = False  # see `lowering.finite_marks`; such a derivative is the last order
    replay: Replay | None = None  # without it, no loop is checkpointed, and no call undone
    is_last_order: bool = False  # whether `Derivative.ir` will never be differentiated
    contained: tuple[str, ...] = ()  # prefixes of externals with no role that are no callbacks
    # A parameter that points to a word. On success a derivative that has hazards stores there the
    # `Hazard.bits` of the ways in which the call met them, plus 1. With None, it looks for none.
    hazard_slot: int | None = None
    reports_sites: bool = True  # or else that word only says whether a hash has overflowed
    # For a probe, which runs at points that nobody chose: the externals that it must not call. Each
    # iteration of a loop that ends on a comparison takes 1 from `PROBE_STEPS`, and below 0 ends it.
    silenced: frozenset[str] | None = None
    processor: Processor = Processor()  # the kernel's own; see `prepare.overflow`
    # In forward mode at width 1, and as the last order: see `synthesis.dependences`.
    finds_dependences: bool = False


@dataclass(frozen=True)
class Restartable:
    """Of a derivative whose tape may grow. It returns `OUT_OF_MEMORY` only if it left no trace."""

    has_journal: bool  # which is then left waiting, for the next start to take up
    obstacle: str | None  # why it always returns `NOT_UNDONE` instead


class HazardKind(StrEnum):
    """A way in which the slope of the code that runs may not be that of the function."""

    EXIT = "a loop that stops when its value has converged, whatever its slope has done"
    SEARCH = "a search or a step controller, whose state is chosen by comparisons"
    EQUALITY = "a case that is taken at one point alone"
    BAND = "a case that is taken in a narrow band alone"
    TIE = "kinks in one place that take different sides there"
    GAP = "a repeated eigenvalue or singular value, whose vectors have no derivative"
    ROOT = "a root whose infinite slope at zero may be multiplied by zero"


@dataclass(frozen=True)
class Hazard:
    kind: HazardKind
    lines: tuple[tuple[str, int, str], ...]  # its file, number and function, then each caller's
    bits: int  # one for each way in which a call can meet it


@dataclass(frozen=True)
class Hazards:
    sites: tuple[Hazard, ...]
    is_repeatable: bool  # whether the entry changes only its arguments; if not, it reports none
    makes_indices: bool  # whether it turns a float into an integer


@dataclass(frozen=True)
class Derivative:
    ir: str  # may be linked into another module and differentiated again
    lowered: str  # ready for LLVM's optimiser and the JIT; calls the tape runtime
    written: frozenset[int]  # regions that the entry may write
    rearranged: frozenset[int]  # those of them in which it may replace a pointer, or add a slot
    needs_shadow: frozenset[int]  # CONST regions that must be given a zeroed shadow
    overflows: tuple[str, ...] = ()  # the lines whose overflow sets `OVERFLOW_BIT`
    restart: Restartable | None = None
    chosen: tuple[Line, ...] = ()  # the loops that `Replay.heavy_lines` has checkpointed
    unfit: tuple[str, ...] = ()  # why it has passed others over
    hazards: Hazards | None = None
    # None if it has no callback. Otherwise the regions to which it may write varied floats.
    exposed: frozenset[int] | None = None
