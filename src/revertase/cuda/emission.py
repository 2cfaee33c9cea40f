"""The code for a call of `autodiff` within a kernel."""

import itertools
from collections.abc import Sequence
from functools import reduce

from numba import types
from numba.cuda import cgutils

from revertase.annotations import Active, Const
from revertase.arguments.binding import Argument
from revertase.cuda.sites import Site
from revertase.host.aliases import Builder, IRValue, NumbaType, TargetContext
from revertase.host.array_checks import DeviceRanges, any_of, check_array
from revertase.host.structure import Part, fold, is_inexact, leaves


class Emission:
    def __init__(
        self, site: Site, context: TargetContext, builder: Builder, arguments: Sequence[IRValue]
    ) -> None:
        self._site, self._arguments = site, arguments
        self._context, self._builder = context, builder
        self._binding = binding = site.interface.binding
        self._values, *self._shadows = (
            [self._leaf(index, slot) for index in range(len(binding.leaves))]
            for slot in range(1 + binding.call.width)
        )

    def result(self) -> IRValue:
        site, context, builder, call = self._site, self._context, self._builder, self._binding.call
        stored = context.data_model_manager[site.result].get_return_type()
        is_seeded = site.is_result_active and not call.mode.is_forward
        seeds = [stored(None), *[stored(1.0 if is_seeded else None)] * call.width]
        slots = [cgutils.alloca_once_value(builder, each) for each in seeds]
        fits = builder.not_(self._doubt())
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
        numba_type, is_paired = site.return_type(), call.mode.returns_primal
        if not call.mode.is_forward:
            entries = [self._entry(argument, adjoints) for argument in self._binding.passed]
            derivative = self._tuple(numba_type[0] if is_paired else numba_type, entries)
        elif site.is_result_active:
            derivative = self._in_lanes(tangents)
        else:
            derivative = context.get_dummy_value()
        return self._tuple(numba_type, [derivative, primal]) if is_paired else derivative

    def _doubt(self) -> IRValue:
        """The quick checks. A thread has no slow path, so the derivative traps if they fail."""
        site, context, builder = self._site, self._context, self._builder
        ranges, doubts = DeviceRanges(builder), []
        for index, leaf in enumerate(self._binding.leaves):
            if isinstance(leaf.part.type, types.Array):
                lanes = range(len(self._shadows) * leaf.is_active)
                parts = [leaf.part, *map(leaf.shadow_part, lanes)]
                arrays = [
                    context.make_array(part.type)(context, builder, values[index])
                    for part, values in zip(parts, (self._values, *self._shadows), strict=False)
                ]
                layouts = [part.type.layout for part in parts]
                is_written = site.interface.regions[index] in site.linkable.derivative.written
                doubts.append(check_array(builder, ranges, arrays, layouts, is_written=is_written))
        return any_of(builder, [*doubts, ranges.any_meet()])

    def _tuple(self, numba_type: NumbaType, items: Sequence[IRValue]) -> IRValue:
        return self._context.make_tuple(self._builder, numba_type, items)

    def _in_lanes(self, lanes: Sequence[IRValue]) -> IRValue:
        return (
            cgutils.pack_array(self._builder, lanes) if self._binding.call.is_batched else lanes[0]
        )

    def _leaf(self, index: int, slot: int) -> IRValue:
        """A leaf's value or shadow, in the type that the function takes; None if it has none."""
        leaf = self._binding.leaves[index]
        if leaf.argument.position is None:
            return None if slot else self._context.get_constant_null(leaf.part.type)
        if slot and leaf.argument.kind in (Active, Const):
            return None
        whole, argument, path = self._site.sources[leaf.argument.position + slot]
        numba_type = next((p.type for p in leaves(Part("", whole)) if p.key == leaf.part.key), None)
        if slot and not leaf.is_active and numba_type != leaf.part.type:
            return None
        value = reduce(
            self._builder.extract_value, (*path, *leaf.part.path), self._arguments[argument]
        )
        if slot and isinstance(numba_type, types.Array):  # `_doubt` compares the strides
            return value
        return self._context.cast(self._builder, value, numba_type, leaf.part.type)

    def _entry(self, argument: Argument, adjoints: list[list[list[IRValue]]]) -> IRValue:
        if not self._site.has_entry(argument):
            return self._context.get_dummy_value()
        first = next(i for i, leaf in enumerate(self._binding.leaves) if leaf.argument is argument)
        lanes = zip(self._shadows, adjoints, strict=True)
        return self._in_lanes([self._lane(argument, first, *lane) for lane in lanes])

    def _lane(
        self, argument: Argument, first: int, shadows: list[IRValue], adjoints: list[list[IRValue]]
    ) -> IRValue:
        """The shadow of an argument, or zero, with the adjoints of its floats added."""
        context, builder, indices = self._context, self._builder, itertools.count(first)

        def leaf(part: Part) -> IRValue:
            index = next(indices)
            start = shadows[index] or context.get_constant_null(part.type)
            if not (is_inexact(part.type) and self._binding.leaves[index].is_active):
                return start
            packer = context.get_arg_packer([part.type])
            pairs = zip(packer.as_arguments(builder, [start]), adjoints[index], strict=True)
            return packer.from_arguments(builder, [builder.fadd(*pair) for pair in pairs])[0]

        return fold(
            Part("", argument.formal), leaf, lambda part, items: self._tuple(part.type, items)
        )
