"""Every use of numba-cuda's internals. Nothing imports these modules until CUDA is in use."""
