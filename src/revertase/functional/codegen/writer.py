"""The writer of a call to `autodiff`: it copies, makes shadows, annotates, and picks the results.

Compiled code copies and shadows each array by itself. Containers, and written arrays that overlap
another, need `deep_copy` and `make_zero`, so the same source is then run by the interpreter.
"""

import functools
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numba
from numba import types

from revertase.arguments.shadows import bits_of, deep_copy, make_zero, zero_
from revertase.call.tape_type import reserve
from revertase.errors import ActivityError
from revertase.functional.codegen import arrays
from revertase.functional.codegen.callables import callable_tuple
from revertase.functional.source import Source, item, parts_of, tuple_of
from revertase.functional.specialisation.behaviour import Key
from revertase.functional.specialisation.operands import Operands
from revertase.host.aliases import Dispatcher, NumbaType
from revertase.host.structure import has_floats, is_float_array, is_inexact
from revertase.modes import Mode

Names = Mapping[Key, str]  # an expression for each leaf


class Writer:
    """Writes a call to `autodiff`, and the steps around it.

    `clusters` are the sets of leaves that overlap something written, and None in compiled code.
    """

    def __init__(
        self, source: Source, operands: Operands, clusters: Sequence[Collection[Key]] | None
    ) -> None:
        self.source, self.operands = source, operands
        self.is_interpreted = clusters is not None
        self.joined = sorted(key for cluster in clusters or () for key in cluster)
        self.parts = operands.parts()
        # A constant that shares written memory with a wanted argument shares its shadow too.
        shadowed = set(operands.wanted)
        while extra := {
            key[0]
            for cluster in clusters or ()
            if any(position in shadowed for position, _ in cluster)
            for key in cluster
            if key[0] not in shadowed and has_floats(self.parts[key].type)
        }:
            shadowed |= extra
        self.shadowed = sorted(shadowed)
        self._originals: dict[Key, str] = {}  # what those that a callback may refill first held
        self._spaced: set[Key] = set()  # the copies that are still of any layout

    def primals(self) -> dict[Key, str]:
        """Convert integers, and copy what the kernel may write."""
        source, operands = self.source, self.operands
        copied, names = operands.copied(), {}
        given = {
            (i, p.path): p.type for i, v in enumerate(operands.given) for p in parts_of(v.type)
        }
        for key, part in self.parts.items():
            name, numba_type = operands.expression(key), part.type
            if is_inexact(numba_type) and not is_inexact(given[key]):
                name = source.assign(source.number(numba_type, name))
            elif key in self.joined:
                pass
            elif isinstance(numba_type, types.Array):
                # A shadow has its primal's strides, and a result should be contiguous.
                is_shadowed = key[0] in self.shadowed and is_float_array(numba_type)
                may_be_refilled = operands.calls_back and numba_type.mutable
                if key in copied or (
                    is_shadowed and numba_type.layout == "A" and not may_be_refilled
                ):
                    name = source.assign(source.call(arrays.copy, name))
                    if operands.keeps_layouts and numba_type.layout == "A":
                        name = source.assign(source.call(arrays.of_any_layout, name))
                        self._spaced.add(key)
            elif key in copied and self.is_interpreted:
                name = source.assign(source.call(deep_copy, name))
            names[key] = name
        for key in copied if operands.calls_back else ():
            numba_type = self.parts[key].type
            is_array = isinstance(numba_type, types.Array)
            if self.is_interpreted or (is_array and isinstance(numba_type.dtype, types.Number)):
                save = bits_of if self.is_interpreted else arrays.copy
                self._originals[key] = source.assign(source.call(save, operands.expression(key)))
        return names | self._together(deep_copy, names, self.joined)

    def zeros(self, primals: Names) -> dict[Key, str]:
        """New shadows for one lane."""
        source = self.source
        names = self._together(
            make_zero, primals, [k for k in self.joined if k[0] in self.shadowed]
        )
        for key, part in self.operands.parts(self.shadowed).items():
            if key in names:
                continue
            if is_inexact(part.type):
                names[key] = source.number(part.type, "0")
            elif is_float_array(part.type):
                names[key] = source.assign(source.call(arrays.zeros_like, primals[key]))
                if self.is_interpreted and key in self._spaced:
                    names[key] = source.assign(source.call(arrays.of_any_layout, names[key]))
            elif self.is_interpreted and has_floats(part.type):
                names[key] = source.assign(source.call(make_zero, primals[key]))
            else:  # carried along; or a container, in code that is compiled only for its types
                names[key] = primals[key]
        return names

    def clear(self, source: Source, shadows: Names) -> None:
        for key, name in shadows.items():
            leaf = self.parts[key].type
            if is_float_array(leaf) and (is_inexact(leaf.dtype) or not self.is_interpreted):
                source.add(source.call(arrays.clear, name))
            elif self.is_interpreted and has_floats(leaf) and not is_inexact(leaf):
                source.add(source.call(zero_, name))

    def is_by_value(self, position: int) -> bool:
        return all(is_inexact(part.type) for part in parts_of(self.operands.types[position]))

    def load(self, shadows: dict[Key, str], key: Key, tangent: str, misfit: Exception) -> None:
        """Copy the tangent of a number or an array in, so that any layout or dtype will do."""
        source, numba_type = self.source, self.parts[key].type
        if is_inexact(numba_type):
            shadows[key] = source.number(numba_type, tangent)
        else:
            source.raise_if(f"{tangent}.shape != {shadows[key]}.shape", misfit)
            source.add(source.call(arrays.assign, shadows[key], tangent))

    def autodiff(
        self,
        mode: Mode,
        kernel: Dispatcher,
        primals: Names,
        *lanes: Names,
        is_batched: bool = False,
    ) -> str:
        annotated = self._annotated(mode, primals, lanes, is_batched)
        return self._unless_refilled(self.source.autodiff(mode, kernel, *annotated))

    def _unless_refilled(self, call: str) -> str:
        """The result of a call that ran on copies, if the caller's arrays stayed as they were."""
        source = self.source
        result = source.assign(call) if self._originals else call
        for key, original in self._originals.items():
            error = ActivityError(
                f"a callback changed argument `{self.parts[key].name}`, but the kernel writes it "
                "too, and so was given a copy.\n  Fix: have the kernel copy it before writing, or "
                "use `autodiff`, which works in place. [refilled-copy]"
            )
            given = self.operands.expression(key)
            if self.is_interpreted:
                source.raise_if(f"{source.call(bits_of, given)} != {original}", error)
            else:
                source.raise_if(source.call(arrays.differ, original, given), error)
        return result

    def reverse_through_slot(
        self, kernel: Dispatcher, primals: Names, shadows: Names, value_type: NumbaType
    ) -> str:
        """Reverse mode for a kernel that stores its value in one more array, which this names.

        What the kernel returns, which may be anything at all, is left in `value`.
        """
        source, mode = self.source, Mode.ReverseWithPrimal
        slot, seed = (source.assign(f"np.full(1, {source.number(value_type, n)})") for n in "01")
        arguments = *self._annotated(mode, primals, [shadows]), f"Duplicated({slot}, {seed})"
        call = self._unless_refilled(source.autodiff(mode, kernel, "Const", *arguments))
        source.add(f"entries, value = {call}")
        return slot

    def split(self, kernel: Dispatcher, pick: Callable[[Source, Names], str]) -> None:
        """A whole body, which returns the value and a pullback. `pick` writes what that returns."""
        source, primals = self.source, self.primals()
        shadows = self.zeros(primals)
        source.add(f"tape = {self.autodiff(Mode.ReverseSplit, kernel, primals, shadows)}")

        pull = Source("pullback", 2)
        kept = {key: f"p0[{i}]" for i, key in enumerate(shadows, 1)}
        if not self.is_interpreted:  # every call uses the same shadows
            pull.add(pull.call(reserve, "p0[0]", "True"))
        self.clear(pull, kept)
        pull.add("entries = p0[0].pullback(p1)")
        adjoints = self.adjoints(kept)
        for key, name in adjoints.items():  # the next call reuses the shadows
            numba_type = self.parts[key].type
            if is_float_array(numba_type):
                adjoints[key] = pull.call(arrays.copy, name)
            elif has_floats(numba_type) and not is_inexact(numba_type):
                adjoints[key] = pull.call(deep_copy, name)
        picked = pull.assign(pick(pull, adjoints))
        if not self.is_interpreted:
            pull.add(pull.call(reserve, "p0[0]", "False"))
        pull.add(f"return {picked}")
        state = ["tape", *shadows.values()]
        if self.is_interpreted:
            pullback = source.call(functools.partial(_Pullback, pull.function()), tuple_of(state))
        else:
            pullback = source.call(callable_tuple(numba.njit(pull.function()), len(state)), *state)
        source.add(f"return tape.primal, {pullback}")

    def _annotated(
        self, mode: Mode, primals: Names, lanes: Sequence[Names], is_batched: bool = False
    ) -> list[str]:
        arguments = []
        for position, given in enumerate(self.operands.given):
            keys = self.operands.parts([position])
            is_as_given = all(primals[key] == self.operands.expression(key) for key in keys)
            value = given.expression if is_as_given else self._tree(position, primals)
            if position not in self.shadowed:
                arguments.append(value)
            elif self.is_by_value(position) and not mode.is_forward:
                arguments.append(f"Active({value})")
            elif is_batched:
                shadows = tuple_of(self._tree(position, lane) for lane in lanes)
                arguments.append(f"BatchDuplicated({value}, {shadows})")
            else:
                arguments.append(f"Duplicated({value}, {self._tree(position, lanes[0])})")
        return arguments

    def adjoints(self, shadows: Names, *lane: int) -> dict[Key, str]:
        """After a reverse sweep, which left those of the floats held by value in `entries`."""
        return {
            key: item("entries", [key[0], *lane, *key[1]])
            if is_inexact(part.type)
            else shadows[key]
            for key, part in self.operands.parts(self.operands.wanted).items()
        }

    def _tree(self, position: int, names: Names) -> str:
        return self.source.tree(self.operands.types[position], lambda p: names[position, p.path])

    def _together(self, function: object, names: Names, keys: Sequence[Key]) -> dict[Key, str]:
        if not keys:
            return {}
        whole = self.source.assign(self.source.call(function, tuple_of(names[k] for k in keys)))
        return {key: item(whole, [i]) for i, key in enumerate(keys)}


class _Pullback:
    __slots__ = ("_lock", "_pull", "_state")

    def __init__(self, pull: Callable[..., tuple[Any, ...]], state: tuple[object, ...]) -> None:
        self._pull, self._state = pull, state
        self._lock = threading.RLock()  # every call uses the same shadows

    def __call__(self, seed: object = None) -> tuple[Any, ...]:
        with self._lock:
            return self._pull(self._state, seed)
