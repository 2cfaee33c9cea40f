"""Functions from numbers and arrays to numbers and arrays, which write none of their inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numba
from numba import types
from numba.extending import overload, register_jitable

from revertase.bridges.reruns import rerun_check
from revertase.compile.diagnostics.refusals import ADVICE
from revertase.errors import ActivityError
from revertase.functional.codegen.writer import Names, Writer
from revertase.functional.source import Source, tuple_of
from revertase.functional.specialisation.effects import Effects
from revertase.functional.specialisation.operands import Operands, Value
from revertase.host.aliases import Dispatcher, Jitted, NumbaType
from revertase.host.structure import is_differentiable
from revertase.modes import Mode

Positions = tuple[int, ...]


class Pure:
    """`function(*inputs)` gives a tuple of outputs, and so does `compiled`, in nopython code.

    `function` is the same source, interpreted: it has nothing of its own to compile, and follows
    rules that are defined later. `compiled` would not, so it is only ever differentiated. Inputs
    are in C order, unless `takes_layouts` allows another. An output may have any layout, be
    read-only, or be a view of an input. Nothing is compiled until it is called.
    """

    def __init__(
        self,
        source: Source,
        name: str,
        inputs: Sequence[NumbaType],
        outputs: Sequence[NumbaType],
        nogil: bool,
        effects: Effects,
        origin: Pure | None = None,
        check_hazards: bool = True,
        names: Sequence[str] = (),
    ) -> None:
        """`origin` is the kernel's own `Pure`, if this is a derivative. Errors use `names`."""
        self._names: Sequence[str] = origin._names if origin else names
        self._effects, self._origin = effects, origin or self
        self._check_hazards: bool = origin._check_hazards if origin else check_hazards
        self.name, self.inputs, self.outputs = name, tuple(inputs), tuple(outputs)
        self.function = source.function(self._names)
        self.compiled: Any = _kernel(self.function, name, nogil)
        self.float_inputs, self.float_outputs = _floats(inputs), _floats(outputs)
        self._nogil, self._is_anchored = nogil, False
        self._derived: dict[tuple[Any, ...], Pure] = {}
        self._splits: dict[Positions, Callable[..., Any]] = {}

    def tangent(self, active: Positions, with_value: bool = False) -> Pure:
        """Takes the inputs, then the tangents of those in `active`.

        Gives the outputs if `with_value`, then the tangents of `float_outputs`.
        """
        return self._derive(self._tangent, active, with_value)

    def adjoint(self, active: Positions, with_value: bool = False) -> Pure:
        """Takes the inputs, then the seeds of `float_outputs`, and runs both sweeps at once.

        Gives the outputs if `with_value`, then the adjoints of the inputs in `active`. Those that
        are complex follow PyTorch's convention.
        """
        return self._derive(self._adjoint, active, with_value)

    def adjoint_into(self, active: Positions, with_value: bool = False) -> Pure:
        """As `adjoint`, but it also takes an array for each adjoint that is one, and fills that.

        It is not for differentiating further, and its `inputs` do not list those arrays.
        """
        return self._adjoint(active, with_value, is_given_arrays=True)

    def split(self, active: Positions) -> Callable[..., Any]:
        """Takes the inputs, and gives the outputs and a pullback. It is for the interpreter only.

        The pullback takes a seed for each output, and gives the adjoints of the inputs in `active`.
        """
        if active not in self._splits:
            writer = self._writer("split", self.inputs, active, 0)
            writer.split(self.compiled, lambda _, adjoints: tuple_of(adjoints.values()))
            self._splits[active] = writer.source.function()
        return self._splits[active]

    @functools.cached_property
    def check_repeatable(self) -> Callable[..., None]:
        """Takes the inputs, and raises if a run on them is not like the others."""
        return rerun_check(self.compiled, len(self.inputs), len(self.outputs), self._effects)

    @property
    def reads_outside(self) -> bool:
        """Whether its results may rest on something that can change before a derivative runs."""
        return self._effects.calls_c or self._effects.reads_in_place

    @functools.cached_property
    def anchored(self) -> Pure:
        """The same function, which also takes the `float_outputs` of an earlier run.

        Its derivatives raise if it no longer gives those.
        """
        count, floats, effects = len(self.inputs), self.float_outputs, self._effects
        source = Source("anchored", count + len(floats))
        source.add(f"return {source.call(self.compiled, *source.parameters[:count])}")
        inputs = [*self.inputs, *(self.outputs[i] for i in floats)]
        pure = Pure(
            source,
            self.name,
            inputs,
            self.outputs,
            self._nogil,
            effects,
            check_hazards=self._check_hazards,
            names=self._names,
        )
        pure.check_repeatable = rerun_check(
            self.compiled, count, len(self.outputs), effects, floats
        )
        pure._is_anchored = True
        return pure

    def _derive(self, make: Callable[..., Pure], active: Positions, with_value: bool) -> Pure:
        key = make.__name__, active, with_value
        found = self._derived.get(key)
        return found or self._derived.setdefault(key, make(active, with_value))

    def _writer(
        self, name: str, inputs: Sequence[NumbaType], active: Positions, extra: int
    ) -> Writer:
        """For a function that takes `extra` more parameters than it passes to `autodiff`."""
        flags = {} if self._check_hazards else {"check_hazards": False}
        source = Source(name, len(inputs) + extra, **flags)
        names = tuple(source.parameters[: len(inputs)])
        given = tuple(map(Value, names, inputs))
        return Writer(source, Operands(names, given, tuple(inputs), active, frozenset()), ())

    def _tangent(self, active: Positions, with_value: bool) -> Pure:
        writer = self._writer("tangent", self.inputs, active, len(active))
        source, primals = writer.source, writer.primals()
        shadows = writer.zeros(primals)  # a tangent may be read-only, or a primal
        error = ActivityError("a tangent and its argument differ in shape. [bad-tangent]")
        for i, given in zip(active, source.parameters[len(self.inputs) :], strict=True):
            writer.load(shadows, (i, ()), given, error)
        call = writer.autodiff(Mode.ForwardWithPrimal, self.compiled, primals, shadows)
        source.add(f"tangents, value = {call}")
        tangents = {f"tangents[{i}]": self.outputs[i] for i in self.float_outputs}
        return self._finish(source, "jvp", [self.inputs[i] for i in active], tangents, with_value)

    def _adjoint(self, active: Positions, with_value: bool, is_given_arrays: bool = False) -> Pure:
        seeds = [self.outputs[i] for i in self.float_outputs]
        given = [i for i in active if is_given_arrays and isinstance(self.inputs[i], types.Array)]
        writer = self._writer("adjoint", [*self.inputs, *seeds], active, len(given))
        source, primals, weighted = writer.source, writer.primals(), self._weighted(with_value)
        shadows: Names
        if given:
            shadows = dict(
                zip([(i, ()) for i in given], source.parameters[-len(given) :], strict=True)
            )
            writer.clear(source, shadows)
        else:
            shadows = writer.zeros(primals)
        if with_value:
            writer.reverse_through_slot(weighted, primals, shadows, types.float64)
        else:
            source.add(f"entries = {writer.autodiff(Mode.Reverse, weighted, primals, shadows)}")
        adjoints = {name: self.inputs[i] for (i, _), name in writer.adjoints(shadows).items()}
        return self._finish(source, "vjp", seeds, adjoints, with_value)

    def _weighted(self, with_value: bool) -> Any:
        """The outputs times their seeds: one real number, so that reverse mode need not be split.

        With `with_value` it goes into one more array, and the outputs are returned.
        """
        count = len(self.inputs)
        source = Source("weighted", count + len(self.float_outputs) + with_value)
        source.add(f"value = {source.call(self.compiled, *source.parameters[:count])}")
        seeds = zip(self.float_outputs, source.parameters[count:], strict=False)
        total = " + ".join(source.call(_inner, f"value[{i}]", seed) for i, seed in seeds)
        if with_value:
            source.add(f"{source.parameters[-1]}[0] = {total}")
        source.add(f"return {'value' if with_value else total}")
        return _kernel(source.function(self._names), self.name, self._nogil)

    def _finish(
        self,
        source: Source,
        how: str,
        extra: Sequence[NumbaType],
        made: dict[str, Any],
        with_value: bool,
    ) -> Pure:
        values = {
            f"value[{i}]": numba_type for i, numba_type in enumerate(self.outputs) if with_value
        }
        outputs = values | made
        source.add(f"return {tuple_of(outputs)}")
        name = f"{how}({self.name})"
        inputs, origin = [*self.inputs, *extra], self._origin
        pure = Pure(source, name, inputs, [*outputs.values()], self._nogil, self._effects, origin)
        has_own_value = with_value and self is origin
        if origin._is_anchored or (self._effects.calls_c and not has_own_value):
            checked = Source(how, len(source.parameters))
            given = checked.parameters
            checked.add(checked.call(origin.check_repeatable, *given[: len(origin.inputs)]))
            checked.add(f"return {checked.call(register_jitable(pure.function), *given)}")
            pure.function = checked.function()
        return pure


