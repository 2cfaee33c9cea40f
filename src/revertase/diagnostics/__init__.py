"""Puts what went wrong in the user's terms, and saves what is needed to repeat a fault of ours."""

from revertase.diagnostics.faults import internal_error
from revertase.diagnostics.refusals import not_differentiable

__all__ = ["internal_error", "not_differentiable"]
