"""The table of tracked blocks of memory, and their copies. Compiled code, on addresses as integers.

An *entry* describes one block. If the block has gaps, `AXES` points to the number of its axes, the
bytes in one run, and each axis's length and stride. The gaps are never touched.
"""

# mypy: warn-return-any=False

from numba.core import cgutils

from revertase.host import abi
from revertase.host.aliases import Builder, IRValue
from revertase.runtime.intrinsics import jitable
from revertase.runtime.words import external, on_words, words
from revertase_passes.marks.checkpoints import FOLLOWER

# `SAVED` is the latest copy that a loop has made of its input, which the next one may share.
KEY, REFERENCES, TAG, DATA, SIZE, AXES, IS_HANDLE, SAVED = range(8)
ENTRY = 64  # bytes

# A table. `IS_UNSAVED` says that some state has no entry. It ends in some words for each loop.
_STORAGE, ENTRIES, LENGTH, _ROOM, JOURNAL, IS_UNSAVED, _LOOPS = range(7)
# A loop's present run, and what its earlier ones have learnt.
RUN, LAST_LEAF, LAST_WEIGHT, _LOOP_WORDS = range(4)
SAVE, LOAD, COMPARE = range(3)
HANDLE_DATA = abi.HANDLE_DATA // abi.WORD
_FIRST_ROOM = 16

move, compare = external("memmove"), external("memcmp", 32)
_grow_tape, keep = external("revertase_tape_grow"), external("revertase_tape_keep", 32)
_new_storage, _resize = external("NRT_MemInfo_new_varsize"), external("NRT_MemInfo_varsize_realloc")
room_left = external("revertase_tape_room")
_destroy = external("NRT_MemInfo_call_dtor")


@on_words
def add_reference(builder: Builder, handle: IRValue, change: IRValue) -> IRValue:
    count = builder.inttoptr(handle, cgutils.intp_t.as_pointer())
    return builder.atomic_rmw("add", count, change, "monotonic")


@jitable
def padded(size: int) -> int:
    return (size + 15) & -16


@jitable
def from_tape(tape: int, size: int) -> int:
    """A block, or null if memory runs out. A tape starts with its cursor and its limit."""
    cursor = words(tape)[0]
    if padded(size) >= words(tape)[1] - cursor:
        return _grow_tape(tape, size)
    words(tape)[0] = cursor + padded(size)
    return cursor


@jitable
def zeros_from_tape(tape: int, count: int) -> int:
    block = from_tape(tape, 8 * count)
    for index in range(count if block else 0):
        words(block)[index] = 0
    return block


@jitable
def give_to_tape(tape: int, handle: int) -> int:
    """Takes a new handle, or null. Gives it back, or null if the tape cannot keep it."""
    if handle and keep(tape, handle):
        _destroy(handle)
        return 0
    if handle:
        add_reference(handle, -1)
    return handle


@jitable
def loop_in(table: int, loop: int) -> int:
    return table + 8 * (_LOOPS + loop * _LOOP_WORDS)


@jitable
def new_table(tape: int, loops: int) -> int:
    """An empty table. Its entries are off the tape, as they may grow just before a rewind."""
    table = zeros_from_tape(tape, _LOOPS + loops * _LOOP_WORDS)
    storage = give_to_tape(tape, _new_storage(_FIRST_ROOM * ENTRY)) if table else 0
    if not storage:
        return 0
    fields = words(table)
    fields[_STORAGE], fields[_ROOM] = storage, _FIRST_ROOM
    fields[ENTRIES] = words(storage)[HANDLE_DATA]
    return table


@jitable
def describe(entry: int, key: int, tag: int, data: int, size: int, is_handle: int) -> None:
    fields = words(entry)
    fields[KEY], fields[REFERENCES], fields[TAG], fields[DATA] = key, 1, tag, data
    fields[SIZE], fields[AXES], fields[IS_HANDLE], fields[SAVED] = size, 0, is_handle, 0


