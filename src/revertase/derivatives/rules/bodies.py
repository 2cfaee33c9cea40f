"""The body of a site's external function, which is linked in after differentiation."""

import functools

from llvmlite import ir
from numba.core import cgutils

from revertase.derivatives.rules.adaptors import owned_copy
from revertase.derivatives.rules.effects import undeclared_write, writes_of
from revertase.derivatives.rules.emitter import Emitter, new_module, site_parameters
from revertase.derivatives.rules.raising import as_own
from revertase.derivatives.rules.results import note_if_held
from revertase.derivatives.rules.rule import Site, is_plain
from revertase.host.aliases import IRValue
from revertase.host.emission import Typed
from revertase.host.structure import is_float_array


@functools.cache
def body_of(site: Site) -> str:
    """IR that calls into `site.body.library`. It checks what no analysis could: see `Writes`."""
    suspected = writes_of(site).suspected
    watched = [
        leaf
        for leaf in site.leaves()
        if leaf in suspected and is_float_array(leaf.type) and is_plain(leaf.type)
    ]
    with new_module(site.symbol) as (library, module):
        emitter = Emitter(module, site.symbol, site_parameters(site))
        arguments = emitter.arguments(site)
        arrays = [emitter.typed(arguments, leaf) for leaf in watched]
        copies = [owned_copy(emitter, array) for array in arrays]
        if site.body is None:
            result = emitter.builder.extract_value(arguments, 0)
        else:
            name = site.body.fndesc.mangled_name
            on_failure = functools.partial(as_own, emitter, site)
            given = site.arguments.type, arguments
            result = emitter.call(name, site.return_type, given, on_failure)
        for leaf, array, copy in zip(watched, arrays, copies, strict=True):
            differs = _differs(emitter, array, copy)
            emitter.raise_if(differs, undeclared_write(site, leaf))
        note_if_held(emitter, site, result)
        emitter.give(site.return_type, result)
        emitter.finish()
    return str(library._final_module)


def _differs(emitter: Emitter, first: Typed, second: Typed) -> IRValue:
    builder = emitter.builder
    bits = ir.IntType(first[0].dtype.bitwidth).as_pointer()
    found = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with emitter.each(first, second) as addresses:
        one, other = (builder.load(builder.bitcast(each, bits), align=1) for each in addresses)
        differs = builder.or_(builder.load(found), builder.icmp_unsigned("!=", one, other))
        builder.store(differs, found)
    return builder.load(found)
