"""Every mode agrees with dual numbers on random kernels.

`REVERTASE_TEST_SEEDS=100:300` tries another range of seeds.
"""

import math
import os

import numpy as np
import pytest
from dual_numbers import FUNCTIONS, Dual
from kernel_generator import CALLEES, LENGTH, random_kernel
from numba import njit

import revertase as rv

SEEDS = range(*map(int, os.environ.get("REVERTASE_TEST_SEEDS", "0:12").split(":")))
CLOSE = {"rtol": 1e-7, "atol": 1e-9}


def compiled(source):
    scope = {name: getattr(math, name, None) or getattr(np, name) for name in FUNCTIONS}
    exec(CALLEES + source, scope)
    for name in ("fold", "either", "squashed", "kernel"):
        scope[name] = njit(scope[name])
    return scope["kernel"]


def exact(source, inputs, scratch, order):
    """The outputs (final x, final y, result), and their Jacobian in the inputs (x, y, a)."""
    scope = dict(FUNCTIONS)
    exec(CALLEES + source, scope)
    duals = np.array([Dual(*pair) for pair in zip(inputs, np.eye(len(inputs)), strict=True)])
    x, y = duals[:LENGTH], duals[LENGTH:-1]
    duals[-1] = scope["kernel"](x, y, scratch.astype(object), order, duals[-1])
    outputs = [each + Dual(0.0, np.zeros(len(inputs))) for each in duals]
    return np.array([each.value for each in outputs]), np.array([each.slope for each in outputs])


def shadowed(values, shadows):
    """x and y, each with its shadow in every lane."""
    parts = (slice(0, LENGTH), slice(LENGTH, -1))
    if len(shadows) == 1:
        return [rv.Duplicated(values[part], shadows[0, part]) for part in parts]
    return [rv.BatchDuplicated(values[part], tuple(shadows[:, part])) for part in parts]


def reverse(kernel, values, shadows, *constants):
    arguments = (*shadowed(values, shadows), *constants, rv.Active(values[-1]))
    gradients, values[-1] = rv.autodiff(rv.ReverseWithPrimal, kernel, *arguments)
    shadows[:, -1] = gradients[-1]


def split(kernel, values, shadows, scratch, order):
    """Pulls back twice, after the arguments have been overwritten."""
    inputs, seeds = values.copy(), shadows.copy()
    arguments = (*shadowed(inputs, shadows), scratch, order, rv.Active(inputs[-1]))
    tape = rv.autodiff(rv.ReverseSplit, kernel, *arguments)
    values[:-1], values[-1] = inputs[:-1], tape.primal
    inputs[:], scratch[:], order[:] = np.nan, np.nan, 0
    for _ in range(2):
        shadows[:] = seeds
        shadows[:, -1] = tape.pullback()[-1]


def forward(kernel, values, shadows, *constants):
    lanes = tuple(shadows[:, -1])
    a = rv.BatchDuplicated(values[-1], lanes) if lanes[1:] else rv.Duplicated(values[-1], *lanes)
    arguments = (*shadowed(values, shadows), *constants, a)
    shadows[:, -1], values[-1] = rv.autodiff(rv.ForwardWithPrimal, kernel, *arguments)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_kernel(seed):
    source, rng = random_kernel(seed), np.random.default_rng(seed)
    kernel = compiled(source)
    mode, width = [
        (reverse, 1),
        (split, 1),
        (reverse, 2),
        (forward, 2),
        (reverse, 1),
        (forward, 1),
    ][seed % 6]
    for _ in range(4):
        values, scratch = rng.uniform(-1, 1, 2 * LENGTH + 1), rng.uniform(-1, 1, LENGTH)
        order, shadows = rng.integers(LENGTH, size=LENGTH), rng.normal(size=(width, len(values)))
        outputs, jacobian = exact(source, values, scratch, order)
        if mode is forward:
            expected = shadows @ jacobian.T
        else:
            shadows[:, -1] = 1.0
            expected = shadows @ jacobian
        mode(kernel, values, shadows, scratch, order)
        np.testing.assert_allclose(values, outputs, **CLOSE, err_msg=source)
        np.testing.assert_allclose(shadows, expected, **CLOSE, err_msg=source)


@pytest.mark.parametrize("outer", [rv.Forward, rv.Reverse])
@pytest.mark.parametrize("seed", [246, *SEEDS[::6]])  # the first leaves most of a shadow inactive
def test_second_derivative(seed, outer):
    source, rng = random_kernel(seed), np.random.default_rng(seed)
    kernel = compiled(source)

    @njit
    def gradient(x, y, w, order, a, dx, dy):
        shadows = rv.Duplicated(x, dx), rv.Duplicated(y, dy)
        return rv.autodiff(rv.Reverse, kernel, shadows[0], shadows[1], w, order, rv.Active(a))[4]

    values, scratch = rng.uniform(-1, 1, 2 * LENGTH + 1), rng.uniform(-1, 1, LENGTH)
    order, (seeds, way) = rng.integers(LENGTH, size=LENGTH), rng.normal(size=(2, len(values)))
    seeds[-1] = way[-1] = 1.0
    ahead, behind = (exact(source, values + h * way, scratch, order)[1] for h in (1e-6, -1e-6))
    expected, found = seeds @ (ahead - behind) / 2e-6, np.zeros((1, len(values)))
    if outer is rv.Forward:
        inputs, a, outputs = way[None], rv.Duplicated(values[-1], 1.0), found
    else:  # the Hessian is symmetric
        inputs, a, outputs = found, rv.Active(values[-1]), way[None]
    arguments = (*shadowed(values, inputs), scratch, order, a, *shadowed(seeds, outputs))
    result = rv.autodiff(outer, gradient, *arguments)
    found[0, -1] = result if outer is rv.Forward else result[4]
    np.testing.assert_allclose(found[0], expected, rtol=1e-4, atol=1e-7)
