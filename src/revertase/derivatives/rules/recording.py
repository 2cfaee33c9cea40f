"""Versions of functions that put their answers in the journal, and give them again from there.

An answer is the status, the result, and whatever has changed in the arrays and generators that the
function may write. The passes' `marks.restarts` has the calls.
"""

import functools
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.derivatives.rules.arrays import WORD, arrays_in
from revertase.derivatives.rules.effects import sharing_of, writes_of
from revertase.derivatives.rules.emitter import STATUS, Emitter, new_module
from revertase.derivatives.rules.foreign import foreign_in_body
from revertase.derivatives.rules.rule import SITES, Site, is_plain
from revertase.derivatives.rules.steps import Step
from revertase.host.abi import FIRST_PARAMETER, GENERATORS
from revertase.host.aliases import IRModule, IRValue, NumbaType, Proxy
from revertase.host.array_checks import address_range, ranges_meet
from revertase.host.emission import Typed, call_external
from revertase.host.structure import Part, is_memory, leaves
from revertase.request.externals import SHOWING
from revertase.runtime.generators import GENERATOR_BYTES
from revertase.target.context import Twin
from revertase_passes.marks import restarts

_POINTER, _VOID = cgutils.voidptr_t, ir.VoidType()


@dataclass(frozen=True)
class Recorded:
    """A function of Numba's convention, which takes its arguments as one tuple."""

    title: str  # the same in every process
    arguments: NumbaType
    result: NumbaType
    written: Sequence[Part]  # leaves of the arguments
    generators: Collection[str] = ()  # the getters of those that it may draw from
    has_shared_results: bool = False  # its arrays are then new, and are kept in place of copies


BLOCKS: dict[str, Recorded] = {}  # the `objmode` blocks that can be recorded, by symbol


def note_block(symbol: str, arguments: NumbaType, result: NumbaType) -> None:
    """An array in the result would be foreign memory, which no snapshot holds."""
    given, returned = (leaves(Part("", each)) for each in (arguments, result))
    can_give = all(is_plain(e.type) or isinstance(e.type, types.UnicodeType) for e in given)
    if can_give and not arrays_in(result) and all(is_plain(leaf.type) for leaf in returned):
        BLOCKS[symbol] = Recorded(symbol, arguments, result, arrays_in(arguments))


def declared_in(site: Site) -> set[str]:
    return {function.name for function in site.module.functions} if site.body else set()


def is_recorded(site: Site) -> bool:
    """Whether the body of a user's function runs foreign code, or prints."""
    if site.rule.token is None or site.body is None:
        return False
    return foreign_in_body(site).calls_back or not SHOWING.isdisjoint(declared_in(site))


def _describe(site: Site, declared: Collection[str]) -> Recorded:
    writes = writes_of(site)
    written = [
        leaf
        for leaf in site.leaves()
        if site.is_mutated(leaf)
        or leaf in writes.seen | writes.suspected
        or isinstance(leaf.type, types.NumPyRandomGeneratorType)
    ]
    inner = (name for symbol in declared if symbol in SITES for name in declared_in(SITES[symbol]))
    names = {*declared, *inner}
    return Recorded(
        site.rule.title,
        site.arguments.type,
        site.return_type,
        written,
        [name for name in GENERATORS if name in names],
        any(each.results for each in sharing_of(site).values()),
    )


@functools.cache
def recorded_version(symbol: str) -> str:
    """The IR of `symbol + RECORDED`, for a site or a block."""
    function = BLOCKS.get(symbol) or _describe(SITES[symbol], declared_in(SITES[symbol]))
    with new_module(symbol + restarts.RECORDED) as (library, module):
        _emit(module, symbol + restarts.RECORDED, symbol, function)
    return str(library._final_module)


