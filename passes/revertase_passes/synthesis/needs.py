"""The values of the forward sweep that a function's adjoint uses, each with a reason."""

from revertase_passes.analysis.adjoint_schedule import AdjointSchedule, schedule_of
from revertase_passes.analysis.calls import Call
from revertase_passes.ir.values import Instruction, Value
from revertase_passes.rules.rule import Rule
from revertase_passes.synthesis.control_flow_records import ControlFlowRecords
from revertase_passes.synthesis.partners import partners_among
from revertase_passes.synthesis.shadows import Shadows
from revertase_passes.tape.plan import Need


def needs_of(shadows: Shadows, flow: ControlFlowRecords) -> dict[Value, Need]:
    reverse_cfg, needs = flow.reverse_cfg, dict[Value, Need]()

    def need(values: list[Value], purpose: str, user: Instruction) -> None:
        for value in values:
            needs.setdefault(value, Need(purpose, user))

    program, paired = shadows.program, dict[Instruction, tuple[Instruction, Rule]]()
    for block in reverse_cfg.stops:
        math = (each for each in block.instructions if program.calls.kind(each) is Call.MATH)
        partners = partners_among(math, program.request.aliases)
        for instruction in filter(shadows.shadowed.has_adjoint, block.instructions):
            if record := flow.records.get(instruction) or flow.rule_records.get(instruction):
                need([record], "the reverse sweep of", instruction)
            elif schedule_of(instruction) is AdjointSchedule.DEFERRED:
                failure = shadows.frames[shadows.program.owner[block]].failure
                operands = [each for each in instruction.operands if each is not failure]
                need(operands, "the recomputation of", instruction)
            elif instruction in partners:
                paired[instruction] = partners[instruction]
            elif instruction.opcode != "phi":
                need(_used_by_adjoint(instruction, shadows), "the adjoint of", instruction)
    for call, (partner, rule) in paired.items():
        if partner in needs:  # or it would add to the tape
            shadows.rules[call] = rule
        else:
            need(_used_by_adjoint(call, shadows), "the adjoint of", call)
    for total in flow.totals.values():
        need(total, "the adjoint found early by", next(iter(flow.at_once)))
    for fork, (selector, _) in flow.paths.items():
        need([selector], "the path that led to", fork.instructions[0])
    for loop, trips in flow.trips.items():
        sizes = nest.inputs if (nest := reverse_cfg.nest(loop)) else []
        need([trips, *sizes], "the length of the loop over", loop.counter)
    return needs


def _used_by_adjoint(instruction: Instruction, shadows: Shadows) -> list[Value]:
    activity, operands = shadows.activity, instruction.operands
    kind = shadows.program.calls.kind(instruction)
    if instruction.opcode == "load" or kind is Call.ACCUMULATE:
        return shadows.of(operands[0])
    if instruction.opcode == "store":
        return shadows.of(operands[1])
    if kind is Call.ALLOCATE:
        return [*shadows.blocks(instruction)[0], shadows.program.calls.allocated_size(instruction)]
    if kind in (Call.COPY, Call.FILL):
        has_source = kind is Call.COPY and activity.points_to_active(operands[1])
        return [*shadows.of(operands[0]), *shadows.of(operands[1]) * has_source, operands[2]]
    rule = shadows.program.calls.rule(instruction)
    assert rule is not None
    return rule.primals_used(instruction, activity.values)
