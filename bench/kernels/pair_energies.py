"""The softened Coulomb energy of point charges, over all pairs by broadcasting."""

import numpy as np
from numba import njit

import revertase as rv


@njit
def primal(positions, charges, softening):
    separations = positions[:, None, :] - positions[None, :, :]
    distances = np.sqrt((separations**2).sum(axis=2) + softening**2)
    energies = charges[:, None] * charges[None, :] / distances
    return 0.5 * (energies.sum() - (charges**2).sum() / softening)


derivative = rv.value_and_grad(primal, (0, 1))


def inputs(rng, n):
    return rng.standard_normal((n, 3)), rng.standard_normal(n), 0.3
