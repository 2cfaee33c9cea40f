"""The benchmarks compute what they claim to. Nothing here depends on how long a call takes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from bench import cli, comparisons, problems, suite, table, timing
from scipy import ndimage, signal, stats

import revertase as rv

ROOT = Path(__file__).parents[1]


def tiny(problem):
    return problem(np.random.default_rng(0), tiny=True)


def run(problem):
    return problem.kernel(*problem.active, *problem.constants)


@pytest.mark.parametrize("case", suite.BENCHMARKS, ids=lambda b: b.name)
def test_derivative_passes_its_check(case):
    _, comparison = case.build(tiny=True)
    comparison.check()
    # Timing runs the calls over and over, which must leave the inputs fit for use.
    timing.best_times(comparison, seconds=0.0)
    comparison.check()


def test_a_derivative_wrong_by_a_thousandth_fails_and_is_not_timed(monkeypatch, capsys):
    autodiff = rv.autodiff

    def skewed(mode, kernel, x, y):
        autodiff(mode, kernel, x, y)
        y.dval[...] *= 1.001

    monkeypatch.setattr(rv, "autodiff", skewed)
    assert cli.main(["reverse/dot", "--tiny"]) == 1
    captured = capsys.readouterr()
    assert captured.out.splitlines()[2:] == ["reverse/dot FAILED: AssertionError"]
    assert "argument 1: revertase disagrees with finite differences" in captured.err


@pytest.mark.parametrize("product", [problems.matmul_ijk, problems.matmul_ikj])
def test_matrix_products_match_numpy(product):
    problem = tiny(product)
    a, b, out = problem.active
    out[...] = np.nan
    run(problem)
    np.testing.assert_allclose(out, a @ b)


def test_heat_matches_scipys_laplacian():
    problem = tiny(problems.heat)
    rate, steps = problem.constants
    expected = problem.active[0].copy()
    for _ in range(steps):
        expected[1:-1, 1:-1] += rate * ndimage.laplace(expected)[1:-1, 1:-1]
    run(problem)
    np.testing.assert_allclose(problem.active[0], expected)


def test_garch_matches_a_linear_filter():
    problem = tiny(problems.garch)
    mean, omega, alpha, beta = problem.active[0]
    (returns,) = problem.constants
    forcing = np.r_[omega / (1 - alpha - beta), omega + alpha * (returns[:-1] - mean) ** 2]
    variance = signal.lfilter([1.0], [1.0, -beta], forcing)
    assert run(problem) == pytest.approx(stats.norm.logpdf(returns, mean, variance**0.5).sum())


def test_timing_alternates_and_resets_before_every_call():
    events = []
    comparison = comparisons.Comparison(
        baseline=lambda: events.append("baseline"),
        derivative=lambda: events.append("derivative"),
        check=lambda: events.append("check"),
        reset=lambda: events.append("reset"),
    )
    timing.best_times(comparison, seconds=0.0)
    burst = timing.CALLS_PER_BURST
    one_round = ["reset", "baseline"] * burst + ["reset", "derivative"] * burst
    assert events == one_round * timing.MIN_ROUNDS


@pytest.mark.parametrize(
    ("derivative", "ending"),
    [(1.5e-3, "500.0 us 1.50 ms 3.00x 4x met"), (2.5e-3, "500.0 us 2.50 ms 5.00x 4x MISSED")],
)
def test_a_row_holds_the_ratio_against_the_target(derivative, ending):
    (case,) = suite.select(["reverse/dot"])
    row = table.row(case, "n=1", 5e-4, derivative)
    assert row.split() == f"reverse/dot n=1 primal {ending}".split()


def test_an_unknown_name_is_refused_with_the_known_ones(capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["dot", "fft"])
    assert "no benchmark matches 'fft'; the names are reverse/mixture" in capsys.readouterr().err


def test_the_command_prints_only_the_selected_rows():
    command = [sys.executable, "-m", "bench", "dot", "--tiny", "--seconds", "0"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    environment, _, *rows = result.stdout.splitlines()
    assert "numba" in environment
    assert [row.split()[0] for row in rows] == ["reverse/dot"]
