"""Repeated eigenvalues and singular values: what is refused, and `revertase.linalg`."""

import numpy as np
import pytest
import scipy.linalg
from numba import njit

import revertase as rv
from revertase import linalg

pytestmark = pytest.mark.slow

PROBE = np.array([[1.0, 2, -1], [0.5, -3, 2], [4, 1, 0.25]])
TURN = np.linalg.qr(PROBE)[0]
E = PROBE + PROBE.T


def with_values(*values):
    return (TURN * values) @ TURN.T


def refused():
    return pytest.raises(rv.NotDifferentiableError, match=r"(?s)revertase\.linalg.*repeated-values")


@njit
def root_by_eigh(a, first):
    w, v = np.linalg.eigh(a)
    kept = v[:, first:].copy()
    return np.sum(PROBE * ((kept * np.sqrt(w[first:])) @ kept.T))


@njit
def rotation_by_svd(a):
    u, _, vt = np.linalg.svd(a)
    return np.sum(PROBE * (u @ vt))


def test_a_repeated_vector_is_refused_only_if_it_is_used(no_leaks):
    a, gradient = with_values(1.0, 1.0, 4.0), rv.grad(root_by_eigh)

    def both_modes():
        with refused():
            gradient(a, 0)
        with refused():
            rv.jvp(root_by_eigh, (a, 0), (E, None))

    no_leaks(both_modes)
    step = (root_by_eigh(a + 1e-6 * E, 2) - root_by_eigh(a - 1e-6 * E, 2)) / 2e-6
    assert np.vdot(gradient(a, 2), E) == pytest.approx(step)
    assert rv.jvp(root_by_eigh, (a, 2), (E, None))[1] == pytest.approx(step)


@njit
def rebuilt(a, floor):
    w, v = np.linalg.eigh(a)
    return ((v * np.maximum(w, floor)) @ v.T)[1, 0]


def test_seeds_that_vanish_at_the_repeated_value_alone_are_refused():
    gradient, a = rv.grad(rebuilt), np.diag([0.0, 0.0, 1.0])
    with pytest.raises(rv.NotDifferentiableError, match=r"(?s)has slope 1 .*revertase\.linalg"):
        gradient(a, -1.0)
    clipped = njit(lambda a: rebuilt(a - np.eye(3) / 2, 0.0))
    assert not rv.grad(clipped)(a).any()


def test_repeated_singular_values_in_single_precision():
    with pytest.raises(rv.NotDifferentiableError, match=r"(?s)repeated.*revertase\.linalg"):
        rv.grad(rotation_by_svd)(np.eye(3, dtype=np.float32))


def exact_derivatives(function, a, e):
    """The first two along `e`, which are blocks of the function of a larger matrix."""
    n = len(a)
    whole = function(np.kron(np.eye(3), a) + np.kron(np.eye(3, k=1), e))
    return whole[:n, n : 2 * n], 2 * whole[:n, 2 * n :]


@pytest.mark.parametrize("gap", [0, 1e-13, 1e-9, 1e-6, 1e-4, 1e-3, 1e-2, 1])
def test_two_derivatives_are_right_at_any_gap(gap):
    a = with_values(2.0, 2.0 + gap, 2.0 + 3 * gap)
    second = exact_derivatives(scipy.linalg.expm, a, E)[1]
    np.testing.assert_allclose(linalg.expm(a), scipy.linalg.expm(a), atol=1e-12)
    np.testing.assert_allclose(
        rv.grad(probed)(a), exact_derivatives(scipy.linalg.expm, a, E / 2)[0], atol=1e-10
    )
    assert np.vdot(rv.hvp(probed)(a, E), E) == pytest.approx(np.vdot(PROBE, second), rel=1e-9)


probed = njit(lambda a: np.sum(PROBE * linalg.expm(a)))


def test_a_function_of_the_users_in_reverse_over_reverse():
    cube = njit(lambda x: x**3)
    a = with_values(0.0, 0.0, -2.0)
    along = njit(lambda t: np.sum(PROBE * linalg.funm(a + t * E, cube)))
    second = exact_derivatives(lambda m: m @ m @ m, a, E)[1]
    assert rv.grad(rv.grad(along))(0.0) == pytest.approx(np.vdot(PROBE, second))


def test_complex_roots_logarithms_and_numpys_functions():
    e = E + 1j * (PROBE - PROBE.T)
    three = njit(lambda a: (linalg.sqrtm(a), linalg.logm(a), linalg.funm(a, np.sin)))
    values, tangents = rv.jvp(three, (np.eye(3, dtype=complex),), (e,))
    np.testing.assert_allclose(values, [x * np.eye(3) for x in (1, 0, np.sin(1))], atol=1e-14)
    np.testing.assert_allclose(tangents, [e / 2, e, np.cos(1) * e], atol=1e-14)


@pytest.mark.parametrize("shape", [(3, 3), (3, 2), (2, 3)])
def test_the_polar_factor(shape):
    a, e = 2 * TURN[: shape[0], : shape[1]], PROBE[: shape[0], : shape[1]].copy()

    def exact(t):
        return np.vdot(e, scipy.linalg.polar(a + t * e)[0])

    h = 1e-4
    assert weighted_polar(a, e) == pytest.approx(exact(0))
    slope, bend = rv.grad(weighted_polar)(a, e), rv.hvp(weighted_polar)(a, e, e)
    assert np.vdot(slope, e) == pytest.approx((exact(h) - exact(-h)) / (2 * h), rel=1e-5)
    assert np.vdot(bend, e) == pytest.approx((exact(h) - 2 * exact(0) + exact(-h)) / h**2, rel=1e-5)


weighted_polar = njit(lambda a, weights: np.sum(weights * linalg.polar(a)))


def test_a_polar_factor_needs_full_rank():
    with pytest.raises(np.linalg.LinAlgError, match="full rank"):
        linalg.polar(np.ones((2, 2)))
