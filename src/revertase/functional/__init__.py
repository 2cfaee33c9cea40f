"""Derivatives as functions, with JAX's names. None of them modifies the caller's data."""

from revertase.functional.transformations import (
    grad,
    hessian,
    hvp,
    jacobian,
    jvp,
    value_and_grad,
    vjp,
)

__all__ = ["grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp"]
