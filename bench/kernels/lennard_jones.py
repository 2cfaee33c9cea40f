"""The energy of a Lennard-Jones cluster, cut off and shifted to zero there."""

import math

import numpy as np
from numba import njit

import revertase as rv


@njit
def pair_energy(distance_squared):
    inverse_sixth = 1.0 / distance_squared**3
    return 4.0 * inverse_sixth * (inverse_sixth - 1.0)


@njit
def primal(positions, cutoff):
    shift = pair_energy(cutoff**2)
    total = 0.0
    for i in range(len(positions)):
        for j in range(i):
            dx = positions[i, 0] - positions[j, 0]
            dy = positions[i, 1] - positions[j, 1]
            dz = positions[i, 2] - positions[j, 2]
            distance_squared = dx * dx + dy * dy + dz * dz
            if distance_squared < cutoff**2:
                total += pair_energy(distance_squared) - shift
    return total


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n):
    side = math.ceil(n ** (1 / 3))
    lattice = np.indices((side, side, side)).reshape(3, -1).T[:n]
    return np.ascontiguousarray(1.1 * lattice + rng.uniform(-0.1, 0.1, (n, 3))), 2.5
