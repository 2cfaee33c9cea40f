"""One run of a checkpointed loop: its snapshots and its replay. Compiled code.

Snapshots form a stack. What a replay takes from the tape is given back when it ends, so `finish`
forgets all of that. The first snapshot is never overwritten, and a later pullback starts from it.

If the number of steps is unknown, the first run spaces half of the snapshots evenly. Whenever they
run out, it drops every other one. A replay knows the number, and has the other half.
"""

# mypy: warn-return-any=False

from revertase.host.abi import GENERATORS
from revertase.runtime.checkpoints import journal
from revertase.runtime.checkpoints.blocks import (
    COMPARE,
    ENTRIES,
    ENTRY,
    IS_HANDLE,
    IS_UNSAVED,
    JOURNAL,
    KEY,
    LAST_LEAF,
    LAST_WEIGHT,
    LENGTH,
    LOAD,
    RUN,
    SAVE,
    SAVED,
    SIZE,
    TAG,
    from_tape,
    keep,
    loop_in,
    move,
    new_table,
    padded,
    room_left,
    transfer,
    zeros_from_tape,
)
from revertase.runtime.checkpoints.schedule import (
    NEVER,
    leaf_in,
    most_steps,
    next_leaf,
    next_snapshot,
    snapshots_in,
)
from revertase.runtime.generators import GENERATOR_BYTES
from revertase.runtime.intrinsics import jitable
from revertase.runtime.words import external, words
from revertase_passes.marks.checkpoints import TAG_BITS, Action, Order, Use

# A run. `_STEPS` counts those of the first run, and `_END` those that are still to be reversed.
_TABLE, _LOOP, _N, _FREE, _USES, _TAGS, _DRAWS, _OUTER_JOURNAL, POOL = range(9)
_STEPS, _END, _POSITION, _DUE, _BASE, _TOP, _LAST_LASTING, FINAL, _STASH = range(9, 18)
# How many steps to tape together, and how many just were. The heaviest, and where its tape began.
_LEAF, _TAPED, _WEIGHT, _MARK, _SNAPSHOTS = range(18, 23)
# Only if the user has not chosen: the bytes that the limit left, the most steps, and their spacing.
_BUDGET, _MOST_STEPS, _STRIDE, _RUN_WORDS = range(23, 27)
# A snapshot. Its image is right behind it, unless a replay has needed more room.
_BELOW, _ABOVE, _STEP, _IMAGE, _ROOM, _OWN_ROOM, _SNAPSHOT_WORDS = range(7)
# A slot of the pool, or a stashed block: an entry, and a link. A stashed one's contents follow.
LINK, PAYLOAD = ENTRY // 8, ENTRY // 8 + 2

_NONE, _INPUT, _OUTPUT, _STATE = map(int, (Use.NONE, Use.INPUT, Use.OUTPUT, Use.STATE))
_STOP, _ADVANCE, _REVERSE = map(int, Action)
_ORDERED_ACTION, _ORDERED_STEP, _ORDERED_END, _ORDERED_STEPS = map(int, Order)

_HEADER = 8 * (1 + journal.POSITION_WORDS)  # of an image
_GENERATORS = len(GENERATORS)
_numpys, _pythons, _numbas = map(external, GENERATORS)
_LEDGER, _ITEMS = 6, 7  # words of a tape; the last of an item's three is the bytes charged


_adopt = external("revertase_tape_adopt", 32)


@jitable
def open_table(tape: int, loops: int) -> int:
    table, answers = new_table(tape, loops), journal.current()
    if not table or (answers and _adopt(tape, words(answers)[journal.TAPE])):
        return 0
    words(table)[JOURNAL] = answers
    return table


@jitable
def is_faithful(table: int) -> int:
    answers = words(table)[JOURNAL]
    return int(not (words(table)[IS_UNSAVED] or (answers and words(answers)[journal.IS_WRONG])))


@jitable
def _has_lost_answers(run: int) -> bool:
    answers = words(words(run)[_TABLE])[JOURNAL]
    return bool(answers and words(answers)[journal.IS_LOST])


@jitable
def _use(run: int, entry: int) -> int:
    tag = words(entry)[TAG] & ((1 << TAG_BITS) - 1)
    return words(words(run)[_USES])[tag] if tag < words(run)[_TAGS] else _NONE


