"""The command line: check each selected benchmark, time it, and print its row."""

import argparse
import traceback

from bench import suite, table, timing


def main(argv=None):
    """Return 1 if a derivative is wrong or fails to compile. A missed target is only reported."""
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Check derivatives by finite differences, then time them on one thread.",
        epilog="benchmarks: " + ", ".join(benchmark.name for benchmark in suite.BENCHMARKS),
    )
    parser.add_argument("names", nargs="*", help="parts of names, such as reverse or garch")
    parser.add_argument("--seconds", type=float, default=1.0, help="time to spend on each row")
    parser.add_argument("--tiny", action="store_true", help="tiny inputs, for checking only")
    options = parser.parse_args(argv)
    try:
        benchmarks = suite.select(options.names)
    except ValueError as error:
        parser.error(str(error))

    print(table.environment())
    print(table.header(), flush=True)
    status = 0
    for benchmark in benchmarks:
        try:
            print(_measure(benchmark, options.tiny, options.seconds), flush=True)
        except Exception as error:  # one broken benchmark should not hide the others' figures
            traceback.print_exc()
            print(f"{benchmark.name} FAILED: {type(error).__name__}", flush=True)
            status = 1
    return status


def _measure(benchmark, tiny, seconds):
    problem, comparison = benchmark.build(tiny)
    comparison.check()  # also compiles both sides
    return table.row(benchmark, problem.size, *timing.best_times(comparison, seconds))
