"""The lengths, axes and shifts that rocket-fft takes, and its errors for them, as emitted code."""

from collections.abc import Callable

from numba import types
from numba.core import cgutils
from numba.cpython.listobj import ListInstance
from numba.np.arrayobj import load_item
from rocket_fft import _codegen, _native

from revertase.derivatives.linalg.primitives import WORD
from revertase.host.aliases import Builder, IRValue, TargetContext
from revertase.host.emission import Typed
from revertase.runtime.fourier import MOST_AXES


def raise_if(context: TargetContext, builder: Builder, condition: IRValue, start: str) -> None:
    """With the error of rocket-fft's whose message has this start."""
    kind, message = next(e for e in _native.STATUS_TABLE.values() if e[1].startswith(start))
    with cgutils.if_unlikely(builder, condition):
        context.call_conv.return_user_exc(builder, kind, (message,))


class Integers:
    """An argument that is None, an integer, or a tuple, list or array of them."""

    def __init__(self, context: TargetContext, builder: Builder, given: Typed) -> None:
        self._context, self._builder = context, builder
        numba_type, value = self._given = given
        self.items: list[IRValue] | None = None  # unless only the run will tell their number
        if _codegen.is_none(numba_type):
            self.items = []
        elif isinstance(numba_type, types.Omitted):
            default = numba_type.value
            self.items = list(map(WORD, default if isinstance(default, tuple) else [default]))
        elif isinstance(numba_type, types.BaseTuple):
            pairs = zip(numba_type, cgutils.unpack_tuple(builder, value), strict=True)
            self.items = [_codegen.to_i64(builder, *pair) for pair in pairs]
        elif _codegen.is_int_like(numba_type):
            self.items = [_codegen.to_i64(builder, *given)]
        self.room = MOST_AXES if self.items is None else len(self.items)
        if self.items is not None:
            self.count = WORD(len(self.items) or -1)
        elif isinstance(numba_type, types.Array):
            self.count = context.make_array(numba_type)(context, builder, value).nitems
        else:
            self.count = ListInstance(context, builder, *given).size

    def for_each(self, emit: Callable[[IRValue, IRValue], None]) -> None:
        """`emit(index, item)` gives the code for each."""
        context, builder, (numba_type, value) = self._context, self._builder, self._given
        for index, item in enumerate(self.items or ()):
            emit(WORD(index), item)
        if self.items is None:
            is_long = builder.icmp_signed(">", self.count, WORD(MOST_AXES))
            raise_if(context, builder, is_long, "at most")
            with cgutils.for_range(builder, self.count) as loop:
                if isinstance(numba_type, types.Array):
                    array = context.make_array(numba_type)(context, builder, value)
                    at = cgutils.get_item_pointer(context, builder, numba_type, array, [loop.index])
                    item = load_item(context, builder, numba_type, at)
                else:
                    item = ListInstance(context, builder, numba_type, value).getitem(loop.index)
                emit(loop.index, context.cast(builder, item, numba_type.dtype, types.int64))

    def store(self, words: IRValue) -> None:
        builder = self._builder
        self.for_each(lambda index, item: builder.store(item, builder.gep(words, [index])))
