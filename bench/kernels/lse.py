"""GradBench's log-sum-exp, which the mixture already has."""

from examples import gaussian_mixture

import revertase as rv

primal = gaussian_mixture.logsumexp
derivative = rv.value_and_grad(primal, (0,))


def inputs(rng, n):
    return (rng.random(n),)
