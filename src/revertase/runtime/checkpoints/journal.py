"""The journal of answers: see `marks.restarts`. Compiled code.

It lies on a tape of its own, so that it outlasts a tape that runs out. Answers form a stream of
bytes, in chunks. A *position* is the number of calls so far, and the place of the next answer.

A callback may also write the caller's memory unasked. Each such *change* is kept with the contents
before and after it, so that moving the position moves that memory too. Any call may make one,
and the next may take it back, so every call is watched. Where reads are announced, a block is only
*owed* a comparison, and a change that is found later is put down to the latest call.
"""

# mypy: warn-return-any=False

from revertase.runtime.checkpoints.blocks import (
    AXES,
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
    compare,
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
from revertase_passes.marks.restarts import Deferred, LateUse

# A journal starts with its position.
_CALLS, _CHUNK, _CURSOR, POSITION_WORDS = range(4)
TAPE, _OUTER, _LENGTH, _FIRST_CHUNK, _ROOM, _GIVEN, _IS_KNOWN = range(3, 10)
# Whether it is kept for replays, and for a new start. Whether one of those is under way.
_IS_REPLAYED, _IS_WAITING, IS_REPLAYING = range(10, 13)
# Whether it has run out of memory; has missed a call; or does not fit what has happened.
IS_LOST, _IS_SPENT, IS_WRONG = range(13, 16)
_PRINTS, _PRINTED, WATCHED, _FIRST_CHANGE, _APPLIED, _CHECKED = range(16, 22)
# The bytes that it may still watch, what the limit left when that was raised, and its tape's mark.
_CREDIT, _LAST_LEFT, _MARK, _DEFERRED, _JOURNAL_WORDS = 22, 23, 24, 28, 29

# An entry for a block that is given or watched is linked by its key. One that is watched has more.
NEXT, _LATE_USE, _IS_DUE, _IS_CURRENT, HAS_CHANGES = KEY, TAG, REFERENCES, 8, 9
# The least `Deferred` that includes it, and how many bytes may be read before all are compared.
_GROUP, _OWED, _NOTE_WORDS = range(10, 13)
_UNUSED, _READ, _WRITTEN = map(int, LateUse)
_ARGUMENTS, _ALL = int(Deferred.ARGUMENTS), int(Deferred.ALL)
_EARLIER, _LATER, _CALL, _ENTRY, _CHANGE_WORDS = range(5)

_CHUNK_BYTES = 1 << 14
_LEAST_FOR_A_RESTART, _MOST_FOR_A_RESTART = (
    1 << 20,
    1 << 28,
)  # bytes, since most calls never start again
# Bytes that a first try may watch: at the start, for each block and call, and for each of its tape.
_FIRST_CREDIT, _CREDIT_PER_CALL, _CREDIT_PER_BYTE = 1 << 20, 1024, 4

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
    fields[_PRINTS] = fields[IS_REPLAYING] = fields[_DEFERRED] = 0
    fields[WATCHED] *= fields[_LENGTH] > 0
    share = min(max(room_left() // 2, _LEAST_FOR_A_RESTART), _MOST_FOR_A_RESTART)
    fields[_ROOM] = room_left() if is_replayed else share
    words(fields[TAPE])[_OVERDRAWS] = not is_replayed  # or it might be first to meet the limit
    fields[_CREDIT], fields[_LAST_LEFT] = _FIRST_CREDIT, room_left()
    make_current(journal)
    return journal


@jitable
def close(journal: int, is_wanted: int) -> int:
    fields = words(journal)
    if is_wanted:
        _note_changes(journal, fields[_CALLS] - 1, _OWED)
        note_unused_changes(journal)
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
    journal: int, late_use: int, handle: int, data: int, size: int, count: int, pairs: int
) -> int:
    """A journal that has been taken up goes on with the blocks that it had."""
    entry = 0 if words(journal)[_LENGTH] else _take(journal, 8 * (_NOTE_WORDS + 2 + 2 * count))
    if entry:
        describe_strided(entry, entry + 8 * _NOTE_WORDS, data, size, count, pairs)
        own, fields = words(entry), words(journal)
        own[_LATE_USE], own[_IS_CURRENT], own[HAS_CHANGES] = late_use, 0, 0
        own[_GROUP], own[_OWED] = _ARGUMENTS if handle else _ALL, 0
        fields[_CREDIT] += _CREDIT_PER_BYTE * own[SIZE]
        own[NEXT], fields[WATCHED] = fields[WATCHED], entry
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
        entry = words(journal)[WATCHED]
        while entry:
            words(entry)[_IS_CURRENT], entry = 0, words(entry)[NEXT]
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
    fields[_GIVEN] = 0
    make_current(0)
    return journal


@jitable
def give(journal: int, entry: int, data: int, size: int, count: int, pairs: int) -> int:
    if journal:
        fields, own = words(journal), words(entry)
        fields[IS_WRONG] |= size < 0
        describe_strided(entry, entry + ENTRY, data, max(size, 0), count, pairs)
        own[NEXT], fields[_GIVEN] = fields[_GIVEN], entry
        if not fields[_IS_KNOWN]:
            own[SAVED] = _allocate(own[SIZE])
            if own[SAVED]:
                transfer(entry, own[SAVED], SAVE)
    return 0


@jitable
def _is_given(journal: int, entry: int) -> bool:
    own, given = words(entry), words(journal)[_GIVEN]
    while given:
        other = words(given)
        if other[DATA] == own[DATA] and other[SIZE] == own[SIZE] and not (other[AXES] | own[AXES]):
            return True
        given = other[NEXT]
    return False


@jitable
def _pay_to_watch(journal: int, size: int) -> None:
    """A call that fits must stay fast, so a first try would rather lose its new start."""
    fields = words(journal)
    fields[_CREDIT] -= max(size - _CREDIT_PER_CALL, 0)
    if fields[_CREDIT] < 0 and not fields[_IS_REPLAYED]:
        left = room_left()
        fields[_CREDIT] += _CREDIT_PER_BYTE * max(fields[_LAST_LEFT] - left, 0)
        fields[_LAST_LEFT] = left
        fields[IS_LOST] |= fields[_CREDIT] < 0


@jitable
def knows(journal: int) -> int:
    if not journal or words(journal)[_IS_KNOWN]:
        return int(journal != 0)
    fields = words(journal)
    entry = fields[WATCHED]
    while entry:
        own, is_given = words(entry), _is_given(journal, entry)
        waits = own[_LATE_USE] == _READ and own[_GROUP] <= fields[_DEFERRED] and not own[AXES]
        own[_IS_DUE] = own[_LATE_USE] != _UNUSED and not (is_given or waits)
        own[_OWED] = own[SIZE] * waits
        _pay_to_watch(journal, own[SIZE] * own[_IS_DUE])
        if not (own[_IS_CURRENT] or is_given or fields[IS_LOST]):
            own[SAVED] = own[SAVED] or _take(journal, own[SIZE])
            if own[SAVED]:
                transfer(entry, own[SAVED], SAVE)
        own[_IS_CURRENT] = own[_LATE_USE] != _WRITTEN and not is_given
        entry = own[NEXT]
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
        entry = words(entry)[NEXT]
    if not is_known:
        if _note_changes(journal, fields[_CALLS], _IS_DUE):  # blocks may overlap
            _note_changes(journal, fields[_CALLS], _OWED)
        fields[_LENGTH] += 1
    fields[_CALLS] += 1
    if fields[IS_LOST]:  # so that it takes no room from the tape
        fields[WATCHED] = fields[_FIRST_CHANGE] = fields[_APPLIED] = 0
        _rewind(fields[TAPE], journal + 8 * _MARK)
    elif fields[_FIRST_CHANGE]:
        _move_memory(journal)
    make_current(journal)
    return 0


@jitable
def defer(which: int) -> int:
    journal = current()
    if journal:
        words(journal)[_DEFERRED] = which
        if not which:
            _note_changes(journal, words(journal)[_CALLS] - 1, _OWED)
    return 0


@jitable
def read(start: int, size: int) -> int:
    journal = current()
    entry = words(journal)[WATCHED] if journal else 0
    while entry and not words(journal)[IS_LOST]:
        own = words(entry)
        low = max(start, own[DATA])
        count = min(start + max(size, 1), own[DATA] + own[SIZE]) - low
        if own[_OWED] and (count > 0 or not start):
            is_part = size >= 0 and count < own[_OWED]
            if is_part and not compare(low, own[SAVED] + low - own[DATA], max(count, 0)):
                own[_OWED] -= count
            elif transfer(entry, own[SAVED], COMPARE):
                _note_changes(journal, words(journal)[_CALLS] - 1, _OWED)
            else:
                own[_OWED] = 0
        entry = own[NEXT]
    return 0


@jitable
def _note_changes(journal: int, call: int, flag: int) -> bool:
    """In the blocks that have this flag: `_IS_CURRENT` is for the unused. Says if any were."""
    fields = words(journal)
    entry, applied = fields[WATCHED], fields[_APPLIED]
    while entry and not fields[IS_LOST]:
        own = words(entry)
        is_due = own[flag] and (flag != _IS_CURRENT or own[_LATE_USE] == _UNUSED)
        own[_OWED] *= flag != _OWED
        if is_due and transfer(entry, own[SAVED], COMPARE):
            change = _take(journal, 8 * _CHANGE_WORDS + 2 * padded(own[SIZE]))
            if change:
                new, last, before = words(change), fields[_APPLIED], change + 8 * _CHANGE_WORDS
                move(before, own[SAVED], own[SIZE])
                transfer(entry, own[SAVED], SAVE)
                move(before + padded(own[SIZE]), own[SAVED], own[SIZE])
                new[_EARLIER], new[_LATER], new[_CALL], new[_ENTRY] = last, 0, call, entry
                words(last or journal)[_LATER if last else _FIRST_CHANGE] = change
                fields[_APPLIED], own[HAS_CHANGES] = change, 1
        entry = own[NEXT]
    return fields[_APPLIED] != applied


@jitable
def note_unused_changes(journal: int) -> None:
    """Put down to the last call what has changed in blocks that are not used after the first."""
    fields = words(journal)
    if fields[_CHECKED] < fields[_CALLS] == fields[_LENGTH]:
        fields[_CHECKED] = fields[_LENGTH]
        _note_changes(journal, fields[_LENGTH] - 1, _IS_CURRENT)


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
        move(journal, position, 8 * POSITION_WORDS)
        _move_memory(journal)
