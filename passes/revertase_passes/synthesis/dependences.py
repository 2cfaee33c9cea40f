"""Forward mode over sets, which finds a sparsity pattern: see `Request.finds_dependences`.

A tangent names the set of inputs that its value depends on. The name is a `float`, so shadows hold
it, and copies and conversions keep it. Zero is the empty set. Arithmetic becomes union, whatever
the slopes are, so a value that happens to be zero drops nothing.
"""

from collections.abc import Sequence
from functools import reduce

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import PURE, SETS_UNION
from revertase_passes.ir.types import FLOAT, Type
from revertase_passes.ir.values import Module, Value
from revertase_passes.rules.expressions import Emitter


def union(module: Module, builder: Builder, sets: Sequence[Value], type: Type) -> Value:
    """It counts as pure, since two names for one set do no harm."""
    emitter, function = (
        Emitter(module, builder),
        module.declare(SETS_UNION, FLOAT, [FLOAT] * 2, PURE),
    )
    if len(sets) == 1:
        return emitter.convert(sets[0], type)
    names = [emitter.convert(each, FLOAT) for each in sets]
    return emitter.convert(reduce(lambda a, b: builder.call(function, (a, b)), names), type)
