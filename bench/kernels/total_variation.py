"""The cost of denoising an image: its misfit, and its smoothed total variation."""

import numpy as np
from numba import njit

import revertase as rv


@njit
def primal(image, noisy, weight):
    dx = image[1:, :-1] - image[:-1, :-1]
    dy = image[:-1, 1:] - image[:-1, :-1]
    variation = np.sqrt(dx * dx + dy * dy + 1e-3).sum()
    return 0.5 * ((image - noisy) ** 2).sum() + weight * variation


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n):
    return *rng.random((2, n, n)), 0.2
