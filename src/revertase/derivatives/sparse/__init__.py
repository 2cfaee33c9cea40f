"""Sparse matrices in compiled code, on either target. Importing this registers all of it."""

from revertase.derivatives.sparse import matrices, products, systems  # noqa: F401
