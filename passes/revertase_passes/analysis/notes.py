"""What the analyses found, in words, for people to read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from revertase_passes.analysis.activity import Activity
from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.routes import Routes
from revertase_passes.analysis.shadowed import Shadowed
from revertase_passes.analysis.tape_plan import TapePlan
from revertase_passes.analysis.varied import Varied
from revertase_passes.ir.locations import location_of
from revertase_passes.ir.printer import Names
from revertase_passes.ir.values import Function, Instruction, Module, Value


def _line(names: Names, value: Value) -> str:
    """A value as the printer spells it, without its metadata."""
    text = names.instruction(value) if isinstance(value, Instruction) else names.ref(value)
    return text.strip().split(", !")[0]


def _per_value(functions: Iterable[Function], describe: Callable[[Value], str | None]) -> list[str]:
    lines = []
    for function in functions:
        names = Names(function)
        lines.append(f"@{function.name}")
        for value in [*function.arguments, *function.instructions()]:
            if verdict := describe(value):
                lines.append(f"  {verdict:<24} {_line(names, value)}")
    return lines


def describe_aliases(aliases: Aliases) -> str:
    def places(value: Value) -> str:
        return ", ".join(f"{each!r} {span}" for each, span in aliases.places(value).items())

    return "\n".join(_per_value(aliases.program.functions, places))


def describe_types(varied: Varied) -> str:
    def carried(value: Value) -> str | None:
        return f"carries {varied.types[value]}" if value in varied.types else None

    memory = [
        f"{each!r} holds {type} at {span}"
        for each, cells in varied.cells.items()
        for span, _, type in cells
    ]
    return "\n".join([*memory, *_per_value(varied.program.functions, carried)])


def describe_activity(activity: Activity, shadowed: Shadowed) -> str:
    def verdict(value: Value) -> str | None:
        if value in activity.values:
            return f"active (from {activity.varied.source[value]})"
        if isinstance(value, Instruction) and activity.is_active(value):
            return "active effect"
        if value in activity.varied.types:
            return "inactive (not useful)"
        if shadowed.has_shadow(value):
            return "has a shadow"
        return "inactive (not varied)" if value.type.is_float else None

    memory = [
        f"{each!r} is {'active' if each in activity.objects else 'inactive, but has a shadow'}"
        for each in activity.aliases.objects
        if each in shadowed.objects
    ]
    return "\n".join([*memory, *_per_value(activity.program.functions, verdict)])


def describe_plans(module: Module, plans: Mapping[Function, tuple[TapePlan, Routes]]) -> str:
    lines = []
    for function, (plan, routes) in plans.items():
        names = Names(function)
        count = f"tapes {len(plan.taped)} per iteration" if plan.taped else "no tape"
        lines.append(
            f"@{function.name}: {count}; keeps {len(plan.kept)} per call; "
            f"recomputes {len(plan.recomputed)}"
        )
        for value, ((purpose, user), obstacle) in plan.taped.items():
            loop, location = routes.forest.loop_of(value.block), location_of(module, value)
            assert loop is not None
            needed_by = names.ref(user) if user.type.size else f"a {user.opcode}"
            lines += [
                f"  taped {_line(names, value)}",
                f"    in the loop at {names.ref(loop.header)}"
                + (f", {location}" if location else ""),
                f"    needed for {purpose} {needed_by}; it {obstacle}",
            ]
            if (nest := plan.nests.get(value)) and nest.unindexed:
                changing = f"{loop.depth - len(nest.unindexed)} of its {loop.depth} loops"
                lines.append(f"    stored once for each iteration of {changing}")
        lines += [f"  keeps alive the memory of {_line(names, each)}" for each in plan.retained]
    return "\n".join(lines)
