"""Inactive functions inside a transposed rule, which must let its tangents through.

Forward mode only runs a `define_jvp` rule, so there they do, unless it is differentiated again:
then it takes the transposed form too. Each call that gets tangents runs the function's own code;
the others stay inactive, for the next order.
"""

import functools

from numba.core import cgutils

from revertase.derivatives.rules.effects import is_opaque, readable_body, writes_of
from revertase.derivatives.rules.emitter import Emitter, site_parameters
from revertase.derivatives.rules.rule import Site, new_site
from revertase.host.abi import ARRAY_DATA_FIELD
from revertase.host.aliases import IRModule
from revertase.host.array_checks import any_of
from revertase.host.emission import call_external, is_real
from revertase.host.structure import has_floats, is_float_array
from revertase.target.extraction import Program
from revertase_passes.marks.views import IS_VARIED

LOST = (
    "a `define_jvp` rule passes tangents through `{}`, whose code cannot be read, so "
    "the rule cannot be transposed or differentiated.\n  Fix: add a `define_vjp` rule, and use "
    "reverse mode for the innermost derivative. [rule-mode]"
)


def may_stop_tangents(site: Site) -> bool:
    if not (site.rule.is_inactive and site.body and has_floats(site.arguments.type)):
        return False
    writes = writes_of(site)
    return bool(has_floats(site.return_type) or site.rule.mutates or writes.seen)


@functools.cache
def double_of(site: Site) -> Site:
    """The same function under another symbol, which linking can treat otherwise."""
    return new_site(site.rule, site.argument_types, site.return_type, site.body)


@functools.cache
def own_code(site: Site) -> Program | None:
    return None if is_opaque(site) else readable_body(site)


def emit_switch(module: IRModule, name: str, site: Site, varied: str, constant: str) -> None:
    """A function that calls the one or the other, as the passes will find its arguments."""
    emitter = Emitter(module, name, site_parameters(site))
    builder, parameters = emitter.builder, emitter.function.args
    inputs = [each for each in parameters if is_real(each.type)]
    for leaf, positions in site.positions().items():
        if is_float_array(leaf.type):
            data = parameters[positions[ARRAY_DATA_FIELD]]
            inputs.append(builder.bitcast(data, cgutils.voidptr_t))
    tests = [
        call_external(
            builder,
            IS_VARIED + ("ptr" if each.type.is_pointer else str(each.type)),
            cgutils.bool_t,
            each,
            attributes=("nounwind", "inaccessiblememonly"),
        )
        for each in inputs
    ]
    shape = emitter.function.function_type
    with builder.if_else(any_of(builder, tests)) as branches:
        for branch, callee in zip(branches, (varied, constant), strict=True):
            with branch:
                function = cgutils.get_or_insert_function(module, shape, callee)
                emitter.leave_if(cgutils.true_bit, builder.call(function, parameters))
    emitter.finish()