def _kernel(function: FunctionType, name: str, nogil: bool) -> Dispatcher:
    """Its refusals name the user's function, and no annotations."""
    function.__qualname__ = name
    setattr(function, ADVICE, "stop its gradient before the call")
    return numba.njit(function, nogil=nogil)


def _floats(leaf_types: Sequence[NumbaType]) -> Positions:
    return tuple(i for i, numba_type in enumerate(leaf_types) if is_differentiable(numba_type))


def _inner(value: Jitted, seed: Jitted) -> float:
    """The real inner product, for compiled code."""
    raise NotImplementedError


@overload(_inner)
def _compiled_inner(value, seed):  # type: ignore[no-untyped-def]
    def real(value, seed):  # type: ignore[no-untyped-def]
        return value * seed

    def complex_(value, seed):  # type: ignore[no-untyped-def]
        return value.real * seed.real + value.imag * seed.imag

    def array(value, seed):  # type: ignore[no-untyped-def]
        if value.shape != seed.shape:
            raise ActivityError("a seed and its result differ in shape. Match them. [bad-seed]")
        values, seeds, total = value.flat, seed.flat, 0.0
        for i in range(seed.size):
            total += _inner(values[i], seeds[i])
        return total

    if isinstance(value, types.Array):
        return array
    return complex_ if isinstance(value, types.Complex) else real
