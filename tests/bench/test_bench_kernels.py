"""The kernels compute what they claim to. Most run as Python here, which costs no compilation."""

import math

import numpy as np
import pytest
from bench import checks
from bench.cases import BY_NAME
from bench.kernels import barrier, kalman, kmeans, lennard_jones, ode, stencil
from scipy import ndimage, stats
from scipy.spatial.distance import cdist, pdist


def tiny(name):
    return BY_NAME[name].inputs(tiny=True)


def test_the_ode_has_its_closed_form():
    x = np.array([0.5, 0.7, 0.9])
    expected = np.cumprod(x) * [2.0**i / math.factorial(i) for i in (1, 2, 3)]
    assert ode.solve.py_func(x, 4) == pytest.approx(expected)


def test_the_stencil_matches_scipys_laplacian():
    initial, target, diffusion, reaction, steps = arguments = tiny("stencil")
    u = initial.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += (diffusion * ndimage.laplace(u) + reaction * (u - u**3))[1:-1, 1:-1]
    assert stencil.primal.py_func(*arguments) == pytest.approx(((u - target) ** 2).sum())


def test_lennard_jones_counts_the_pairs_within_the_cutoff():
    positions, cutoff = tiny("lennard_jones")
    r = pdist(positions)
    assert 0 < (r < cutoff).sum() < len(r)
    energies = 4 * (r**-12 - r**-6 - cutoff**-12 + cutoff**-6)
    assert lennard_jones.primal.py_func(positions, cutoff) == pytest.approx(
        energies[r < cutoff].sum()
    )


def test_the_kalman_likelihood_is_the_joint_density():
    transition, loadings, state_noise, noise, observations = arguments = tiny("kalman")
    steps, d = len(observations), len(transition)
    # Every observation as a linear map of the first state and each step's disturbance.
    state, rows = np.eye(d, d * (steps + 1)), []
    for t in range(1, steps + 1):
        state = transition @ state + np.sqrt(state_noise)[:, None] * np.eye(*state.shape, d * t)
        rows.append(loadings @ state)
    covariance = np.vstack(rows) @ np.vstack(rows).T + np.diag(np.tile(noise, steps))
    expected = stats.multivariate_normal(cov=covariance).logpdf(observations.ravel())
    assert kalman.primal.py_func(*arguments) == pytest.approx(expected)


def test_the_kmeans_cost_is_to_the_nearest_centroid():
    centroids, points = tiny("kmeans")
    expected = cdist(points, centroids, "sqeuclidean").min(axis=1).sum()
    assert kmeans.primal.py_func(centroids, points) == pytest.approx(expected)


def test_some_of_the_barriers_paths_end_early_and_are_not_read_again():
    model, normals, *terms = barrier.inputs(np.random.default_rng(0), 60, 20)
    normals[:, -1] = np.nan
    prices = [barrier.primal.py_func(model, path[None], *terms) for path in normals]
    assert 15 < np.isfinite(prices).sum() < 45


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in BY_NAME.items() if case.style])
def test_a_value_and_gradient_pass_their_check_and_a_skewed_value_fails(name):
    case, arguments = BY_NAME[name], tiny(name)
    value, gradients = case.module.derivative(*arguments)
    case.verify(arguments, (value, gradients))
    with pytest.raises(AssertionError, match="revertase disagrees with the primal"):
        case.verify(arguments, (1.001 * value, gradients))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["kmeans", "particle_rf", "saddle_fr"])
def test_a_second_derivative_passes_its_check_and_a_skewed_one_fails(name):
    case, arguments = BY_NAME[name], tiny(name)
    *values, result = checks.leaves(case.module.derivative(*arguments))
    case.verify(arguments, [*values, result])
    with pytest.raises(AssertionError, match="revertase disagrees with"):
        case.verify(arguments, [*values, 1.001 * result])
