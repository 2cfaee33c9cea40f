"""Hamiltonian Monte Carlo in which the sampler, the model and its gradient are one compiled call.

The model is that of Rubin's eight schools (1981): coaching has an effect in each school, drawn from
a normal distribution with mean `mu` and spread `tau`. The posterior of `tau` is also known exactly.
"""

import math

import matplotlib.pyplot as plt
import numpy as np
from numba import njit
from scipy.stats import halfcauchy, multivariate_normal

import revertase as rv

EFFECTS = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
ERRORS = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])
SCALE = 5.0  # of the priors: normal for mu, and half-Cauchy for tau


@njit
def log_posterior(q):
    """`q` is `mu / SCALE`, `log(tau)`, and each school's distance from `mu` in units of `tau`."""
    mu, tau = SCALE * q[0], math.exp(q[1])
    total = -(q[0] ** 2) / 2 + q[1] - math.log1p((tau / SCALE) ** 2)
    for school, z in enumerate(q[2:]):
        total -= (z**2 + ((EFFECTS[school] - mu - tau * z) / ERRORS[school]) ** 2) / 2
    return total


slope = rv.grad(log_posterior)


@njit
def sample(q, count, step, leaps, rng):
    draws = []
    for _ in range(count):
        position, momentum = q, rng.standard_normal(len(q))
        before = log_posterior(position) - (momentum**2).sum() / 2
        for _ in range(leaps):
            position = position + step / 2 * momentum
            momentum = momentum + step * slope(position)
            position = position + step / 2 * momentum
        after = log_posterior(position) - (momentum**2).sum() / 2
        if math.log(rng.random()) < after - before:
            q = position
        draws.append(q)
    return draws


def exact_density(taus):
    """Given `tau` the model is Gaussian, so the other nine unknowns integrate out."""
    covariances = (np.diag(ERRORS**2 + tau**2) + SCALE**2 for tau in taus)
    density = [multivariate_normal.pdf(EFFECTS, cov=each) for each in covariances]
    density = density * halfcauchy.pdf(taus, scale=SCALE)
    return density / np.trapezoid(density, taus)


def draw(tau, grid, density):
    figure, (trace, spread) = plt.subplots(1, 2, figsize=(9, 2.9), layout="constrained")
    trace.plot(tau[:500], color="C1", linewidth=0.8)
    trace.set(title="500 successive draws", xlabel="draw", ylabel="tau")
    spread.hist(tau, np.arange(0, grid[-1], 0.5), density=True, color="C1", label="HMC")
    spread.plot(grid, density, "k", label="exact")
    spread.set(title="Posterior density", xlabel="tau", xlim=(0, 20))
    spread.legend(frameon=False)
    figure.savefig("hamiltonian_monte_carlo.png")


def main(count=50_000):
    draws = np.array(sample(np.zeros(10), count, 0.15, 14, np.random.default_rng(0)))
    tau, grid = np.exp(draws[count // 10 :, 1]), np.linspace(0.0, 60.0, 301)
    density = exact_density(grid)
    print(f"mean of tau {tau.mean():.2f}   exact {np.trapezoid(grid * density, grid):.2f}")
    draw(tau, grid, density)
    return tau, grid, density


if __name__ == "__main__":
    main()
