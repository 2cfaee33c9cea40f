"""Run a function's forward sweep and then, straight away, its reverse sweep."""

from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I8, PTR, VOID, Type, array
from revertase_passes.ir.values import Argument, Function, Instruction, Value, constant, zero
from revertase_passes.rules.expressions import SUM_FLAGS
from revertase_passes.synthesis.frames import Frame
from revertase_passes.synthesis.shadows import Shadows
from revertase_passes.synthesis.stand_ins import use_stand_ins


def adjoint_outputs(call: Instruction, shadows: Shadows) -> list[tuple[Value, Type]]:
    """The operands whose adjoints the callee's reverse sweep gives, and the types of those."""
    assert isinstance(call.callee, Function)
    pairs = zip(call.callee.arguments, call.operands, strict=False)
    return [
        (operand, shadows.output_type(call.callee, argument))
        for argument, operand in pairs
        if argument in shadows.activity.values
    ]


def declare_round_trip(forward: Function, shadows: Shadows) -> Function:
    """It takes what `forward` takes but the record, then where to add each adjoint, by lane."""
    arguments = [Argument(each.type, each.name) for each in forward.arguments[:-1]]
    for each in shadows.activity.active_arguments(forward.arguments):
        arguments += [Argument(PTR, f"{each.name}.total") for _ in range(shadows.width)]
    return shadows.program.module.define(f"{forward.name}.round.trip", forward.result, arguments)


def define_round_trip(
    trip: Function, forward: Frame, reverse: Function, record_type: Type, shadows: Shadows
) -> None:
    module = forward.module
    use_stand_ins(forward.function)
    trip.attributes = forward.function.attributes = reverse.attributes = "alwaysinline"
    count = len(forward.function.arguments) - 1
    passed, totals = trip.arguments[:count], trip.arguments[count:]
    failure, tape = passed[-2:]
    frame, builder = Frame(module, trip, failure, tape), Builder(trip.add_block("entry"))
    record = builder.alloca(record_type, "record")
    active = shadows.activity.active_arguments(forward.function.arguments)
    outputs = [
        builder.alloca(shadows.sum_type(each)) for each in active for _ in range(shadows.width)
    ]
    mark = builder.alloca(array(I8, intrinsics.MARK_SIZE), "mark")
    mark.align = PTR.align
    if record_type.size:  # or LLVM would carry each field round the caller's loop
        builder.store(zero(record_type), record)
    has_tape = uses_tape(forward)
    if has_tape:
        builder.call(intrinsics.tape_function(module, intrinsics.TAPE_MARK), (tape, mark))

    status = frame.derived_call(builder.call(forward.function, (*passed, record)))
    result = None if status.type is VOID else status
    if result is not None:
        success = constant(result.type, shadows.program.request.success[0])
        back, raised = trip.add_block("reverse"), trip.add_block("raised")
        builder.branch(builder.icmp("eq", result, success), back, raised)
        Builder(raised).ret(result)
        builder = Builder(back)
    builder.call(reverse, (record, failure, *outputs))
    for output, total in zip(outputs, totals, strict=True):
        amount = builder.load(output.element, output)
        if amount.type in shadows.carried:
            intrinsics.accumulate(module, builder, total, amount)
        else:
            before = builder.load(amount.type, total)
            builder.store(builder.binary("fadd", before, amount, flags=SUM_FLAGS), total)
    if has_tape:
        builder.call(intrinsics.tape_function(module, intrinsics.TAPE_REWIND), (tape, mark))
    builder.ret(result)
    frame.insert_checks()


def uses_tape(frame: Frame) -> bool:
    return any(frame.tape in each.operands for each in frame.function.instructions())


def zeroed_slots(builder: Builder, type: Type, width: int) -> list[Instruction]:
    slots = [builder.alloca(type, "total") for _ in range(width)]
    for slot in slots:
        builder.store(zero(type), slot)
    return slots
