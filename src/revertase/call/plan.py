"""A plan: the facts, versions and slow path of one call, for one signature.

Python and compiled callers share it.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import nrt

from revertase.arguments.arrangement import Arrangement
from revertase.arguments.binding import Call, bind, check_size
from revertase.arguments.overlap import Groups, Operand
from revertase.call.early_reads import check_early_reads
from revertase.call.restarts import Restarts
from revertase.call.slow_path import Callbacks, never_plain, settle
from revertase.compile.cache.dependencies import Dependencies
from revertase.compile.cache.entries import Stored, entry_for, fetch
from revertase.compile.cache.freshness import remember
from revertase.compile.versions import Version, compile_version
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.host.abi import ARRAY_DATA_FIELD, ARRAY_PARENT_FIELD, ARRAY_SHAPE_FIELD, WORD
from revertase.host.aliases import NumbaType
from revertase.host.invalidation import Change, clear_on
from revertase.host.kernels import is_cached
from revertase.host.patches import compiling
from revertase.host.progress import showing
from revertase.host.raw_memory import array_words, view_at
from revertase.host.stack import with_room
from revertase.host.structure import as_array, numpy_dtype
from revertase.memory import Array
from revertase.modes import Mode
from revertase.request.facts import Facts, gather_facts
from revertase.target.extraction import extract
from revertase.target.frozen import check_frozen, watch
from revertase.target.probing import probing
from revertase_passes.request import HeavyLines

# The start of a frame, in machine words: the derivative's two addresses, and then for each array
# a slot for its primal and one per lane for its shadows. A slot is Numba's array structure.
# Slots for the containers follow, in the same order.
FUNCTION_WORDS = 2

_plans: dict[tuple[Any, ...], Plan] = {}
clear_on(Change.RULE, _plans.clear)
_in_progress: set[tuple[Call, tuple[Any, ...]]] = set()


@with_room
def facts_for(call: Call, value_types: Sequence[NumbaType]) -> Facts:
    binding = bind(call, value_types)
    check_size(binding)
    with global_compiler_lock:
        remember(Dependencies(call.kernel, binding.signature))
    with global_compiler_lock, probing(call.is_probe):
        program = extract(call.kernel, binding.signature)
    check_frozen(program)
    facts = gather_facts(binding, program)
    check_early_reads(facts)
    return facts


class Session:
    """Owns the working arrays of a call that took the slow path. Compiled code calls it."""

    def __init__(self, arrangement: Arrangement) -> None:
        self.load, self.store = arrangement.load, arrangement.store
        self.verify = arrangement.verify
        self.meminfos: list[Any] = []


class Plan(Stored):
    # By `id`. Compiled code holds their addresses and is never freed, so neither are they.
    by_token: ClassVar[dict[int, Plan]] = {}

    def __init__(self, facts: Facts, separate: Version) -> None:
        self.facts = facts
        self.call = call = facts.binding.call
        self.separate = separate  # for arguments that do not overlap
        self._versions: dict[tuple[Groups, HeavyLines], Version] = {((), ()): self.separate}
        self._restarts = Restarts(call, self._version)
        self.containers = never_plain(facts, separate.usage)  # each call goes to `prepare`
        self.callbacks = Callbacks.of(facts, separate.derivative)
        self.array_types = [as_array(leaf.part.type) for leaf in self.facts.arrays]
        self._dtypes = [numpy_dtype(numba_type.dtype) for numba_type in self.array_types]
        self._slots: list[list[slice]] = []  # by place: the primal's, then each lane's
        self._words = FUNCTION_WORDS
        for numba_type in self.array_types:
            size = ARRAY_SHAPE_FIELD + 2 * numba_type.ndim
            starts = range(self._words, self._words + (1 + call.width) * size, size)
            self._slots.append([slice(start, start + size) for start in starts])
            self._words = starts.stop
        self.by_token[id(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.facts, self.separate)

    @property
    def tag(self) -> str:
        """The same in each process that loads this plan, and no other plan's."""
        return str(self.separate.sweeps[0].library.tag)

    def prepare(self, frame_address: int, from_python: int) -> Session:
        """The slow path: raises, or points the frame at the version and arrays to use."""
        frame = (ctypes.c_ssize_t * self._words).from_address(frame_address)
        written = self.separate.written
        operands = []
        for place, leaf in enumerate(self.facts.arrays):
            slots = [frame[slot] for slot in self._slots[place][: None if leaf.is_active else 1]]
            if from_python and isinstance(leaf.part.type, types.Array):
                _check_byte_order(leaf.part.name, slots)
            primal, *shadows = (_view(slot, self._dtypes[place]) for slot in slots)
            operands.append(Operand(leaf.part.name, place, primal, shadows, place in written))
        containers = frame_address + WORD * self._words
        version, arrangement = settle(
            self.facts, operands, containers, bool(from_python), self._version, self.callbacks
        )
        if self.call.mode is not Mode.ReverseSplit:
            arrangement.load()

        session = Session(arrangement)
        frame[: len(version.sweeps)] = [*version.addresses]
        stand_ins = [(self._slots[p][0], array) for p, array in arrangement.primals.items()]
        stand_ins += [(self._slots[p][1 + i], a) for (p, i), a in arrangement.shadows.items()]
        for slot, array in stand_ins:
            words = array_words(array, array.strides)
            frame[slot] = [*words]
            session.meminfos.append(nrt.MemInfo(words[0]))  # a result may be a view of it
        return session

    def restart(self, addresses: int, status: int) -> bool:
        """After a tape has run out: whether the call is to start again, with other sweeps.

        They replace those at `addresses`, which are null for the version of separate arrays.
        """
        address = ctypes.c_ssize_t.from_address(addresses).value
        failed = (each for each in list(self._versions.values()) if each.address == address)
        return self._restarts.follow(next(failed, self.separate), status, addresses)

    def _version(self, groups: Groups, heavy_lines: HeavyLines = ()) -> Version:
        if (key := (groups, heavy_lines)) not in self._versions:
            with compiling():
                if key not in self._versions:
                    compile = functools.partial(self._compile_version, *key)
                    self._versions[key] = fetch(self.related(self.tag, *key), compile)
        return self._versions[key]

    def _compile_version(self, groups: Groups, heavy_lines: HeavyLines) -> Version:
        facts = self.facts
        if not facts.program.ir and self.origin:  # it was loaded
            if self.origin.found.have_changed():
                cause = "its tape has run out" if heavy_lines else "these arguments overlap"
                raise NotDifferentiableError(
                    f"{cause}, so `{self.call.kernel_name}` needs another version, "
                    "but a value or a rule has changed since its derivative was loaded from the "
                    "cache.\n  Fix: restore it, or pass separate arrays. [stale-global]"
                )
            facts = facts_for(self.call, facts.binding.value_types)
        return compile_version(facts, groups, heavy_lines)


