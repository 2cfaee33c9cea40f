"""How a front end marks the result of a function with a rule that may share memory with others.

Such a result has a derivative of its own, or none, so it cannot simply be a view: that would share
its source's shadow. The front end emits each `Form`, and the `views` pass picks one for each call.

    %form = call i32 @revertase.view.form(i32 TRAITS)
    %data = call ptr @revertase.view.data(i32 %form, ptr %copy, ptr %view, ptr %returned)
    call void @revertase.view.link(i32 %form, ptr %data, i64 %first, ptr %source, i64 %count,
                                   ptr %handle, ptr %source.handle, i32 CARRIES, TYPE zero)

There is a `data` for each such array, and a `link` for each thing that it may share memory with:
`%count` scalars of `TYPE`, from `%data[%first]` on, are those at `%source`. The count may be 0.

The same pass answers `i1 @revertase.view.is_varied.TYPE(x)`, of a float or of what `x` points to,
and `i1 @revertase.view.is_written(i32 %form)`, of the results of that call.
"""

from enum import IntEnum, IntFlag

from revertase_passes.ir.values import Module

PREFIX = "revertase.view."
FORM, DATA, LINK = (PREFIX + name for name in ("form", "data", "link"))
IS_VARIED, IS_WRITTEN = f"{PREFIX}is_varied.", f"{PREFIX}is_written"


class Form(IntEnum):
    COPY = 0  # no write can tell it from a view
    VIEW = 1  # it has no derivative, and its source has none or each load can be stopped
    MIRROR = 2  # a copy with the view's strides; a write to either is repeated on the other
    REFUSED = 3  # an error, if it does share memory


class Traits(IntFlag):
    IS_VIEW = 1  # `%view` is always valid
    IS_CHEAP = 2  # and costs nothing to find
    HAS_FLOATS = 4
    NO_MIRROR = 8


class Carries(IntFlag):
    """The directions in which a repeated write takes its derivative along."""

    TO_SOURCE = 1
    TO_RESULT = 2


def has_marks(module: Module) -> bool:
    return any(name.startswith(PREFIX) for name in module.functions)
