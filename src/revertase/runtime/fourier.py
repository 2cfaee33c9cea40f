"""A transform of rocket-fft's as a linear map between two contiguous arrays, and its transpose.

A *plan* is a block of words: rocket-fft's `Options`, the fields below, the shapes of the input and
the output, and then `s` and `axes` as the user gave them. rocket-fft validates those.

The transpose undoes the axes one at a time, from the last that was transformed. Each pass is a
transform in the other direction, with weights for the terms that a half spectrum or a cosine
series counts twice, and then a cut or a padding back to the input's length.
"""

import llvmlite.binding as llvm
from rocket_fft import _codegen, _native

from revertase.host.abi import WORD
from revertase.runtime.exports import export
from revertase.runtime.install import once
from revertase.runtime.intrinsics import jitable
from revertase.runtime.words import doubles, external, singles, stack, words
from revertase_passes.request import NO_SHADOW_MEMORY

SHAPE = "revertase_fft_shape"
APPLY = {"float": "revertase_fft_float", "double": "revertase_fft_double"}
MOST_AXES = 64  # that rocket-fft takes

_OPTIONS = len(_codegen.OPTIONS_FIELDS)
_KIND, _FLAGS, _SOURCE, _TARGET, _NORM, _TYPE, _ORTHO = map(
    _codegen.OPTIONS_FIELDS.index,
    ("kind", "flags", "in_dtype", "out_dtype", "norm", "r2r_type", "ortho"),
)
# The counts of `s` and `axes` are -1 for None. There is room for `_ROOM` items of each.
_RANK, _IS_FORTRAN, _S_COUNT, _AXES_COUNT, _ROOM, HEADER = range(_OPTIONS, _OPTIONS + 6)

_C2C, _R2C, _C2R, _DCT, _DST, _, _GENUINE_HARTLEY, _FFTPACK = map(int, _native.Kind)
_FORWARD, _TO_HALF = int(_native.Flag.FORWARD), int(_native.Flag.REAL2HERMITIAN)
_GIVEN_OUTPUT = int(_native.Flag.LENGTHS_FROM_OUTPUT)
_LAST_AXIS = int(_native.Flag.DEFAULT_LAST_AXIS)
_ORTHONORMAL, _EXPLICIT = int(_native.Norm.ORTHO), int(_native.Norm.EXPLICIT)
_CODES = {str(numba_type): code for numba_type, code in _native.DTYPE_CODES.items()}
_INT64, _FLOAT32, _COMPLEX64 = _CODES["int64"], _CODES["float32"], _CODES["complex64"]
_TO_COMPLEX = _COMPLEX64 - _FLOAT32  # added to the code of a real type
_ARRAY_HEADER = 5  # the words of Numba's array before its shape

_run, _malloc, _free, _copy = map(external, ("rf_execute", "malloc", "free", "memcpy"))


@jitable
def _steps(plan: int, axes: int, lengths: int) -> int:
    """Fills in the axes and their logical lengths. Gives their count, or 0 if they are invalid."""
    fields = words(plan)
    rank, room = fields[_RANK], fields[_ROOM]
    given: int = fields[_S_COUNT]
    count: int = fields[_AXES_COUNT]
    if count < 0:
        count = 1 if fields[_FLAGS] & _LAST_AXIS else given if given >= 0 else rank
    if count > MOST_AXES or given not in (-1, count):
        return 0
    for k in range(count):
        axis = k - count if fields[_AXES_COUNT] < 0 else fields[HEADER + 2 * rank + room + k]
        if not -rank <= axis < rank:
            return 0
        axis %= rank
        n, is_last = fields[HEADER + axis], k == count - 1
        if fields[_FLAGS] & _GIVEN_OUTPUT:
            if not (is_last and fields[_KIND] == _R2C):
                n = fields[HEADER + rank + axis]
        elif given < 0 or fields[HEADER + 2 * rank + k] == -1:
            n = 2 * (n - 1) if is_last and fields[_KIND] == _C2R else n
        else:
            n = fields[HEADER + 2 * rank + k]
        # In the order of their passes, which matters where NumPy lets an axis come twice.
        place = k if fields[_KIND] == _C2R else count - 1 - k
        words(axes)[place], words(lengths)[place] = axis, n
    return count


