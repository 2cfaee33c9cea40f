"""Kernels that spend their time in rocket-fft's transforms, and their inputs."""

import numpy as np
import scipy.fft
from numba import njit

from bench.problems import Problem


@njit
def filter_misfit(signal, gains, target):
    residual = np.fft.irfft(np.fft.rfft(signal) * gains) - target
    return (residual * residual).sum()


@njit
def diffraction_misfit(density, intensities):
    field = np.fft.fft2(density)
    residual = field.real**2 + field.imag**2 - intensities
    return (residual * residual).sum()


@njit
def cosine_energy(image, weights):
    coefficients = scipy.fft.dctn(image)
    return (weights * coefficients * coefficients).sum()


def filtering(rng, tiny):
    n = 6 if tiny else 16_384
    signal, target = rng.standard_normal((2, n))
    return Problem(f"n={n:,}", filter_misfit, (signal,), (rng.random(n // 2 + 1), target))


def diffraction(rng, tiny):
    return _on_image(diffraction_misfit, rng, tiny)


def cosines(rng, tiny):
    return _on_image(cosine_energy, rng, tiny)


def _on_image(kernel, rng, tiny):
    n = 3 if tiny else 256
    image, constants = rng.random((2, n, n))
    return Problem(f"{n}x{n}", kernel, (image,), (constants,))
