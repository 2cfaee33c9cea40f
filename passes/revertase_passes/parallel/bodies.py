"""What is settled about parallel bodies before LLVM sees the derivative."""

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.aliases import Aliases, Object, reachable
from revertase_passes.analysis.cfg import RAISES
from revertase_passes.analysis.program import called_in, callees
from revertase_passes.ir.spelling import metadata_string, unescape
from revertase_passes.ir.values import Argument, Function, Instruction, Module, int_of
from revertase_passes.marks import parallel as marks
from revertase_passes.marks.messages import communication_of
from revertase_passes.request import Mode, Request

SERIAL, SERIAL_REVERSE = "revertase.serial", "revertase.serial.reverse"  # metadata: the reason
PINNED = "weak"  # LLVM neither inlines such a function nor changes its parameters


def bodies_of(module: Module) -> list[Function]:
    """With their reverse sweeps."""
    return [each for each in module.definitions() if marks.is_body(each)]


def is_reverse(body: Function) -> bool:
    return ".reverse" in body.name


def hidden(function: Function, role: str) -> list[Argument]:
    """The "failure", "tape" or "record" parameters that synthesis added, and their shadows."""
    return [each for each in function.arguments if each.name.startswith(role)]


def rule_sweeps(module: Module, request: Request) -> list[Function]:
    rules = (each.rule for each in request.externals.values())
    names = [f"{rule.derivative}.reverse" for rule in rules if rule and rule.derivative]
    return [module.functions[name] for name in names if name in module.functions]


def private_objects(aliases: Aliases, *bodies: Function) -> set[Object]:
    """What one call of a body allocates, or its reverse sweep, and no other call can reach."""
    inside = {block for function in callees(bodies) for block in function.blocks}
    given = [a for a in bodies[0].arguments if a not in hidden(bodies[0], "record")]
    roots = [each for argument in given for each in aliases.places(argument)]
    shared = set(reachable([*roots, *aliases.regions]))
    return {
        each
        for each in aliases.objects
        if isinstance(each.site, Instruction) and each.site.block in inside and each not in shared
    }


def set_reason(module: Module, body: Function, kind: str, reason: str) -> None:
    if kind not in body.metadata:
        body.metadata[kind] = module.add_metadata(f"!{{{metadata_string(reason)}}}")


def reason_of(module: Module, body: Function, kind: str) -> str | None:
    node = body.metadata.get(kind)
    return unescape(module.metadata[node].split('"')[1]) if node else None


def note_obstacles(activity: Activity) -> None:
    """Mark each body that must run serially for a reason that synthesis will hide."""
    program, aliases = activity.program, activity.aliases
    module = program.module
    for body in filter(marks.is_body, program.functions):
        if any(communication_of(i) for each in callees([body]) for i in each.instructions()):
            set_reason(module, body, SERIAL, "it calls MPI, whose messages must keep their order")
        if program.request.finds_dependences:
            set_reason(module, body, SERIAL, "its dependences are recorded in order")
        if program.request.mode is Mode.FORWARD:
            continue
        if hidden(body, "record"):
            set_reason(module, body, SERIAL, "it is differentiated twice in reverse mode")
        if _may_be_caught(body):
            set_reason(module, body, SERIAL, "it may raise an exception that is caught")
        inside = callees([body])
        rules = [call for call in activity.custom_calls if program.owner[call.block] in inside]
        private = private_objects(aliases, body) if rules else set()
        for call in rules:
            read = (o for v in program.calls.custom_inputs(call) for o in aliases.places(v))
            if any(each in activity.objects and each not in private for each in read):
                title = program.calls.custom_rule(call).title
                reason = f"the rule of `{title}` adds to a shadow that other iterations may reach"
                set_reason(module, body, SERIAL_REVERSE, reason)


def _may_be_caught(body: Function) -> bool:
    """The reverse sweep would then need the records of chunks that never ran."""
    returns = [each for each in body.instructions() if each.opcode == "ret"]
    may_fail = any(int_of(status) != 0 for each in returns for status in each.operands)
    return may_fail and not any(RAISES in each.metadata for each in returns)


def pin_bodies(module: Module, request: Request) -> None:
    """Afterwards LLVM inlines no body, and leaves the outermost and the rules in them alone."""
    bodies = bodies_of(module)
    inner = set(callees(called_in(block for body in bodies for block in body.blocks)))
    for body in bodies:
        body.attributes = "noinline nomerge"  # its markers are its own, and so is its record
        if body not in inner:
            body.linkage = PINNED
    for rule in inner.intersection(rule_sweeps(module, request)):
        rule.linkage, rule.attributes = PINNED, "noinline"