@jitable
def _extent_after(plan: int, axes: int, lengths: int, count: int, axis: int) -> int:
    """That of an axis, once the first `count` passes have run."""
    extent: int = words(plan)[HEADER + axis]
    for k in range(count):
        if words(axes)[k] == axis:
            n = words(lengths)[k]
            extent = n // 2 + 1 if k == 0 and words(plan)[_KIND] == _R2C else n
    return extent


def _shape(plan: int) -> int:
    """Fills in the shape of the output. For arguments that rocket-fft refuses, any will do."""
    axes, lengths, rank = stack(MOST_AXES), stack(MOST_AXES), words(plan)[_RANK]
    count = _steps(plan, axes, lengths)
    for axis in range(rank):
        words(plan)[HEADER + rank + axis] = max(0, _extent_after(plan, axes, lengths, count, axis))
    return 0


@jitable
def _item_size(code: int) -> int:
    return (4 if code in (_FLOAT32, _COMPLEX64) else 8) * (2 if code >= _COMPLEX64 else 1)


@jitable
def _stride(plan: int, shape: int, axis: int) -> int:
    """In items. That of axis -1 is their number."""
    stride = 1
    for other in range(words(plan)[_RANK]):
        if axis < 0 or (other < axis if words(plan)[_IS_FORTRAN] else other > axis):
            stride *= words(shape)[other]
    return stride


@jitable
def _describe(array: int, plan: int, data: int, shape: int, code: int) -> int:
    """Fills in Numba's structure for an array."""
    fields, rank, size = words(array), words(plan)[_RANK], _item_size(code)
    fields[2], fields[3], fields[4] = _stride(plan, shape, -1), size, data
    for axis in range(rank):
        fields[_ARRAY_HEADER + axis] = words(shape)[axis]
        fields[_ARRAY_HEADER + rank + axis] = size * _stride(plan, shape, axis)
    return array


@jitable
def _sequence(fields: int, count: int, items: int) -> int:
    words(fields)[0], words(fields)[1] = count, items
    words(fields)[2], words(fields)[3] = WORD, _INT64
    return fields


@jitable
def _execute(
    plan: int, options: int, source: int, before: int, target: int, after: int, s: int, axes: int
) -> int:
    """rocket-fft's status. `before` and `after` are the shapes."""
    rank = words(plan)[_RANK]
    first, second = stack(_ARRAY_HEADER + 2 * rank), stack(_ARRAY_HEADER + 2 * rank)
    _describe(first, plan, source, before, words(options)[_SOURCE])
    _describe(second, plan, target, after, words(options)[_TARGET])
    status: int = _run(options, first, second, rank, s, axes)
    return status


@jitable
def _execute_whole(plan: int, source: int, before: int, target: int) -> int:
    fields = words(plan)
    after = plan + WORD * (HEADER + fields[_RANK])
    items = after + WORD * fields[_RANK]
    s = _sequence(stack(4), fields[_S_COUNT], items)
    axes = _sequence(stack(4), fields[_AXES_COUNT], items + WORD * fields[_ROOM])
    return _execute(plan, plan, source, before, target, after, s, axes)


Weights = tuple[float, float, float]  # of the first item along an axis, those between, and the last
_SAME = 1.0, 1.0, 1.0


@jitable
def _weights(plan: int, kind: int, n: int) -> tuple[Weights, Weights]:
    """What goes before and after the opposite transform, to make it the transpose of a pass."""
    fields = words(plan)
    is_paired = n % 2 == 1 and n > 1  # whether the last term has a mirror image
    halved, doubled = (1.0, 0.5, 0.5 if is_paired else 1.0), (1.0, 2.0, 2.0 if is_paired else 1.0)
    if kind == _R2C or (kind == _FFTPACK and fields[_FLAGS] & _TO_HALF):
        return halved, _SAME
    if kind in (_C2R, _FFTPACK):
        return _SAME, doubled
    is_orthogonal = fields[_NORM] == _ORTHONORMAL if fields[_ORTHO] < 0 else fields[_ORTHO] > 0
    form = fields[_TYPE]
    if kind not in (_DCT, _DST) or is_orthogonal or form == 4 or (kind == _DST and form == 1):
        return _SAME, _SAME
    if form == 1:
        return (2.0, 1.0, 2.0), (0.5, 1.0, 0.5)
    is_first = kind == _DCT or n == 1
    if (form == 2) == bool(fields[_FLAGS] & _FORWARD):  # the inverse of type 3 is of type 2
        return (2.0, 1.0, 1.0) if is_first else (1.0, 1.0, 2.0), _SAME
    return _SAME, (0.5, 1.0, 1.0) if is_first else (1.0, 1.0, 0.5)


