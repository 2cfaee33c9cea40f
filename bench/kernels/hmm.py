"""The log-likelihood of many sequences under a hidden Markov model with Gaussian emissions."""

import math

import numpy as np
from numba import njit

import revertase as rv


@njit
def primal(transition, means, scales, sequences):
    states = len(means)
    belief, joint = np.empty(states), np.empty(states)
    total = 0.0
    for s in range(len(sequences)):
        belief[:] = 1.0 / states
        for t in range(sequences.shape[1]):
            evidence = 0.0
            for j in range(states):
                prior = 0.0
                for i in range(states):
                    prior += belief[i] * transition[i, j]
                z = (sequences[s, t] - means[j]) / scales[j]
                joint[j] = prior * math.exp(-0.5 * z * z) / (math.sqrt(2.0 * math.pi) * scales[j])
                evidence += joint[j]
            for j in range(states):
                belief[j] = joint[j] / evidence
            total += math.log(evidence)
    return total


derivative = rv.value_and_grad(primal, (0, 1, 2))


def inputs(rng, states, sequences, steps):
    transition = rng.dirichlet(np.full(states, 2.0), states)
    emissions = np.linspace(-1.5, 1.5, states), rng.uniform(0.6, 1.2, states)
    return transition, *emissions, rng.standard_normal((sequences, steps))