@jitable
def _image_size(run: int, has_state: bool) -> int:
    """An image is the journal's position, the table, the generators, and the state's blocks."""
    table, size = words(words(run)[_TABLE]), _HEADER
    for bit in range(_GENERATORS):
        size += padded(GENERATOR_BYTES) * (words(run)[_DRAWS] >> bit & 1)
    for entry in range(table[ENTRIES], table[ENTRIES] + table[LENGTH] * ENTRY, ENTRY):
        size += ENTRY + padded(words(entry)[SIZE]) * (has_state and _use(run, entry) == _STATE)
    return size


@jitable
def _exchange(run: int, image: int, action: int, has_state: bool) -> None:
    """Save to an image, or load from it. The generators are this thread's."""
    table = words(words(run)[_TABLE])
    if action == SAVE:
        words(image)[0] = table[LENGTH]
        move(image + _HEADER, table[ENTRIES], table[LENGTH] * ENTRY)
        if table[JOURNAL]:
            move(image + 8, table[JOURNAL], 8 * journal.POSITION_WORDS)
    else:
        table[LENGTH] = words(image)[0]
        move(table[ENTRIES], image + _HEADER, table[LENGTH] * ENTRY)
        journal.seek(table[JOURNAL], image + 8)
    copy = end = image + _HEADER + table[LENGTH] * ENTRY
    for bit in range(_GENERATORS):
        if words(run)[_DRAWS] >> bit & 1:
            state = _numpys() if bit == 0 else _pythons() if bit == 1 else _numbas()
            to, source = (copy, state) if action == SAVE else (state, copy)
            move(to, source, GENERATOR_BYTES)
            copy += padded(GENERATOR_BYTES)
    for entry in range(image + _HEADER, end, ENTRY):
        if has_state and _use(run, entry) == _STATE:
            transfer(entry, copy, action)
            copy += padded(words(entry)[SIZE])


@jitable
def _push(tape: int, run: int, step: int, end: int) -> int:
    fields, size = words(run), _image_size(run, True)
    top = fields[_TOP]
    snapshot = words(top)[_ABOVE] if top else 0
    is_growing = top and not (snapshot and words(snapshot)[_ROOM] >= size)
    if is_growing and fields[_BUDGET] and room_left() - size < fields[_BUDGET] // 4:
        fields[_DUE] = NEVER  # the steps need what is left
        return 0
    if not snapshot:
        snapshot = from_tape(tape, 8 * _SNAPSHOT_WORDS + size)
        if not snapshot:
            return 1
        new = words(snapshot)
        new[_BELOW], new[_ABOVE], new[_IMAGE] = top, 0, snapshot + 8 * _SNAPSHOT_WORDS
        new[_ROOM] = new[_OWN_ROOM] = size
        if top:
            words(top)[_ABOVE] = snapshot
        if not fields[FINAL]:
            fields[_BASE], fields[_LAST_LASTING] = fields[_BASE] or snapshot, snapshot
    elif words(snapshot)[_ROOM] < size:
        image = from_tape(tape, 2 * size)
        if not image:
            return 1
        words(snapshot)[_IMAGE], words(snapshot)[_ROOM] = image, 2 * size
    _exchange(run, words(snapshot)[_IMAGE], SAVE, True)
    words(snapshot)[_STEP], fields[_TOP] = step, snapshot
    fields[_FREE] -= 1
    fields[_DUE] = next_snapshot(step, end, fields[_FREE], fields[_LEAF])
    return 0


