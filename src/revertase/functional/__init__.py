"""Derivatives as functions, with JAX's names. None of them modifies the caller's data."""

from revertase.functional.transformations import (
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

__all__ = [
    "grad",
    "hessian",
    "hessian_sparsity",
    "hvp",
    "jacobian",
    "jacobian_sparsity",
    "jvp",
    "value_and_grad",
    "vjp",
]
