"""The Gaussian mixture of gaussian_mixture.py in array style, with rules for two helpers.

`logsumexp` gets a forward rule, which serves reverse mode too. `factor_of`, which scatters
parameters into a triangular matrix, gets a reverse rule that gathers them back.
"""

import math

import numpy as np
from numba import njit
from scipy.optimize import minimize

import revertase as rv


@njit
def logsumexp(values):
    largest = values.max()
    return largest + np.log(np.exp(values - largest).sum())


def logsumexp_tangent(primals, tangents):
    result = logsumexp(primals[0])
    return result, np.sum(np.exp(primals[0] - result) * tangents[0])


rv.define_jvp(logsumexp, logsumexp_tangent)


@njit
def factor_of(q, lower):
    """Lower triangular: exp(q) on the diagonal, and `lower` below it, column by column."""
    factor = np.diag(np.exp(q))
    start = 0
    for column in range(len(q)):
        stop = start + len(q) - column - 1
        factor[column + 1 :, column] = lower[start:stop]
        start = stop
    return factor


def factor_forward(q, lower):
    return factor_of(q, lower), np.exp(q)


def factor_backward(diagonal, seed):
    d = len(diagonal)
    below = np.empty(d * (d - 1) // 2)
    entry = 0
    for column in range(d):
        for row in range(column + 1, d):
            below[entry] = seed[row, column]
            entry += 1
    return np.diag(seed) * diagonal, below


rv.define_vjp(factor_of, factor_forward, factor_backward)


@njit
def log_posterior(alpha, mu, q, lower, points, gamma, m):
    """Weights softmax(alpha), means mu, and precisions Q.T @ Q under a Wishart prior."""
    n, d = points.shape
    k = len(alpha)
    terms = np.empty((n, k))
    total = -n * (logsumexp(alpha) + 0.5 * d * math.log(2.0 * math.pi))
    for c in range(k):
        factor, log_det = factor_of(q[c], lower[c]), q[c].sum()
        whitened = (points - mu[c]) @ factor.T
        terms[:, c] = alpha[c] + log_det - 0.5 * (whitened**2).sum(axis=1)
        total += m * log_det - 0.5 * gamma**2 * (factor**2).sum()
    for row in terms:
        total += logsumexp(row)

    freedom = d + m + 1
    log_multigamma = 0.25 * d * (d - 1) * math.log(math.pi)
    for j in range(d):
        log_multigamma += math.lgamma(0.5 * (freedom - j))
    return total + k * (freedom * d * math.log(gamma / math.sqrt(2.0)) - log_multigamma)


def unpack(theta, k, d):
    """Views of alpha, mu, q and lower."""
    alpha, mu, q, lower = np.split(theta, np.cumsum([k, k * d, k * d]))
    return alpha, mu.reshape(k, d), q.reshape(k, d), lower.reshape(k, -1)


def value_and_gradient(theta, points, k):
    gradient, d = np.zeros_like(theta), points.shape[1]
    parameters = map(rv.Duplicated, unpack(theta, k, d), unpack(gradient, k, d))
    _, value = rv.autodiff(rv.ReverseWithPrimal, log_posterior, *parameters, points, 1.0, 0)
    return value, gradient


def fit(points, guessed_means):
    k, d = guessed_means.shape
    start = np.zeros(k * (1 + 2 * d + d * (d - 1) // 2))
    unpack(start, k, d)[1][:] = guessed_means

    def loss(theta):
        value, gradient = value_and_gradient(theta, points, k)
        return -value / len(points), -gradient / len(points)

    result = minimize(loss, start, jac=True, method="L-BFGS-B")
    if not result.success:
        raise RuntimeError(f"L-BFGS did not converge: {result.message}")
    return unpack(result.x, k, d)


def main():
    rng = np.random.default_rng(0)
    weights = np.array([0.5, 0.3, 0.2])
    means = np.array([[-4.0, 0.0, 1.0], [3.0, 3.0, -2.0], [1.0, -4.0, 3.0]])
    points = means[rng.choice(3, size=5000, p=weights)] + rng.standard_normal((5000, 3))

    alpha, mu, _, _ = fit(points, guessed_means=means + 1.5 * rng.standard_normal(means.shape))
    fitted = np.exp(alpha - logsumexp(alpha))
    for c in range(3):
        for label, weight, mean in (("true", weights[c], means[c]), ("fitted", fitted[c], mu[c])):
            print(f"{label:>6}  weight {weight:.3f}  mean", *(f"{value:6.2f}" for value in mean))


if __name__ == "__main__":
    main()
