"""A call's *shape*: a call to `autodiff` without its values, from Python or from compiled code.

It is the mode and function, then for each argument: its annotation class; for
BatchDuplicated, its width; and for a class that stands in an argument's place, a tuple of it.
Last come `CHECK_FINITE` and `UNCHECKED`, for the keywords that differ from their defaults.
"""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import types

from revertase.annotations import Active, BatchDuplicated, Const, Shadowed
from revertase.arguments.binding import Call, check_annotations
from revertase.errors import ActivityError
from revertase.host.aliases import Dispatcher, NumbaType
from revertase.host.annotation_types import Annotated, AnnotationClass, ModeType
from revertase.host.kernels import as_dispatcher
from revertase.modes import Mode

Shape = tuple[Any, ...]

CHECK_FINITE, UNCHECKED = "check_finite", "check_hazards=False"


class Bound(NamedTuple):
    """In a shape's place for the function: a kernel whose first argument is `f` itself."""

    kernel: Dispatcher
    has_entry: bool = False  # in the result, for the derivatives of captured floats


class BoundCall(Call):
    """Its first argument has no entry in any result."""


def check_function_annotation(kind: type) -> None:
    if kind is Active:
        raise ActivityError("`f` is Active, which is for numbers. Pass it bare. [not-a-kernel]")


class Source(NamedTuple):
    """An item of the flat list of arguments and shadows, and where a compiled call has it."""

    type: NumbaType
    argument: int
    path: tuple[int, ...] = ()


def take_types_apart(
    args: Sequence[NumbaType], kernel: Dispatcher | Bound
) -> tuple[Shape, list[Source]]:
    """The shape of a call in compiled code, whose second argument stands for `kernel`."""
    shape: list[Any] = [args[0].mode if isinstance(args[0], ModeType) else args[0], kernel]
    order = list(range(2, len(args)))
    if isinstance(kernel, Bound):
        order.insert(int(bool(order) and isinstance(args[2], AnnotationClass)), 1)
    sources: list[Source] = []
    for index in order:
        given = args[index]
        if isinstance(given, AnnotationClass):
            shape.append((given.kind,))
        elif not isinstance(given, Annotated):
            shape.append(Const)
            sources.append(Source(given, index))
        elif given.kind is BatchDuplicated:
            lanes = given.fields[1] if isinstance(given.fields[1], types.BaseTuple) else ()
            shape.append(len(lanes))
            sources.append(Source(given.fields[0], index, (0,)))
            sources += [Source(lane, index, (1, i)) for i, lane in enumerate(lanes)]
        else:
            shape.append(given.kind)
            sources += [Source(field, index, (i,)) for i, field in enumerate(given.fields)]
    return tuple(shape), sources


def describe(shape: Shape) -> Call:
    mode, f, *entries = shape
    checks = CHECK_FINITE in entries, UNCHECKED not in entries
    entries = [entry for entry in entries if not isinstance(entry, str)]
    if not isinstance(mode, Mode):
        modes = ", ".join(str(each) for each in Mode if each is not Mode.Dependences)
        raise ActivityError(f"`mode` is {mode!r}. Put first one of {modes}. [bad-mode]")
    kernel = f.kernel if isinstance(f, Bound) else as_dispatcher(f)
    result = entries.pop(0)[0] if entries and entries[0] in ((Active,), (Const,)) else None
    for entry in entries:
        if isinstance(entry, tuple):
            raise ActivityError(
                f"the class {entry[0].__name__} was passed as an argument. The return activity is "
                "Active or Const, and comes straight after the function; anywhere else, write "
                f"{entry[0].__name__}(...). [bare-class]"
            )
    kinds = tuple(BatchDuplicated if isinstance(entry, int) else entry for entry in entries)
    counts = tuple(e if isinstance(e, int) else int(issubclass(e, Shadowed)) for e in entries)
    if not isinstance(f, Bound):
        return Call(mode, kernel, result, kinds, counts, *checks)
    check_annotations(_AsWritten(mode, kernel, result, kinds[1:], counts[1:]))
    return (Call if f.has_entry else BoundCall)(mode, kernel, result, kinds, counts, *checks)


class _AsWritten(Call):
    """A bound call without its first argument, for messages that count the others."""

    @property
    def parameters(self) -> list[inspect.Parameter]:
        return super().parameters[1:]
