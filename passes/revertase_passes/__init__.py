"""Differentiation of LLVM IR. Knows nothing of Numba: a front end hands in a `Request`."""
