"""The shifts, the frequencies, and `np.roll`, which rocket-fft takes over: all as plain loops."""

import functools
from collections.abc import Sequence

import numpy as np
import scipy.fft
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import load_item, store_item
from rocket_fft import _codegen

from revertase.derivatives.fft.arguments import Integers, raise_if
from revertase.derivatives.linalg.primitives import WORD
from revertase.derivatives.rules.arrays import Arrays, fresh_type
from revertase.host.aliases import Builder, IRValue, Jitted, Signature
from revertase.host.emission import Typed
from revertase.runtime.intrinsics import Call, Lowering, lowering
from revertase.target.substitutes import substitute_lowering


class _Shifts(Arrays):
    """How far each axis of an array is to be rolled."""

    def __init__(self, call: Call, array: Typed) -> None:
        super().__init__(call.context, call.builder)
        self._array, self.extents = array, self.shape(array)
        self._shifts = [cgutils.alloca_once_value(call.builder, WORD(0)) for _ in self.extents]

    def add(self, axis: IRValue, amounts: Sequence[IRValue]) -> None:
        """`amounts` has one for each axis that `axis` may turn out to be."""
        builder, rank = self.builder, WORD(len(self.extents))
        axis = builder.select(cgutils.is_neg_int(builder, axis), builder.add(axis, rank), axis)
        raise_if(self.context, builder, builder.icmp_unsigned(">=", axis, rank), "axis exceeds")
        for i, (slot, n) in enumerate(zip(self._shifts, self.extents, strict=True)):
            old, n = builder.load(slot), builder.select(cgutils.is_null(builder, n), WORD(1), n)
            new = builder.urem(builder.add(builder.add(old, n), builder.srem(amounts[i], n)), n)
            builder.store(builder.select(builder.icmp_signed("==", axis, WORD(i)), new, old), slot)

    def fill_rolled(self, target: Typed) -> None:
        """The innermost axis takes two loops, in which no index wraps round."""
        context, builder, source = self.context, self.builder, self._array
        order = list(range(len(self.extents)))[:: -1 if target[0].layout == "F" else 1]
        if not order:
            return self.assign(target, source)
        *outer, inner = order
        shifts, n = [builder.load(each) for each in self._shifts], self.extents[inner]
        views = [(array[0], self.fields(array)) for array in (source, target)]
        rest = builder.sub(n, shifts[inner])
        with cgutils.loop_nest(builder, [self.extents[axis] for axis in outer], WORD) as indices:
            old = dict(zip(outer, indices, strict=True))
            new = {k: _wrapped(builder, i, shifts[k], self.extents[k]) for k, i in old.items()}
            for count, *starts in ((rest, WORD(0), shifts[inner]), (shifts[inner], rest, WORD(0))):
                with cgutils.for_range(builder, count) as loop:
                    old[inner], new[inner] = (builder.add(each, loop.index) for each in starts)
                    out_of, into = (
                        cgutils.get_item_pointer(
                            context, builder, *view, [at[k] for k in sorted(at)]
                        )
                        for view, at in zip(views, (old, new), strict=True)
                    )
                    value = load_item(context, builder, source[0], out_of)
                    store_item(context, builder, target[0], value, into)

    def rolled(self, call: Call) -> IRValue:
        result = fresh_type(call.signature.return_type)
        self.fill_rolled((result, made := self.empty(result, self._array)))
        return made


def _wrapped(builder: Builder, index: IRValue, shift: IRValue, extent: IRValue) -> IRValue:
    moved = builder.add(index, shift)
    is_past = builder.icmp_signed(">=", moved, extent)
    return builder.select(is_past, builder.sub(moved, extent), moved)


def _flat(arrays: Arrays, array: Typed) -> Typed:
    """A borrowed vector over an array in C order."""
    vector, fields = array[0].copy(ndim=1, layout="C"), arrays.fields(array)
    flat = arrays.context.make_array(vector)(arrays.context, arrays.builder)
    size, shape = fields.itemsize, [fields.nitems]
    arrays.context.populate_array(
        flat, data=fields.data, shape=shape, strides=[size], itemsize=size, meminfo=fields.meminfo
    )
    return vector, flat._getvalue()


