"""Derivatives timed against Numba's compiled primal. Run `python -m bench --help`."""