def recorded_step(site: Site, step: Step, declared: Collection[str], is_forward: bool) -> Step:
    """For a `fwd` or a `define_jvp` rule that itself calls foreign code, or prints."""

    def emit(emitter: Emitter, arguments: Typed) -> IRValue:
        own, module = _describe(site, declared), emitter.builder.module
        written = own.written
        if is_forward:
            written = [replace(leaf, path=(0, *leaf.path)) for leaf in written]
            tangents = (leaf for leaf in arrays_in(arguments[0]) if leaf.path[0] == 1)
            written += [leaf for leaf in tangents if leaf.path[1] in (site.rule.mutates or ())]
        title, result = f"rule of {own.title}", step.return_type
        function = replace(own, title=title, arguments=arguments[0], result=result, written=written)
        name = module.get_unique_name(f"step.{site.symbol}")
        inner, given = _start(module, name, function)
        inner.give(result, step.emit(inner, (arguments[0], given)))
        inner.finish()
        _emit(module, name + restarts.RECORDED, name, function)
        return emitter.call(name + restarts.RECORDED, result, arguments)

    return replace(step, emit=emit)


def _start(module: IRModule, name: str, function: Recorded) -> tuple[Emitter, IRValue]:
    context = Twin.targetdescr.target_context
    shape = context.call_conv.get_function_type(function.result, [function.arguments])
    emitter, packer = (
        Emitter(module, name, shape.args),
        context.get_arg_packer([function.arguments]),
    )
    flat = emitter.function.args[FIRST_PARAMETER:]
    return emitter, packer.from_arguments(emitter.builder, flat)[0]


def _emit(module: IRModule, name: str, inner: str, function: Recorded) -> None:
    emitter, arguments = _start(module, name, function)
    context, builder, (result, exception) = (
        emitter.context,
        emitter.builder,
        emitter.function.args[:2],
    )
    places = ir.ArrayType(WORD, len(arrays_in(function.result)))
    fields = [STATUS, exception.type.pointee, context.get_value_type(function.result), places]
    record = cgutils.alloca_once(builder, ir.LiteralStructType(fields))
    status, raised, *answer = (cgutils.gep_inbounds(builder, record, 0, i) for i in range(4))
    size = context.get_abi_sizeof(record.type.pointee)
    key = WORD(zlib.crc32(f"{function.title} {size}".encode()))
    journal = call_external(builder, restarts.ASK, _POINTER, key)
    _give_blocks(emitter, journal, function, arguments)
    is_known = cgutils.is_not_null(builder, call_external(builder, restarts.KNOWS, WORD, journal))
    with builder.if_then(builder.not_(is_known)):
        given = function.arguments, arguments
        code, slot = emitter.attempt(inner, function.result, given, exception)
        builder.store(code, status)
        with builder.if_else(emitter.has_failed(code)) as (failed, returned):
            with failed:
                builder.store(builder.load(exception), raised)
            with returned:
                builder.store(builder.load(slot), result)
                with builder.if_then(cgutils.is_not_null(builder, journal)):
                    value = context.get_returned_value(builder, function.result, builder.load(slot))
                    _detach(emitter, journal, function, arguments, value, *answer)
    place = builder.bitcast(record, _POINTER)
    call_external(builder, restarts.ANSWER, _VOID, journal, place, WORD(size))
    code = builder.load(status)
    with builder.if_then(is_known), builder.if_else(emitter.has_failed(code)) as (failed, returned):
        with failed:
            builder.store(builder.load(raised), exception)
        with returned:
            emitter.give(function.result, _attach(emitter, function, arguments, *answer))
    emitter.leave_if(cgutils.true_bit, code)
    emitter.finish()


