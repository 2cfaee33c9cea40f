"""A run's pool of the arrays that outlive a step, and of their shadows. Compiled code."""
# mypy: warn-return-any=False

from revertase.host.abi import ARRAY_ALIGNMENT
from revertase.runtime.checkpoints.blocks import (
    DATA,
    HANDLE_DATA,
    KEY,
    RUN,
    SIZE,
    TAG,
    add_reference,
    describe,
    find,
    give_to_tape,
    loop_in,
    new_entry,
    zeros_from_tape,
)
from revertase.runtime.checkpoints.runs import FINAL, LINK, PAYLOAD, POOL
from revertase.runtime.intrinsics import jitable
from revertase.runtime.words import external, words

_allocate, _fill = external("NRT_MemInfo_alloc_aligned"), external("memset")
_SHADOWS = LINK + 1  # a slot's first
_OTHER, _LANE, _HANDLE, _SHADOW_WORDS = range(4)


@jitable
def take(tape: int, table: int, loop: int, tag: int, size: int, is_counted: int) -> int:
    """The first free slot that fits. Slots are only ever appended, so a replay finds the same."""
    run = words(loop_in(table, loop))[RUN]
    link, room = run + 8 * POOL, size
    slot = words(link)[0]
    while slot:
        if words(slot)[TAG] == tag and not find(table, words(slot)[KEY]):
            if words(slot)[SIZE] >= size:
                break
            room = max(room, 2 * words(slot)[SIZE])  # the arrays are growing
        link = slot + 8 * LINK
        slot = words(link)[0]
    if not slot:
        if words(run)[FINAL]:
            return 0
        slot = zeros_from_tape(tape, PAYLOAD)
        handle = give_to_tape(tape, _allocate(room, ARRAY_ALIGNMENT)) if slot else 0
        if not handle:
            return 0
        describe(slot, handle, tag, words(handle)[HANDLE_DATA], room, 1)
        words(link)[0] = slot
    entry = new_entry(table)
    if not entry:
        return 0
    describe(entry, words(slot)[KEY], tag, words(slot)[DATA], size, 1)
    add_reference(words(slot)[KEY], is_counted)
    return words(slot)[KEY]


@jitable
def take_shadow(
    tape: int, table: int, loop: int, tag: int, size: int, is_counted: int, handle: int, lane: int
) -> int:
    """A slot's shadow in one lane. It is zero, since the adjoint of each allocation clears it."""
    run = words(loop_in(table, loop))[RUN]
    slot = words(run)[POOL]
    while words(slot)[KEY] != handle:
        slot = words(slot)[LINK]
    known = words(slot)[_SHADOWS]
    while known and words(known)[_LANE] != lane:
        known = words(known)[_OTHER]
    if known:
        shadow = words(known)[_HANDLE]
    else:
        new = zeros_from_tape(tape, _SHADOW_WORDS)
        shadow = give_to_tape(tape, _allocate(words(slot)[SIZE], ARRAY_ALIGNMENT)) if new else 0
        if not shadow:
            return 0
        _fill(words(shadow)[HANDLE_DATA], 0, words(slot)[SIZE])
        if not words(run)[FINAL]:  # or it is gone with the next rewind
            own = words(new)
            own[_OTHER], own[_LANE], own[_HANDLE] = words(slot)[_SHADOWS], lane, shadow
            words(slot)[_SHADOWS] = new
    add_reference(shadow, is_counted)
    return shadow