@jitable
def new_entry(table: int) -> int:
    fields = words(table)
    if fields[LENGTH] == fields[_ROOM]:
        entries = _resize(fields[_STORAGE], 2 * fields[_ROOM] * ENTRY)
        if not entries:
            return 0
        fields[ENTRIES], fields[_ROOM] = entries, 2 * fields[_ROOM]
    fields[LENGTH] += 1
    return fields[ENTRIES] + (fields[LENGTH] - 1) * ENTRY


@jitable
def track_handle(tape: int, table: int, tag: int, handle: int, size: int) -> int:
    if not handle:  # the kernel is about to raise
        return 0
    entry = new_entry(table)
    if entry:
        describe(entry, handle, tag, words(handle)[HANDLE_DATA], size, 1)
    return 0 if entry else 1


@jitable
def describe_strided(entry: int, layout: int, data: int, size: int, count: int, pairs: int) -> None:
    """Axes that continue a run become part of it. `layout` has room for two words and the pairs."""
    move(layout + 16, pairs, 16 * count)
    axes, is_shrinking = words(layout + 16), count > 0
    while is_shrinking:
        is_shrinking = False
        for axis in range(count):
            length, stride = axes[2 * axis], axes[2 * axis + 1]
            if length < 2 or stride == 0 or abs(stride) == size:
                data += min(stride, 0) * max(length - 1, 0)
                size *= length if stride else min(length, 1)
                count -= 1
                axes[2 * axis], axes[2 * axis + 1] = axes[2 * count], axes[2 * count + 1]
                is_shrinking = count > 0
                break
    describe(entry, 0, 0, data, size if data else 0, 0)
    if count and words(entry)[SIZE]:
        words(entry)[AXES], words(layout)[0], words(layout)[1] = layout, count, size
        for axis in range(count):
            words(entry)[SIZE] *= axes[2 * axis]


@jitable
def track(
    tape: int, table: int, tag: int, data: int, size: int, key: int, count: int, pairs: int
) -> int:
    """Enter a strided block. A size below zero is one that cannot be known."""
    layout = from_tape(tape, 16 + 16 * count) if count else 0
    entry = new_entry(table) if layout or not count else 0
    if not entry:
        return 1
    words(table)[IS_UNSAVED] |= size < 0
    describe_strided(entry, layout, data, max(size, 0), count, pairs)
    words(entry)[KEY], words(entry)[TAG] = key, tag
    return 0


@jitable
def find(table: int, key: int) -> int:
    first = words(table)[ENTRIES]
    for entry in range(first + (words(table)[LENGTH] - 1) * ENTRY, first - 1, -ENTRY):
        if words(entry)[KEY] == key:
            return entry
    return 0


@jitable
def count(table: int, key: int, change: int) -> int:
    entry = find(table, key) if key else 0
    if entry and add_reference(entry + 8 * REFERENCES, change) + change == 0:
        end, rest = words(table)[ENTRIES] + words(table)[LENGTH] * ENTRY, entry + ENTRY
        while rest < end and words(rest)[KEY] == FOLLOWER:
            rest += ENTRY
        move(entry, rest, end - rest)
        words(table)[LENGTH] -= (rest - entry) // ENTRY
    return 0


@jitable
def _transfer_run(data: int, copy: int, size: int, action: int) -> bool:
    if action == COMPARE:
        return compare(data, copy, size) != 0
    to, source = (copy, data) if action == SAVE else (data, copy)
    move(to, source, size)
    return False


@jitable
def transfer(entry: int, copy: int, action: int) -> bool:
    """Save a block to a packed copy, or load it from there. Or say whether the two differ."""
    data, size, layout = words(entry)[DATA], words(entry)[SIZE], words(entry)[AXES]
    if not layout:
        return size > 0 and _transfer_run(data, copy, size, action)
    axes = words(layout)
    run, length, stride = axes[1], axes[2], axes[3]
    for row in range(size // (run * length)):
        start, rest = data, row
        for axis in range(1, axes[0]):
            start += rest % axes[2 + 2 * axis] * axes[3 + 2 * axis]
            rest //= axes[2 + 2 * axis]
        for index in range(length):
            if _transfer_run(start + index * stride, copy, run, action):
                return True
            copy += run
    return False
