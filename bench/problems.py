"""Each kernel with its inputs, at the measured size or at a tiny one for tests."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from examples import gaussian_mixture, neural_ode

from bench.kernels import basic


@dataclass(frozen=True)
class Problem:
    """The call `kernel(*active, *constants)`, to be differentiated with respect to `active`."""

    size: str
    kernel: Callable
    active: tuple[np.ndarray, ...]
    constants: tuple = ()
    written: tuple[int, ...] = ()  # the positions in `active` that the kernel overwrites


def mixture(rng, tiny):
    d, k, n = (3, 2, 7) if tiny else (10, 10, 10_000)
    alpha, mu = rng.standard_normal(k), rng.random((k, d))
    # Wider factors would push the terms so far apart that their exponentials are subnormal.
    q = 0.3 * rng.standard_normal((k, d))
    lower = 0.3 * rng.standard_normal((k, d * (d - 1) // 2))
    points = rng.standard_normal((n, d))
    return Problem(
        f"d={d} k={k} n={n:,}",
        gaussian_mixture.log_posterior,
        (alpha, mu, q, lower),
        (points, gaussian_mixture.WISHART_GAMMA, gaussian_mixture.WISHART_M),
    )


def flat_mixture(rng, tiny):
    problem = mixture(rng, tiny)
    points, gamma, m = problem.constants
    k = len(problem.active[0])
    theta = gaussian_mixture.pack(*problem.active)
    return Problem(
        problem.size, gaussian_mixture.flat_log_posterior, (theta,), (points, k, gamma, m)
    )


def dot(rng, tiny):
    n = 37 if tiny else 100_000
    return Problem(f"n={n:,}", basic.dot, (rng.standard_normal(n), rng.standard_normal(n)))


def heat(rng, tiny):
    n, steps = (7, 4) if tiny else (256, 100)
    field = rng.random((n, n))
    size = f"{n}x{n}, {steps} steps"
    return Problem(size, basic.heat, (field, field.copy()), (0.2, steps), written=(0, 1))


def matmul_ijk(rng, tiny):
    return _matrix_product(basic.matmul_ijk, rng, tiny)


def matmul_ikj(rng, tiny):
    return _matrix_product(basic.matmul_ikj, rng, tiny)


def _matrix_product(kernel, rng, tiny):
    n = 5 if tiny else 200
    a, b = rng.standard_normal((n, n)), rng.standard_normal((n, n))
    return Problem(f"{n}x{n}", kernel, (a, b, np.zeros((n, n))), written=(2,))


def garch(rng, tiny):
    n = 50 if tiny else 100_000
    mean, omega, alpha, beta = 0.02, 0.05, 0.1, 0.85
    returns = np.empty(n)
    variance = omega / (1.0 - alpha - beta)
    for t, noise in enumerate(rng.standard_normal(n)):
        shock = math.sqrt(variance) * noise
        returns[t] = mean + shock
        variance = omega + alpha * shock**2 + beta * variance
    # Away from the generating parameters, where the gradient would be too small to check.
    theta = np.array([0.1, 0.2, 0.15, 0.6])
    return Problem(f"n={n:,}", basic.garch_log_likelihood, (theta,), (returns,))


def network(rng, tiny):
    inputs, _, outputs = sizes = neural_ode.SIZES
    rhs = neural_ode.make_rhs(rng.standard_normal((inputs, outputs)))
    params = 0.3 * rng.standard_normal(neural_ode.PARAMETERS)
    active = np.zeros(inputs), rng.random(inputs), params
    return Problem(str(sizes), rhs, active, (0.1,), written=(0,))
