"""What the user calls: it makes the `Op` that fits the types of its arguments, and applies it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt

from revertase.bridges.forms import type_of
from revertase.bridges.kernel import Kernel, Outputs, Shapes
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.pickles import Reduction, rebuilds, reduction
from revertase.pytensor.op import KernelOp


def wrap(
    f: Callable[..., Any],
    *,
    outputs: Outputs = None,
    shapes: Shapes = None,
    check_hazards: bool = True,
) -> Callable[..., Any]:
    """The kernel `f` as a differentiable operation on PyTensor's variables. It can be pickled.

    The operation takes the arguments of `f`, and returns what `f` does. If that is None, it returns
    the final contents of the arrays that `f` writes. `outputs` names the arguments to return, after
    the result of `f` if it has one.

    `shapes` is a function from the arguments to the shape of each array that `f` returns. It is
    never needed, but lets PyTensor and PyMC know those shapes without running `f`.

    `check_hazards` is as for `autodiff`.
    """
    return _Wrapper(Kernel(f, outputs, shapes, check_hazards))


@rebuilds("pytensor.wrap")
class _Wrapper:  # pickles of version 1 name this
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.__name__, self.__signature__ = kernel.name, kernel.signature

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        kernel, _ = self._kernel.now(args, lambda _: False)  # a graph is compiled in any case
        skeleton, leaves = kernel.bind(args, kwargs)
        inputs = list(map(_as_variable, leaves, skeleton.leaf_names()))
        named = kernel.named_leaves(skeleton)
        leaf_types = tuple(type_of(v.dtype, v.ndim, i in named) for i, v in enumerate(inputs))
        form = kernel.form(skeleton, leaf_types)
        if form.effects.draws or form.effects.asks_python:
            cause = "draws random numbers" if form.effects.draws else "gets values from `objmode`"
            raise NotDifferentiableError(
                f"`{kernel.name}` {cause}, and PyTensor needs an operation to give the same result "
                "each time.\n  Fix: pass those values as an argument. [random-replay]"
            )
        outputs = KernelOp(kernel, skeleton, leaf_types)(*inputs, return_list=True)
        if kernel.shapes and form.needs_shapes:
            outlines = [_Outline(v) for v in inputs]
            given = [
                a if v.ndim == 0 else o for a, v, o in zip(leaves, inputs, outlines, strict=True)
            ]
            declared = kernel.declared_shapes(skeleton, given)
            shapes = form.output_shapes([outline.shape for outline in outlines], declared)
            outputs = list(map(pt.specify_shape, outputs, shapes))
        return form.assemble(outputs)

    def __reduce__(self) -> Reduction:
        return reduction("pytensor.wrap", self._kernel)

    def __repr__(self) -> str:
        return f"<revertase.pytensor.wrap({self._kernel.name})>"


class _Outline:
    """An array as `shapes` sees it. Each length is an integer if its type has it."""

    def __init__(self, variable: pt.TensorVariable) -> None:
        known = enumerate(variable.type.shape)
        self.shape = tuple(variable.shape[axis] if n is None else n for axis, n in known)

    def __len__(self) -> int:
        if not isinstance(self.shape[0], int):
            raise ActivityError("`len` needs a known length. Use `x.shape[0]`. [bad-shapes]")
        return self.shape[0]


def _as_variable(leaf: object, name: str) -> Any:
    # PyTensor would narrow a Python number to the smallest type that holds it.
    value = np.asarray(leaf) if isinstance(leaf, int | float | complex | list) else leaf
    try:
        variable = pt.as_tensor_variable(value)
    except (TypeError, ValueError, NotImplementedError) as problem:
        raise ActivityError(
            f"argument `{name}` has type {type(leaf).__name__}, which no tensor can stand for. "
            "Pass dense tensor variables, numbers, arrays of numbers, or tuples of them. [arg-type]"
        ) from problem
    if variable.dtype == "float16":
        raise ActivityError(f"argument `{name}` has dtype float16. Convert it. [arg-type]")
    return variable