def _give_blocks(
    emitter: Emitter, journal: IRValue, function: Recorded, arguments: IRValue
) -> None:
    builder = emitter.builder

    def give(data: IRValue, size: IRValue, words: Sequence[IRValue] = ()) -> None:
        room = cgutils.alloca_once(builder, WORD, restarts.NOTE_WORDS + len(words))
        pairs = cgutils.alloca_once_value(builder, cgutils.pack_array(builder, words, WORD))
        room, data, pairs = (builder.bitcast(each, _POINTER) for each in (room, data, pairs))
        axes = WORD(len(words) // 2)
        call_external(builder, restarts.GIVE, _VOID, journal, room, data, size, axes, pairs)

    for getter in function.generators:
        known = builder.module.globals.get(getter)
        state = builder.call(known, ()) if known else call_external(builder, getter, _POINTER)
        give(state, WORD(GENERATOR_BYTES))
    for leaf in function.written:
        value = emitter.get(arguments, leaf)
        if isinstance(leaf.type, types.NumPyRandomGeneratorType):
            bits = builder.extract_value(value, 0)
            owner, state = (builder.extract_value(bits, index) for index in (0, 2))
            state = builder.inttoptr(state, _POINTER)
            give(state, call_external(builder, restarts.GENERATOR_SIZE, WORD, owner, state))
        elif isinstance(leaf.type, types.Record):
            give(value, WORD(leaf.type.size))
        elif is_memory(leaf.type) and leaf.type.mutable:
            array = emitter.fields((leaf.type, value))
            axes = (cgutils.unpack_tuple(builder, each) for each in (array.shape, array.strides))
            give(array.data, array.itemsize, [w for pair in zip(*axes, strict=True) for w in pair])


def _detach(
    emitter: Emitter,
    journal: IRValue,
    function: Recorded,
    arguments: IRValue,
    value: IRValue,
    stored: IRValue,
    places: IRValue,
) -> None:
    """Store a result for good. A view of an argument becomes its number, from 1, and an offset."""
    context, builder = emitter.context, emitter.builder
    copies: list[Typed] = []
    for index, leaf in enumerate(arrays_in(function.result)):
        array, number = emitter.fields(emitter.typed(value, leaf)), WORD(0)
        own, start = address_range(builder, array), builder.ptrtoint(array.data, WORD)
        offset = start
        for place, source in enumerate(_arrays(emitter, function, arguments), 1):
            is_inside = ranges_meet(builder, own, address_range(builder, source))
            distance = builder.sub(start, builder.ptrtoint(source.data, WORD))
            number = builder.select(is_inside, WORD(place), number)
            offset = builder.select(is_inside, distance, offset)
        builder.store(number, cgutils.gep_inbounds(builder, places, 0, index))
        copy = cgutils.alloca_once(builder, context.get_value_type(leaf.type), zfill=True)
        copies.append((leaf.type, copy))
        with builder.if_else(cgutils.is_null(builder, number)) as (apart, inside):
            with apart:
                if not function.has_shared_results:
                    builder.store(emitter.copy(leaf.type, emitter.typed(value, leaf)), copy)
                    array._setvalue(builder.load(copy))
            with inside:
                array.data = builder.inttoptr(offset, array.data.type)
                array.meminfo = array.meminfo.type(None)
        array.parent = array.parent.type(None)
        value = emitter.put(value, leaf, array._getvalue())
    builder.store(value, stored)
    for _, handle in context.nrt.get_meminfos(builder, function.result, value):
        call_external(builder, restarts.KEEP, _VOID, journal, builder.bitcast(handle, _POINTER))
    for numba_type, copy in copies:
        context.nrt.decref(builder, numba_type, builder.load(copy))


def _attach(
    emitter: Emitter, function: Recorded, arguments: IRValue, stored: IRValue, places: IRValue
) -> IRValue:
    """A borrowed result, whose views are of these arguments."""
    builder = emitter.builder
    value = builder.load(stored)
    for index, leaf in enumerate(arrays_in(function.result)):
        array = emitter.fields(emitter.typed(value, leaf))
        number = builder.load(cgutils.gep_inbounds(builder, places, 0, index))
        for place, source in enumerate(_arrays(emitter, function, arguments), 1):
            with builder.if_then(builder.icmp_signed("==", number, WORD(place))):
                offset = builder.ptrtoint(array.data, WORD)
                start = builder.gep(builder.bitcast(source.data, _POINTER), [offset])
                array.data, array.meminfo = builder.bitcast(start, array.data.type), source.meminfo
        value = emitter.put(value, leaf, array._getvalue())
    return value


def _arrays(emitter: Emitter, function: Recorded, arguments: IRValue) -> list[Proxy]:
    return [emitter.fields(emitter.typed(arguments, e)) for e in arrays_in(function.arguments)]
