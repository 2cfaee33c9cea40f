"""What a replay must know: where the arguments' memory is, and what has effects."""

import re
from collections.abc import Iterator
from dataclasses import replace

from numba import types

from revertase.arguments.access_paths import AccessPath
from revertase.arguments.overlap import Groups
from revertase.derivatives.rules.foreign import blocks_among, unknown_among
from revertase.derivatives.rules.recording import BLOCKS, declared_in, is_recorded
from revertase.derivatives.rules.rule import SITES
from revertase.host.abi import GENERATORS, STRING_HANDLE, STRING_HANDLE_FIELD, WORD
from revertase.host.aliases import NumbaType
from revertase.host.layouts import Family, family_of
from revertase.host.structure import is_memory
from revertase.request.externals import BOXING, SHOWING
from revertase.request.facts import OBJECTS, Facts
from revertase.request.parameters import array_span, parameter_positions
from revertase.request.regions import Regions
from revertase.runtime.generators import GENERATOR_BYTES
from revertase_passes.request import PAYLOAD, Extent, Path, Request

_PRINTING = frozenset({"numba_gil_ensure", "numba_gil_release", "printf", *BOXING})
# What an exception with a message that is made at run time needs.
_HARMLESS = frozenset({"NRT_Allocate", "NRT_Free"})
_DECLARATION = re.compile(r'^declare [^@\n]*@"?([^"(\n]+)"?\(', re.M)
_OWNER, _STATE, _HANDLE = 0, 2, 7  # among the words of a `Generator`


def with_replay(request: Request, facts: Facts, groups: Groups) -> Request:
    """Fill in the request's `replay`, once it has its rules."""
    if request.replay is None:
        return request
    declared = _DECLARATION.findall(request.ir)
    draws = {name: 1 << bit for bit, name in enumerate(GENERATORS)}
    sites = {name: SITES[name] for name in declared if name in SITES}
    for symbol, site in sites.items():
        names = declared_in(site)
        draws[symbol] = sum(draws[name] for name in GENERATORS if name in names)
    recorded = [name for name, site in sites.items() if is_recorded(site)]
    regions = facts.regions(groups)
    places, numbers = _uncharted(facts), range(len(request.regions))
    replay = replace(
        request.replay,
        extents=tuple(_extents(request, facts, regions)),
        uncharted=frozenset(i for i in numbers if places and regions.among(places, [i])),
        draws=draws,
        silent=_PRINTING.intersection(request.externals),
        harmless=_HARMLESS,
        showing=SHOWING.intersection(declared),
        foreign=frozenset((*unknown_among(declared), *blocks_among(declared))),
        recorded=frozenset((*recorded, *(name for name in declared if name in BLOCKS))),
        generators=tuple((name, GENERATOR_BYTES) for name in GENERATORS),
    )
    return replace(request, replay=replay)


def _extents(request: Request, facts: Facts, regions: Regions) -> Iterator[Extent]:
    places, roots = iter(range(len(facts.arrays))), iter(facts.access_paths.roots)
    leaf_types = [leaf.part.type for leaf in facts.binding.leaves]
    for numba_type, positions in zip(leaf_types, parameter_positions(leaf_types), strict=True):
        words: list[Path] = [(position,) for position in positions]
        if isinstance(numba_type, types.Record):
            yield Extent(regions.index(next(places)), words[0], numba_type.size, None)
        elif is_memory(numba_type):
            yield _array(regions.index(next(places)), numba_type, words)
        elif isinstance(numba_type, types.UnicodeType):
            region = request.parameters[words[0][0]].region
            assert region is not None
            yield Extent(region, words[0], 0, words[STRING_HANDLE_FIELD], is_constant=True)
        elif _is_generator(numba_type) and not _has_bit_generator(facts):
            yield Extent(
                regions.index(OBJECTS), words[_STATE], 0, words[_HANDLE], owner=words[_OWNER]
            )
        elif family_of(numba_type):
            yield from _within(next(roots), words, regions)


def _is_generator(numba_type: NumbaType) -> bool:
    return isinstance(numba_type, types.NumPyRandomGeneratorType)


def _has_bit_generator(facts: Facts) -> bool:
    """Nothing would keep one alive for a pullback."""
    return any(isinstance(e.part.type, types.NumPyRandomBitGeneratorType) for e in facts.objects)


def _array(region: int, numba_type: types.Array, words: list[Path]) -> Extent:
    span = array_span(numba_type, words)
    return Extent(region, span.data, span.size, words[0], span.axes, not numba_type.mutable)


def _within(root: AccessPath, value: list[Path], regions: Regions) -> Iterator[Extent]:
    """The extents of instances, to any depth. `value` has the words of the outermost."""
    pending = [(root, value)]
    for holding, words in pending:  # grows meanwhile
        layout = holding.layout
        if layout.is_sequence:
            continue
        data = words[1] if layout.family is Family.INSTANCE else (*words[0], PAYLOAD)
        yield Extent(regions.index(holding.place), data, layout.size, words[0])
        for slot, held in zip(layout.arrays, holding.arrays, strict=True):
            if not slot.flags:
                fields = [(*data, at) for at in range(slot.offset, slot.offset + slot.size, WORD)]
                yield _array(regions.index(held.place), held.type, fields)
        for slot, held in zip(layout.strings, holding.strings, strict=True):
            if not slot.flags:
                text, handle = (*data, slot.offset), (*data, slot.offset + STRING_HANDLE)
                yield Extent(regions.index(held.place), text, 0, handle, is_constant=True)
        for slot, child in zip(layout.containers, holding.children, strict=True):
            if not slot.flags and all(child is not seen for seen, _ in pending):
                pending.append((child, [(*data, slot.offset), (*data, slot.offset + WORD)]))


def _uncharted(facts: Facts) -> set[int]:
    """The places that `_within` does not reach in every way: in lists, optional or recursive."""
    found = {OBJECTS for leaf in facts.objects if not _is_generator(leaf.part.type)}
    pending = [h for h in facts.access_paths.all if h.layout.is_sequence]
    for holding in facts.access_paths.all:
        layout = holding.layout
        fields = zip(
            (*layout.arrays, *layout.strings), holding.arrays + holding.strings, strict=True
        )
        found.update(held.place for slot, held in fields if slot.flags)
        links = zip(layout.containers, holding.children, strict=True)
        pending += [child for slot, child in links if slot.flags or child.place >= holding.place]
    for holding in pending:  # grows meanwhile
        if holding.place not in found:
            found.update([holding.place, *(h.place for h in holding.arrays + holding.strings)])
            pending += holding.children
    return found
