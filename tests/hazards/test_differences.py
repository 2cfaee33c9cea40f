"""What the judge makes of functions whose slopes are written out."""

import numpy as np
import pytest

from revertase.call.hazards.differences import Judge


def is_refused(g, x, has_search=False):
    """`g(x)` gives the values, and the slope of each in its own element of `x`."""
    x = np.atleast_1d(np.array(x, float))

    def f(shift, direction):
        values, slopes = g(x + shift)
        return values, slopes * direction

    judge, scales = Judge(f, x.size, 2.0**-52, has_search), np.ones(x.size)
    with np.errstate(all="ignore"):
        return any(judge.find(judge.any_direction(scales), scales) for _ in range(3))


@pytest.mark.parametrize("width", [1e-5, 1e-8, 1e-12])
def test_a_dead_zone_is_told_from_a_shortcut(width):
    def soft(x):
        return 3 + x - np.clip(x, -width, width), abs(x) > width

    def smooth(x):
        return x - width * np.tanh(x / width), np.tanh(x / width) ** 2

    def shortcut(x):
        return 3 + x * (abs(x) > width), abs(x) > width

    def kept_from_zero(x):
        return np.copysign(np.maximum(abs(x), width), x), abs(x) > width

    def one_shortcut_among_many(x):
        return np.where(np.arange(len(x)) == 50, shortcut(x), soft(x))

    points = np.linspace(-2, 2, 101) * width
    assert not is_refused(soft, points) and not is_refused(smooth, points)
    assert is_refused(one_shortcut_among_many, points)
    for x in (0, 0.3 * width, -0.99 * width):
        assert is_refused(shortcut, x) and is_refused(kept_from_zero, x)


def test_a_shortcut_whose_jump_is_rounded_away_is_refused():
    assert is_refused(lambda x: (1 + x * (abs(x) > 1e-20) - 1, abs(x) > 1e-20), 0)


@pytest.mark.parametrize("offset", [0, 1, 1e6])
def test_roughness_is_told_from_a_pole_whatever_the_value(offset):
    def rough(x):
        return offset + 1e-6 * np.sin(1e9 * x), 30 + np.sin(1e8 * x)

    assert is_refused(rough, 1, has_search=True)
    for x in (1e-6, 1e-9, 1e-14):
        assert not is_refused(lambda x: (offset + 1 / x, -1 / x**2), x, has_search=True)
        assert not is_refused(lambda x: (offset + np.log(x), 1 / x), x, has_search=True)


@pytest.mark.parametrize(("tolerance", "refused"), [(1e-9, True), (1e-3, True), (0.1, False)])
def test_a_flat_search_is_refused_unless_its_stairs_are_jumps(tolerance, refused):
    def root(x):
        return np.round(np.sqrt(x) / tolerance) * tolerance, 0 * x

    assert is_refused(root, 0.5, has_search=True) == refused


def test_a_flat_misfit_is_refused_near_its_minimum_but_not_at_it():
    def misfit(x):
        return np.round(np.log(x), 12) ** 2, 0 * x

    assert is_refused(misfit, 1 + 1e-5, has_search=True)
    assert not is_refused(misfit, 1, has_search=True)
