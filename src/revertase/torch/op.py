"""What the user calls: it turns arguments into tensors, and outputs into a result."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import torch

from revertase.bridges.forms import type_of
from revertase.bridges.kernel import Kernel, Outputs, Shapes
from revertase.errors import NotDifferentiableError
from revertase.host.aliases import UserValue
from revertase.pickles import Reduction, rebuilds, reduction
from revertase.torch.autograd import apply
from revertase.torch.steps import Task, first_step
from revertase.torch.tensors import NUMPY_DTYPES, TORCH_DTYPES, as_tensor

_ops: WeakValueDictionary[str, Op] = WeakValueDictionary()


def wrap(
    f: Callable[..., Any],
    *,
    outputs: Outputs = None,
    shapes: Shapes = None,
    tape: bool = False,
    check_hazards: bool = True,
) -> Op:
    """The kernel `f` as a differentiable operation on CPU tensors, which modifies none of them.

    The operation takes the arguments of `f`, and returns what `f` does. If that is None, it returns
    the final contents of the arrays that `f` writes. `outputs` names the arguments to return, after
    the result of `f` if it has one.

    `shapes` is a function from the arguments to the shape of each array that `f` returns, which
    `torch.compile` needs. With `tape`, a call records what `backward` needs, in place of running
    `f` again there. A kernel that prints or draws random numbers always does.

    `check_hazards` is as for `autodiff`.
    """
    return Op(Kernel(f, outputs, shapes, check_hazards), bool(tape))


@rebuilds("torch.wrap")
class Op:  # pickles of version 1 name this
    """What `wrap` returns. Call it as the kernel. It can be pickled and copied."""

    def __init__(self, kernel: Kernel, tape: bool) -> None:
        self._kernel, self._tape = kernel, tape
        self._key = uuid.uuid4().hex  # a graph can hold a string, but not this object
        self.__name__, self.__signature__ = kernel.name, kernel.signature
        _ops[self._key] = self

    def __call__(self, /, *args: UserValue, **kwargs: UserValue) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _in_graph(self._key, args, kwargs)
        return _outside_graph(self._key, args, kwargs)

    def __reduce__(self) -> Reduction:
        return reduction("torch.wrap", self._kernel, self._tape)

    def __repr__(self) -> str:
        return f"<revertase.torch.wrap({self._kernel.name})>"


def _call(key: str, args: tuple[UserValue, ...], kwargs: dict[str, Any]) -> Any:
    op = _ops[key]
    kernel, given = op._kernel.now(args, TORCH_DTYPES.__contains__)
    skeleton, leaves = kernel.bind(given, kwargs)
    tensors = [as_tensor(leaf, skeleton, i) for i, leaf in enumerate(leaves)]
    named = kernel.named_leaves(skeleton)
    leaf_types = [type_of(NUMPY_DTYPES[t.dtype], t.ndim, i in named) for i, t in enumerate(tensors)]
    form = kernel.form(skeleton, leaf_types)

    shapes = None
    if kernel.shapes or not form.needs_shapes:
        declared = kernel.declared_shapes(skeleton, leaves)
        shapes = form.output_shapes([t.shape for t in tensors], declared)
    if form.effects.draws:
        tensors.append(_ticket(kernel.name, form.effects.seeds))
    return form.assemble(apply(Task(first_step(form, op._tape), shapes), tensors))


def _ticket(name: str, seeds_itself: bool) -> torch.Tensor:
    """An empty input for a kernel that draws. `vmap` treats it as its `randomness` says."""
    if seeds_itself:
        return torch.empty(0, device="cpu")
    if torch._C._current_graph_task_id() != -1 and not torch.compiler.is_compiling():
        raise NotDifferentiableError(
            f"`{name}` draws random numbers, and was called during a backward pass, as by "
            "torch.utils.checkpoint, which would draw other numbers the second time.\n  Fix: pass "
            "it a seed for `np.random.seed`, or call it outside the checkpoint. [random-replay]"
        )
    return torch.rand(0, device="cpu")


# Dynamo must never read our Python, or Numba's. The tracer behind it sees only operators.
_in_graph = torch.compiler.allow_in_graph(_call)
_outside_graph = torch.compiler.disable(_call)
