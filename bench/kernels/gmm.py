"""GradBench's Gaussian mixture. The kernel is that of examples/gaussian_mixture.py."""

from examples import gaussian_mixture

import revertase as rv

primal = gaussian_mixture.log_posterior
derivative = rv.value_and_grad(primal, (0, 1, 2, 3))


def inputs(rng, d, k, n):
    alpha, mu = rng.standard_normal(k), rng.random((k, d))
    q, lower = rng.standard_normal((k, d)), rng.standard_normal((k, d * (d - 1) // 2))
    return alpha, mu, q, lower, rng.standard_normal((n, d)), 1.0, 0
