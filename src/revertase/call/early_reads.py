"""The check that a plain function writes no array of which Python has read the contents already.

A property has run before the call, and a comprehension has a copy. Neither would see the write.
"""

from revertase.arguments.binding import Leaf
from revertase.errors import NotDifferentiableError
from revertase.request.facts import Facts, build_request
from revertase_passes.errors import PassError
from revertase_passes.pipeline import written_regions


def check_early_reads(facts: Facts) -> None:
    if not any(map(_read_early, facts.arrays)):
        return
    try:
        written = facts.written_leaves(written_regions(build_request(facts, "written")))
    except PassError:  # differentiating will fail too, and says why
        return
    if name := next(filter(None, map(_read_early, written)), None):
        raise NotDifferentiableError(
            f"`{facts.binding.call.kernel_name}` may write `{name}`, and also reads it where that "
            "would not be seen: in a property, in a comprehension, or through an object that is "
            "passed on.\n  Fix: read it into a local variable, and use that there; or use a method "
            "in place of the property. [closure-capture]"
        )


def _read_early(leaf: Leaf) -> str | None:
    """Its name, if a closure that holds it says so."""
    numba_type = leaf.argument.formal
    for index in leaf.part.key:
        names = getattr(getattr(numba_type, "instance_class", None), "_read_early", {})
        if index in names:
            return str(names[index])
        if not hasattr(numba_type, "types"):
            return None
        numba_type = numba_type.types[index]
    return None
