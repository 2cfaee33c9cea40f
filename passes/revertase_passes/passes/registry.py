"""The registry of passes, and what several of them share."""

from collections.abc import Callable

from revertase_passes.ir.values import Function, Module
from revertase_passes.request import Request
from revertase_passes.unit import Notes, Unit

Pass = Callable[[Unit], Notes | None]
Condition = Callable[[Module], object]
PASSES: dict[str, Pass] = {}
PREREQUISITES: dict[str, tuple[str, ...]] = {}  # run first, unless they have run already
CONDITIONS: dict[str, Condition] = {}  # a pass is skipped for a module that fails its own


def named(
    name: str, *prerequisites: str, only_if: Condition | None = None
) -> Callable[[Pass], Pass]:
    def register(run: Pass) -> Pass:
        PASSES[name], PREREQUISITES[name] = run, prerequisites
        if only_if:
            CONDITIONS[name] = only_if
        return run

    return register


def rule_functions(request: Request) -> list[str]:
    """Nothing calls these until synthesis, so they must stay exported until then."""
    rules = [each.rule for each in request.externals.values()]
    names = [rule.derivative for rule in rules if rule and rule.derivative]
    answers = (rule.answer for rule in rules if rule and rule.answer)
    return [*names, *answers, *(f"{name}.reverse" for name in names)]


def edit_each(unit: Unit, edit: Callable[[Function], bool]) -> None:
    """`edit` says whether it changed a function. Analyses still hold for the others."""
    if [function for function in unit.aliases.program.functions if edit(function)]:
        unit.forget()
