"""Lowerings of rocket-fft's transforms to the primitive. Their types and errors stay its own."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import rocket_fft
import scipy.fft
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.np.arrayobj import _empty_nd_impl, load_item, store_item
from rocket_fft import _codegen, _kernels
from rocket_fft._native import Flag, Kind, Norm

from revertase.derivatives.fft.adaptors import Application
from revertase.derivatives.fft.arguments import Integers, raise_if
from revertase.derivatives.linalg.primitives import POINTER, WORD
from revertase.derivatives.rules.arrays import Arrays
from revertase.derivatives.rules.effects import scalar_of
from revertase.host.aliases import Builder, IRValue, Jitted, NumbaType
from revertase.host.array_checks import any_of
from revertase.host.emission import Typed, call_external
from revertase.runtime.fourier import HEADER, SHAPE, install_fourier
from revertase.runtime.intrinsics import Call, lowering
from revertase.target.substitutes import substitute_lowering, substitute_value

Options = Mapping[str, IRValue]  # some of rocket-fft's, by their names

_PARALLEL_BODY = "__numba_parfor_gufunc"
_NUMPY = "x", "s", "axes", "norm", "out"
_SCIPY = "x", "s", "axes", "norm", "overwrite", "workers", "plan"
_REAL = "x", "type", "s", "axes", "norm", "overwrite", "workers", "ortho"
_FAMILIES = {
    "fft": (Kind.C2C, Flag.FORWARD),
    "ifft": (Kind.C2C, Flag.NONE),
    "rfft": (Kind.R2C, Flag.FORWARD),
    "irfft": (Kind.C2R, Flag.NONE),
    "hfft": (Kind.C2R, Flag.FORWARD),
    "ihfft": (Kind.R2C, Flag.NONE),
    "dct": (Kind.DCT, Flag.FORWARD),
    "idct": (Kind.DCT, Flag.NONE),
    "dst": (Kind.DST, Flag.FORWARD),
    "idst": (Kind.DST, Flag.NONE),
}
_LOW_LEVEL = {  # the parameters that follow `ain`, `aout` and `axes`
    "c2c": (Kind.C2C, ("forward", "fct", "nthreads")),
    "c2c_sym": (Kind.C2C, ("forward", "fct", "nthreads")),
    "r2c": (Kind.R2C, ("forward", "fct", "nthreads")),
    "c2r": (Kind.C2R, ("forward", "fct", "nthreads")),
    "dct": (Kind.DCT, ("type", "fct", "ortho", "nthreads")),
    "dst": (Kind.DST, ("type", "fct", "ortho", "nthreads")),
    "r2r_separable_hartley": (Kind.SEPARABLE_HARTLEY, ("fct", "nthreads")),
    "r2r_genuine_hartley": (Kind.GENUINE_HARTLEY, ("fct", "nthreads")),
    "r2r_fftpack": (Kind.FFTPACK, ("real2hermitian", "forward", "fct", "nthreads")),
}


class _Transform(Arrays):
    """The code for one call, whose arguments are known by `names`."""

    def __init__(self, call: Call, names: Sequence[str], kind: Kind) -> None:
        super().__init__(call.context, call.builder)
        self._given = dict(zip(names, zip(call.signature.args, call.operands, strict=True)))  # noqa: B905
        self._kind = kind

    def __getitem__(self, name: str) -> Typed:
        return self._given.get(name, (types.none, None))

    def word(self, name: str, default: int = 0) -> IRValue:
        is_absent = _codegen.is_none(self[name][0])
        return WORD(default) if is_absent else _codegen.to_i64(self.builder, *self[name])

    def run(self, options: Options, layout: str, shape: Sequence[IRValue] | None = None) -> Typed:
        """A new array. Without a `shape`, it has that which the arguments imply."""
        context, builder, x = self.context, self.builder, self["x"]
        install_fourier()
        result = types.Array(_kernels.result_dtype(self._kind, x[0].dtype), x[0].ndim, layout)
        is_complex = self._kind is Kind.C2R or isinstance(x[0].dtype, types.Complex)
        dtype = (_kernels.complex_dtype if is_complex else _kernels.real_dtype)(x[0].dtype)
        codes = {"in_dtype": dtype, "out_dtype": result.dtype}
        options = {**options, **{k: WORD(_codegen.dtype_code(v)) for k, v in codes.items()}}
        plan, count = self._plan(options, layout, shape)
        if shape is None:
            call_external(builder, SHAPE, WORD, plan)
            places = (WORD(HEADER + result.ndim + axis) for axis in range(result.ndim))
            shape = [builder.load(builder.gep(plan, [each])) for each in places]
        source = self._contiguous(x, result.copy(dtype=dtype))
        target = result, _empty_nd_impl(context, builder, result, shape)._getvalue()
        status = cgutils.alloca_once(builder, WORD)
        operands = *self._reals(source), *self._reals(target)
        Application(plan, count, WORD(0), *operands).emit(builder, builder.bitcast(status, POINTER))
        code = builder.load(status)
        context.nrt.decref(builder, *source)
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, code)):
            context.nrt.decref(builder, *target)
            _codegen.check_status(context, builder, code)
        return target

    def _plan(
        self, options: Options, layout: str, shape: Sequence[IRValue] | None
    ) -> tuple[IRValue, IRValue]:
        """Its address, and its number of words: see `runtime.fourier`."""
        builder, x = self.builder, self["x"]
        s, axes = (Integers(self.context, builder, self[name]) for name in ("s", "axes"))
        room, one = max(s.room, axes.room), WORD(int(np.float64(1).view(np.int64)))
        known = {**options, "kind": WORD(int(self._kind)), "fct": one}
        known["r2r_type"] = self.word("type")
        fields = [known.get(name, WORD(0)) for name in _codegen.OPTIONS_FIELDS]
        fields += [WORD(x[0].ndim), WORD(int(layout == "F")), s.count, axes.count, WORD(room)]
        fields += [*self.shape(x), *(shape or [WORD(0)] * x[0].ndim)]
        count = len(fields) + 2 * room
        plan = cgutils.alloca_once(builder, WORD, count)
        for index, value in enumerate(fields):
            builder.store(value, builder.gep(plan, [WORD(index)]))
        for start, integers in ((len(fields), s), (len(fields) + room, axes)):
            integers.store(builder.gep(plan, [WORD(start)]))
        return plan, WORD(count)

    def _contiguous(self, x: Typed, wanted: NumbaType) -> Typed:
        """A new reference. A parallel loop gets a copy, whose shadow no other thread adds to."""
        is_alike = (x[0].dtype, x[0].layout, x[0].aligned) == (wanted.dtype, wanted.layout, True)
        if is_alike and not self.context.fndesc.unique_name.startswith(_PARALLEL_BODY):
            self.context.nrt.incref(self.builder, *x)
            return x
        return wanted, self.copy(wanted, x)

    def _reals(self, array: Typed) -> tuple[IRValue, IRValue]:
        fields, scalar = self.fields(array), scalar_of(array[0])
        data = self.builder.bitcast(fields.data, self.context.get_data_type(scalar).as_pointer())
        return data, self.builder.mul(fields.nitems, WORD(1 + (scalar != array[0].dtype)))

    def overwrite(self, y: Typed, result: NumbaType) -> IRValue:
        """As SciPy does where it may: `y` in a corner of the input, if it fits there."""
        builder, x = self.builder, self["x"]
        pairs = zip(self.shape(y), self.shape(x), strict=True)
        is_padded = any_of(builder, [builder.icmp_signed(">", *pair) for pair in pairs])
        is_asked = cgutils.is_not_null(builder, self.word("overwrite"))
        chosen = cgutils.alloca_once_value(builder, y[1])
        with builder.if_then(builder.and_(is_asked, builder.not_(is_padded))):
            corner = self.fields(x)
            corner.shape, corner.nitems = self.fields(y).shape, self.fields(y).nitems
            if not _codegen.is_none(self["s"][0]):
                corner.parent = corner.parent.type(None)
            builder.store(self.moved(y, (result, corner._getvalue())), chosen)
        return builder.load(chosen)

    def moved(self, y: Typed, target: Typed) -> IRValue:
        """A new reference to `target`, which gets the contents of `y`. That is released."""
        self.assign(target, y)
        self.context.nrt.decref(self.builder, *y)
        self.context.nrt.incref(self.builder, *target)
        return target[1]


def _public(kind: Kind, flags: Flag, names: Sequence[str], call: Call) -> IRValue:
    context, builder, result = call.context, call.builder, call.signature.return_type
    transform = _Transform(call, names, kind)
    workers, has_workers = _codegen.workers(builder, *transform["workers"])
    options = {
        "flags": WORD(int(flags)),
        "norm": _codegen.norm(context, builder, *transform["norm"]),
        "ortho": transform.word("ortho", -1),
        "workers": workers,
        "workers_given": has_workers,
    }
    out = transform["out"]
    has_out = not _codegen.is_none(out[0])
    y = transform.run(options, "F" if result.layout == "F" else "C")
    if has_out:
        differs = transform.shapes_differ(y, out)
        with cgutils.if_unlikely(builder, differs):
            context.nrt.decref(builder, *y)
            raise_if(context, builder, differs, "output array has wrong shape")
        return transform.moved(y, out)
    may_overwrite = True in _kernels._overwrite_states(transform["overwrite"][0])
    if may_overwrite and _kernels._can_reuse_input(kind, transform["x"][0], result.dtype):
        return transform.overwrite(y, result)
    return y[1]


def _flag(builder: Builder, flag: Flag, is_set: IRValue) -> IRValue:
    return builder.mul(is_set, WORD(int(flag)))


def _low_level(kind: Kind, names: Sequence[str], call: Call) -> IRValue:
    """The factor is applied here, since it may have a derivative."""
    context, builder = call.context, call.builder
    transform = _Transform(call, ("x", "out", "axes", *names), kind)
    flags = WORD(int(Flag.LENGTHS_FROM_OUTPUT | Flag.UNIQUE_AXES))
    is_forward = transform.word("forward", int(kind in (Kind.DCT, Kind.DST)))
    flags = builder.or_(flags, _flag(builder, Flag.FORWARD, is_forward))
    is_to_half = transform.word("real2hermitian")
    options = {
        "flags": builder.or_(flags, _flag(builder, Flag.REAL2HERMITIAN, is_to_half)),
        "norm": WORD(int(Norm.EXPLICIT)),
        "ortho": transform.word("ortho"),
        "workers": transform.word("nthreads"),
        "workers_given": WORD(1),
    }
    out = transform["out"]
    y = transform.run(options, "F" if out[0].layout == "F" else "C", transform.shape(out))
    factor = context.cast(builder, transform["fct"][1], transform["fct"][0], scalar_of(y[0]))
    with transform.each(out, y) as (into, out_of):
        value = load_item(context, builder, y[0], out_of)
        if isinstance(y[0].dtype, types.Complex):
            parts = [builder.fmul(builder.extract_value(value, i), factor) for i in range(2)]
            value = cgutils.make_anonymous_struct(builder, parts)
        else:
            value = builder.fmul(value, factor)
        store_item(context, builder, out[0], value, into)
    context.nrt.decref(builder, *y)
    return context.get_dummy_value()


def _substitute(function: object, emit: Callable[[Call], IRValue]) -> None:
    substitute_lowering(function, lambda _: lowering(emit))


def _like(intrinsic: Jitted, emit: Callable[[Call], IRValue]) -> Jitted:
    """An intrinsic with the same parameters and types."""
    typer = intrinsic._defn

    @functools.wraps(typer)
    def choose(*given: object, **keywords: object) -> object:
        return typer(*given, **keywords)[0], lowering(emit)

    return numba_intrinsic(choose)


def _register() -> None:
    for family, (kind, direction) in _FAMILIES.items():
        for suffix in ("", "2", "n"):
            flags = direction | (Flag.NONE if suffix else Flag.DEFAULT_LAST_AXIS)
            if function := getattr(np.fft, family + suffix, None):
                _substitute(function, functools.partial(_public, kind, flags, _NUMPY))
            if function := getattr(scipy.fft, family + suffix, None):
                names = _REAL if kind in (Kind.DCT, Kind.DST) else _SCIPY
                flags |= Flag.SCIPY | Flag.UNIQUE_AXES
                _substitute(function, functools.partial(_public, kind, flags, names))
    for name, (kind, parameters) in _LOW_LEVEL.items():
        original = getattr(rocket_fft, name)
        substitute_value(original, _like(original, functools.partial(_low_level, kind, parameters)))


_register()
