"""Automatic differentiation of Numba kernels at the level of LLVM IR."""
