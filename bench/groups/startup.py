"""The costs that do not depend on the data: a call from Python, compiling, and the disk cache."""

import subprocess
import sys
import tempfile
from functools import partial
from timeit import Timer

import numba
import numpy as np
from numba import njit

import revertase as rv
from bench import checks, processes, timing
from bench.cases import BY_NAME
from bench.results import Ratio

CALLS = 2000  # in one timing, which the clock's own cost would otherwise swamp
LOADS = 3  # fresh processes on each side, of which the fastest counts

# One stage of the long kernel, which has as many as are asked for.
STAGE = """
    for i in range(1, len(x)):
        y[i] = np.sin(y[i - 1]) * x[i] + {weight} * y[i]
        if y[i] > 0.0:
            total += y[i] * x[i - 1]
"""


@njit
def squares(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


@njit
def doubled(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = 2.0 * x[i]
    return out


def grad_call(options):
    x, gradient = np.arange(3.0), rv.grad(squares)
    checks.assert_close(gradient(x), doubled(x), "2x")
    times = _per_call(["doubled(x)", "gradient(x)"], options, x=x, gradient=gradient)
    return [Ratio("calling `grad(f)`", "n=3", "a Numba call that returns an array", *times, 1.5)]


def autodiff_call(options):
    x, dx = np.arange(3.0), np.zeros(3)
    squares(x)
    rv.autodiff(rv.Reverse, squares, rv.Duplicated(x, dx))
    checks.assert_close(dx, 2.0 * x, "2x")
    statements = ["squares(x)", "rv.autodiff(rv.Reverse, squares, rv.Duplicated(x, dx))"]
    times = _per_call(statements, options, x=x, dx=dx)
    return [Ratio("calling `autodiff`", "n=3", "a Numba call", *times, 10.0)]


def _per_call(statements, options, **names):
    calls = [partial(Timer(code, globals=globals() | names).timeit, CALLS) for code in statements]
    return [seconds / CALLS for seconds in timing.best_times(calls, options.seconds)]


def long_kernel(options):
    """Compile time is linear if it grows by no more than the IR does."""
    short, long = (1, 2) if options.tiny else (2, 40)
    _, short_lines = processes.run_fresh(_compile_primal, short)
    primal, lines = processes.run_fresh(_compile_primal, long)
    first, second = (processes.run_fresh(_compile_gradient, stages) for stages in (short, long))
    name, size = "first call of a long kernel", f"{lines:,} lines of IR"
    growth = round(lines / short_lines, 1)
    return [
        Ratio(name, size, f"that of {short_lines:,} lines", first, second, growth),
        Ratio(name, size, "the primal's", primal, second, 3.0),
    ]


def _staged(stages):
    body = "".join(STAGE.format(weight=1 / (stage + 2)) for stage in range(stages))
    namespace = {"np": np}
    exec(f"def kernel(x):\n    y, total = x.copy(), 0.0{body}    return total", namespace)
    return njit(namespace["kernel"]), np.linspace(0.5, 1.5, 5)


def _compile_primal(stages):
    kernel, x = _staged(stages)
    seconds, _ = timing.timed(kernel, x)
    return seconds, kernel.inspect_llvm(kernel.signatures[0]).count("\n")


def _compile_gradient(stages):
    kernel, x = _staged(stages)
    seconds, gradient = timing.timed(lambda: rv.grad(kernel)(x))
    checks.verify_gradient(kernel.py_func, (x,), [gradient])
    return seconds


def import_time(options):
    """The package loads its compiler when a name is first used, which the second row adds."""
    rounds = [_timed_imports() for _ in range(1 if options.tiny else 2 * LOADS)]
    numba_only, package, names = map(min, zip(*rounds, strict=True))
    return [
        Ratio("`import revertase`", "with Numba", "`import numba`", numba_only, package, 1.15),
        Ratio("`from revertase import grad`", "with Numba", "`import numba`", numba_only, names),
    ]


def _timed_imports():
    """Seconds from the start to the end of each."""
    statements = ("import numba", "import revertase", "from revertase import grad")
    lines = [f"{statement}; print(time.perf_counter() - start)" for statement in statements]
    script = "\n".join(["import time; start = time.perf_counter()", *lines])
    return [*map(float, subprocess.check_output([sys.executable, "-c", script]).split())]


def warm_cache(options):
    case, ratios = BY_NAME["gmm_d10"], []
    with tempfile.TemporaryDirectory() as directory:
        load = partial(processes.run_fresh, _call_cached, directory, case)
        load(False)
        _, compiled = load(True)
        case.verify(case.inputs(tiny=True), compiled)
        for warm, when in ((False, "first in its process"), (True, "after Numba's start-up")):
            loads = [[load(side, warm=warm) for side in (False, True)] for _ in range(LOADS)]
            np.testing.assert_equal(loads[0][1][1], compiled)
            times = (min(seconds for seconds, _ in side) for side in zip(*loads, strict=True))
            ratios.append(Ratio("first call of gmm, from disk", when, "the primal's", *times, 2.0))
    return ratios


def _call_cached(directory, case, differentiate):
    numba.config.CACHE_DIR = directory
    kernel, arguments = njit(cache=True)(case.module.primal.py_func), case.inputs(tiny=True)
    grad = rv.value_and_grad  # importing is not timed here
    if differentiate:
        return timing.timed(lambda: grad(kernel, tuple(range(case.active)))(*arguments))
    return timing.timed(kernel, *arguments)


ROWS = {
    "grad_call": grad_call,
    "autodiff_call": autodiff_call,
    "long_kernel": long_kernel,
    "import_time": import_time,
    "warm_cache": warm_cache,
}
