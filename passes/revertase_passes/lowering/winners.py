"""Turn the reverse loop of a running maximum or minimum into a search for its winner.

That loop hands the adjoint to the last iteration whose value was chosen, and adds zero everywhere
else. So the choices alone are scanned, and the body runs once.
"""

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import made_in, operands_if
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import Instruction, Value, number_of
from revertase_passes.lowering.inner_loops import InnerLoop
from revertase_passes.lowering.zeros import zeros_from
from revertase_passes.utils.cfg_edits import drop_incoming, make_jump, retarget

Choice = tuple[Value, bool]  # a condition, and its value in an iteration that wins


def search_for_winner(inner: InnerLoop) -> bool:
    """For a counted loop of one block that only loads and accumulates. Returns whether it did."""
    assert inner.induction is not None
    body = inner.body
    adjoints = [phi for phi in body.phis if phi is not inner.induction.phi]
    rests = [phi.incoming(body) for phi in adjoints]
    choices = set(map(_zero_when, rests, adjoints))
    if len(choices) != 1 or (choice := choices.pop()) is None:
        return False
    condition, wins_if = choice
    shares = {
        each
        for phi in adjoints
        for each in inner.users_inside(phi)
        if _zero_when(each, phi) == (condition, not wins_if)
    }
    amounts = (each.instruction.operands[1] for each in inner.accesses if each.is_accumulation)
    if not zeros_from(body.instructions, shares).issuperset(amounts):
        return False
    if any(inner.users_outside(each) for each in body.instructions if each not in rests):
        return False

    roots = made_in(body, (condition, *inner.induction.control))
    steps = postorder(roots, lambda v: [] if v.opcode == "phi" else made_in(body, v.operands))
    is_written = any(inner.rivals(each) for each in inner.accesses if each.instruction in steps)
    if is_written or any(each in adjoints for each in steps):
        return False
    _search(inner, [each for each in steps if each.opcode != "phi"], choice)
    return True


def _zero_when(value: Value, adjoint: Value) -> Choice | None:
    """When `value` is zero, if it is a choice between that and `adjoint`."""
    if (operands := operands_if(value, "select")) and operands[0].type is I1:
        condition, if_true, if_false = operands
        if if_false is adjoint and number_of(if_true) == 0:
            return condition, True
        if if_true is adjoint and number_of(if_false) == 0:
            return condition, False
    return None


def _search(inner: InnerLoop, steps: list[Instruction], choice: Choice) -> None:
    """If none wins, the body runs for the last iteration, and passes the adjoint on."""
    induction, body, (condition, wins_if) = inner.induction, inner.body, choice
    assert induction is not None
    look, step = (Builder(inner.function.add_block(name)) for name in ("search", "search.next"))
    counter = look.phi(induction.phi.type, "candidate", (induction.first, inner.preheader))
    values: dict[Value, Value] = {induction.phi: counter}
    look.repeat(steps, values)
    found = inner.function.add_block("found")
    Builder(found).jump(body)
    targets = (found, step.block) if wins_if else (step.block, found)
    look.branch(values.get(condition, condition), *targets)
    onward = step.emit(body.terminator.copy(values))
    retarget(onward, body, look.block)
    retarget(onward, inner.exit, found)
    counter.add_incoming(values[induction.control[0]], step.block)

    retarget(inner.preheader.terminator, body, look.block)
    make_jump(body, inner.exit)
    body.terminator.metadata.pop("llvm.loop", None)
    for phi in body.phis:
        drop_incoming(phi, (body,))
        phi.targets = [found]
    induction.phi.operands = [counter]
