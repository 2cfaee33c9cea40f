"""The command line: measure the selected rows, or load a run, and report."""

import argparse
import os
import sys
import traceback
from importlib.util import find_spec
from pathlib import Path

from bench import table, timing
from bench.cases import PEERS
from bench.groups import modes, peers, ranks, sparse, startup, tapes, threads
from bench.results import Results, environment

GROUPS = {
    "peers": peers,
    "tapes": tapes,
    "startup": startup,
    "threads": threads,
    "ranks": ranks,
    "modes": modes,
    "sparse": sparse,
}
ROWS = {f"{name}/{row}": run for name, group in GROUPS.items() for row, run in group.ROWS.items()}

DOCS = Path(__file__).parents[1] / "docs"
START, END = "<!-- bench: start -->", "<!-- bench: end -->"


def main(argv=None):
    """Return 1 if a derivative is wrong or fails to compile. A missed target is only reported."""
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        if options.load:
            results = Results.load(options.load)
        else:
            names, options.peers = select(options.names, options.quick), _choose_peers(options)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    if (options.chart or options.docs) and not find_spec("matplotlib"):
        parser.error("the chart needs matplotlib, which the bench extra has")

    if options.seconds is None:
        options.seconds = 0.5 if options.quick else 2.0
    if not options.load:
        results = _measure(names, options)
    print(table.report(results))
    if options.docs:
        publish(results, DOCS / "performance.md")
        options.chart = options.chart or DOCS / "images" / "benchmark.png"
    if options.chart and results.races:
        from bench import chart  # the rest runs without matplotlib

        chart.draw(results.races, options.chart)
    return 1 if results.failures else 0


def select(patterns, peers_only=False):
    """The rows whose names contain any of the patterns; all of them if there are none."""
    rows = [name for name in ROWS if name.startswith("peers/") or not peers_only]
    for pattern in patterns:
        if not any(pattern in name for name in rows):
            raise ValueError(f"no benchmark matches {pattern!r}; the names are {', '.join(rows)}")
    return [name for name in rows if not patterns or any(p in name for p in patterns)]


def publish(results, page):
    """Replace what stands between the page's two markers with the report."""
    before, rest = page.read_text().split(START)
    tables = table.report(results, targets=False)
    page.write_text(f"{before}{START}\n\n{tables}\n\n{rest[rest.index(END) :]}")


def _measure(names, options):
    results = Results(environment(options.peers))
    for name in names:
        try:
            seconds, records = timing.timed(ROWS[name], options)
        except Exception as error:  # one broken row should not hide the others' figures
            traceback.print_exc()
            results.failures.append(f"{name} ({type(error).__name__})")
        else:
            print(f"{name} took {seconds:.0f} s", file=sys.stderr)
            for record in records:
                results.add(record)
        if options.save:
            results.save(options.save)  # after each row, so that an interrupted run is not lost
    return results


def _choose_peers(options):
    if options.enzyme and not Path(options.enzyme).is_file():
        raise ValueError(f"Enzyme's plugin is not at {options.enzyme}")
    installed = [p for p in PEERS if (options.enzyme if p == "enzyme" else find_spec(p))]
    if options.peers is None:
        return installed
    chosen = [] if options.peers == "none" else options.peers.split(",")
    for peer in chosen:
        if peer not in installed:
            raise ValueError(f"the peer {peer!r} is not installed; those that are: {installed}")
    return chosen


def _parser():
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Check derivatives, then time them against Numba's primal and against peers.",
        epilog="rows: " + ", ".join(ROWS),
    )
    add = parser.add_argument
    add("names", nargs="*", help="parts of the rows' names, such as peers/ or garch")
    add("--peers", help=f"none, or a list such as {','.join(PEERS)} (default: those installed)")
    add(
        "--enzyme",
        metavar="PLUGIN",
        default=os.environ.get("ENZYME_PLUGIN"),
        help="the path of LLVMEnzyme-15.so (default: $ENZYME_PLUGIN)",
    )
    add("--seconds", type=float, help="time to spend timing each row (default: 2, or 0.5 if quick)")
    add(
        "--quick",
        action="store_true",
        help="only rows of peers, briefly, and in processor time, which suits a busy machine",
    )
    add("--tiny", action="store_true", help="tiny inputs, for checking only")
    add("--save", metavar="JSON", help="write the results to this file")
    add("--load", metavar="JSON", help="report a saved run, and measure nothing")
    add("--chart", metavar="PNG", help="draw the comparison with the peers")
    add("--docs", action="store_true", help="write the tables and the chart into docs/")
    return parser
