"""Lending: a checkpointed loop's state owns none of the arrays that it holds.

`Ownership` cannot follow a reference through memory, so it would leak if the tape ran out. Instead
each step counts its own, and the loop's function keeps the first until the loop ends. Between two
steps the tape keeps an array alive, as it must for the replays.
"""

from revertase_passes.analysis.calls import Calls
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.ownership import Ownership
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I64, PTR, VOID
from revertase_passes.ir.values import Function, Instruction, Module, Value
from revertase_passes.request import Request, Role

LOAN = "revertase.loan"  # metadata on those counts, which the table of blocks does not follow


def lend_handles(module: Module, request: Request, function: Function, loop: Loop) -> list[Value]:
    """Returns the first handles, which are still to be released if a step raises."""
    point = Builder.after_phis(loop.header).emit(Instruction("freeze", I64, [loop.counter]))
    owned = Ownership({point}, function, calls := Calls(request)).releases(point)
    loop.header.remove({point})
    firsts = []
    for name, phi in owned:
        if name == calls.releaser() and isinstance(phi, Instruction) and phi in loop.header.phis:
            first, last = phi.incoming(loop.preheader), phi.incoming(loop.latch)
            left = next((each for each in loop.exit.phis if each.operands == [last]), None)
            left = left or Builder(loop.exit, 0).phi(PTR, phi.name, (last, loop.latch))
            count(module, request, Builder.after_phis(loop.header), Role.RETAIN, phi)
            count(module, request, Builder.before_terminator(loop.latch), Role.RELEASE, last)
            count(module, request, Builder.after_phis(loop.exit), Role.RETAIN, left)
            firsts.append(first)
    for first in firsts:  # only now, as one may also be the last of another
        at = len(loop.exit.phis) + len(firsts)
        count(module, request, Builder(loop.exit, at), Role.RELEASE, first)
    return firsts


def count(module: Module, request: Request, builder: Builder, role: Role, handle: Value) -> None:
    name = next(name for name, each in request.externals.items() if each.role is role)
    call = builder.call(module.declare(name, VOID, (PTR,)), (handle,))
    call.metadata[LOAN] = module.add_metadata("!{}")
