"""Every public name of the package, which imports this when the first of them is used."""

from revertase import testing
from revertase.annotations import Active, BatchDuplicated, Const, Duplicated, DuplicatedNoNeed
from revertase.arguments.shadows import make_zero, zero_
from revertase.checkpoints import checkpoint, checkpointed_range
from revertase.differentiation import autodiff, explain
from revertase.errors import (
    ActivityError,
    CompilationError,
    InternalError,
    NotDifferentiableError,
    RevertaseError,
    RuleError,
    SizeError,
)
from revertase.functional import (
    grad,
    hessian,
    hessian_sparsity,
    hvp,
    jacobian,
    jacobian_sparsity,
    jvp,
    value_and_grad,
    vjp,
)
from revertase.modes import Forward, ForwardWithPrimal, Reverse, ReverseSplit, ReverseWithPrimal
from revertase.rules import define_implicit, define_jvp, define_vjp, inactive, stop_gradient
from revertase.tape_memory import measure_tape, set_tape_limit, tape_limit
from revertase.testing import check_forward, check_reverse, rand_tangent
from revertase.wrappers import kernel_calls

__all__ = [
    "Active",
    "ActivityError",
    "BatchDuplicated",
    "CompilationError",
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
    "RuleError",
    "SizeError",
    "autodiff",
    "check_forward",
    "check_reverse",
    "checkpoint",
    "checkpointed_range",
    "define_implicit",
    "define_jvp",
    "define_vjp",
    "explain",
    "grad",
    "hessian",
    "hessian_sparsity",
    "hvp",
    "inactive",
    "jacobian",
    "jacobian_sparsity",
    "jvp",
    "kernel_calls",
    "make_zero",
    "measure_tape",
    "rand_tangent",
    "set_tape_limit",
    "stop_gradient",
    "tape_limit",
    "testing",
    "value_and_grad",
    "vjp",
    "zero_",
]


for _function in (grad, hessian, hvp, jacobian, jvp, value_and_grad, vjp, make_zero, zero_):
    _function.__module__ = "revertase"  # which a pickled kernel then names, and no private module
