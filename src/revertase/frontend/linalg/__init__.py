"""BLAS and LAPACK. Importing this gives NumPy's linear algebra its derivatives."""

from revertase.frontend.linalg import products

__all__ = ["products"]
