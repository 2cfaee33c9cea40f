"""Tell LLVM what alias analysis found, as type-based alias metadata: one "type" per class.

The tags hold within one call of the entry only, so a tagged entry must never be inlined.
The front end's questions of whether two arrays may share memory are answered too.
"""

from collections.abc import Container, Iterable

from revertase_passes.analysis.aliases import Aliases, Object, Origin
from revertase_passes.analysis.nests.accesses import has_sole_access, sole_access
from revertase_passes.analysis.program import Program, defined_callee
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.intrinsics import TAPE_ENLARGE
from revertase_passes.ir.types import I1
from revertase_passes.ir.values import (
    Function,
    Instruction,
    Module,
    Value,
    constant,
    globals_in,
    int_of,
)
from revertase_passes.marks.overlaps import MAY_SHARE

TAG = "tbaa"
TABLE, RECORD = "tape table", "tape record"  # how the names of these types start


def tag_accesses(aliases: Aliases) -> None:
    program, classes = aliases.program, aliases.classes()
    module = program.module
    foreign = {classes[o] for o in aliases.objects if o.is_foreign}
    foreign |= {classes[each] for each in aliases.escaped}
    root = module.add_metadata('!{!"revertase"}')
    tags: dict[Object, str] = {}
    shared = _called_from_elsewhere(program)
    for instruction in (each for each in program.live if program.owner[each.block] not in shared):
        is_access = has_sole_access(instruction, program.calls)
        places = aliases.places(sole_access(instruction).pointer) if is_access else None
        if not places or (leader := classes[next(iter(places))]) in foreign:
            continue
        if leader not in tags:
            kind = _kind_of(leader, program)
            node = module.add_metadata(f'!{{!"{kind} {leader.number}", {root}, i64 0}}')
            tags[leader] = module.add_metadata(f"!{{{node}, {node}, i64 0}}")
        instruction.metadata[TAG] = tags[leader]
    for function in module.definitions() if MAY_SHARE in module.functions else ():
        is_analysed = function in program.functions and function not in shared
        for call in (each for each in function.instructions() if each.calls(MAY_SHARE)):
            _answer(call, is_apart=is_analysed and _are_apart(aliases, *call.operands))


def restate_as_scopes(module: Module, instructions: Iterable[Instruction]) -> None:
    """LLVM's vectoriser ignores the tag of a conditional access, but not its alias scopes."""
    tagged = [each for each in instructions if TAG in each.metadata]
    domain = module.add_metadata('!{!"revertase"}')
    scopes = {
        tag: module.add_metadata(f'!{{!"class {tag[1:]}", {domain}}}')
        for tag in dict.fromkeys(each.metadata[TAG] for each in tagged)
    }
    for tag, scope in scopes.items():
        others = ", ".join(each for each in scopes.values() if each != scope)
        own, apart = (module.add_metadata(f"!{{{each}}}") for each in (scope, others))
        for each in (each for each in tagged if each.metadata[TAG] == tag):
            each.metadata |= {"alias.scope": own, "noalias": apart}


def _answer(call: Instruction, *, is_apart: bool) -> None:
    """It becomes a comparison of constants, which leaves every analysis true."""
    call.opcode, call.callee, call.call, call.flags = "icmp", None, None, ()
    call.predicate, call.operands = "ne" if is_apart else "eq", [constant(I1, 0)] * 2


def _are_apart(aliases: Aliases, first: Value, second: Value) -> bool:
    ours, theirs = aliases.places(first), aliases.places(second)
    is_foreign = any(each.is_foreign for each in (*ours, *theirs))
    return bool(ours and theirs) and not is_foreign and ours.keys().isdisjoint(theirs)


def _kind_of(each: Object, program: Program) -> str:
    if each.origin is not Origin.TAPE or not isinstance(each.site, Instruction):
        return "object"
    if each.site.calls(TAPE_ENLARGE):  # one group's tape, which stays in the cache
        return "object"
    if each.whole:
        return TABLE
    is_passed = any(map(defined_callee, program.users[each.site]))
    is_sized = len(each.site.operands) > 1 and int_of(each.site.operands[1])  # a tape is not
    return RECORD if is_passed and is_sized else "object"


def _called_from_elsewhere(program: Program) -> set[Function]:
    """Functions that may also run on arguments that the analysis has not seen."""
    seen = {call for calls in program.callers.values() for call in calls}

    def named_by(function: Function, ignored: Container[Instruction] = ()) -> list[Function]:
        used = (
            v for i in function.instructions() for v in (i.operands if i in ignored else i.inputs)
        )
        return [each for value in used for each in globals_in(value) if isinstance(each, Function)]

    roots = (each for function in program.module.definitions() for each in named_by(function, seen))
    return set(postorder(roots, named_by))
