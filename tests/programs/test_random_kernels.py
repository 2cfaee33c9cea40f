"""Every mode agrees with dual numbers on random kernels. `campaign.py` tries thousands more."""

import re
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
from kernel_checks import Trial, check
from kernel_generator import Program, numbered_program
from kernel_routes import GLOBALS, Public, kernel_of

import revertase as rv

SQUARES = """
@njit()
def kernel(x, a):
    x[0] = x[0] * x[1]
    return a * x[0] * x[0]
"""


@pytest.mark.parametrize("number", range(24))
def test_random_kernel(number):
    program = numbered_program(number)
    assert check(program), program.source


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


def gradient_of(program):
    """Takes the kernel's arguments and then the arrays' shadows, and returns the slope in `a`."""
    names = list(program.activities)
    arrays = [name for name in names if name != "a" and program.activities[name] != "const"]
    annotated = {name: f"rv.Duplicated({name}, d{name})" for name in arrays} | {"a": "rv.Active(a)"}
    arguments = ", ".join(annotated.get(name, name) for name in names)
    source = f"""
@njit()
def kernel({", ".join(names + [f"d{name}" for name in arrays])}):
    return rv.autodiff(rv.Reverse, inner, {arguments})[-1]
"""
    return kernel_of(source, {**GLOBALS, "rv": rv, "inner": kernel_of(program.source)}), arrays


def check_second_derivative(program, outer):
    """Against central differences of the oracle's exact first derivative."""
    trial = Trial(replace(program, is_y_x=False, is_strided=False), 6, np.random.default_rng(0))
    is_active = trial.where(lambda activity, rank: activity != "const" or rank == 0, True)
    point, seeds, way = trial.inputs, *(trial.random_state() * is_active for _ in range(2))
    seeds[trial.parts["a"]], way[trial.parts["a"]], seeds[-1], way[-1] = 0.0, 1.0, 1.0, 0.0
    jacobians = []
    for step in (1e-6, -1e-6):
        trial.inputs = point + step * way
        jacobians.append(trial.exact()[1])
    expected = seeds @ (jacobians[0] - jacobians[1]) / 2e-6 * is_active

    gradient, arrays = gradient_of(program)
    values, seeds, way, found = map(trial.arguments, (point, seeds, way, 0 * point))
    a = values["a"][()]
    if outer is rv.Forward:
        inputs, values["a"], outputs = way, rv.Duplicated(a, 1.0), found
    else:  # the Hessian is symmetric
        inputs, values["a"], outputs = found, rv.Active(a), way
    values |= {name: rv.Duplicated(values[name], inputs[name]) for name in arrays}
    shadows = [rv.Duplicated(seeds[name], outputs[name]) for name in arrays]
    result = rv.autodiff(outer, gradient, *values.values(), *shadows)
    found["a"][()] = result if outer is rv.Forward else result[len(values) - 1]
    np.testing.assert_allclose(
        trial.state(found, 0.0), expected, rtol=1e-4, atol=1e-6, err_msg=program.source
    )


def suits_second_order(program):
    """It has the scalar argument, and nothing that is too coarse for differences or too slow."""
    is_unwanted = re.search(r"\b(g|b|float32|prange|checkpoint\w*)\b", program.source)
    return "a" in program.activities and not is_unwanted


@pytest.mark.parametrize("outer", [rv.Forward, rv.Reverse])
@pytest.mark.parametrize("rank", range(3))
def test_second_derivative(rank, outer):
    suitable = filter(suits_second_order, map(numbered_program, count()))
    check_second_derivative(next(islice(suitable, rank, None)), outer)


@pytest.mark.parametrize("outer", [rv.Forward, rv.Reverse])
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
    check_second_derivative(Program(source, activities), outer)
