"""The command, and the arithmetic of its tables. Nothing depends on how long a call takes."""

import os
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from bench import cases, cli, processes, table, timing
from bench.results import Figures, Race, Ratio, Results

ROOT = Path(__file__).parents[2]


def race(name, is_gradient=True, **seconds):
    tools = {tool: Figures(time, 2_500_000, 10 * time) for tool, time in seconds.items()}
    return Race(name, name.split("_")[0], "n=1", is_gradient, tools)


RESULTS = Results(
    "A machine.",
    [
        race("gmm_small", revertase=1.0, primal=0.5, enzyme=16.0, jax=4.0, torch=2.0),
        race("gmm_large", revertase=4.0, primal=2.0, enzyme=4.0, torch=8.0),
        race("det", revertase=8.0, primal=1.0, enzyme=2.0),
        race("ba", is_gradient=False, revertase=1.0, primal=0.05, jax=2.0),
    ],
    [Ratio("dot", "n=1", "primal", 5e-4, 2.5e-3, 4.0)],
)


def cells(report, start):
    line = next(line for line in report.splitlines() if line.startswith(f"| {start}"))
    return [cell.strip() for cell in line.split("|")[2:-1]]


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        # The two sizes of gmm count as one kernel at 0.25.
        (
            "time against Enzyme",
            "2;1.00x;0.5x;4.00x (det);1.1x, but for ode and stencil;MISSED: the mean, det",
        ),
        (
            "time against the faster",
            "2;0.50x;0.5x;0.50x (gmm_small);1.2x, but for ode and stencil;met",
        ),
        # det counts in the mean but not in the largest, and ba in neither.
        ("gradient against", "2;4.00x;2.5x;2.00x (gmm_small);4x, but for det;MISSED: the mean"),
        ("first call against", "3;6.84x;;20.00x (ba);3x;MISSED: det, ba"),
        ("ba", "n=1;50 ms;1 s;;2 s;;;0.50x;20.00x"),
        ("dot", "n=1;2.5 ms;primal;500 us;5.00x;4x;MISSED"),
    ],
)
def test_the_tables_arithmetic(start, expected):
    assert cells(table.report(RESULTS), start) == expected.split(";")


def test_a_style_has_targets_of_its_own_and_two_kernels_are_exempt_from_the_others():
    races = [
        replace(race("hmm", revertase=1.0, primal=2.0, jax=1.0), style=cases.ITEMS),
        replace(race("ode", revertase=9.0, primal=3.0, jax=6.0), style=cases.TIME),
    ]
    report = table.report(Results("A machine.", races))
    assert cells(report, "independent items against JAX")[-1] == "MISSED: the mean, hmm"
    assert cells(report, "independent items against the primal")[-1] == "met"
    assert cells(report, "time loops against JAX")[-3:] == ["1.50x (ode)", "1x", "MISSED: ode"]
    assert cells(report, "time against the faster")[-1] == "MISSED: the mean"
    assert "array expressions" not in report


def test_a_quick_run_selects_only_among_the_peers():
    assert cli.select(["ode"], peers_only=True) == ["peers/ode"]


def test_a_bound_may_be_from_below_and_a_baseline_may_be_zero():
    assert Ratio("", "", "", 2.0, 1.8, 0.85, "times", at_least=True).met
    assert not Ratio("", "", "", 2.0, 1.6, 0.85, "times", at_least=True).met
    assert Ratio("", "", "", 0, 0, 1.0, "bytes").met
    assert not Ratio("", "", "", 0, 8, 1.0, "bytes").met


def test_a_saved_run_gives_the_same_report(tmp_path, capsys):
    RESULTS.save(tmp_path / "run.json")
    assert cli.main(["--load", str(tmp_path / "run.json")]) == 0
    assert capsys.readouterr().out == table.report(RESULTS) + "\n"


def test_publishing_replaces_only_the_tables(tmp_path):
    page = tmp_path / "performance.md"
    page.write_text(text := (cli.DOCS / page.name).read_text())
    cli.publish(RESULTS, page)
    before, after = text.split(cli.START)[0], text.split(cli.END)[1]
    tables = table.report(RESULTS, targets=False)
    assert "MISSED" not in tables and "Target" not in tables
    assert page.read_text() == f"{before}{cli.START}\n\n{tables}\n\n{cli.END}{after}"


def test_the_chart_is_drawn(tmp_path):
    image = pytest.importorskip("matplotlib.image", reason="the chart needs the bench extra")
    RESULTS.save(tmp_path / "run.json")
    cli.main(["--load", str(tmp_path / "run.json"), "--chart", str(tmp_path / "chart.png")])
    assert image.imread(tmp_path / "chart.png").std() > 0


def test_calls_take_turns_and_are_reset_off_the_clock(monkeypatch):
    events = []
    monkeypatch.setattr(timing, "timed", lambda call, **_: (timing.BURST_SECONDS, call()))
    calls = [lambda: events.append("a"), lambda: events.append("b")]
    timing.best_times(calls, seconds=0.0, reset=lambda: events.append("-"))
    assert "".join(events) == "-a-a-b-b" * timing.MIN_ROUNDS


def test_peak_memory_counts_what_a_call_frees_again():
    growth, total = processes.peak_growth(lambda: np.ones(5_000_000).sum())
    assert total == 5_000_000
    assert growth == pytest.approx(40e6, rel=0.2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dot", "qcd"], "no benchmark matches 'qcd'; the names are peers/gmm_d10"),
        (["--peers", "zygote"], "the peer 'zygote' is not installed"),
        (["--enzyme", "absent.so"], "Enzyme's plugin is not at absent.so"),
        (["--load", "absent.json"], "No such file"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["none", "jax", "torch", "enzyme"])
def test_the_command_measures_the_selected_row_in_each_tool(tmp_path, peer):
    if peer != "none" and not (os.getenv("ENZYME_PLUGIN") if peer == "enzyme" else find_spec(peer)):
        pytest.skip(f"{peer} is not installed")
    options = ["--tiny", "--seconds", "0", "--peers", peer, "--save", tmp_path / "run.json"]
    command = [sys.executable, "-m", "bench", "peers/lse", *options]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    (measured,) = Results.load(tmp_path / "run.json").races
    assert (measured.name, set(measured.tools)) == ("lse", {"revertase", "primal", peer} - {"none"})
