"""A kernel, or one of its derivatives, run on real tensors."""

from __future__ import annotations

import contextlib
import functools
import random
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch

from revertase.bridges.forms import Form, Shape, dtype_of, ndim_of, takes_layouts, wrong_shape
from revertase.bridges.pure import Positions, Pure
from revertase.errors import NotDifferentiableError
from revertase.host.aliases import UserValue
from revertase.runtime.generators import STATE_BYTES, replaying, save_state
from revertase.torch.tensors import TORCH_DTYPES, as_outputs, as_value, in_c_order

Tensors = tuple[torch.Tensor, ...]

STEPS: dict[str, Step] = {}


class Step:
    """A `Pure` function whose inputs and outputs are tensors.

    If the kernel draws random numbers, the first step has one more output: the state in which it
    found the generators. Each derivative takes that as its last input, and draws the same again.
    The first step has an empty input in that place.
    """

    def __init__(self, form: Form, pure: Pure, any_layout: frozenset[int], tape: bool) -> None:
        effects = form.effects
        self.form, self.pure = form, pure
        self.is_first, self.draws = pure is form.pure, effects.draws
        self.is_foreign = self.is_first and (effects.asks_python or effects.calls_c)
        self.has_effects = self.is_foreign or (self.is_first and (self.draws or effects.prints))
        self.wants_tape = tape or self.has_effects or (self.is_first and effects.reads_in_place)
        self.is_anchored = self.is_first and pure.reads_outside
        self.base = pure.anchored if self.is_anchored else pure  # what its derivatives are of
        self.key = f"{pure.name}:{uuid.uuid4().hex}"  # no stored graph may reach another kernel
        self.dtypes = [TORCH_DTYPES[dtype_of(each)] for each in pure.outputs]
        self.ranks = [ndim_of(each) for each in pure.outputs]
        self._any_layout = any_layout  # the inputs that need not be contiguous
        self._derived: dict[Pure, Step] = {}
        STEPS[self.key] = self

    @property
    def gives_state(self) -> bool:
        return self.is_first and self.draws

    def tangent(self, active: Positions) -> Step:
        return self._derive(self.base.tangent(active), active)

    def adjoint(self, active: Positions) -> Step:
        return self._derive(self.base.adjoint(active), active)

    def _derive(self, pure: Pure, active: Positions) -> Step:
        if pure not in self._derived:
            _check_repeatable(self.form)
            self._derived[pure] = Step(self.form, pure, self._any_layout.difference(active), False)
        return self._derived[pure]

    def values(self, tensors: Sequence[torch.Tensor], shadowed: Positions = ()) -> list[Any]:
        """The inputs of `pure`. A shadow has its primal's strides, so those are made contiguous."""
        values = [as_value(*pair) for pair in zip(tensors, self.pure.inputs, strict=False)]
        strided = [i for i, value in enumerate(values) if not value.flags.c_contiguous]
        for i in strided:
            if i in shadowed or i not in self._any_layout:
                values[i] = in_c_order(values[i])
        own = values[: len(self.form.pure.inputs)]
        if strided and not takes_layouts(self.form.pure, tuple(map(numba.typeof, own))):
            return [in_c_order(value) for value in values]
        return values


@dataclass(frozen=True)
class Task:
    """A step, and the shapes of the outputs of its `pure`, if they are known."""

    step: Step
    shapes: Sequence[Shape] | None

    def run(self, tensors: Sequence[torch.Tensor]) -> Tensors:
        step = self.step
        values, state = self.start(tensors)
        is_replay = step.draws and not step.is_first
        with replaying(tensors[-1].numpy()) if is_replay else contextlib.nullcontext():
            results = step.pure.function(*values)
        return self.outputs(results) + state

    def start(
        self, tensors: Sequence[torch.Tensor], shadowed: Positions = ()
    ) -> tuple[list[Any], Tensors]:
        """The inputs of `pure`, and the output that comes after its own, if there is one."""
        step = self.step
        values = step.values(tensors, shadowed)
        is_doubted = step.is_foreign or step.gives_state
        if is_doubted and torch._C._current_graph_task_id() != -1:  # a checkpoint's second run
            if step.is_foreign:
                step.pure.check_repeatable(*values)
            if step.draws and step.form.effects.seeds:
                _check_seeded(step.pure, values)
        return values, (torch.from_numpy(save_state()),) if step.gives_state else ()

    def outputs(self, results: Sequence[UserValue]) -> Tensors:
        pure = self.step.pure
        for result, shape in zip(results, self.shapes or (), strict=False):
            if np.shape(result) != tuple(shape):
                raise wrong_shape(pure.name, np.shape(result), tuple(shape))
        return as_outputs(results, pure.outputs)

    def empty_outputs(self, *batch: int) -> Tensors:
        step = self.step
        shapes = self.shapes or step.form.output_shapes([()] * len(step.pure.inputs), None)
        outline = [*zip(shapes, step.dtypes, strict=True)]
        outline += [((STATE_BYTES,), torch.uint8)] * step.gives_state
        return tuple(torch.empty((*batch, *shape), dtype=d, device="cpu") for shape, d in outline)


@functools.cache
def first_step(form: Form, tape: bool) -> Step:
    """What is written is in C order, so that a write to `out.ravel()` is one to `out`."""
    return Step(form, form.pure, frozenset(range(len(form.pure.inputs))) - form.written, tape)


@numba.njit
def _reseed(seed: int) -> None:
    np.random.seed(seed)
    random.seed(seed)


def _check_seeded(pure: Pure, values: Sequence[UserValue]) -> None:
    """A kernel that calls `seed` may do so after it has drawn, or on another path."""
    runs = []
    with replaying(save_state()):
        for seed in range(2):
            _reseed(seed)
            runs.append(pure.function(*values))
    if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(*runs, strict=True)):
        raise NotDifferentiableError(
            f"`{pure.name}` draws random numbers before it sets their seed, so "
            "torch.utils.checkpoint would get other numbers the second time.\n  Fix: call "
            "`np.random.seed` first, or call it outside the checkpoint. [random-replay]"
        )


def _check_repeatable(form: Form) -> None:
    effects = form.effects
    if effects.asks_python or (effects.draws and effects.has_threads):
        cause = "gets values from `objmode`" if effects.asks_python else "draws in several threads"
        raise NotDifferentiableError(
            f"`{form.pure.name}` {cause}, so it may not do the same when it runs again, as it must "
            "for any derivative but a plain `backward()`.\n  Fix: compute those values outside the "
            "kernel, and pass them as an argument. [random-replay]"
        )
