"""A kernel with the options of `wrap`."""

from __future__ import annotations

import functools
import inspect
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numba import cloudpickle

from revertase.bridges.calls import Skeleton, take_apart
from revertase.bridges.forms import Form, form_of
from revertase.errors import ActivityError
from revertase.functional.conversion.plain import refuse_masked
from revertase.functional.pickling import WithRules
from revertase.functional.transform import Transform
from revertase.host.aliases import Dispatcher, NumbaType
from revertase.host.kernels import as_dispatcher
from revertase.pickles import Reduction, rebuilds, reduction
from revertase.target.callables import OfFunction, described, is_python_callable
from revertase.target.captures import tuple_leaves
from revertase.target.liveness import Live
from revertase.target.resolution import frozen, resolve

Outputs = str | Sequence[str] | None
Shapes = Callable[..., Any] | None


class Kernel:
    """It can be pickled, with the rules that it relies on, and with a lambda for `shapes`."""

    def __init__(
        self, f: object, outputs: Outputs = None, shapes: Shapes = None, check_hazards: bool = True
    ) -> None:
        """If `f` is plain, this only describes it: call `now` for one that has forms."""
        self._f: Any = f if is_python_callable(f) else as_dispatcher(f)
        self._versions: dict[Dispatcher, Kernel] = {}
        self.function: Any = described(self._f)
        self.name: str = self.function.__qualname__
        self.signature = inspect.signature(self.function)
        self.shapes, self._check_hazards = shapes, bool(check_hazards)
        self.outputs = None
        if outputs is not None:
            self.outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        parameters = self.signature.parameters.values()
        self._names = tuple(p.name for p in parameters if p.kind is not p.VAR_POSITIONAL)
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        for name in self.outputs or ():
            if name not in self._names:
                raise ActivityError(
                    f"`outputs` names {name!r}, which is no parameter of `{self.name}`. "
                    f"Choose among {', '.join(self._names)}. [bad-outputs]"
                )
        if shapes is not None and not callable(shapes):
            raise ActivityError(
                f"`shapes` is {shapes!r}. Pass a function from the arguments of `{self.name}` "
                "to the shape of its result. [bad-shapes]"
            )

    def now(
        self, args: Sequence[object], takes: Callable[[np.dtype[Any]], bool]
    ) -> tuple[Kernel, Sequence[object]]:
        """The kernel of `f` as it is now, and its arguments.

        What a plain function reads goes first, if the bridge `takes` all of it without loss.
        Otherwise that is compiled in.
        """
        if not is_python_callable(self._f):
            return self, args
        kernel, closure = resolve(self._f, Live.READ)
        if closure is not None and not all(_fits(each, takes) for each in tuple_leaves(closure)):
            kernel, closure = frozen(self._f), None
        if kernel not in self._versions:
            shapes = self.shapes
            if shapes and closure is not None:
                shapes = functools.partial(_without_first, shapes)
            self._versions[kernel] = Kernel(kernel, self.outputs, shapes, self._check_hazards)
        return self._versions[kernel], args if closure is None else (closure, *args)

    def bind(self, args: Sequence[object], kwargs: Mapping[str, Any]) -> tuple[Skeleton, list[Any]]:
        """The leaves are as given, defaults included. A bridge converts or refuses them."""
        names = self._names
        if kwargs or self._rest or len(args) != len(names):
            try:
                bound = self.signature.bind(*args, **kwargs)
            except TypeError as problem:
                raise TypeError(f"{self.name}(): {problem}") from None
            bound.apply_defaults()
            args = (*bound.args, *bound.kwargs.values())  # Numba takes all by position
            names += tuple(f"{self._rest}[{i}]" for i in range(len(args) - len(names)))
        skeleton, leaves = take_apart(names, args)
        for i, leaf in enumerate(leaves):
            if isinstance(leaf, np.ma.MaskedArray):
                refuse_masked(leaf, skeleton.leaf_names()[i])
                leaves[i] = leaf.data
        return skeleton, leaves

    def form(self, skeleton: Skeleton, leaf_types: Sequence[NumbaType]) -> Form:
        """`leaf_types` has the type of each leaf, from `type_of`. Equal calls share one form."""
        return form_of(self._f, self.outputs, skeleton, tuple(leaf_types), self._check_hazards)

    def named_leaves(self, skeleton: Skeleton) -> list[int]:
        """Those in the arguments that `outputs` names. They are arrays even with no dimensions."""
        named = self.outputs
        if not named:
            return []
        return [i for i, key in enumerate(skeleton.leaves()) if skeleton.names[key[0]] in named]

    def declared_shapes(self, skeleton: Skeleton, leaves: Sequence[object]) -> Any:
        """What `shapes` gives for arguments with these leaves, or None without it."""
        if self.shapes is None:
            return None
        arguments = skeleton.fill(leaves)
        keywords = [p.name for p in self.signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
        split = len(arguments) - len(keywords)
        named = dict(zip(keywords, arguments[split:], strict=True))
        return self.shapes(*arguments[:split], **named)

    def __reduce__(self) -> Reduction:
        shapes = cloudpickle.dumps(self.shapes)
        f = self._f if isinstance(self._f, OfFunction) else WithRules(self._f)
        return reduction("bridges.kernel", f, self.outputs, shapes, self._check_hazards)

    def __deepcopy__(self, memo: object) -> Kernel:
        return self


def _fits(leaf: object, takes: Callable[[np.dtype[Any]], bool]) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.ndim > 0 and leaf.dtype.kind in "biufc" and takes(leaf.dtype)
    return isinstance(leaf, int | float | complex | np.number) and takes(np.dtype(bool))


def _without_first(function: Callable[..., Any], _: object, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


@rebuilds("bridges.kernel")
def _rebuild(
    dispatcher: Dispatcher, outputs: Outputs, shapes: bytes, check_hazards: bool = True
) -> Kernel:
    return Kernel(dispatcher, outputs, pickle.loads(shapes), check_hazards)


def _restore(transform: Transform, outputs: Outputs, shapes: bytes) -> Kernel:
    """Pickles of version 1 name this."""
    return _rebuild(transform.kernel, outputs, shapes)
