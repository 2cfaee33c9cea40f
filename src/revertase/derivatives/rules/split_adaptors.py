"""The two halves of a `define_vjp` rule as the passes call them, and the record between them."""

from llvmlite import ir
from numba.core import cgutils

from revertase.derivatives.rules.adaptors import (
    copy_or_zeros,
    give_shadow,
    if_present,
    owned_copy,
    owned_zeros,
    shadow_of,
    with_companions,
)
from revertase.derivatives.rules.arrays import WORD, arrays_in, fresh_type
from revertase.derivatives.rules.emitter import STATUS, Emitter, site_parameters
from revertase.derivatives.rules.rule import Site
from revertase.derivatives.rules.steps import (
    Step,
    check_separate,
    check_shape,
    halves,
    item,
    tangent_of,
)
from revertase.host.aliases import IRFunction, IRModule, IRType, IRValue
from revertase.host.emission import Typed, call_external, is_real
from revertase.host.structure import Part, is_float_array, is_inexact, leaves
from revertase_passes.ir.intrinsics import TAPE_ALLOC, TAPE_KEEP
from revertase_passes.request import OUT_OF_MEMORY

POINTER = cgutils.voidptr_t


class Split:
    """An emitter of both. The record has `saved`, and each lane's result and argument shadows."""

    def __init__(self, site: Site, forward: Step, backward: Step, width: int) -> None:
        self.site, self.forward, self.backward, self.width = site, forward, backward, width
        self.saved_type = forward.return_type[1]
        self.inputs = [leaf for leaf in site.leaves() if is_float_array(leaf.type)]
        self.outputs = [leaf for leaf in leaves(site.result) if is_float_array(leaf.type)]

    def emit(self, module: IRModule, name: str) -> None:
        record_type = self._emit_forward(module, name)
        inner = self._emit_reverse(module, f"{name}.inner", record_type)
        # Numba's code raises through parameter 1, and the passes give that pointer last.
        record, exception, *adjoints = inner.function_type.args
        signature = ir.FunctionType(STATUS, [record, *adjoints, exception])
        outer = ir.Function(module, signature, f"{name}.reverse")
        builder = ir.IRBuilder(outer.append_basic_block("entry"))
        builder.ret(builder.call(inner, [outer.args[0], outer.args[-1], *outer.args[1:-1]]))

    def emit_answer(self, module: IRModule, name: str) -> None:
        """A function that takes the place of the site's own, and calls `fwd`."""
        site, emitter = self.site, Emitter(module, name, site_parameters(self.site))
        given = site.arguments.type, emitter.arguments(site)
        result, _ = halves(emitter, self.forward.call(emitter, given))
        emitter.give(site.return_type, emitter.convert(result, site.return_type))
        emitter.finish()

    def _emit_forward(self, module: IRModule, name: str) -> IRType:
        site, parameters = self.site, site_parameters(self.site)
        last = [POINTER, POINTER.as_pointer()]
        emitter, lanes = with_companions(module, name, parameters, self.width, False, last)
        context, builder = emitter.context, emitter.builder
        tape, record_out = emitter.function.args[-2:]
        builder.store(POINTER(None), record_out)
        arguments = emitter.arguments(site)
        check_separate(emitter, site, arguments)
        given, saved = halves(emitter, self.forward.call(emitter, (site.arguments.type, arguments)))
        result = emitter.convert(given, site.return_type)

        kept = [(self.saved_type, self._detach(emitter, saved[1], arguments))]
        fields, seeds = [kept[0][1]], []
        for companions in lanes:
            zeros = {
                leaf: owned_zeros(emitter, emitter.typed(result, leaf)) for leaf in self.outputs
            }
            seeds.append({leaf: array[1] for leaf, array in zeros.items()})
            kept += zeros.values()
            fields += [companions[0], *seeds[-1].values()]
            fields += [
                shadow_of(emitter, site, leaf, arguments, companions)[1] for leaf in self.inputs
            ]
        contents = cgutils.make_anonymous_struct(builder, fields)
        size = WORD(context.get_abi_sizeof(contents.type))
        record = call_external(builder, TAPE_ALLOC, POINTER, tape, size)
        emitter.leave_if(cgutils.is_null(builder, record), STATUS(OUT_OF_MEMORY))
        for numba_type, value in kept:
            for _, meminfo in context.nrt.get_meminfos(builder, numba_type, value):
                failed = call_external(builder, TAPE_KEEP, STATUS, tape, meminfo)
                emitter.leave_if(cgutils.is_not_null(builder, failed), STATUS(OUT_OF_MEMORY))
        builder.store(contents, builder.bitcast(record, contents.type.as_pointer()))
        builder.store(record, record_out)
        emitter.give(site.return_type, result)
        for companions, arrays in zip(lanes, seeds, strict=True):
            give_shadow(emitter, site, companions[0], arrays)
        emitter.finish()
        return contents.type

    def _detach(self, emitter: Emitter, saved: IRValue, arguments: IRValue) -> IRValue:
        """Copy each saved array that the caller might overwrite. The result is copied for them."""
        builder = emitter.builder
        handles = [
            emitter.fields(emitter.typed(arguments, leaf)).meminfo
            for leaf in arrays_in(self.site.arguments.type)
            if leaf.path[0] not in self.site.rule.lasting
        ]
        for part in arrays_in(self.saved_type):
            array = emitter.typed(saved, part)
            meminfo = emitter.fields(array).meminfo
            is_borrowed = cgutils.is_null(builder, meminfo)
            for handle in handles:
                is_borrowed = builder.or_(is_borrowed, builder.icmp_unsigned("==", meminfo, handle))
            chosen = cgutils.alloca_once_value(builder, array[1])
            with builder.if_then(is_borrowed):
                builder.store(owned_copy(emitter, array)[1], chosen)
            saved = emitter.put(saved, part, builder.load(chosen))
        return saved

    def _emit_reverse(self, module: IRModule, name: str, record_type: IRType) -> IRFunction:
        parameters = site_parameters(self.site)
        floats = [i for i, each in enumerate(parameters) if is_real(each)]
        adjoints = [parameters[i].as_pointer() for i in floats] * self.width
        emitter = Emitter(module, name, [POINTER, parameters[1], *adjoints])
        builder, (record, _, *addresses) = emitter.builder, emitter.function.args
        emitter.leave_if(cgutils.is_null(builder, record), STATUS(0))
        contents = builder.load(builder.bitcast(record, record_type.as_pointer()))
        fields = (builder.extract_value(contents, i) for i in range(len(record_type.elements)))
        saved, remaining = next(fields), iter(addresses)
        for _ in range(self.width):
            seed_address = next(fields)
            seeds = {leaf: next(fields) for leaf in self.outputs}
            shadows = {leaf: (leaf.type, next(fields)) for leaf in self.inputs}
            entries = self._pull_back(emitter, saved, seed_address, seeds, shadows)
            self._distribute(emitter, entries, shadows, {i: next(remaining) for i in floats})
        emitter.finish()
        return emitter.function

    def _pull_back(
        self,
        emitter: Emitter,
        saved: IRValue,
        seed_address: IRValue,
        seeds: dict[Part, IRValue],
        shadows: dict[Part, Typed],
    ) -> Typed:
        """Consume one lane's adjoints of all that the call wrote, and hand them to `bwd`."""
        builder = emitter.builder

        def consume(shadow: Typed) -> IRValue:
            copy = copy_or_zeros(emitter, shadow)[1]
            with if_present(emitter, shadow):
                emitter.fill(shadow, 0)
            return copy

        def seed(leaf: Part) -> IRValue:
            if leaf in seeds:
                return consume((fresh_type(leaf.type), seeds[leaf]))
            zero = emitter.number(leaf.type, 0)
            value = cgutils.alloca_once_value(builder, zero)
            with builder.if_then(cgutils.is_not_null(builder, seed_address)):
                address = cgutils.gep_inbounds(builder, seed_address, 0, *leaf.path)
                builder.store(builder.load(address), value)
                builder.store(zero, address)
            return builder.load(value)

        def final(leaf: Part) -> IRValue:
            is_array = leaf in shadows
            return consume(shadows[leaf]) if is_array else emitter.number(leaf.type, 0)

        for part in arrays_in(self.saved_type):
            if part.type.mutable:
                copy = owned_copy(emitter, emitter.typed(saved, part))
                saved = emitter.put(saved, part, copy[1])
        given = [(self.saved_type, saved), tangent_of(emitter, self.site.result, seed)]
        given += [
            tangent_of(emitter, self.site.argument(i), final) for i in self.site.rule.mutates or ()
        ]
        return self.backward.call(emitter, emitter.pack(given))

    def _distribute(
        self,
        emitter: Emitter,
        entries: Typed,
        shadows: dict[Part, Typed],
        addresses: dict[int, IRValue],
    ) -> None:
        builder = emitter.builder
        for leaf, positions in self.site.positions().items():
            if leaf in shadows:
                if entry := item(emitter, entries, leaf.path):
                    check_shape(emitter, self.backward, leaf, entry, shadows[leaf])
                    with if_present(emitter, shadows[leaf]):
                        emitter.assign(shadows[leaf], entry, add=True)
            elif is_inexact(leaf.type):
                entry = item(emitter, entries, leaf.path)
                value = emitter.convert(entry, leaf.type) if entry else emitter.number(leaf.type, 0)
                parts = emitter.context.get_arg_packer([leaf.type]).as_arguments(builder, [value])
                for position, part in zip(positions, parts, strict=True):
                    with builder.if_then(cgutils.is_not_null(builder, addresses[position])):
                        builder.store(part, addresses[position])
