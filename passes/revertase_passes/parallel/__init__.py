"""Threads, as a lowering after all differentiation. `marks` says what a parallel loop is."""
