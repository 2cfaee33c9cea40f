"""An `objmode` block becomes a call to external code, which active data must not reach.

Lowered in place, it would look like `print`, which may see active data because nothing comes back.
"""

import itertools

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core import registry
from numba.core.dispatcher import ObjModeLiftedWith

from revertase.derivatives.rules.recording import note_block
from revertase.derivatives.rules.stubs import spreading
from revertase.host.aliases import Dispatcher, NumbaType, Signature
from revertase.host.structure import tuple_like
from revertase.runtime.intrinsics import emitted
from revertase.target.context import default_flags, per_extraction
from revertase.target.substitutes import substitute_instances

_numbers = itertools.count(1)
_bodies: list[Dispatcher] = []  # derivatives call them by address


def _compile_body(block: ObjModeLiftedWith, arguments: NumbaType) -> str:
    """The symbol of Numba's own code for the block, which takes its arguments as one tuple."""
    target, flags = registry.cpu_target, block.flags.copy()
    flags.debuginfo = flags.dbg_directives_only = False  # those are for the private target
    for_cpu = ObjModeLiftedWith(
        block.func_ir,
        target.typing_context,
        target.target_context,
        flags,
        block.locals,
        output_types=block.output_types,
    )
    body = spreading(for_cpu, len(arguments))
    with default_flags():
        body.compile((arguments,))
    result = body.overloads[(arguments,)]
    symbol = f"objmode block {next(_numbers)}"  # as an error names it
    llvm.add_symbol(symbol, result.library.get_pointer_to_function(result.fndesc.mangled_name))
    _bodies.append(body)
    note_block(symbol, arguments, block.output_types)
    return symbol


def _external(block: ObjModeLiftedWith) -> Dispatcher:
    symbols: dict[NumbaType, str] = {}

    def signature_for(given: NumbaType) -> Signature:
        arguments = tuple_like(None, [types.unliteral(each) for each in given])
        if arguments not in symbols:
            symbols[arguments] = _compile_body(block, arguments)
        return block.output_types(arguments)

    run = emitted(signature_for)(lambda call: call.to_symbol(symbols[call.signature.args[0]]))

    # With `*args` of its own, Numba would spread the kernel's `*args` over the block's parameters.
    names = "".join(f"x{i}, " for i in range(block.func_ir.arg_count))
    return numba.njit(eval(f"lambda {names}: run(({names}))", {"__name__": __name__, "run": run}))


substitute_instances(
    ObjModeLiftedWith, lambda block: per_extraction(block, lambda: _external(block))
)
