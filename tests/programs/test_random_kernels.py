"""Every mode agrees with dual numbers on random kernels. `campaign.py` tries thousands more."""

from dataclasses import replace

import numpy as np
import pytest
from kernel_checks import Trial, check
from kernel_generator import Program, numbered_program, plan_as
from kernel_routes import Public
from small_limits import check_at_limit
from vectoriser_controls import wherever_legal, widths_in_use

import revertase as rv

# The campaign's numbers for a few programs of each kind, which have shown a fault.
SAMPLE = (1, 17, 25, 10, 26, 34, 3, 11, 35, 4, 12, 36, 5, 13, 29, 22, 30, 86, 31, 47, 55)
AT_LIMIT = (0, 3, 5, 7, 10, 13, 15, 16, 17, 19, 20, 24, 29, 34, 47, 48, 54)
SQUARES = """
@njit()
def kernel(x, a):
    x[0] = x[0] * x[1]
    return a * x[0] * x[0]
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", range(24))
def test_random_kernel(number):
    program = numbered_program(number)
    assert check(program), program.source


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", SAMPLE, ids=lambda number: "-".join([*plan_as(None, number), str(number)])
)
def test_each_kind(number):
    program = numbered_program(number, *plan_as(None, number))
    assert check(program), program.source


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", AT_LIMIT, ids=lambda each: "-".join([*plan_as(None, each), str(each)])
)
def test_a_tape_that_runs_out(number):
    program = numbered_program(number, *plan_as(None, number))
    assert check_at_limit(program), program.source


@pytest.mark.slow
@pytest.mark.parametrize("number", [*range(10), 210, 235])
def test_items_in_vectors(number):
    program = numbered_program(number, *plan_as("items", number))
    with wherever_legal(128 << number % 3), widths_in_use() as widths:
        assert check(program), program.source
    assert widths, program.source


@pytest.mark.parametrize("comparison", ["==", ">=", "<=", "!=", ">", "<"])
def test_the_oracle_follows_an_exact_tie_even_with_noise(comparison):
    source = f"""
def kernel(x):
    return x[0] * x[0] if exp(x[0]) {comparison} exp(x[0]) else 3.0 * x[0] * x[0]
"""
    trial = Trial(Program(source, {"x": "active"}), 5, np.random.default_rng(0))
    factor = 2.0 if comparison in ("==", ">=", "<=") else 6.0
    for noise in (0.0, 1e-15, 1e-15):
        assert trial.exact(noise)[1][-1, 0] == pytest.approx(factor * trial.inputs[0])
    assert trial.jacobian_slope(np.eye(trial.size)[0])[-1, 0] == pytest.approx(factor)


@pytest.mark.parametrize("faulty", [rv.ForwardWithPrimal, rv.ReverseWithPrimal])
def test_a_slightly_wrong_derivative_is_noticed(faulty):
    program = Program(SQUARES, {"x": "active", "a": "active"})
    route = Public(program)

    def spoiled(mode, values, shadows):
        returned = route(mode, values, shadows)
        shadows["x"][0][1] += 1e-7 * (mode is faulty)
        return returned

    with pytest.raises(AssertionError, match="tangent" if faulty.is_forward else "adjoint"):
        Trial(program, 5, np.random.default_rng(0)).check(spoiled)


@pytest.mark.slow
@pytest.mark.parametrize("outer", ["Forward", "Reverse"])
@pytest.mark.parametrize("number", range(3))
def test_second_derivative(number, outer):
    program = replace(numbered_program(number, route="nested"), forward=outer)
    assert check(program), program.source


@pytest.mark.parametrize("outer", ["Forward", "Reverse"])
def test_second_derivative_that_leaves_most_of_a_shadow_inactive(outer):
    source = """
@njit()
def kernel(x, y, w, a):
    n = len(x)
    s, t, p = 0.3, a * x[0], np.zeros(n)
    a = tanh(max(t, s + 0.013) * (p[2] - 0.5 * w[2]))
    s += 0.1 * sin(sin(0.7) * w[n - 3] - 0.35)
    t = tanh(w[2] * t)
    for i in range(1, n - 1):
        p[i] += 0.3 * w[i - 1] - t * 0.2 * w[i + 1]
    t = tanh(sin((0.7, y[4 % n], s)[1]) * sin(0.7) * s)
    return s + t * p[1] + y[2] * w[3]
"""
    activities = {"x": "active", "y": "active", "w": "const", "a": "active"}
    assert check(Program(source, activities, forward=outer, route="nested"))
