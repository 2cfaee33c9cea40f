"""The journal of answers: see `marks.restarts`. Compiled code.

It lies on a tape of its own, so that it outlasts a tape that runs out. Answers form a stream of
bytes, in chunks. A *position* is the number of calls so far, and the place of the next answer.

A callback may also write the caller's memory unasked. Each such *change* is kept with the contents
before and after it, so that moving the position moves that memory too.
"""

# mypy: warn-return-any=False

from revertase.runtime.checkpoints.blocks import (
    COMPARE,
    DATA,
    ENTRY,
    KEY,
    LOAD,
    REFERENCES,
    SAVE,
    SAVED,
    SIZE,
    TAG,
    describe_strided,
    from_tape,
    keep,
    move,
    padded,
    room_left,
    transfer,
    zeros_from_tape,
)
from revertase.runtime.intrinsics import jitable
from revertase.runtime.words import external, words

# A journal starts with its position.
_CALLS, _CHUNK, _CURSOR, POSITION_WORDS = range(4)
TAPE, _OUTER, _LENGTH, _FIRST_CHUNK, _ROOM, _GIVEN, _IS_KNOWN, _SLOT = range(3, 11)
# Whether it is kept for replays, and for a new start. Whether one of those is under way.
_IS_REPLAYED, _IS_WAITING, IS_REPLAYING = range(11, 14)
# Whether it has run out of memory; has missed a call; or does not fit what has happened.
IS_LOST, _IS_SPENT, IS_WRONG = range(14, 17)
_PRINTS, _PRINTED, _WATCHED, _FIRST_CHANGE, _APPLIED, _CHECKED = range(17, 23)
_MARK, _COUNTS, _SLOTS = 23, 27, 32  # of the tape; and of calls, in a slot for each few keys
_JOURNAL_WORDS = _COUNTS + _SLOTS

# An entry for a block that is given or watched is linked by its key. One that is watched has more.
_NEXT, _IS_WRITTEN, _EAGER_SLOTS, _IS_CURRENT, _NOTE_WORDS = KEY, TAG, REFERENCES, 8, 10
_EARLIER, _LATER, _CALL, _ENTRY, _CHANGE_WORDS = range(5)

_CHUNK_BYTES = 1 << 14
_LEAST_FOR_A_RESTART, _MOST_FOR_A_RESTART = (
    1 << 20,
    1 << 28,
)  # bytes, since most calls never start again
_SMALL = 1024  # bytes of a block that is watched at every call

current = external("revertase_restart_journal")
make_current = external("revertase_restart_set_journal", 32)
_open_tape, _close_tape = external("revertase_tape_open"), external("revertase_tape_close")
_rewind = external("revertase_tape_rewind")
_allocate, _free = external("PyMem_RawMalloc"), external("PyMem_RawFree")
_MARKED = (0, 1, 7, 3)  # the words of a tape that make up a mark
_OVERDRAWS = 20


