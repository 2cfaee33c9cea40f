"""Pick the form of each marked result: see `marks.views`."""

from revertase_passes.activity.varied import Varied
from revertase_passes.analysis.program import defined_callee
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import I1, I32
from revertase_passes.ir.values import (
    INTEGER_ARITHMETIC,
    Instruction,
    Value,
    constant,
    int_of,
    zero,
)
from revertase_passes.marks import views as marks
from revertase_passes.marks.views import Carries, Form, Traits
from revertase_passes.views.mirrors import Mirrors, mirror_lendings
from revertase_passes.views.sharing import CopyAliases, Family, Sharing, families

_ADDRESSING = INTEGER_ARITHMETIC | {"getelementptr", "phi", "select", "icmp", "ptrtoint"}


def choose_forms(varied: Varied) -> None:
    """Afterwards there are no marks, and each form is a constant that LLVM has yet to fold."""
    program, request = varied.program, varied.program.request
    aliases = CopyAliases(program, request.parameters, request.regions)
    chosen: dict[Value, Form] = {}
    written: set[Value] = set()
    for sharing in [Sharing(aliases, family) for family in families(aliases, varied)]:
        family = sharing.family
        traits = [_traits(link.form) for link in family.links]
        can_view = all(Traits.IS_VIEW in each for each in traits) and _is_constant(varied, family)
        is_cheap = all(Traits.IS_VIEW | Traits.IS_CHEAP in each for each in traits)
        if is_cheap and (can_view or _stop_loads(aliases, family)):
            form = Form.VIEW
        elif not (is_visible := sharing.is_visible()) and not sharing.lendings:
            form = Form.COPY
        elif can_view:
            form = Form.VIEW
        else:
            mirrors = Mirrors(aliases, sharing)
            can_mirror = mirrors.are_possible() and not any(Traits.NO_MIRROR in t for t in traits)
            form = Form.MIRROR if can_mirror else Form.REFUSED if is_visible else Form.COPY
            if can_mirror:
                mirrors.insert()
            elif not is_visible and not any(Traits.NO_MIRROR in each for each in traits):
                form = Form.MIRROR
                mirror_lendings(aliases, sharing)
        written.update(
            e.form for e in family.links for hit in sharing.writes.values() if e.result in hit
        )
        chosen.update((link.form, form) for link in family.links)
    for function in program.module.definitions():
        calls = [each for each in function.instructions() if each.calls(marks.PREFIX)]
        replacements: dict[Value, Value] = {}
        for call in calls:
            if call.calls(marks.FORM):
                replacements[call] = constant(I32, chosen.get(call, Form.COPY))
            elif call.calls(marks.IS_VARIED):
                replacements[call] = constant(I1, bool(varied.data_in(call.operands)))
            elif call.calls(marks.IS_WRITTEN):
                replacements[call] = constant(I1, call.operands[0] in written)
            elif call.calls(marks.DATA):
                is_view = chosen.get(call.operands[0]) is Form.VIEW
                replacements[call] = call.operands[2 if is_view else 1]
        function.replace_uses(replacements)
        function.remove(set(calls))


def _stop_loads(aliases: CopyAliases, family: Family) -> bool:
    """If the results are constants that are only loaded, give each load no slope and say so."""
    if any(Carries.TO_RESULT in link.carries for link in family.links):
        return False
    program, results, loads = aliases.program, {link.result for link in family.links}, []
    for each in program.live:
        places = {target for operand in each.operands for target in aliases.places(operand)}
        if results.isdisjoint(places) or each.calls(marks.PREFIX) or defined_callee(each):
            continue
        if each.opcode == "load" and each.type.is_float and places <= results:
            loads.append(each)
        elif each.opcode not in _ADDRESSING:
            return False
    for load in loads:
        plain = Builder.before(load).emit(load.copy())
        load.callee = intrinsics.guarded_function(program.module, "with_slope", load.type)
        load.opcode, load.operands, load.flags = "call", [plain, zero(load.type)], ()
        load.align, load.metadata = 0, location_of_copy(plain)
    return True


def _traits(form: Value) -> Traits:
    assert isinstance(form, Instruction) and form.calls(marks.FORM)
    return Traits(int_of(form.operands[0]) or 0)


def _is_constant(varied: Varied, family: Family) -> bool:
    """A derivative of this derivative may vary floats that this one does not."""
    if not any(Traits.HAS_FLOATS in _traits(link.form) for link in family.links):
        return True
    pointers = (link.call.operands[1] for link in family.links)
    return varied.program.request.is_last_order and not varied.data_in(pointers)
