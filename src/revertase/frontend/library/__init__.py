"""NumPy functions whose implementations in Numba hide or falsify their slopes."""
