"""Every use of Numba's internals: kernels in as plain facts, derivatives out as machine code."""
