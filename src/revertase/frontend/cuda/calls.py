"""`autodiff` as a kernel calls it, on a device function. Typing compiles; lowering only calls."""

# mypy: disallow-subclassing-any=False, disallow-untyped-decorators=False

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.cuda import cgutils
from numba.cuda.datamodel import models
from numba.cuda.descriptor import cuda_target
from numba.cuda.dispatcher import CUDADispatcher
from numba.cuda.extending import lower_builtin, register_model
from numba.cuda.typing import signature as make_signature
from numba.cuda.typing.templates import infer_global
from numba.cuda.typing.typeof import typeof_impl

from revertase.annotations import Active, BatchDuplicated, Const
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.frontend.annotation_types import Annotated, AnnotationClass, Builtin, ModeType
from revertase.frontend.binding import Argument, Binding
from revertase.frontend.cuda.compilation import Compiled, Linkable, differentiate
from revertase.frontend.cuda.fit import emit_fit
from revertase.frontend.cuda.interface import Interface, bind_call, describe_call, is_memory
from revertase.frontend.structure import Part, fold, is_inexact, leaves, map_type
from revertase.modes import Mode
from revertase_passes.request import Activity, Region, Request

_Place = tuple[Any, int, tuple[int, ...]]  # a value's type, its argument, and the way into that


def make_compilable(autodiff: Callable[..., Any], transformations: Sequence[Any]) -> None:
    typeof_impl.register(Mode, lambda mode, context: ModeType(mode))
    infer_global(autodiff, _Autodiff("cuda.autodiff"))
    for function in transformations:
        infer_global(function, _Transformation(function))


def forget() -> None:
    _site.cache_clear()


class _Autodiff(Builtin):
    def get_call_type(self, context: Any, args: Sequence[Any], kws: Mapping[str, Any]) -> Any:
        if kws or len(args) < 2:
            raise ActivityError("a kernel calls `autodiff(mode, f, *arguments)`, with no keywords.")
        return make_signature(_site(tuple(args)).return_type(), *args)


