"""Kernels as a Numba user would write them, with nothing in them for the compiler's sake.

A module that is compared with the peers has `primal` and `derivative`, which take the same
arguments, and `inputs(rng, **sizes)`, which makes them. The active arguments come first.
`derivative` returns what an optimiser needs: the primal's result, and a tuple of derivatives.
"""
