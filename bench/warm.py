"""Importing this pays for Numba's one-time start-up, and for none of revertase's but its import."""

from numba import njit

from revertase import grad  # noqa: F401

njit(lambda x: x + 1.0)(1.0)
