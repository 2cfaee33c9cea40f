"""The log-likelihood of a multinomial logit: each person picks one of several options."""

import math

import numpy as np
from numba import njit

import revertase as rv


@njit
def primal(tastes, intercepts, attributes, chosen):
    people, options, features = attributes.shape
    utility = np.empty(options)
    total = 0.0
    for person in range(people):
        for option in range(options):
            utility[option] = intercepts[option]
            for k in range(features):
                utility[option] += tastes[k] * attributes[person, option, k]
        best = utility.max()
        normaliser = 0.0
        for option in range(options):
            normaliser += math.exp(utility[option] - best)
        total += utility[chosen[person]] - best - math.log(normaliser)
    return total


derivative = rv.value_and_grad(primal, (0, 1))


def inputs(rng, people, options, features):
    parameters = 0.5 * rng.standard_normal(features), rng.standard_normal(options)
    attributes = rng.standard_normal((people, options, features))
    return *parameters, attributes, rng.integers(0, options, people)
