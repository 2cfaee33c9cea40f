"""The passes that let a derivative start again, and replay, with nobody the wiser."""

from revertase_passes.checkpoints.backups import has_growing_tape, plan_restart
from revertase_passes.checkpoints.demand import demand_of
from revertase_passes.checkpoints.journal import do_without_journal, mark_effects, use_journal
from revertase_passes.checkpoints.restarts import wrap_derivative
from revertase_passes.lowering.derivative_aliases import derivative_aliases
from revertase_passes.passes.registry import named
from revertase_passes.unit import Notes, Unit
from revertase_passes.utils.dead_code import remove_dead_globals


@named("backups")
def _backups(unit: Unit) -> Notes:
    """Lowering: find what the derivative may have changed by the time that its tape runs out."""
    entry = unit.module.functions.get(unit.request.name)
    if unit.request.replay and entry and has_growing_tape(entry):
        aliases = unit.derivative_aliases or derivative_aliases(unit.module, unit.request)
        unit.derivative_aliases = aliases
        unit.restart = plan = plan_restart(aliases, unit.written)
        if plan.has_backups or plan.has_journal:
            plan.demand = demand_of(aliases.program, entry)
        if plan.has_journal:
            mark_effects(aliases.program)
    return lambda: unit.restart.describe(unit.request) if unit.restart else ""


@named("restarts")
def _restarts(unit: Unit) -> None:
    """Lowering: take those backups, and record the answers of calls that must happen only once."""
    plan, replay = unit.restart, unit.request.replay
    if plan and replay and plan.has_journal:
        use_journal(unit.module, replay)
    else:
        do_without_journal(unit.module)
    if plan:
        wrap_derivative(unit.module, unit.request, plan)
    remove_dead_globals(unit.module)