def _view(slot: Sequence[int], dtype: np.dtype[Any]) -> Array:
    ndim = (len(slot) - ARRAY_SHAPE_FIELD) // 2
    shape = tuple(slot[ARRAY_SHAPE_FIELD : ARRAY_SHAPE_FIELD + ndim])
    if not slot[ARRAY_DATA_FIELD]:  # an Optional that is None
        return np.zeros(shape if ndim else 0, dtype)
    return view_at(slot[ARRAY_DATA_FIELD], dtype, shape, tuple(slot[ARRAY_SHAPE_FIELD + ndim :]))


def _check_byte_order(name: str, slots: Sequence[Sequence[int]]) -> None:
    """Once Numba has seen a native array, it may give a swapped one the same type."""
    for i, slot in enumerate(slots):
        if (
            slot[ARRAY_PARENT_FIELD]
            and not ctypes.cast(slot[ARRAY_PARENT_FIELD], ctypes.py_object).value.dtype.isnative
        ):
            raise ActivityError(
                f"argument `{name}` has {'a shadow with ' if i else ''}a byte-swapped dtype. "
                "Convert it with `array.astype(array.dtype.newbyteorder('='))`. [arg-type]"
            )


def plan_for(
    call: Call, value_types: tuple[NumbaType, ...], is_nested: bool, cache: bool | None
) -> Plan:
    """Hold the compiler's lock. A nested plan is for a function that is being differentiated."""
    cache = is_cached(call.kernel, cache) and not is_nested
    key = call, value_types, is_nested, cache

    def drop() -> None:
        _plans.pop(key, None)

    def compile() -> Plan:
        with compiling(), showing(f"the derivative of {call.kernel_name}"):
            facts = facts_for(call, value_types)
            plan = Plan(facts, compile_version(facts, is_nested=is_nested))
        watch(facts.program, drop)
        return plan

    if key not in _plans:
        if (call, value_types) in _in_progress:
            raise calls_own_derivative(call.kernel_name)
        _in_progress.add((call, value_types))
        try:
            entry = entry_for(call.kernel, call, value_types, "plan") if cache else None
            _plans[key] = fetch(entry, compile, drop)
        finally:
            _in_progress.remove((call, value_types))
    return _plans[key]


def calls_own_derivative(name: str) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"`{name}` calls its own derivative, which would need derivatives of every order.\n"
        "  Fix: call `autodiff` from another function. [own-derivative]"
    )
