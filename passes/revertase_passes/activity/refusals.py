"""Refuse active data that meets something with no rule, so that synthesis never has to."""

from revertase_passes.activity.activity import Activity
from revertase_passes.activity.linearity import refuse_nonlinear_rules
from revertase_passes.activity.varied import OPAQUE
from revertase_passes.analysis.adjoint_schedule import is_untaped
from revertase_passes.analysis.aliases import Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.spans import length_of
from revertase_passes.errors import NoRuleError
from revertase_passes.ir.intrinsics import REFUSED
from revertase_passes.ir.values import Instruction, Value, Variable
from revertase_passes.request import Mode

ZERO_SHADOW = "revertase.shadow."  # prefixes the global that shadows a constant one


def refuse_what_has_no_rule(activity: Activity) -> None:
    varied, calls = activity.varied, activity.program.calls
    for each, at in activity.aliases.escaped.items():
        if varied.holds_floats(each):
            raise _foreign_call(activity, at, each)
    for instruction in activity.program.live:
        kind, operands = calls.kind(instruction), instruction.operands
        if kind is Call.UNKNOWN:
            # Even if its result is useless: it may keep the value for a later call.
            for data in varied.data_in(operands):
                raise _foreign_call(activity, instruction, data)
        elif kind is Call.CUSTOM:
            _check_custom_call(activity, instruction)
        elif kind is Call.RESHAPE:
            _check_reshape(activity, instruction)
        elif activity.values.get(instruction) is OPAQUE:
            raise _lost_derivative(activity, instruction)
        elif instruction.opcode == "store" and operands[0] in varied.types:
            _check_target(activity, instruction, operands[1], operands[0])
        elif kind is Call.COPY:
            for source, *_ in varied.overlapping(operands[1], length_of(operands[2])):
                _check_target(activity, instruction, operands[0], source)
    refuse_nonlinear_rules(activity)


def _lost_derivative(activity: Activity, first: Instruction) -> NoRuleError:
    """`first` may only inherit the loss, as a loop's sum or a caller's load comes before a call."""
    program, varied = activity.program, activity.varied.types
    for each in program.live:
        if activity.values.get(each) is OPAQUE and program.calls.kind(each) is Call.PURE:
            takes_floats = any(x in varied and x.type.is_float for x in each.operands)
            if takes_floats or each is first:
                return _foreign_call(activity, each, each)
    cause = "the bits of an active float are used as another type, then as a float [float-bits]"
    return activity.refuse(first, f"this `{first.opcode}`", cause)


def _foreign_call(activity: Activity, at: Instruction, data: Value | Object) -> NoRuleError:
    if at.opcode != "call":
        return activity.refuse(
            at, "this step", "external code gets active data [escaped-data]", data
        )
    if at.callee_name and at.callee_name.startswith(REFUSED):
        operation, _, cause = at.callee_name.split(".", 3)[3].partition(": ")
        return activity.refuse(at, operation, cause, data)
    name = (
        f"the call to `{at.callee_name}`"
        if at.callee_name
        else "a call through a pointer to a foreign function"
    )
    return activity.refuse(at, name, "it is external code with no rule [no-rule]", data)


def _check_custom_call(activity: Activity, call: Instruction) -> None:
    rule, cause = activity.program.calls.custom_rule(call), None
    updated = [call.operands[position] for position, _ in rule.updates]
    if call in activity.custom_calls:
        cause = rule.refusal
    elif not is_untaped(call) and any(map(activity.points_to_active, updated)):
        cause = "it is marked inactive, but overwrites an array of active data [inactive-write]"
    if cause:
        data = activity.varied.data_in(activity.program.calls.custom_inputs(call))
        raise activity.refuse(call, f"the call to `{rule.title}`", cause, (data or [call])[0])


def _check_reshape(activity: Activity, call: Instruction) -> None:
    for data in activity.varied.data_in(call.operands[1:]):
        cause = "an active float is used as a key [float-key]"
        raise activity.refuse(call, "this change to a container", cause, data)
    is_reverse = activity.program.request.mode is not Mode.FORWARD
    if is_reverse and activity.program.calls.external(call).renumbers:
        for container in activity.aliases.places(call.operands[0]):
            for payload in filter(activity.objects.__contains__, container.parts.values()):
                cause = "reverse mode loses active floats when it moves them about [moved-items]"
                raise activity.refuse(call, "this removal from a container", cause, payload)


def _check_target(
    activity: Activity, at: Instruction, address: Value, data: Value | Object
) -> None:
    for each in activity.aliases.places(address):
        site = each.site
        is_shared = isinstance(site, Variable) and not (
            each.is_read_only or site.name.startswith(ZERO_SHADOW)
        )
        region = each.region
        if region and not (region.floats or region.is_result) and each in activity.useful:
            cause = f"it writes active floats to `{region.name}`, which holds none [float-view]"
            raise activity.refuse(at, "this store", cause, data)
        if is_shared or each.origin in (Origin.UNKNOWN, Origin.OPAQUE):
            cause = "active data goes to memory not the kernel's or an argument's [foreign-data]"
            raise activity.refuse(at, "this store", cause, data)
