"""The effects of a step that a replay could not repeat unnoticed, or not with the same outcome."""

from revertase_passes.analysis.aliases import Aliases, Origin
from revertase_passes.analysis.call_chains import locate
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import Program
from revertase_passes.checkpoints.journal import is_foreign, takes_only_numbers
from revertase_passes.checkpoints.steps import Checkpoint
from revertase_passes.errors import NoRuleError
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import choices_of, operands_if
from revertase_passes.ir.values import Argument, Constant, Instruction, Value, Variable
from revertase_passes.request import Replay


class UnfitError(NoRuleError):
    """A refusal to checkpoint the loop that has this mark."""

    mark: Instruction


def refusal(
    aliases: Aliases, checkpoint: Checkpoint, at: Instruction, cause: str, fix: str
) -> UnfitError:
    location = locate(aliases.program, at)
    error = UnfitError(f"this checkpointed {checkpoint.kind}", f"{cause}\n  Fix: {fix}.", location)
    error.mark = checkpoint.mark
    return error


def is_generator_draw(call: Instruction, program: Program) -> bool:
    """Whether it may draw from a generator that is an argument."""
    replay = program.request.replay
    assert replay is not None
    if call.callee_name or call.callee is None:
        return call.callee_name in replay.recorded and any(e.owner for e in replay.extents)
    return not is_foreign(call, program)


def generators_of(steps: list[Instruction], replay: Replay) -> int:
    found = 0
    for each in steps:
        found |= replay.draws.get(each.callee_name or "", 0)
    return found


def refuse_lasting_effects(
    aliases: Aliases, checkpoint: Checkpoint, steps: list[Instruction], replay: Replay
) -> None:
    """`steps` are the live instructions of a replayed step."""
    program, does_draw = aliases.program, bool(generators_of(steps, replay))
    owned = {each.region for each in replay.extents if each.owner} - replay.uncharted
    for each in steps:
        kind, name = program.calls.kind(each), each.callee_name
        if kind is Call.UNKNOWN and not _can_repeat(each, program, replay):
            what = f"`{name}`" if name else "through a pointer"
            cause = f"it calls {what}, with addresses whose extent is unknown [replay-effect]"
            fix = "call it from a function that takes arrays, and mark that with revertase.inactive"
            raise refusal(aliases, checkpoint, each, cause, fix)
        if kind is Call.CUSTOM:
            title = program.calls.custom_rule(each).title
            for held in (o for operand in each.operands for o in aliases.places(operand)):
                if held.region and held in held.parts.values() and held.number not in owned:
                    cause = (
                        f"`{title}` may change `{held.region.name}`, which has no "
                        "snapshot [replay-effect]"
                    )
                    raise refusal(aliases, checkpoint, each, cause, "pass it numbers and arrays")
        elif each.opcode in ("load", "store") or kind in (Call.COPY, Call.FILL):
            addresses = each.operands[each.opcode == "store" :][: 1 + (kind is Call.COPY)]
            if not all(_is_accounted_for(each, at, aliases, replay, does_draw) for at in addresses):
                cause = "it uses memory that is not the kernel's or an argument's [replay-effect]"
                fix = "pass that memory in as an array. Print only numbers, arrays and strings"
                raise refusal(aliases, checkpoint, each, cause, fix)


def refuse_foreign_stores(aliases: Aliases, replay: Replay) -> None:
    """For a call that is to start again, since no backup has undone them."""
    program = aliases.program
    does_draw = bool(generators_of(program.live, replay))
    for each in program.live:
        is_write = each.opcode == "store" or program.calls.kind(each) in (Call.COPY, Call.FILL)
        for address in program.calls.written_operands(each) if is_write else ():
            is_outside = all(place.is_foreign for place in aliases.places(address))
            if is_outside and not _is_accounted_for(each, address, aliases, replay, does_draw):
                cause = "it writes memory that is not the kernel's or an argument's [replay-effect]"
                raise NoRuleError("this call a second time", cause, locate(program, each))


def _can_repeat(call: Instruction, program: Program, replay: Replay) -> bool:
    if call.callee_name in replay.harmless or call.callee_name in replay.recorded:
        return True
    if is_foreign(call, program):
        return takes_only_numbers(call)
    return not call.callee_name and any(each.owner for each in replay.extents)


def _is_accounted_for(
    access: Instruction, address: Value, aliases: Aliases, replay: Replay, does_draw: bool
) -> bool:
    places = aliases.places(address)
    if address in aliases.program.calls.written_operands(access):
        variables = (each for each in places if isinstance(each.site, Variable))
        if not all(each.is_read_only for each in variables):
            return False
    if any(each.origin not in (Origin.UNKNOWN, Origin.OPAQUE) for each in places):
        return True
    for base in (each for each in postorder([address], _sources) if not _sources(each)):
        name = base.callee_name if isinstance(base, Instruction) else None
        if isinstance(base, Constant) and base.text == "null":  # what a dropped call gave
            return False
        is_ours = name in replay.draws or name in replay.harmless
        is_ours |= isinstance(base, Argument) and does_draw
        if places and not is_ours and not access.type.is_pointer:
            return False
    return True


def _sources(address: Value) -> list[Value]:
    return operands_if(address, "getelementptr")[:1] or choices_of(address)
