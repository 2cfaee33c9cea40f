"""The passes that mend what LLVM's optimiser has made of a derivative."""

from revertase_passes.lowering.vector_math import unify_vector_math
from revertase_passes.passes.registry import named
from revertase_passes.unit import Unit


@named("unify-math")
def _unify_math(unit: Unit) -> None:
    """After LLVM's optimiser: make a loop's remainder round as its vector body does."""
    unify_vector_math(unit.module)
