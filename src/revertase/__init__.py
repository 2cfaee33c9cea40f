"""Automatic differentiation of Numba kernels at the level of LLVM IR."""

from revertase import testing
from revertase.annotations import Active, BatchDuplicated, Const, Duplicated, DuplicatedNoNeed
from revertase.differentiation import autodiff, explain
from revertase.errors import ActivityError, InternalError, NotDifferentiableError, RevertaseError
from revertase.modes import Forward, ForwardWithPrimal, Reverse, ReverseSplit, ReverseWithPrimal
from revertase.shadows import make_zero, zero_

__all__ = [
    "Active",
    "ActivityError",
    "BatchDuplicated",
    "Const",
    "Duplicated",
    "DuplicatedNoNeed",
    "Forward",
    "ForwardWithPrimal",
    "InternalError",
    "NotDifferentiableError",
    "Reverse",
    "ReverseSplit",
    "ReverseWithPrimal",
    "RevertaseError",
    "autodiff",
    "explain",
    "make_zero",
    "testing",
    "zero_",
]
