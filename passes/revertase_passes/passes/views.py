"""The passes that settle what a front end leaves open around rules and callbacks."""

from revertase_passes.marks.views import has_marks
from revertase_passes.passes.registry import named, rule_functions
from revertase_passes.prepare.optimise import prepare
from revertase_passes.unit import Unit
from revertase_passes.views.forms import choose_forms
from revertase_passes.views.refills import callbacks_in, loaders_among, watch_refills


@named("views", only_if=has_marks)
def _views(unit: Unit) -> None:
    """Make each result that shares memory a view, a copy, or a copy that follows every write."""
    choose_forms(unit.varied)
    unit.module = prepare(unit.ir, unit.request.entry, rule_functions(unit.request))
    unit.forget()


@named("refills", "isolate", "canonicalise")
def _refills(unit: Unit) -> None:
    """End the derivative of each element of an argument that a callback changes, or fail."""
    if callbacks := callbacks_in(unit.aliases.program):
        loaders = loaders_among(callbacks, unit.aliases.program)
        watch_refills(unit.activity, loaders, has_others=len(loaders) < len(callbacks))
        unit.forget()
