"""Check derivatives against finite differences."""

from revertase.testing.checks import check_forward, check_reverse
from revertase.testing.floats import rand_tangent

__all__ = ["check_forward", "check_reverse", "rand_tangent"]
