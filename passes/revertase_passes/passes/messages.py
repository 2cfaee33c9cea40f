"""The pass for kernels that pass messages between processes."""

from revertase_passes.activity.provenance import note_provenance
from revertase_passes.marks.messages import has_result
from revertase_passes.passes.registry import named
from revertase_passes.unit import Unit


@named("provenance", "isolate", "canonicalise", only_if=has_result)
def _provenance(unit: Unit) -> None:
    """Note whether the result comes from what all the processes share, for the choice of a seed."""
    note_provenance(unit.varied)