@lowering
def _roll(call: Call) -> IRValue:
    context, builder = call.context, call.builder
    a, shift, axis = zip(call.signature.args, call.operands, strict=True)
    amounts, arrays = Integers(context, builder, shift), Arrays(context, builder)
    if _codegen.is_none(axis[0]):
        result, is_copied = fresh_type(call.signature.return_type), a[0].layout != "C"
        source = (result, arrays.copy(result, a)) if is_copied else a
        shifts, made = _Shifts(call, _flat(arrays, source)), arrays.empty(result, a)
        amounts.for_each(lambda _, amount: shifts.add(WORD(0), [amount]))
        shifts.fill_rolled(_flat(arrays, (result, made)))
        if is_copied:
            context.nrt.decref(builder, *source)
        return made
    axes, shifts = Integers(context, builder, axis), _Shifts(call, a)
    is_single = [builder.icmp_signed("==", each.count, WORD(1)) for each in (amounts, axes)]
    broadcasts = builder.or_(*is_single)
    fits = builder.or_(broadcasts, builder.icmp_signed("==", amounts.count, axes.count))
    raise_if(context, builder, builder.not_(fits), "'shift' and 'axis'")

    def pair(i: IRValue, amount: IRValue, j: IRValue, which: IRValue) -> None:
        with builder.if_then(builder.or_(broadcasts, builder.icmp_signed("==", i, j))):
            shifts.add(which, [amount] * a[0].ndim)

    amounts.for_each(lambda i, amount: axes.for_each(functools.partial(pair, i, amount)))
    return shifts.rolled(call)


def _choose_roll(signature: Signature) -> Lowering | None:
    """For a list or a tuple, rocket-fft's overload makes an array and comes back here."""
    return (
        _roll if len(signature.args) == 3 and isinstance(signature.args[0], types.Array) else None
    )


def _shift(sign: int, call: Call) -> IRValue:
    context, builder = call.context, call.builder
    x, axes = zip(call.signature.args, call.operands, strict=True)
    shifts = _Shifts(call, x)
    halves = [builder.mul(builder.lshr(n, WORD(1)), WORD(sign)) for n in shifts.extents]
    for axis in range(x[0].ndim) if _codegen.is_none(axes[0]) else ():
        shifts.add(WORD(axis), halves)
    Integers(context, builder, axes).for_each(lambda _, axis: shifts.add(axis, halves))
    return shifts.rolled(call)


def _whole_spectrum(n: int, d: Jitted) -> Jitted:
    step = 1.0 / (n * d)
    frequencies = np.full(n, step)
    for i in range(n):
        frequencies[i] = (i if i <= (n - 1) // 2 else i - n) * step
    return frequencies


def _half_spectrum(n: int, d: Jitted) -> Jitted:
    step = 1.0 / (n * d)
    frequencies = np.full(max(0, n // 2 + 1), step)
    for i in range(len(frequencies)):
        frequencies[i] = i * step
    return frequencies


def _frequencies(function: Jitted, call: Call) -> IRValue:
    """The spacing may have a derivative."""
    context, builder, result = call.context, call.builder, call.signature.return_type
    n, d, *_, device = zip(call.signature.args, call.operands, strict=True)
    if isinstance(device[0], types.UnicodeType):
        _codegen.check_device(context, builder, device[1])
    parts = _codegen.to_c128(context, builder, *d)
    is_complex = isinstance(result.dtype, types.Complex)
    spacing = cgutils.make_anonymous_struct(builder, parts) if is_complex else parts[0]
    operands = _codegen.to_i64(builder, *n), spacing
    return context.compile_internal(builder, function, result(types.int64, result.dtype), operands)


def _register() -> None:
    substitute_lowering(np.roll, _choose_roll)
    emitters = {
        "fftshift": functools.partial(_shift, 1),
        "ifftshift": functools.partial(_shift, -1),
        "fftfreq": functools.partial(_frequencies, _whole_spectrum),
        "rfftfreq": functools.partial(_frequencies, _half_spectrum),
    }
    for name, emit in emitters.items():
        for module in (np.fft, scipy.fft):
            substitute_lowering(getattr(module, name), lambda _, emit=emit: lowering(emit))  # type: ignore[misc]


_register()