class _Transformation(Builtin):
    """`grad` or its like, whose result is known when the kernel is typed."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        super().__init__(f"cuda.{function.__name__}")

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Mapping[str, Any]) -> Any:
        derived = self.function(*map(_constant, args), **{k: _constant(v) for k, v in kws.items()})
        folded = (*args, *kws.values())
        signature = make_signature(context.resolve_value_type(derived), *folded)
        return signature.replace(pysig=_parameters(self.function, len(folded)))


def _parameters(function: Callable[..., Any], count: int) -> Any:
    whole = inspect.signature(function)
    return whole.replace(parameters=list(whole.parameters.values())[:count])


def _constant(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return tuple(map(_constant, kind))
    return getattr(kind, "dispatcher", getattr(kind, "literal_value", kind))


register_model(_Autodiff)(models.OpaqueModel)
register_model(_Transformation)(models.OpaqueModel)


@lower_builtin(_Transformation, types.VarArg(types.Any))
def _emit_nothing(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    return context.get_dummy_value()


@lower_builtin(_Autodiff, types.VarArg(types.Any))
def _emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    return _Emission(_site(signature.args), context, builder, arguments).result()


def device_function(f: object) -> Any:
    """Numba gives an `@njit` function a device twin when a kernel names it."""
    kind = cuda_target.typing_context.resolve_value_type(f) if hasattr(f, "py_func") else None
    if not isinstance(getattr(kind, "dispatcher", None), CUDADispatcher):
        raise ActivityError(f"`f` is {f!r}. On a GPU, pass a @cuda.jit(device=True) function.")
    return kind.dispatcher  # type: ignore[union-attr]


@dataclass(frozen=True)
class _Site:
    interface: Interface
    places: tuple[_Place, ...]  # of the flat list of arguments and shadows
    result: Any
    is_result_active: bool
    linkable: Linkable

    def return_type(self) -> Any:
        binding = self.interface.binding
        if binding.call.mode.is_forward:
            derivative = self.in_lanes(self.result) if self.is_result_active else types.none
        else:
            entries = [
                self.in_lanes(a.formal) if self.has_entry(a) else types.none for a in binding.passed
            ]
            derivative = types.BaseTuple.from_types(entries)
        is_paired = binding.call.mode.returns_primal
        return types.BaseTuple.from_types([derivative, self.result]) if is_paired else derivative

    def in_lanes(self, kind: Any) -> Any:
        call = self.interface.binding.call
        return types.UniTuple(kind, call.width) if call.is_batched else kind

    def has_entry(self, argument: Argument) -> bool:
        own = (leaf for leaf in self.interface.binding.leaves if leaf.argument is argument)
        return any(leaf.is_active and not is_memory(leaf) for leaf in own)


@cache
def _site(args: tuple[Any, ...]) -> _Site:
    mode = args[0].mode if isinstance(args[0], ModeType) else args[0]
    shape: list[Any] = [mode, device_function(_constant(args[1]))]
    places: list[_Place] = []
    for index, kind in enumerate(args[2:], 2):
        if isinstance(kind, AnnotationClass):
            shape.append((kind.kind,))
        elif not isinstance(kind, Annotated):
            shape.append(Const)
            places.append((kind, index, ()))
        elif kind.kind is BatchDuplicated:
            lanes = kind.fields[1] if isinstance(kind.fields[1], types.BaseTuple) else ()
            shape.append(len(lanes))
            places += [(kind.fields[0], index, (0,))]
            places += [(lane, index, (1, i)) for i, lane in enumerate(lanes)]
        else:
            shape.append(kind.kind)
            places += [(field, index, (i,)) for i, field in enumerate(kind.fields)]
    call = describe_call(tuple(shape))
    if mode is Mode.ReverseSplit:
        raise ActivityError("a kernel has no split mode. Use Reverse or ReverseWithPrimal.")
    binding = bind_call(call, [map_type(kind, types.unliteral) for kind, *_ in places])
    result = call.kernel.compile_device(binding.signature).signature.return_type
    interface, region = Interface.apart(binding), _result_region(binding, result)

    def compile_primal(function: Any) -> Compiled:
        compiled = function.compile_device(binding.signature)
        return Compiled(compiled.library, compiled.fndesc.llvm_func_name)

    def request_for(entry: str, name: str) -> Request:
        return interface.request(entry, name, region)

    linkable = differentiate(binding, compile_primal, request_for, None)
    for leaf, number in zip(binding.leaves, interface.regions, strict=True):
        if number in linkable.derivative.needs_shadow:
            raise NotDifferentiableError(
                f"argument `{leaf.part.name}` is Const, but `{call.kernel_name}` mixes it with "
                "active data, and a thread cannot allocate it a shadow.\n"
                "  Fix: pass it as Duplicated, with a shadow of zeros."
            )
    return _Site(interface, tuple(places), result, region.activity is Activity.ACTIVE, linkable)


def _result_region(binding: Binding, result: Any) -> Region:
    call, parts = binding.call, [part.type for part in leaves(Part("", result))]
    is_active = call.result is not Const and any(map(is_inexact, parts))
    is_plain = all(
        isinstance(each, types.Number | types.Boolean | types.NoneType) for each in parts
    )
    if call.result is Active and not is_active:
        raise ActivityError(
            f"the return activity is Active, but the result is {result}. Leave it out."
        )
    is_seeded = call.mode.is_forward or isinstance(result, types.Float)
    if call.result is not Const and not (is_plain and (is_seeded or not is_active)):
        raise ActivityError(
            f"`{call.kernel_name}` returns {result}. Within a kernel, forward mode takes numbers "
            "and tuples, and reverse mode can seed only a real scalar result. Make it Const."
        )
    floats = tuple(_floats(result)) if is_active else ()
    return Region(
        "the result", Activity.ACTIVE if is_active else Activity.CONST, floats, is_result=True
    )


def _floats(result: Any) -> list[tuple[int, str]]:
    context = cuda_target.target_context
    found, pending = [], [(0, context.data_model_manager[result].get_return_type())]
    while pending:
        start, kind = pending.pop()
        if isinstance(kind, ir.FloatType | ir.DoubleType):
            found.append((start, str(kind)))
        offset = start
        for member in getattr(kind, "elements", ()):
            offset += -offset % member.get_abi_alignment(context.target_data)
            pending.append((offset, member))
            offset += member.get_abi_size(context.target_data)
    return sorted(found)


class _Emission:
    def __init__(self, site: _Site, context: Any, builder: Any, arguments: Sequence[Any]) -> None:
        self._site, self._context, self._builder, self._arguments = (
            site,
            context,
            builder,
            arguments,
        )
        self._binding = binding = site.interface.binding
        self._values, *self._shadows = (
            [self._leaf(index, slot) for index in range(len(binding.leaves))]
            for slot in range(1 + binding.call.width)
        )

    def result(self) -> Any:
        site, context, builder, call = self._site, self._context, self._builder, self._binding.call
        stored = context.data_model_manager[site.result].get_return_type()
        is_seeded = site.is_result_active and not call.mode.is_forward
        seeds = [stored(None), *[stored(1.0 if is_seeded else None)] * call.width]
        slots = [cgutils.alloca_once_value(builder, each) for each in seeds]
        written = [
            i for i, r in enumerate(site.interface.regions) if r in site.linkable.derivative.written
        ]
        fits = emit_fit(
            context, builder, self._binding.leaves, [self._values, *self._shadows], written
        )
        site.linkable.link(context)
        status, adjoints = site.interface.emit_call(
            context, builder, site.linkable.name, self._values, self._shadows, slots, [fits]
        )
        convention = context.fndesc.call_conv
        outcome = convention._get_return_status(builder, status)
        with cgutils.if_unlikely(builder, outcome.is_error):
            convention.return_status_propagate(builder, outcome)
        primal, *tangents = (
            context.get_returned_value(builder, site.result, builder.load(s)) for s in slots
        )
        if call.mode.is_forward:
            derivative = (
                self._in_lanes(tangents) if site.is_result_active else context.get_dummy_value()
            )
        else:
            entries = [self._entry(argument, adjoints) for argument in self._binding.passed]
            derivative = self._tuple(
                site.return_type()[0] if call.mode.returns_primal else site.return_type(), entries
            )
        return (
            self._tuple(site.return_type(), [derivative, primal])
            if call.mode.returns_primal
            else derivative
        )

    def _tuple(self, kind: Any, items: Sequence[Any]) -> Any:
        return self._context.make_tuple(self._builder, kind, items)

    def _in_lanes(self, lanes: Sequence[Any]) -> Any:
        return (
            cgutils.pack_array(self._builder, lanes) if self._binding.call.is_batched else lanes[0]
        )

    def _leaf(self, index: int, slot: int) -> Any:
        """A leaf's value or shadow, in the type that the function takes; None if it has none."""
        leaf = self._binding.leaves[index]
        if leaf.argument.position is None:
            return None if slot else self._context.get_constant_null(leaf.part.type)
        if slot and leaf.argument.kind in (Active, Const):
            return None
        kind, argument, path = self._site.places[leaf.argument.position + slot]
        kind = next((p.type for p in leaves(Part("", kind)) if p.key == leaf.part.key), None)
        if slot and not leaf.is_active and kind != leaf.part.type:
            return None
        value = reduce(
            self._builder.extract_value, (*path, *leaf.part.path), self._arguments[argument]
        )
        is_shadow_array = slot and isinstance(kind, types.Array)  # `emit_fit` compares the strides
        return (
            value
            if is_shadow_array
            else self._context.cast(self._builder, value, kind, leaf.part.type)
        )

    def _entry(self, argument: Argument, adjoints: list[list[list[Any]]]) -> Any:
        if not self._site.has_entry(argument):
            return self._context.get_dummy_value()
        first = next(i for i, leaf in enumerate(self._binding.leaves) if leaf.argument is argument)
        return self._in_lanes(
            [
                self._lane(argument, first, *pair)
                for pair in zip(self._shadows, adjoints, strict=True)
            ]
        )

    def _lane(
        self, argument: Argument, first: int, shadows: list[Any], adjoints: list[list[Any]]
    ) -> Any:
        """The shadow of an argument, or zero, with the adjoints of its floats added."""
        context, builder, indices = self._context, self._builder, itertools.count(first)

        def leaf(part: Part) -> Any:
            index = next(indices)
            start = (
                shadows[index]
                if shadows[index] is not None
                else context.get_constant_null(part.type)
            )
            if not (is_inexact(part.type) and self._binding.leaves[index].is_active):
                return start
            packer = context.get_arg_packer([part.type])
            pairs = zip(packer.as_arguments(builder, [start]), adjoints[index], strict=True)
            return packer.from_arguments(builder, [builder.fadd(*pair) for pair in pairs])[0]

        return fold(
            Part("", argument.formal), leaf, lambda part, items: self._tuple(part.type, items)
        )
