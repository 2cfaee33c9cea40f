"""The body of a Jacobian: batched sweeps fill one matrix, which is then cut into blocks.

The matrix has a row for each number in the result, and a column for each in the wanted arguments.
With `seeds`, a sweep carries their rows in place of unit vectors, and each gives a row.

The matrix is that of one run. Reverse sweeps share a tape. Each forward sweep runs the kernel, so
the generators are put back in between, and a kernel with any other state gets one at most.
"""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numba
import numpy as np
from numba import types

from revertase.errors import ActivityError, NotDifferentiableError
from revertase.functional.codegen import arrays
from revertase.functional.codegen.arrays import differ
from revertase.functional.codegen.deferred import deferred_call
from revertase.functional.codegen.replay import Generators
from revertase.functional.codegen.sweeps import by_argnums
from revertase.functional.codegen.writer import Writer
from revertase.functional.source import Source, item, parts_of, tuple_of
from revertase.functional.specialisation.typed_transform import TypedTransform
from revertase.functional.transform import Derive, Operation
from revertase.host.aliases import Dispatcher, NumbaType
from revertase.host.structure import Part, has_floats, is_inexact, numpy_dtype
from revertase.modes import Mode
from revertase.runtime.dependences.trace import singletons
from revertase_passes.marks.messages import IS_JOINED

_REVERSE_COST = 2  # of a reverse sweep and its share of the tape, in forward sweeps


class Sweeps(Enum):
    FORWARD = auto()
    REVERSE = auto()
    CHEAPER = auto()  # chosen by the sizes, when the function runs
    ONE_RUN = auto()  # forward if one sweep will do, and otherwise reverse


def sweeps_to_try(typed: TypedTransform, is_nested: bool) -> list[Sweeps]:
    """Best first. A later one serves when a rule is missing for an earlier one."""
    operands, operation = typed.operands, typed.transform.operation
    inputs = _numeric(operands.parts(operands.wanted).values())
    outputs = _numeric(parts_of(typed.result, "result"))
    if not outputs:
        raise ActivityError(
            f"`{typed.transform.name}` has no derivative, as the result is {typed.result}. "
            "Return the floats to differentiate. [not-float]"
        )
    has_complex = [any(_is_complex(part) for part in side) for side in (inputs, outputs)]
    if all(has_complex) or (typed.seeds and any(has_complex)):
        raise ActivityError(
            f"`{typed.transform.name}` needs {'both' if typed.seeds else 'one'} of the "
            "argument and the result to be real. Split complex numbers into parts, or use jvp or "
            "vjp. [no-jacobian]"
        )
    assert typed.effects is not None
    if typed.transform.may_run_again and (typed.effects.is_random or not typed.effects.can_replay):
        raise _cannot_repeat(typed)
    if has_complex[0] or operation is Operation.ROW_PRODUCTS:
        return [Sweeps.REVERSE]
    if has_complex[1] or operation is Operation.COLUMN_PRODUCTS:
        return [Sweeps.FORWARD]
    if operation is Operation.MATRIX or (
        _are_few_scalars(outputs, typed) and not _are_few_scalars(inputs, typed)
    ):
        return [Sweeps.REVERSE, Sweeps.FORWARD]
    if not _can_replay(typed, is_nested) and not _are_few_scalars(inputs, typed):
        return [Sweeps.ONE_RUN, Sweeps.REVERSE, Sweeps.FORWARD]
    if is_nested or operation is Operation.HESSIAN or _are_few_scalars(inputs, typed):
        return [Sweeps.FORWARD, Sweeps.REVERSE]
    return [Sweeps.CHEAPER, Sweeps.REVERSE]


def write_jacobian(
    typed: TypedTransform, writer: Writer, sweeps: Sweeps, is_nested: bool, derive: Derive
) -> None:
    """`derive` gives the dispatcher for a transform."""
    _Jacobian(typed, writer, derive).write(sweeps, _can_replay(typed, is_nested))


def _can_replay(typed: TypedTransform, is_nested: bool) -> bool:
    """It takes Python to put generators back, and that cannot be differentiated."""
    assert typed.effects is not None
    return typed.effects.can_replay and not (is_nested and typed.effects.is_random)


