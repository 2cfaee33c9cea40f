"""The pass: rewrite the primal, so that ordinary synthesis gives a checkpointed derivative."""

from __future__ import annotations

from revertase_passes.checkpoints.loops import remove_marks
from revertase_passes.transforms.dead_code import remove_dead_globals
from revertase_passes.unit import Unit


def apply_checkpoints(unit: Unit) -> None:
    """Needs canonical form, and keeps it. Leaves no marks."""
    remove_marks(unit.module.definitions())
    remove_dead_globals(unit.module)
    unit.forget()
