"""A derivative as a Numba intrinsic: the way in for compiled callers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from revertase.frontend import invocation
from revertase.frontend.binding import Call, check_annotations
from revertase.frontend.plan import Plan


@functools.cache
def derivative_intrinsic(call: Call) -> Any:
    """Takes the flat list of arguments and shadows as a tuple; returns what `autodiff` does.

    In a function that is itself being differentiated it links the derivative as plain IR.
    """
    check_annotations(call)
    plans: dict[tuple[Any, ...], Plan] = {}

    def derivative(typing_context: Any, values: Any) -> tuple[Any, Any]:
        value_types = tuple(types.unliteral(kind) for kind in values)
        if value_types not in plans:
            plans[value_types] = Plan(call, value_types)  # now, as lowering may not extract
        plan = plans[value_types]

        def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
            items = cgutils.unpack_tuple(builder, arguments[0], len(value_types))
            return invocation.emit_call(context, builder, plan, items)

        return invocation.return_type(plan)(types.Tuple(value_types)), emit

    return intrinsic(derivative)
