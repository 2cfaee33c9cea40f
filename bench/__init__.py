"""Derivatives timed against Numba's compiled primal. Run `python -m bench --help`."""

import os


def use_one_thread():
    """Call this before NumPy is imported. Numba's threads serve only `parallel=True`."""
    for pool in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{pool}_NUM_THREADS"] = "1"
    os.environ["NUMBA_NUM_THREADS"] = "2"
