"""Numba's ABI on a 64-bit target: its calling convention, and how its values lie in memory.

A function is `i32 f(ptr result, ptr exception, arguments...)`. A value is passed as its fields, in
the order that they have in memory.
"""

WORD = 8
FIRST_PARAMETER = 2  # after the result and the exception

# Statuses, beside 0 for a value.
RAISED, PYTHON_ERROR, RETURNED_NONE = 1, -1, -2
# Ours, which Numba takes for `RAISED`: see `target.exceptions`.
UNCATCHABLE, RAISED_AFTER_WRITING = 2, 3
SUCCESS = (0, RETURNED_NONE)

# An array is (handle, parent, nitems, itemsize, data, shape..., strides...): indices, then offsets.
ARRAY_PARENT_FIELD, ARRAY_COUNT_FIELD, ARRAY_DATA_FIELD, ARRAY_SHAPE_FIELD = 1, 2, 4, 5
ARRAY_PARENT = ARRAY_PARENT_FIELD * WORD
ARRAY_DATA = ARRAY_DATA_FIELD * WORD
ARRAY_SHAPE = ARRAY_SHAPE_FIELD * WORD
ARRAY_ALIGNMENT = 32  # of the data that Numba allocates

# A string is (data, length, kind, is_ascii, hash, handle, parent); two of those share a word.
STRING_HANDLE_FIELD = 5
STRING_HANDLE, STRING_PARENT = 4 * WORD, 5 * WORD

# A handle is the NRT's `MemInfo`.
HANDLE_DESTRUCTOR, HANDLE_DATA = 2 * WORD, 3 * WORD

CONTAINER_WORDS = 2  # the most that a container's value has
REFLECTED_PARENT_FIELD = 1  # the Python object of a reflected list or set
LIST_HEADER = 17  # a reflected list's length, room and dirty flag
LIST_STRUCTURE_SIZE = 7 * WORD  # a typed list's, in C
# Offsets in Numba's C structures, which `runtime/containers/runtime.ll` spells out.
LIST_METHODS, LIST_ITEMS = 32, 48
DICT_SLOTS, DICT_LEFT, DICT_ENTRIES, DICT_KEY_SIZE, DICT_VALUE_SIZE = 0, 8, 16, 24, 32
DICT_ENTRY_OFFSET, DICT_INDEX = 48, 96

# The functions that give the calling thread's random generators.
GENERATORS = tuple(f"numba_get_{name}_random_state" for name in ("np", "py", "internal"))
