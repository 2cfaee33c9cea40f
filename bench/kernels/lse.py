"""GradBench's log-sum-exp, which the mixture already has."""

from examples import gaussian_mixture

import revertase as rv

primal = gaussian_mixture.logsumexp
derivative = rv.grad(primal, (0,))


def inputs(rng, n):
    return (rng.random(n),)
