"""Each example of the gallery, at a small size, against an answer that revertase had no part in."""

import math
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid, solve_ivp
from scipy.optimize import least_squares
from scipy.sparse import csc_array

import revertase as rv

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Calls an example's `main`, and gives its globals and its result."""
    pytest.importorskip("matplotlib", reason="needs the `examples` extra").use("agg")
    pytest.importorskip("tqdm", reason="needs the `examples` extra")
    monkeypatch.chdir(tmp_path)

    def call(name, **size):
        example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
        result = example["main"](**size)
        assert Path(f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return example, result

    return call


def test_the_greeks_are_those_of_black_and_scholes(run):
    _, (found, exact) = run("monte_carlo_greeks", paths=40_000)
    # About four standard errors, at the noisiest spot.
    for greek, tolerance in enumerate((0.012, 1.0, 0.35)):
        assert_allclose([r[greek] for r in found], [r[greek] for r in exact], atol=tolerance)
    quarters = [np.reshape(table[4][3], (4, 13)).sum(axis=1) for table in (found, exact)]
    assert_allclose(*quarters, rtol=0.15)


def test_the_chain_follows_the_exact_posterior(run):
    _, (tau, grid, density) = run("hamiltonian_monte_carlo", count=10_000)
    sampled = np.searchsorted(np.sort(tau), grid) / len(tau)
    assert_allclose(sampled, cumulative_trapezoid(density, grid, initial=0), atol=0.03)
    # Any force gives a valid chain. Only the true gradient has nearly every move accepted.
    assert np.mean(np.diff(tau) != 0) > 0.95


def test_the_fit_is_the_one_that_scipy_finds_alone(run):
    example, fit = run("predator_prey_fit")

    def residuals(p):
        def rates(t, logs):
            return p[0] - p[1] * math.exp(logs[1]), p[3] * math.exp(logs[0]) - p[2]

        path = solve_ivp(rates, (0, 20), np.log(p[4:]), "DOP853", range(21), rtol=1e-10, atol=1e-10)
        return (path.y.T - np.log(example["PELTS"])).ravel()

    expected = least_squares(residuals, fit.x, x_scale="jac", diff_step=1e-6)
    assert_allclose(fit.x, expected.x, rtol=1e-3)
    largest = np.abs(expected.jac).max(axis=0)
    assert_allclose(fit.jac / largest, expected.jac / largest, atol=1e-3)


def test_thirteen_atoms_relax_to_an_icosahedron(run):
    _, (energy, stiffness) = run("cluster_relaxation", atoms=13, hops=80)
    assert energy == pytest.approx(-44.326801, abs=1e-6)
    assert_allclose(stiffness[:6], 0, atol=1e-3)
    # The icosahedron's symmetry makes its softest vibration fivefold.
    assert stiffness[6] > 10
    assert_allclose(stiffness[6:11], stiffness[6], rtol=1e-3)


def test_the_trained_throws_land_on_their_targets(run):
    pytest.importorskip("torch", reason="needs the `torch` extra")
    _, throws = run("simulator_layer", steps=500)

    def flight(t, state, wind):
        air = state[2:] - (wind, 0)
        return *state[2:], *((0, -9.81) - 0.02 * np.linalg.norm(air) * air)

    def height(t, state, wind):
        return state[1]

    height.direction, height.terminal = -1, True
    assert len(throws) == 6
    for distance, wind, speed in throws:
        start = np.array([0, 0, speed, speed]) / math.sqrt(2)
        path = solve_ivp(flight, (0, 20), start, events=height, args=(wind,), rtol=1e-8)
        assert path.y[0, -1] == pytest.approx(distance, abs=0.5)


@pytest.mark.slow
def test_the_heat_sink_follows_the_gradient_of_a_dense_model(run):
    example, (density, history) = run("heat_sink_design", n=10, steps=15)
    assert history[-1] < history[0] / 3
    assert density.mean() == pytest.approx(example["SHARE"], rel=0.01)
    constants = blur, assembly, pattern, heat = example["plate"](10)[0]
    direction = np.cos(np.arange(100))
    conductivity = 1e-3 + 0.999 * (blur @ (density + 1e-30j * direction)) ** 3  # a complex step
    stiffness = csc_array((assembly @ conductivity, pattern.indices, pattern.indptr)).toarray()
    mean = np.linalg.solve(stiffness, heat).mean()
    value, gradient = rv.value_and_grad(example["mean_temperature"])(density, *constants)
    assert_allclose([value, gradient @ direction], [mean.real, mean.imag / 1e-30])
