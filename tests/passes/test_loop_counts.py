"""A loop does not count references that cancel, and every way out of it leaves them right."""

import numpy as np
import pytest
from numba import njit

import revertase as rv
from revertase_passes.analysis.loops import LoopForest
from revertase_passes.ir.parser import parse_module


@njit
def absorb(row, state):
    total = 0.0
    for i in range(len(row)):
        total += row[i] * state[i]
    for i in range(len(row)):
        state[i] += row[i] / total
    return np.log(total)


@njit
def filtered(rows):
    state, total = np.ones(rows.shape[1]), 0.0
    for t in range(len(rows)):
        total += absorb(rows[t], state)
    return total


def counts_in_loops(ir):
    loops = (loop for each in parse_module(ir).definitions() for loop in LoopForest(each).loops)
    return [i for loop in loops for i in loop.own_instructions() if i.calls("NRT_incref")]


def test_counts_leave_the_loop_and_a_raise_still_balances_them(no_leaks):
    rows = np.linspace(0.5, 1.5, 12).reshape(4, 3)
    report = rv.explain(rv.Reverse, filtered, rv.Duplicated(rows, rows.copy()))
    stages = {each.name: each.ir for each in report.passes}
    assert counts_in_loops(stages["optimism"])
    assert not counts_in_loops(stages["expand"])

    gradient, way = rv.grad(filtered), np.arange(12.0).reshape(4, 3)
    expected = (filtered(rows + 1e-7 * way) - filtered(rows - 1e-7 * way)) / 2e-7
    np.testing.assert_allclose(np.vdot(gradient(rows), way), expected, rtol=1e-6)
    rows[2] = 0.0

    def run():
        with pytest.raises(ZeroDivisionError):
            gradient(rows)

    no_leaks(run)
