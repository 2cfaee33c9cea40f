"""For finding a pattern: unions in a front end's IR, and a site as a function of all it takes."""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.derivatives.rules import adaptors
from revertase.derivatives.rules.emitter import Emitter, site_parameters
from revertase.derivatives.rules.rule import Site
from revertase.host.aliases import Builder, IRModule, IRValue
from revertase.host.emission import Typed, call_external, is_real
from revertase.host.structure import is_differentiable, is_inexact, leaves
from revertase_passes.ir.intrinsics import SETS_UNION

_NAME = ir.FloatType()


class Union:
    """A set that starts empty where this is made."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._slot = builder, cgutils.alloca_once(builder, _NAME)
        builder.store(_NAME(0), self._slot)

    def add(self, tangent: IRValue) -> None:
        self._builder.store(self._with(tangent), self._slot)

    def add_to(self, address: IRValue) -> None:
        builder = self._builder
        merged = self._with(builder.load(address, align=1))
        builder.store(builder.fpext(merged, address.type.pointee), address, align=1)

    def _with(self, tangent: IRValue) -> IRValue:
        builder = self._builder
        operands = builder.load(self._slot), builder.fptrunc(tangent, _NAME)
        return call_external(builder, SETS_UNION, _NAME, *operands)


def emit_dense(module: IRModule, name: str, site: Site) -> None:
    """A forward adaptor in which each float that the site gives depends on each that it takes."""
    emitter, (lane,) = adaptors.with_companions(module, name, site_parameters(site), 1, floats=True)
    builder, arguments = emitter.builder, emitter.arguments(site)
    union, mutated = Union(builder), []
    for leaf in (each for each in site.leaves() if is_differentiable(each.type)):
        if is_inexact(leaf.type):
            for position in site.positions()[leaf]:
                union.add(lane[position])
            continue
        shadow = adaptors.shadow_of(emitter, site, leaf, arguments, lane)
        mutated += [shadow] * site.is_mutated(leaf)
        with _each_real(emitter, shadow) as addresses:
            for address in addresses:
                union.add(builder.load(address, align=1))
    result = emitter.call(site.symbol, site.return_type, (site.arguments.type, arguments))
    tangents = {}
    for leaf in (each for each in leaves(site.result) if is_differentiable(each.type)):
        if isinstance(leaf.type, types.Array):
            mutated.append(adaptors.owned_zeros(emitter, emitter.typed(result, leaf)))
            tangents[leaf] = mutated[-1][1]
            continue
        slot = cgutils.alloca_once_value(builder, emitter.number(leaf.type, 0))
        for address in _reals_at(builder, slot):
            union.add_to(address)
        tangents[leaf] = builder.load(slot)
    for shadow in mutated:
        with _each_real(emitter, shadow) as addresses:
            for address in addresses:
                union.add_to(address)
    emitter.give(site.return_type, result)
    adaptors.give_shadow(emitter, site, lane[0], tangents)
    emitter.finish()


@contextmanager
def _each_real(emitter: Emitter, shadow: Typed) -> Iterator[list[IRValue]]:
    with adaptors.if_present(emitter, shadow), emitter.each(shadow) as (address,):
        yield _reals_at(emitter.builder, address)


def _reals_at(builder: Builder, number: IRValue) -> list[IRValue]:
    if is_real(number.type.pointee):
        return [number]
    return [cgutils.gep_inbounds(builder, number, 0, part) for part in range(2)]
