"""Checks a program whose items may raise."""

from functools import partial

import numpy as np
import pytest
from kernel_items import RAISES_ABOVE

import revertase as rv


def check_with_raises(trial, route):
    """Also, when some items raise, the exception and the writes before it are the kernel's own."""
    trial.check(route)
    program = trial.program

    def outcome(run):
        lanes = [trial.arguments(trial.random_state()) for _ in range(program.width)]
        values = trial.arguments(trial.inputs)
        values["batch"][culprits] = RAISES_ABOVE + 1.0
        try:
            run(values, {name: [lane[name] for lane in lanes] for name in values})
        except ValueError as error:
            return str(error), trial.state(values, 0.0)
        return None, trial.state(values, 0.0)

    def run_kernel(values, shadows):
        route.kernel(*(each if each.ndim else each[()] for each in values.values()))

    needed = trial.where(lambda activity, rank: activity != "no need", False)
    for culprits in trial.rng.integers(trial.n, size=(3, 2)):
        message, expected = outcome(run_kernel)
        for mode in (getattr(rv, program.forward), getattr(rv, program.reverse)):
            found, state = outcome(partial(route, mode))
            assert found == message, f"wrong exception with n = {trial.n}: {culprits}"
            assert np.array(state)[needed] == pytest.approx(
                np.array(expected)[needed], rel=trial.tolerance, abs=trial.tolerance
            ), f"wrong writes before an exception with n = {trial.n}: {mode}, {culprits}"