def _alone(typed: TypedTransform) -> Dispatcher:
    """The kernel, with no derivative in its MPI messages: the ranks' seeds would mix in them."""
    from revertase.derivatives.mpi.primitives import stay_alone  # which imports mpi4py

    source = Source("alone", len(typed.operands.types))
    source.add(source.call(stay_alone))
    source.add(f"return {source.call(typed.kernel, *source.parameters)}")
    return source.wrapper_of(typed.kernel, typed.operands.names)


def _cannot_repeat(typed: TypedTransform) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"the Jacobian of `{typed.transform.kernel.py_func.__qualname__}` needs several runs, and "
        "its draws or foreign calls cannot be repeated.\n  Fix: get those values outside the "
        "kernel, and pass them as an argument. [random-replay]"
    )


@dataclass(frozen=True)
class _Span:
    """Where a leaf lies along one side of the matrix. All but `type` are expressions."""

    type: Any
    start: str
    stop: str
    shape: str


class _Jacobian:
    def __init__(self, typed: TypedTransform, writer: Writer, derive: Derive) -> None:
        self.derive = derive
        self.typed, self.writer, self.source = typed, writer, writer.source
        operands = typed.operands
        wanted = operands.parts(operands.wanted)
        self.inputs = {key: part for key, part in wanted.items() if has_floats(part.type)}
        self.outputs = {part.path: part for part in _numeric(parts_of(typed.result))}
        parts = (*self.inputs.values(), *self.outputs.values())
        dtype = np.result_type(*(numpy_dtype(_element(part.type)) for part in parts))
        self.matrix_type = types.Array(numba.from_dtype(dtype), 2, "C")
        self.dtype = self.source.constant(dtype.type)
        self.kernel = _alone(typed) if IS_JOINED in typed.program.declarations else typed.kernel

    def write(self, sweeps: Sweeps, can_replay: bool) -> None:
        given = {key: self.typed.operands.expression(key) for key in self.inputs}
        self.columns = self._lay_out(self.inputs, given, "n")
        if sweeps is Sweeps.ONE_RUN:
            with self.source.block(f"if n > {self._width(self.inputs.values())}"):
                self._reverse()
        if sweeps is Sweeps.REVERSE:
            self._reverse()
        else:
            self._forward(sweeps, can_replay)

    def _forward(self, sweeps: Sweeps, can_replay: bool) -> None:
        """The first sweep shows how large the result is, and so which mode is cheaper."""
        source, writer, seeds = self.source, self.writer, self.typed.seeds
        width = self._width(self.inputs.values())
        mode = Mode.ForwardWithPrimal
        if self.typed.transform.finds_dependences:
            mode, seeds = Mode.Dependences, source.assign(source.call(singletons, str(seeds), "n"))
            self.typed = replace(self.typed, seeds=seeds)
        self._check_seeds("n")
        source.add(f"count = {f'len({seeds})' if seeds else 'n'}")
        source.add(f"matrix = np.zeros((0, 0), {self.dtype})")
        source.add("start = 0")
        rewind = self._keep_generators(width) if can_replay else "pass"
        is_safe = can_replay or sweeps is Sweeps.ONE_RUN
        if not is_safe:
            self._refuse_several_runs(width)
        with source.block("while True"):
            primals = writer.primals()
            lanes = [writer.zeros(primals) for _ in range(width)]
            for lane, shadows in enumerate(lanes):
                for key, span in self.columns.items():
                    shadows[key] = self._seeded(span, shadows[key], f"start + {lane}")
            call = writer.autodiff(mode, self.kernel, primals, *lanes, is_batched=True)
            source.add(f"tangents, value = {call}")
            rows = self._lay_out(self.outputs, {p: item("value", p) for p in self.outputs}, "m")
            with source.block("if start == 0"):
                if sweeps is Sweeps.CHEAPER:
                    remaining, needed = f"(n - 1) // {width}", f"(m + {width - 1}) // {width}"
                    with source.block(f"if {_REVERSE_COST} * ({needed}) <= {remaining}"):
                        source.add(rewind)
                        source.add(f"matrix = {self._matrix_by_reverse()}")
                        source.add("break")
                source.add(
                    f"matrix = np.zeros({'(count, m)' if seeds else '(m, count)'}, {self.dtype})"
                )
            error = ActivityError("the result of `f` varies in size. [no-jacobian]")
            source.raise_if(f"m != matrix.shape[{int(bool(seeds))}]", error)
            line = "matrix[start + lane]" if seeds else "matrix[:, start + lane]"
            with source.block(f"for lane in range(min({width}, count - start))"):
                for path, span in rows.items():
                    self._store(line, span, item("tangents[lane]", path))
            source.add(f"start += {width}")
            with source.block("if start >= count"):
                if not is_safe:
                    self._compare_with_second_matrix(width)
                source.add("break")
            source.add(rewind)
        source.add(f"return {self._blocks(rows)}")

    def _keep_generators(self, width: int) -> str:
        """Gives the statement that puts them back."""
        if not (self.typed.effects and self.typed.effects.is_random):
            return "pass"
        generators = Generators(self.writer)
        self.source.add(
            f"state = {generators.save()} if count > {width} else np.zeros(0, np.uint8)"
        )
        return f"state = {generators.restore('state')} if count > {width} else state"

    def _refuse_several_runs(self, width: int) -> None:
        """Unless the runs may well agree, and reverse sweeps are no way out."""
        effects = self.typed.effects
        if self.typed.seeds or (effects and effects.is_random and not effects.seeds):
            self.source.raise_if(f"count > {width}", _cannot_repeat(self.typed))
        self.source.add("earlier, is_second = matrix, False")

    def _compare_with_second_matrix(self, width: int) -> None:
        source = self.source
        with source.block(f"if count > {width} and not is_second"):
            source.add("earlier, is_second, start = matrix, True, 0")
            source.add("continue")
        differs = source.call(differ, "earlier", "matrix")
        source.raise_if(f"is_second and {differs}", _cannot_repeat(self.typed))

    def _matrix_by_reverse(self) -> str:
        """Most programs need one mode only, so this is compiled when it is first wanted."""
        typed, source, transform = self.typed, self.source, self.typed.transform
        argnums = tuple(position - transform.is_bound for position in typed.operands.wanted)
        other = self.derive(replace(transform, operation=Operation.MATRIX, argnums=argnums))
        if self.writer.is_interpreted:
            stars = ["*" * (p.kind is p.VAR_POSITIONAL) for p in transform.parameters()]
            return source.call(other, *map(operator.add, stars, source.parameters))
        call = deferred_call(other, typed.parameter_types, self.matrix_type)
        return source.call(call, tuple_of(source.parameters))

    def _reverse(self) -> None:
        source, writer, seeds = self.source, self.writer, self.typed.seeds
        is_batched = not all(map(writer.is_by_value, writer.shadowed))  # `Active` has no lanes
        width = self._width(self.outputs.values()) if is_batched else 1
        primals = writer.primals()
        lanes = [writer.zeros(primals) for _ in range(width)]
        call = writer.autodiff(
            Mode.ReverseSplit, self.kernel, primals, *lanes, is_batched=is_batched
        )
        source.add(f"tape = {call}")
        source.add("primal = tape.primal")
        rows = self._lay_out(self.outputs, {p: item("primal", p) for p in self.outputs}, "m")
        self._check_seeds("m")
        source.add(f"count = {f'len({seeds})' if seeds else 'm'}")
        source.add(f"matrix = np.zeros((count, n), {self.dtype})")

        def seed(lane: int) -> str:
            def leaf(part: Part) -> str:
                if part.path not in rows:
                    return "None"
                span = rows[part.path]
                zero = "0"
                if isinstance(span.type, types.Array):
                    element = source.constant(numpy_dtype(span.type.dtype).type)
                    zero = source.assign(f"np.zeros({span.shape}, {element})")
                return self._seeded(span, zero, f"first + {lane}")

            return source.tree(self.typed.result, leaf)

        with source.block(f"for first in range(0, count, {width})"):
            chosen = tuple_of(map(seed, range(width))) if is_batched else seed(0)
            source.add(f"entries = tape.pullback({chosen})")
            for lane, shadows in enumerate(lanes):
                adjoints = writer.adjoints(shadows, *[lane] * is_batched)
                with source.block(f"if first + {lane} < count"):
                    for key, span in self.columns.items():
                        self._store(f"matrix[first + {lane}]", span, adjoints[key])
                writer.clear(source, shadows)
        source.add(f"return {self._blocks(rows)}")

    def _width(self, parts: Iterable[Part]) -> int:
        found = list(parts)
        return len(found) if _are_few_scalars(found, self.typed) else self.typed.transform.width

    def _lay_out(
        self, parts: Mapping[Any, Part], names: Mapping[Any, str], total: str
    ) -> dict[Any, _Span]:
        spans, start = {}, "0"
        for key, part in parts.items():
            is_array = isinstance(part.type, types.Array)
            stop = self.source.assign(f"{start} + {f'{names[key]}.size' if is_array else 1}")
            spans[key] = _Span(part.type, start, stop, f"{names[key]}.shape" if is_array else "")
            start = stop
        self.source.add(f"{total} = {start}")
        return spans

    def _check_seeds(self, size: str) -> None:
        if self.typed.seeds:
            self.source.raise_if(f"{self.typed.seeds}.shape[1] != {size}", wrong_pattern_shape())

    def _seeded(self, span: _Span, zero: str, index: str) -> str:
        """A leaf's part of unit vector `index`, or of that row of the seeds."""
        source, seeds = self.source, self.typed.seeds
        if not isinstance(span.type, types.Array):
            entry = f"({seeds}[{index}, {span.start}] if {index} < count else 0.0)"
            return source.number(span.type, entry if seeds else f"{index} == {span.start}")
        if seeds:
            source.add(source.call(arrays.load_row, zero, seeds, index, span.start))
        else:
            source.add(source.call(arrays.set_one, zero, f"{index} - {span.start}"))
        return zero

    def _store(self, line: str, span: _Span, leaf: str) -> None:
        if isinstance(span.type, types.Array):
            self.source.add(self.source.call(arrays.flatten_into, line, span.start, leaf))
        else:
            self.source.add(f"{line}[{span.start}] = {leaf}")

    def _blocks(self, rows: Mapping[Any, _Span]) -> str:
        """The result's structure, with that of the arguments in place of each leaf."""
        if self.typed.seeds or self.typed.transform.operation is Operation.MATRIX:
            return "matrix"
        operands = self.typed.operands

        def block(row: _Span, column: _Span) -> str:
            shape = " + ".join(span.shape for span in (row, column) if span.shape)
            if not shape:
                index = f"{row.start}, {column.start}"
                return f"matrix.item({index})" if self.writer.is_interpreted else f"matrix[{index}]"
            if len(rows) * len(self.columns) == 1:
                return f"matrix.reshape({shape})"
            bounds = row.start, row.stop, column.start, column.stop
            return self.source.call(arrays.block, "matrix", *bounds, shape)

        def leaf(part: Part) -> str:
            if part.path not in rows:
                return "None"
            names = dict.fromkeys(operands.parts(operands.wanted), "None")
            names |= {key: block(rows[part.path], span) for key, span in self.columns.items()}
            return by_argnums(self.typed, self.source, names)

        return self.source.tree(self.typed.result, leaf)


def wrong_pattern_shape() -> ActivityError:
    return ActivityError(
        "`sparsity` does not fit this call. Give it the shape (size of the result, size of the "
        "argument). [bad-sparsity]"
    )


def _numeric(parts: Iterable[Part]) -> list[Part]:
    found = [part for part in parts if has_floats(part.type)]
    for part in found:
        if not is_inexact(_element(part.type)):
            raise ActivityError(
                f"`{part.name}` is {part.type}, and a Jacobian is for numbers, arrays of numbers "
                "and tuples of them. Use jvp or vjp. [no-jacobian]"
            )
    return found


def _element(numba_type: NumbaType) -> Any:
    return numba_type.dtype if isinstance(numba_type, types.Array) else numba_type


def _is_complex(part: Part) -> bool:
    return isinstance(_element(part.type), types.Complex)


def _are_few_scalars(parts: Sequence[Part], typed: TypedTransform) -> bool:
    return len(parts) <= typed.transform.width and all(is_inexact(part.type) for part in parts)