@jitable
def open_journal(is_replayed: int) -> int:
    outer = journal = current()
    if not (outer and words(outer)[_IS_WAITING]):
        tape = _open_tape()
        if not tape:
            return 0
        words(tape)[_OVERDRAWS] = 1
        journal = zeros_from_tape(tape, _JOURNAL_WORDS)
        if not journal:
            _close_tape(tape)
            return 0
        words(journal)[TAPE], words(journal)[_OUTER] = tape, outer
        for index in range(len(_MARKED)):
            words(journal)[_MARK + index] = words(tape)[_MARKED[index]]
    fields = words(journal)
    fields[_IS_REPLAYED], fields[_IS_WAITING], fields[_IS_SPENT] = is_replayed, 0, 0
    fields[_PRINTS] = fields[IS_REPLAYING] = 0
    fields[_WATCHED] *= fields[_LENGTH] > 0
    share = min(max(room_left() // 2, _LEAST_FOR_A_RESTART), _MOST_FOR_A_RESTART)
    fields[_ROOM] = room_left() if is_replayed else share
    words(fields[TAPE])[_OVERDRAWS] = not is_replayed  # or it might be first to meet the limit
    make_current(journal)
    return journal


@jitable
def close(journal: int, is_wanted: int) -> int:
    fields = words(journal)
    if is_wanted or fields[_IS_REPLAYED]:
        _check_for_missed_changes(journal)
    if is_wanted and not (fields[IS_LOST] or fields[_IS_SPENT] or fields[IS_WRONG]):
        fields[_CALLS] = fields[_CHUNK] = fields[_CURSOR] = 0
        _move_memory(journal)
        fields[_IS_WAITING] = 1
        make_current(journal)
        return 1
    make_current(fields[_OUTER])
    _close_tape(fields[TAPE])
    return 0


@jitable
def _take(journal: int, size: int) -> int:
    """A block of its tape, or null, and then it is lost."""
    fields = words(journal)
    fields[_ROOM] -= size
    block = from_tape(fields[TAPE], size) if fields[_ROOM] >= 0 and not fields[IS_LOST] else 0
    fields[IS_LOST] |= not block
    return block


@jitable
def watch(
    journal: int, is_written: int, handle: int, data: int, size: int, count: int, pairs: int
) -> int:
    """A journal that has been taken up goes on with the blocks that it had."""
    entry = 0 if words(journal)[_LENGTH] else _take(journal, 8 * (_NOTE_WORDS + 2 + 2 * count))
    if entry:
        describe_strided(entry, entry + 8 * _NOTE_WORDS, data, size, count, pairs)
        own, fields = words(entry), words(journal)
        own[_IS_WRITTEN], own[_EAGER_SLOTS], own[_IS_CURRENT] = is_written, 0, 0
        own[_NEXT], fields[_WATCHED] = fields[_WATCHED], entry
        keep_handle(journal, handle)
    return 0


@jitable
def pause() -> int:
    journal = current()
    if journal:
        words(journal)[_IS_SPENT] = 1
        make_current(0)
    return journal


@jitable
def resume(journal: int) -> int:
    if journal:
        entry = words(journal)[_WATCHED]
        while entry:
            words(entry)[_IS_CURRENT], entry = 0, words(entry)[_NEXT]
        make_current(journal)
    return 0


@jitable
def is_new() -> int:
    journal = current()
    if not journal:
        return 1
    fields = words(journal)
    fields[_PRINTS] += 1
    if fields[_PRINTS] <= fields[_PRINTED]:
        return 0
    fields[_PRINTED] += 1
    return 1


@jitable
def _advance(journal: int, size: int) -> int:
    """The next bytes of the stream, or null. A chunk starts with the next one, and its own end."""
    fields = words(journal)
    size = (size + 7) & -8
    if not fields[_CHUNK] or fields[_CURSOR] + size > words(fields[_CHUNK])[1]:
        link = fields[_CHUNK] or journal + 8 * _FIRST_CHUNK
        if not fields[_IS_KNOWN]:
            room = 16 + max(size, min(_CHUNK_BYTES, 256 + 16 * fields[_CALLS]))
            chunk = _take(journal, room)
            if not chunk:
                return 0
            words(link)[0], words(chunk)[0], words(chunk)[1] = chunk, 0, chunk + room
        fields[_CHUNK] = words(link)[0]
        fields[_CURSOR] = fields[_CHUNK] + 16
    fields[_CURSOR] += size
    return fields[_CURSOR] - size


@jitable
def _exchange_word(journal: int, word: int) -> int:
    place = _advance(journal, 8)
    if place and not words(journal)[_IS_KNOWN]:
        words(place)[0] = word
    return words(place)[0] if place else word


@jitable
def ask(key: int) -> int:
    journal = current()
    if not journal or words(journal)[IS_LOST] or words(journal)[IS_WRONG]:
        return 0
    fields = words(journal)
    fields[_IS_KNOWN] = fields[_CALLS] < fields[_LENGTH]
    if (fields[IS_REPLAYING] and not fields[_IS_KNOWN]) or _exchange_word(journal, key) != key:
        fields[IS_WRONG] = 1
        return 0
    fields[_GIVEN], fields[_SLOT] = 0, key % _SLOTS
    make_current(0)
    return journal


@jitable
def give(journal: int, entry: int, data: int, size: int, count: int, pairs: int) -> int:
    if journal:
        fields, own = words(journal), words(entry)
        fields[IS_WRONG] |= size < 0
        describe_strided(entry, entry + ENTRY, data, max(size, 0), count, pairs)
        own[_NEXT], fields[_GIVEN] = fields[_GIVEN], entry
        if not fields[_IS_KNOWN]:
            own[SAVED] = _allocate(own[SIZE])
            if own[SAVED]:
                transfer(entry, own[SAVED], SAVE)
    return 0


@jitable
def _is_due(journal: int, entry: int) -> bool:
    """Whether to see if this call changes a watched block. To look always would be quadratic."""
    fields, own = words(journal), words(entry)
    given = fields[_GIVEN]
    while given:
        if words(given)[DATA] == own[DATA] and words(given)[SIZE] == own[SIZE]:
            return False
        given = words(given)[_NEXT]
    count = fields[_COUNTS + fields[_SLOT]]
    is_sampled = count <= 2 or (fields[_IS_REPLAYED] and (count <= 16 or not count & (count - 1)))
    return bool(is_sampled or own[SIZE] <= _SMALL or own[_EAGER_SLOTS] >> fields[_SLOT] & 1)


@jitable
def knows(journal: int) -> int:
    if not journal or words(journal)[_IS_KNOWN]:
        return int(journal != 0)
    fields = words(journal)
    fields[_COUNTS + fields[_SLOT]] += 1
    entry = fields[_WATCHED]
    while entry:
        own = words(entry)
        if _is_due(journal, entry):
            own[SAVED] = own[SAVED] or _take(journal, own[SIZE])
            if own[_IS_CURRENT]:
                fields[IS_WRONG] |= transfer(entry, own[SAVED], COMPARE)
            elif own[SAVED]:
                transfer(entry, own[SAVED], SAVE)
                own[_IS_CURRENT] = not own[_IS_WRITTEN]
        entry = own[_NEXT]
    return 0


@jitable
def keep_handle(journal: int, handle: int) -> int:
    if journal and handle and not words(journal)[IS_LOST]:
        words(journal)[_ROOM] -= words(handle)[4]  # its size
        words(journal)[IS_LOST] |= words(journal)[_ROOM] < 0 or keep(words(journal)[TAPE], handle)
    return 0


@jitable
def answer(journal: int, result: int, size: int) -> int:
    if not journal:
        return 0
    fields = words(journal)
    is_known, entry, place = fields[_IS_KNOWN], fields[_GIVEN], _advance(journal, size)
    if place:
        move(result if is_known else place, place if is_known else result, size)
    while entry:
        before = words(entry)[SAVED]
        has_changed = not is_known and (not before or transfer(entry, before, COMPARE))
        changed = _exchange_word(journal, words(entry)[SIZE] * has_changed)
        place = _advance(journal, changed) if changed else 0
        if changed and changed != words(entry)[SIZE]:
            fields[IS_WRONG] = 1
        elif place:
            transfer(entry, place, LOAD if is_known else SAVE)
        _free(before)
        entry = words(entry)[_NEXT]
    if not is_known:
        _note_changes(journal)
        fields[_LENGTH] += 1
    fields[_CALLS] += 1
    if fields[IS_LOST]:  # so that it takes no room from the tape
        fields[_WATCHED] = fields[_FIRST_CHANGE] = fields[_APPLIED] = 0
        _rewind(fields[TAPE], journal + 8 * _MARK)
    elif fields[_FIRST_CHANGE]:
        _move_memory(journal)
    make_current(journal)
    return 0


@jitable
def _note_changes(journal: int) -> None:
    fields = words(journal)
    entry = fields[_WATCHED]
    while entry and not fields[IS_LOST]:
        own = words(entry)
        if _is_due(journal, entry) and transfer(entry, own[SAVED], COMPARE):
            change = _take(journal, 8 * _CHANGE_WORDS + 2 * padded(own[SIZE]))
            if change:
                new, last, before = words(change), fields[_APPLIED], change + 8 * _CHANGE_WORDS
                move(before, own[SAVED], own[SIZE])
                transfer(entry, own[SAVED], SAVE)
                move(before + padded(own[SIZE]), own[SAVED], own[SIZE])
                new[_EARLIER], new[_LATER], new[_CALL], new[_ENTRY] = last, 0, fields[_CALLS], entry
                words(last or journal)[_LATER if last else _FIRST_CHANGE] = change
                fields[_APPLIED] = change
                own[_EAGER_SLOTS] |= 1 << fields[_SLOT]
        entry = own[_NEXT]


@jitable
def _check_for_missed_changes(journal: int) -> None:
    """Once for each length, at the end of the stream, before anything is put back."""
    fields = words(journal)
    if fields[_CHECKED] < fields[_CALLS] == fields[_LENGTH] and not fields[IS_LOST]:
        fields[_CHECKED], entry = fields[_LENGTH], fields[_WATCHED]
        while entry:
            if words(entry)[_IS_CURRENT]:
                fields[IS_WRONG] |= transfer(entry, words(entry)[SAVED], COMPARE)
            entry = words(entry)[_NEXT]


@jitable
def _move_memory(journal: int) -> None:
    """Undo the changes that come after the position, and make again those before it."""
    fields = words(journal)
    while True:
        last = fields[_APPLIED]
        following = words(last)[_LATER] if last else fields[_FIRST_CHANGE]
        if last and words(last)[_CALL] >= fields[_CALLS]:
            transfer(words(last)[_ENTRY], last + 8 * _CHANGE_WORDS, LOAD)
            fields[_APPLIED] = words(last)[_EARLIER]
        elif following and words(following)[_CALL] < fields[_CALLS]:
            entry = words(following)[_ENTRY]
            transfer(entry, following + 8 * _CHANGE_WORDS + padded(words(entry)[SIZE]), LOAD)
            fields[_APPLIED] = following
        else:
            return


@jitable
def seek(journal: int, position: int) -> None:
    """Go to the position that has been copied there."""
    if journal:
        _check_for_missed_changes(journal)
        move(journal, position, 8 * POSITION_WORDS)
        _move_memory(journal)
