"""A GradBench tool. `python -m bench.gradbench` answers one JSON message on each line of input."""

import json
import sys
import time
import traceback

from bench import use_one_thread


def serve(modules, lines, out):
    """`modules` maps the names of modules and their functions to what bench.evals describes."""
    for line in lines:
        if line.strip():
            print(respond(modules, json.loads(line)), file=out, flush=True)


def respond(modules, message):
    reply = {"id": message["id"]}
    try:
        # JSON has no NaN or infinity, so such an output is an error too.
        return json.dumps(reply | _answer(modules, message), allow_nan=False)
    except Exception as error:  # the protocol has a place for errors, and the eval goes on
        traceback.print_exc()
        return json.dumps(reply | {"success": False, "error": f"{type(error).__name__}: {error}"})


def _answer(modules, message):
    match message["kind"]:
        case "start":
            return {"tool": "revertase"}
        case "define":
            _look_up(modules, message["module"], "module")
            return {"success": True}
        case "evaluate":
            functions = _look_up(modules, message["module"], "module")
            return _evaluate(_look_up(functions, message["function"], "function"), message["input"])
    return {}


def _look_up(table, name, what):
    if name not in table:
        raise ValueError(f"no {what} {name!r}; there are {', '.join(table)}")
    return table[name]


def _evaluate(function, given):
    runs = given if isinstance(given, dict) else {}
    min_runs, min_nanoseconds = max(1, runs.get("min_runs", 1)), 1e9 * runs.get("min_seconds", 0)
    arguments = function.decode(given)
    first, result = _timed(function.run, arguments)  # which may have to compile
    timings, total = [], 0
    while len(timings) < min_runs or total < min_nanoseconds:
        elapsed, result = _timed(function.run, arguments)
        timings.append({"name": "evaluate", "nanoseconds": elapsed})
        total += elapsed
    timings.append({"name": "warm-up", "nanoseconds": first})
    return {"success": True, "output": function.encode(result), "timings": timings}


def _timed(run, arguments):
    start = time.perf_counter_ns()
    result = run(*arguments)
    return time.perf_counter_ns() - start, result


if __name__ == "__main__":
    use_one_thread()

    from bench.evals import MODULES

    serve(MODULES, sys.stdin, sys.stdout)
