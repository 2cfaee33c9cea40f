"""GradBench's k-means: the Newton direction of the cost, whose Hessian is diagonal."""

import numpy as np
from numba import njit
from scipy.cluster.vq import vq

import revertase as rv
from bench.checks import assert_close


@njit
def primal(centroids, points):
    total = 0.0
    for i in range(len(points)):
        nearest = np.inf
        for c in range(len(centroids)):
            distance = 0.0
            for j in range(points.shape[1]):
                distance += (points[i, j] - centroids[c, j]) ** 2
            nearest = min(nearest, distance)
        total += nearest
    return total


cost_and_gradient = rv.value_and_grad(primal)


def derivative(centroids, points):
    # This is `hvp`, spelled so that the same sweep gives the cost and the gradient too.
    tangents = np.ones_like(centroids), None
    (cost, slope), (_, curvature) = rv.jvp(cost_and_gradient, (centroids, points), tangents)
    return cost, (slope / curvature,)


def inputs(rng, k, n, d):
    points = rng.random((n, d))
    return points[-k:].copy(), points  # so no cluster is empty


def verify(arguments, result):
    """A Newton step lands on the mean of each cluster."""
    centroids, points = arguments
    labels, _ = vq(points, centroids)
    means = [points[labels == c].mean(axis=0) for c in range(len(centroids))]
    assert_close(result[0], centroids - means, "the means of the clusters")
