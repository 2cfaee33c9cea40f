"""Every mode agrees with dual numbers on random kernels. `campaign.py` tries thousands more."""

from dataclasses import replace

import numpy as np
import pytest
from dual_numbers import Unfit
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
    arrays = [name for name in names if name not in ("a", "order")]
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
    activities = {name: "const" if name == "order" else "active" for name in program.activities}
    program = replace(program, activities=activities, is_y_x=False, is_strided=False)
    trial = Trial(program, 6, np.random.default_rng(0))
    if trial.is_single or "a" not in activities:
        raise Unfit("the check is written for doubles, and a scalar argument")
    point, seeds, way = trial.inputs, trial.random_state(), trial.random_state()
    seeds[trial.parts["a"]], way[trial.parts["a"]], seeds[-1], way[-1] = 0.0, 1.0, 1.0, 0.0
    jacobians = []
    for step in (1e-6, -1e-6):
        trial.inputs = point + step * way
        jacobians.append(trial.exact()[1])
    expected = seeds @ (jacobians[0] - jacobians[1]) / 2e-6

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


@pytest.mark.parametrize("outer", [rv.Forward, rv.Reverse])
@pytest.mark.parametrize("number", [2, 4, 6])
def test_second_derivative(number, outer):
    check_second_derivative(numbered_program(number), outer)