@jitable
def begin(
    tape: int, table: int, loop: int, n: int, free: int, uses: int, tags: int, generators: int
) -> int:
    run = zeros_from_tape(tape, _RUN_WORDS)
    if not run:
        return 0
    fields, first = words(run), words(table)[ENTRIES]
    n = min(n, 1 << 62) if n >= 0 else 1 << 62
    fields[_TABLE], fields[_LOOP], fields[_N] = table, loop_in(table, loop), n
    fields[_USES], fields[_TAGS], fields[_DRAWS] = uses, tags, generators
    fields[_LEAF], fields[_MOST_STEPS], words(fields[_LOOP])[RUN] = 1, NEVER, run
    for entry in range(first, first + words(table)[LENGTH] * ENTRY, ENTRY):
        use, block = _use(run, entry), words(entry)
        if use != _NONE and block[IS_HANDLE] and keep(tape, block[KEY]):
            return 0
        if use == _INPUT and (not block[SAVED] or transfer(entry, block[SAVED], COMPARE)):
            block[SAVED] = from_tape(tape, block[SIZE])
            if not block[SAVED]:
                return 0
            transfer(entry, block[SAVED], SAVE)
    if free < 0:
        fields[_BUDGET] = max(room_left(), 1)
        free = snapshots_in(fields[_BUDGET] // 2, _image_size(run, True), n)
        fields[_MOST_STEPS], fields[_STRIDE] = most_steps(free), n == 0
    fields[_FREE], fields[_SNAPSHOTS] = free, min(n, free) or free
    return run


@jitable
def _thin_out(run: int) -> None:
    """Drop every other snapshot. Its memory goes to the far end of the stack."""
    fields = words(run)
    kept, dropped, end = fields[_BASE], 0, fields[_TOP]
    while kept != end and words(kept)[_ABOVE] != end:
        odd = words(kept)[_ABOVE]
        even = words(kept)[_ABOVE] = words(odd)[_ABOVE]
        words(even)[_BELOW], words(odd)[_ABOVE], dropped, kept = kept, dropped, odd, even
    while dropped:
        last, snapshot, dropped = fields[_LAST_LASTING], dropped, words(dropped)[_ABOVE]
        words(last)[_ABOVE] = fields[_LAST_LASTING] = snapshot
        words(snapshot)[_BELOW], words(snapshot)[_ABOVE] = last, 0
        fields[_FREE] += 1
    fields[_STRIDE] *= 2


@jitable
def pass_step(tape: int, run: int) -> int:
    """Count a step, and take any snapshot that is due. What follows the loop is one more step."""
    fields = words(run)
    step = fields[_STEPS]
    if step == fields[_DUE]:
        if _push(tape, run, step, fields[_N] + 1):
            return 1
        if fields[_STRIDE]:
            if 2 * fields[_FREE] < fields[_SNAPSHOTS]:
                _thin_out(run)
            has_room = 2 * fields[_FREE] >= fields[_SNAPSHOTS] and fields[_STRIDE] < 1 << 60
            fields[_DUE] = step + fields[_STRIDE] if has_room else NEVER
    fields[_STEPS] += 1
    return int(step == fields[_MOST_STEPS] or _has_lost_answers(run))


@jitable
def _stash(tape: int, run: int, entry: int) -> int:
    stashed = from_tape(tape, 8 * PAYLOAD + words(entry)[SIZE])
    if not stashed:
        return 1
    move(stashed, entry, ENTRY)
    transfer(entry, stashed + 8 * PAYLOAD, SAVE)
    words(stashed)[LINK], words(run)[_STASH] = words(run)[_STASH], stashed
    return 0


@jitable
def _stash_watched(tape: int, run: int, answers: int) -> int:
    """The journal would leave a block as its last callback did, without the writes since then."""
    journal.note_unused_changes(answers)
    entry = words(answers)[journal.WATCHED]
    while entry:
        if words(entry)[journal.HAS_CHANGES] and _stash(tape, run, entry):
            return 1
        entry = words(entry)[journal.NEXT]
    return int(_has_lost_answers(run))


@jitable
def _put_back(entry: int, copy: int) -> None:
    """Restore a block, but only if it has changed: otherwise it may be read-only."""
    if transfer(entry, copy, COMPARE):
        transfer(entry, copy, LOAD)


@jitable
def _start_replay(tape: int, run: int) -> int:
    """Stash all that a replay may change, and only then bring back the inputs."""
    fields = words(run)
    fields[FINAL] = 0 if _has_lost_answers(run) else from_tape(tape, _image_size(run, False))
    if not fields[FINAL]:
        return 1
    answers, fields[_OUTER_JOURNAL] = words(fields[_TABLE])[JOURNAL], journal.current()
    journal.make_current(answers)
    if answers:
        words(answers)[journal.IS_REPLAYING] += 1
    _exchange(run, fields[FINAL], SAVE, False)
    if answers and _stash_watched(tape, run, answers):
        return 1
    image = words(fields[_BASE])[_IMAGE]
    entries = range(image + _HEADER, image + _HEADER + words(image)[0] * ENTRY, ENTRY)
    for entry in entries:
        use = _use(run, entry)
        has_changed = use == _INPUT and transfer(entry, words(entry)[SAVED], COMPARE)
        if (has_changed or use in (_OUTPUT, _STATE)) and _stash(tape, run, entry):
            return 1
    slot = fields[POOL]
    while slot:
        if _stash(tape, run, slot):
            return 1
        slot = words(slot)[LINK]
    journal.seek(answers, image + 8)
    for entry in entries:
        if _use(run, entry) == _INPUT:
            _put_back(entry, words(entry)[SAVED])
    loop = words(fields[_LOOP])
    loop[RUN], fields[_END], fields[_POSITION], fields[_LEAF] = run, fields[_STEPS], NEVER, 1
    if fields[_BUDGET] and loop[LAST_LEAF]:
        fields[_LEAF], fields[_WEIGHT] = loop[LAST_LEAF], loop[LAST_WEIGHT]
        _fit_leaf(run, 0)
    return 0


@jitable
def _pop_from(run: int, step: int) -> None:
    fields = words(run)
    while words(fields[_TOP])[_STEP] >= step:
        fields[_TOP] = words(fields[_TOP])[_BELOW]
        fields[_FREE] += 1


@jitable
def finish(run: int) -> int:
    fields = words(run)
    if not fields[FINAL]:
        return 0
    _exchange(run, fields[FINAL], LOAD, False)
    stashed, answers = fields[_STASH], words(fields[_TABLE])[JOURNAL]
    while stashed:
        _put_back(stashed, stashed + 8 * PAYLOAD)
        stashed = words(stashed)[LINK]
    journal.make_current(fields[_OUTER_JOURNAL])
    if answers:
        words(answers)[journal.IS_REPLAYING] -= 1
    fields[FINAL] = fields[_STASH] = 0
    _pop_from(run, 1)
    snapshot = fields[_LAST_LASTING]
    words(snapshot)[_ABOVE] = 0
    while snapshot:
        own = words(snapshot)
        own[_IMAGE], own[_ROOM] = snapshot + 8 * _SNAPSHOT_WORDS, own[_OWN_ROOM]
        snapshot = own[_BELOW]
    return 0


@jitable
def next_step(tape: int, run: int, order: int) -> int:
    fields = words(run)
    if not fields[FINAL] and _start_replay(tape, run):
        return 1
    end, step = fields[_END], fields[_POSITION]
    if end == 0:
        words(order)[_ORDERED_ACTION] = _STOP
        return finish(run)
    if step == NEVER:
        _pop_from(run, end)
        step = words(fields[_TOP])[_STEP]
        _exchange(run, words(fields[_TOP])[_IMAGE], LOAD, True)
        fields[_DUE] = next_snapshot(step, end, fields[_FREE], fields[_LEAF])
    elif step == fields[_DUE] and step < end - fields[_LEAF] and _push(tape, run, step, end):
        return 1
    is_reversed = step >= end - fields[_LEAF]
    fields[_TAPED], fields[_MARK] = end - step, words(tape)[_ITEMS]
    stop = end if is_reversed else end - fields[_LEAF]
    if not is_reversed and step < fields[_DUE] < stop:
        stop = fields[_DUE]
    fields[_END], fields[_POSITION] = (step, NEVER) if is_reversed else (end, stop)
    words(order)[_ORDERED_ACTION] = _REVERSE if is_reversed else _ADVANCE
    words(order)[_ORDERED_STEP], words(order)[_ORDERED_END] = step, stop
    words(order)[_ORDERED_STEPS] = fields[_STEPS]
    return 0


@jitable
def _fit_leaf(run: int, charged: int) -> None:
    """`charged` is what the present leaf's tape takes."""
    fields, size = words(run), _image_size(run, True)
    if fields[_BUDGET]:
        room = min(fields[_BUDGET] // 4, (room_left() + charged) // 2)
        fields[_LEAF] = leaf_in(room, fields[_LEAF], fields[_WEIGHT], size)
    else:
        fields[_LEAF] = next_leaf(fields[_LEAF], fields[_WEIGHT], size, fields[_SNAPSHOTS])


@jitable
def weigh(tape: int, run: int) -> int:
    fields, charged = words(run), 0
    for item in range(fields[_MARK], words(tape)[_ITEMS]):
        charged += words(words(tape)[_LEDGER])[3 * item + 2]
    fields[_WEIGHT] = max(fields[_WEIGHT], charged // fields[_TAPED])
    if fields[_BUDGET]:  # it grows only from what has been tried
        fields[_LEAF] = max(fields[_TAPED], fields[_LEAF] // 2)
    loop = words(fields[_LOOP])
    _fit_leaf(run, charged)
    loop[LAST_LEAF], loop[LAST_WEIGHT] = fields[_LEAF] // 2, fields[_WEIGHT]
    return 0