@jitable
def _scale(code: int, target: int, source: int, count: int, weight: float) -> None:
    """`count` is of bytes. With a weight of 0 nothing is read."""
    if code in (_FLOAT32, _COMPLEX64):
        for i in range(count // 4):
            singles(target)[i] = singles(source)[i] * weight if weight else 0.0
    else:
        for i in range(count // 8):
            doubles(target)[i] = doubles(source)[i] * weight if weight else 0.0


@jitable
def _reweigh(
    plan: int,
    code: int,
    source: int,
    shape: int,
    axis: int,
    target: int,
    extent: int,
    weights: Weights,
) -> None:
    """Weighs the items along an axis, and cuts or pads that to `extent`."""
    n, stride = words(shape)[axis], _stride(plan, shape, axis)
    size, kept = stride * _item_size(code), min(n, extent)
    between = max(0, min(n - 1, extent) - 1)
    for line in range(_stride(plan, shape, -1) // (n * stride) if kept else 0):
        into, out_of = target + line * extent * size, source + line * n * size
        _scale(code, into, out_of, size, weights[0])
        if source != target or weights[1] != 1.0:
            _scale(code, into + size, out_of + size, between * size, weights[1])
        if 1 < n <= extent:
            _scale(code, into + (n - 1) * size, out_of + (n - 1) * size, size, weights[2])
        _scale(code, into + kept * size, out_of, (extent - kept) * size, 0.0)


@jitable
def _fold(plan: int, code: int, source: int, shape: int, mask: int, target: int, half: int) -> None:
    """The Hermitian part over the axes in `mask`, of which `target` has the shape `half`."""
    rank, is_fortran = words(plan)[_RANK], words(plan)[_IS_FORTRAN]
    inner = 0 if is_fortran else rank - 1
    length, n = words(half)[inner], words(shape)[inner]
    for row in range(_stride(plan, half, -1) // length):
        rest, start, mirror, stride = row, 0, 0, n
        for level in range(1, rank):
            axis = level if is_fortran else rank - 1 - level
            rest, index = divmod(rest, words(half)[axis])
            extent = words(shape)[axis]
            start += stride * index
            mirror += stride * (extent - index if index and mask >> axis & 1 else index)
            stride *= extent
        for j in range(length):
            at, here = 2 * (row * length + j), 2 * (start + j)
            there = 2 * (mirror + (n - j if j and mask >> inner & 1 else j))
            if code == _COMPLEX64:
                singles(target)[at] = 0.5 * (singles(source)[here] + singles(source)[there])
                singles(target)[at + 1] = 0.5 * (
                    singles(source)[here + 1] - singles(source)[there + 1]
                )
            else:
                doubles(target)[at] = 0.5 * (doubles(source)[here] + doubles(source)[there])
                doubles(target)[at + 1] = 0.5 * (
                    doubles(source)[here + 1] - doubles(source)[there + 1]
                )


@jitable
def _distinct(axes: int, count: int) -> int:
    """A bit for each of the first `count` axes, or 0 if one comes twice."""
    mask = 0
    for k in range(count):
        if mask >> words(axes)[k] & 1:
            return 0
        mask |= 1 << words(axes)[k]
    return mask


_FOLD, _WEIGH_BEFORE, _TRANSFORM, _WEIGH_AFTER, _STAGES = range(5)  # of a pass


@jitable
def _transpose(plan: int, source: int, target: int, target_size: int) -> int:
    """From the output's shape to the input's. Not zero if memory ran out."""
    fields, rank = words(plan), words(plan)[_RANK]
    axes, lengths, options = stack(MOST_AXES), stack(MOST_AXES), stack(_OPTIONS)
    shape, after, s, one = stack(rank), stack(rank), stack(4), stack(4)
    count, data, code = _steps(plan, axes, lengths), source, fields[_TARGET]
    _copy(shape, plan + WORD * (HEADER + rank), WORD * rank)
    _copy(options, plan, WORD * _OPTIONS)
    words(options)[_FLAGS] = (fields[_FLAGS] & ~_GIVEN_OUTPUT) ^ _FORWARD
    words(options)[_FLAGS] ^= _TO_HALF if fields[_KIND] == _FFTPACK else 0
    if fields[_NORM] != _EXPLICIT:
        words(options)[_NORM] = 2 * _ORTHONORMAL - fields[_NORM]
    # A complex transform of reals has only the Hermitian part of its adjoint to take back.
    is_of_reals = fields[_KIND] == _C2C and fields[_SOURCE] < _COMPLEX64
    is_folded, status = False, 0
    for step in range(count * _STAGES):
        k, stage = count - 1 - step // _STAGES, step % _STAGES
        axis, n, kind = words(axes)[k], words(lengths)[k], fields[_KIND]
        if (kind == _R2C and k > 0) or (kind == _C2R and k < count - 1):
            kind = _C2C
        weights = _weights(plan, kind, n)[1 if stage == _WEIGH_AFTER else 0]
        _copy(after, shape, WORD * rank)
        result, mask = code, 0
        if stage == _FOLD:
            mask = _distinct(axes, k + 1) if is_of_reals and not is_folded else 0
            if not mask:
                continue
            words(after)[words(axes)[0]] = words(lengths)[0] // 2 + 1
        elif stage == _TRANSFORM:
            if kind == _GENUINE_HARTLEY and k < count - 1:  # it is not separable, and runs once
                continue
            if kind == _R2C or (is_folded and k == 0):
                kind, result, words(after)[axis] = _C2R, code - _TO_COMPLEX, n
            elif kind == _C2R:
                kind, result, words(after)[axis] = _R2C, code + _TO_COMPLEX, n // 2 + 1
        else:
            if stage == _WEIGH_AFTER:
                words(after)[axis] = _extent_after(plan, axes, lengths, k, axis)
            if weights == _SAME and words(after)[axis] == words(shape)[axis]:
                continue

        size, into = _stride(plan, after, -1) * _item_size(result), data
        if data == source or mask or result != code or words(after)[axis] != words(shape)[axis]:
            into = target if size == target_size and data != target else _malloc(size)
        if not into:
            status = 1
            break
        if stage == _FOLD:
            _fold(plan, code, data, shape, mask, into, after)
            is_folded = True
        elif stage != _TRANSFORM:
            _reweigh(plan, code, data, shape, axis, into, words(after)[axis], weights)
        elif kind == _GENUINE_HARTLEY:
            status = _execute_whole(plan, data, shape, into)
        else:
            words(options)[_KIND] = kind
            words(options)[_SOURCE], words(options)[_TARGET] = code, result
            _sequence(s, 1, lengths + WORD * k)
            _sequence(one, 1, axes + WORD * k)
            status = _execute(plan, options, data, shape, into, after, s, one)
        if data not in (source, target, into):
            _free(data)
        data, code = into, result
        _copy(shape, after, WORD * rank)
        if status:
            break
    if data != target and not status:
        _copy(target, data, target_size)
    if data not in (source, target):
        _free(data)
    return status


def _apply(
    status: int,
    exception: int,
    plan: int,
    plan_words: int,
    is_transposed: int,
    source: int,
    source_reals: int,
    target: int,
    target_reals: int,
) -> int:
    """`target = A source`. rocket-fft's status goes to `status`, unless that is null."""
    code = words(plan)[_TARGET]
    size, outcome = target_reals * (4 if code in (_FLOAT32, _COMPLEX64) else 8), 0
    if not is_transposed:
        outcome = _execute_whole(plan, source, plan + WORD * HEADER, target)
    elif source_reals and target_reals:
        outcome = _transpose(plan, source, target, size)
    else:
        _scale(code, target, source, size, 0.0)
    if status:
        words(status)[0] = outcome
    return NO_SHADOW_MEMORY if outcome and not status else 0


@once
def install_fourier() -> list[object]:
    """Afterwards any JIT in this process can resolve `revertase_fft_*`."""
    kept = export({SHAPE: _shape, APPLY["double"]: _apply})
    llvm.add_symbol(APPLY["float"], llvm.address_of_symbol(APPLY["double"]))
    return kept
