"""The Poisson likelihood of a spectrum: a Gaussian and a Lorentzian line on a falling continuum."""

import numpy as np
from numba import njit

import revertase as rv


@njit
def primal(theta, energies, counts):
    continuum = theta[0] * np.exp(-theta[1] * energies)
    gaussian = theta[2] * np.exp(-0.5 * ((energies - theta[3]) / theta[4]) ** 2)
    lorentzian = theta[5] / (1.0 + ((energies - theta[6]) / theta[7]) ** 2)
    expected = continuum + gaussian + lorentzian
    return np.sum(expected - counts * np.log(expected))


derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n):
    theta = np.array([20.0, 0.3, 12.0, 3.0, 0.4, 8.0, 6.5, 0.3])
    return theta, np.linspace(0.5, 10.0, n), rng.poisson(9.0, n).astype(float)
