"""Local arrays whose shadows, in a batch, can hold the lanes of each element side by side.

Then one vector instruction serves every lane. The caller's shadows are separate arrays, so this is
only for memory that never shares a pointer with theirs, and is used as nothing but floats.
"""

from collections.abc import Mapping

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.adjoint_schedule import is_untaped
from revertase_passes.analysis.aliases import Object, Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.ir.types import Type
from revertase_passes.ir.values import Instruction


def interleaved_objects(activity: Activity, classes: Mapping[Object, Object]) -> dict[Object, Type]:
    """Each such object, and the type of its elements."""
    aliases, program = activity.aliases, activity.program
    if program.request.width == 1:
        return {}
    types: dict[Object, set[Type]] = {classes[each]: set() for each in activity.objects}
    for each in aliases.objects:
        is_local = each.origin is Origin.HEAP and each not in aliases.outliving
        if not is_local or each.pointers or each.prefix or each in aliases.movable:
            types.pop(classes[each], None)
    for instruction in program.instructions:
        is_load, is_store = instruction.opcode == "load", instruction.opcode == "store"
        for value in (instruction, *instruction.operands):
            places = aliases.places(value)
            if not places or (leader := classes[next(iter(places))]) not in types:
                continue
            if (is_load or is_store) and value is instruction.operands[is_store]:
                types[leader].add((instruction if is_load else instruction.operands[0]).type)
            elif not _scales_with_width(instruction, activity):
                del types[leader]
    single = {k: t for k, found in types.items() for t in found if len(found) == 1 and t.is_float}
    return {each: single[classes[each]] for each in aliases.objects if classes[each] in single}


def _scales_with_width(instruction: Instruction, activity: Activity) -> bool:
    kind, is_pointer = activity.program.calls.kind(instruction), instruction.type.is_pointer
    if kind is Call.PAYLOAD:
        return activity.program.direct_allocation(instruction) is not None
    if kind is not None:
        return kind in (Call.FILL, Call.DEFINED) or (is_untaped(instruction) and not is_pointer)
    if instruction.opcode == "getelementptr":
        return len(instruction.operands) == 2
    return instruction.opcode != "inttoptr"
