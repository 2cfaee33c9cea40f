"""Differentiable sparse solves, for Python and for compiled code.

Importing this also lets any `@njit` function take and build SciPy's CSR and CSC matrices.
"""

from revertase.host.loading import extending

with extending():
    from revertase.derivatives.sparse.systems import Factors, splu, spsolve

__all__ = ["Factors", "splu", "spsolve"]
