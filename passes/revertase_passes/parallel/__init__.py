"""Threads, as a lowering after all differentiation. See `marks.parallel` for the input."""
