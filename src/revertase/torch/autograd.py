"""The derivatives of a step are steps, so every transformation applies again to their results."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch.autograd import forward_ad

from revertase.bridges.pure import Positions
from revertase.errors import ActivityError
from revertase.torch.operators import Operators
from revertase.torch.steps import Task, Tensors
from revertase.torch.tapes import Recording, held_by_tensor

Context: TypeAlias = Any  # PyTorch's `FunctionCtx`, with the attributes that `_remember` sets
Optionals = tuple[torch.Tensor | None, ...]


def apply(task: Task, tensors: Sequence[torch.Tensor]) -> Tensors:
    """`torch.func` takes a `Function` only from Python. All else reaches it through an operator."""
    if torch._C._are_functorch_transforms_active():
        return tuple(_Transformable.apply(task, *tensors))
    return _operators.call(task, tensors)


def _differentiable(task: Task, tensors: Sequence[torch.Tensor]) -> Tensors:
    is_wanted = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    if not task.step.pure.float_outputs or not (is_wanted or _may_have_tangents()):
        return _operators.below_autograd(task, tensors)
    is_taped = task.step.wants_tape and _are_plain(tensors)
    return tuple((_Taped if is_taped else _Repeated).apply(task, *tensors))


_operators = Operators(_differentiable)


class _Repeated(torch.autograd.Function):
    """Keeps its inputs, and runs the kernel again within each derivative."""

    @staticmethod
    def forward(ctx: Context, task: Task, *tensors: torch.Tensor) -> Tensors:
        outputs = _operators.below_autograd(task, tensors)
        _remember(ctx, task, tensors, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Context, *gradients: torch.Tensor | None) -> Optionals:
        active, seeds = _active(ctx), _seeds(ctx, gradients)
        if not active or not seeds:
            return (None,) * len(ctx.needs_input_grad)
        inputs, state = _saved(ctx)
        task = Task(ctx.step.adjoint(active), [inputs[i].shape for i in active])
        return _by_argument(ctx, active, apply(task, [*inputs, *seeds, *state]))

    @staticmethod
    def jvp(ctx: Context, _: None, *tangents: torch.Tensor | None) -> Optionals:
        """Calls nothing but `apply`: here PyTorch's own operators would lose an outer tangent."""
        pure = ctx.step.pure
        given = {i: each for i in pure.float_inputs if (each := tangents[i]) is not None}
        found = {}
        if given and pure.float_outputs:
            inputs, state = _saved(ctx)
            task = Task(ctx.step.tangent(tuple(given)), [ctx.shapes[i] for i in pure.float_outputs])
            outputs = apply(task, [*inputs, *given.values(), *state])
            found = dict(zip(pure.float_outputs, outputs, strict=True))
        return tuple(found.get(i) for i in range(len(ctx.shapes)))


class _Taped(_Repeated):
    """Pulls back through a tape where a plain gradient is all that is wanted."""

    @staticmethod
    def forward(ctx: Context, task: Task, *tensors: torch.Tensor) -> Tensors:
        ctx.step = task.step
        recording = Recording(task, _active(ctx))
        outputs: Tensors = torch.compiler.disable(recording.forward)(tensors)
        holder, ctx.recording = held_by_tensor(recording)
        _remember(ctx, task, tensors, outputs, holder)
        return outputs

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Context, *gradients: torch.Tensor | None) -> Optionals:
        recording, seeds = ctx.recording(), _seeds(ctx, gradients)
        if recording is None or torch.is_grad_enabled() or not seeds or not _are_plain(seeds):
            return _Repeated.backward(ctx, *gradients)
        return _by_argument(ctx, _active(ctx), recording.backward(seeds))


class _Transformable(_Repeated):
    """The same in the form that `torch.func` needs, which is slower to call."""

    @staticmethod
    def forward(task: Task, *tensors: torch.Tensor) -> Tensors:  # type: ignore[override]
        return _operators.below_autograd(task, tensors)

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Any, ...], output: Tensors) -> None:
        _remember(ctx, inputs[0], inputs[1:], output)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], task: Task, *tensors: torch.Tensor) -> Any:
        step, axes = task.step, in_dims[1:]
        if step.gives_state and not step.form.effects.seeds and info.randomness != "different":
            raise ActivityError(
                f"`{step.pure.name}` draws random numbers, and cannot draw the same ones for each "
                'member of a batch. Give `vmap` randomness="different". [random-replay]'
            )
        if not info.batch_size:
            return task.empty_outputs(0), 0
        columns = [
            [tensor] * info.batch_size if axis is None else tensor.unbind(axis)
            for tensor, axis in zip(tensors, axes, strict=True)
        ]
        rows = [apply(task, row) for row in zip(*columns, strict=True)]
        return tuple(torch.stack(column) for column in zip(*rows, strict=True)), 0


def _remember(
    ctx: Context, task: Task, inputs: Sequence[torch.Tensor], outputs: Tensors, *also: torch.Tensor
) -> None:
    ctx.step = step = task.step
    ctx.shapes = [output.shape for output in outputs]
    floats = step.pure.float_outputs
    earlier = [outputs[i].detach().clone() for i in floats] if step.is_anchored else []
    saved = (*inputs[:-1], *earlier, outputs[-1]) if step.gives_state else (*inputs, *earlier)
    ctx.save_for_backward(*saved, *also)
    ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)  # an input with no tangent is a constant
    ctx.mark_non_differentiable(*(each for i, each in enumerate(outputs) if i not in floats))


def _saved(ctx: Context) -> tuple[Tensors, Tensors]:
    """The inputs of the step's `base`, and the generators' state if there is one."""
    saved, count = ctx.saved_tensors, len(ctx.step.base.inputs)
    return saved[:count], saved[count : count + ctx.step.draws]


def _active(ctx: Context) -> Positions:
    return tuple(i for i in ctx.step.pure.float_inputs if ctx.needs_input_grad[1 + i])


def _seeds(ctx: Context, gradients: Optionals) -> list[torch.Tensor]:
    """One for each float output, or none if none was used."""
    floats, dtypes = ctx.step.pure.float_outputs, ctx.step.dtypes
    if all(gradients[i] is None for i in floats):
        return []
    return [
        torch.zeros(ctx.shapes[i], dtype=dtypes[i], device="cpu") if given is None else given
        for i, given in ((i, gradients[i]) for i in floats)
    ]


def _by_argument(ctx: Context, active: Positions, adjoints: Tensors) -> Optionals:
    found = dict(zip(active, adjoints, strict=True))
    return tuple(found.get(i - 1) for i in range(len(ctx.needs_input_grad)))


def _may_have_tangents() -> bool:
    return bool(forward_ad._current_level >= 0)


def _are_plain(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether they are no more than their memory, and nothing is watching what is done to them."""
    return not (
        _may_have_tangents()
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or any(type(tensor) not in (torch.Tensor, torch.nn.Parameter) for tensor in tensors)
        or any(map(torch._C._functorch.is_legacy_batchedtensor, tensors))
    )
