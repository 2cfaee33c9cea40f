"""Fit a Gaussian mixture with SciPy's L-BFGS and revertase's gradient.

The objective is GradBench's log-posterior, written as plain loops. ADBench's differs only in the
sign of the Wishart prior, which would leave it with no maximum. Component c has

    weight      softmax(alpha)[c]
    mean        mu[c]
    precision   Q.T @ Q, where Q is lower triangular: exp(q[c]) on the diagonal, and lower[c]
                below it, column by column

The benchmarks import the kernels from here, so that this file runs on its own.
"""

import math
import time

import numpy as np
from numba import njit
from scipy.cluster.hierarchy import fcluster, ward
from scipy.optimize import linear_sum_assignment, minimize
from scipy.spatial.distance import cdist
from scipy.special import softmax

import revertase as rv

WISHART_GAMMA = 1.0
WISHART_M = 0


@njit
def logsumexp(values):
    largest = values[0]
    for i in range(1, len(values)):
        largest = max(largest, values[i])
    total = 0.0
    for i in range(len(values)):
        total += math.exp(values[i] - largest)
    return largest + math.log(total)


@njit
def log_wishart_prior(diagonal, log_det, lower, gamma, m):
    """Log-density of the precisions: scale I / gamma**2, and d + m + 1 degrees of freedom."""
    k, d = diagonal.shape
    freedom = d + m + 1
    log_multigamma = 0.25 * d * (d - 1) * math.log(math.pi)
    for j in range(d):
        log_multigamma += math.lgamma(0.5 * (freedom - j))
    total = k * (freedom * d * math.log(gamma / math.sqrt(2.0)) - log_multigamma)
    for c in range(k):
        trace = 0.0
        for j in range(d):
            trace += diagonal[c, j] ** 2
        for j in range(lower.shape[1]):
            trace += lower[c, j] ** 2
        total += m * log_det[c] - 0.5 * gamma**2 * trace
    return total


@njit
def log_posterior(alpha, mu, q, lower, points, gamma, m):
    n, d = points.shape
    k = len(alpha)
    diagonal = np.empty((k, d))
    log_det = np.zeros(k)
    for c in range(k):
        for j in range(d):
            diagonal[c, j] = math.exp(q[c, j])
            log_det[c] += q[c, j]

    centred = np.empty(d)
    whitened = np.empty(d)
    terms = np.empty(k)
    total = 0.0
    for i in range(n):
        for c in range(k):
            for j in range(d):
                centred[j] = points[i, j] - mu[c, j]
                whitened[j] = diagonal[c, j] * centred[j]
            entry = 0
            for column in range(d):
                for row in range(column + 1, d):
                    whitened[row] += lower[c, entry] * centred[column]
                    entry += 1
            distance = 0.0
            for j in range(d):
                distance += whitened[j] ** 2
            terms[c] = alpha[c] + log_det[c] - 0.5 * distance
        total += logsumexp(terms)

    total -= n * (logsumexp(alpha) + 0.5 * d * math.log(2.0 * math.pi))
    return total + log_wishart_prior(diagonal, log_det, lower, gamma, m)


def pack(alpha, mu, q, lower):
    return np.concatenate([alpha, mu.ravel(), q.ravel(), lower.ravel()])


@njit
def unpack(theta, k, d):
    mu_end = k + k * d
    q_end = mu_end + k * d
    mu = theta[k:mu_end].reshape(k, d)
    q = theta[mu_end:q_end].reshape(k, d)
    lower = theta[q_end:].reshape(k, d * (d - 1) // 2)
    return theta[:k], mu, q, lower


@njit
def flat_log_posterior(theta, points, k, gamma, m):
    """The objective over one parameter vector, which is what optimisers take."""
    alpha, mu, q, lower = unpack(theta, k, points.shape[1])
    return log_posterior(alpha, mu, q, lower, points, gamma, m)


def value_and_gradient(theta, points, k):
    gradient = np.zeros_like(theta)
    _, value = rv.autodiff(
        rv.ReverseWithPrimal,
        flat_log_posterior,
        rv.Duplicated(theta, gradient),
        points,
        k,
        WISHART_GAMMA,
        WISHART_M,
    )
    return value, gradient


def clustered_points(rng, weights, means, n):
    """Draw n points from a mixture whose components each have a random full covariance."""
    k, d = means.shape
    factors = np.eye(d) + 0.2 * rng.standard_normal((k, d, d))
    labels = rng.choice(k, size=n, p=weights)
    return means[labels] + np.einsum("nij,nj->ni", factors[labels], rng.standard_normal((n, d)))


def initial_guess(points, k):
    """Equal weights and unit covariances, centred on k points that lie far apart."""
    # L-BFGS is local: two components that start in one cluster tend to stay there.
    sample = points[:200]
    _, first_of_group = np.unique(fcluster(ward(sample), k, "maxclust"), return_index=True)
    d = points.shape[1]
    lower = np.zeros((k, d * (d - 1) // 2))
    return pack(np.zeros(k), sample[first_of_group], np.zeros((k, d)), lower)


def fit(points, k):
    """Return the parameters that maximise the posterior, and the number of iterations."""

    def loss(theta):
        value, gradient = value_and_gradient(theta, points, k)
        return -value / len(points), -gradient / len(points)

    result = minimize(loss, initial_guess(points, k), jac=True, method="L-BFGS-B")
    if not result.success:
        raise RuntimeError(f"L-BFGS did not converge: {result.message}")
    return result.x, result.nit


def print_components(theta, true_weights, true_means):
    alpha, mu, _, _ = unpack(theta, *true_means.shape)
    # A mixture's components have no order, so pair each true one with its nearest fit.
    _, order = linear_sum_assignment(cdist(true_means, mu))
    for c, match in enumerate(order):
        for label, weight, mean in (
            (f"{c} true", true_weights[c], true_means[c]),
            ("fitted", softmax(alpha)[match], mu[match]),
        ):
            print(f"{label:>8}  weight {weight:.3f}  mean", *(f"{value:6.2f}" for value in mean))


def seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def print_cost(theta, points, k):
    primal = gradient = math.inf
    for _ in range(20):
        primal = min(
            primal, seconds(flat_log_posterior, theta, points, k, WISHART_GAMMA, WISHART_M)
        )
        gradient = min(gradient, seconds(value_and_gradient, theta, points, k))
    print(
        f"primal {primal * 1e3:.2f} ms, value and gradient {gradient * 1e3:.2f} ms: "
        f"{gradient / primal:.1f}x for {len(theta)} derivatives"
    )


def main():
    rng = np.random.default_rng(0)
    n, k, d = 10_000, 4, 5
    true_weights = np.array([0.4, 0.3, 0.2, 0.1])
    true_means = rng.uniform(-6.0, 6.0, (k, d))
    points = clustered_points(rng, true_weights, true_means, n)

    print(f"Fitting {k} Gaussians to {n:,} points in {d} dimensions")
    theta, iterations = fit(points, k)
    print_components(theta, true_weights, true_means)
    value = flat_log_posterior(theta, points, k, WISHART_GAMMA, WISHART_M)
    print(f"log-posterior {value:.2f} after {iterations} iterations")
    print_cost(theta, points, k)


if __name__ == "__main__":
    main()
