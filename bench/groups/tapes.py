"""Whether a tape grows with the number of points, or with a solver's iterations."""

from dataclasses import replace
from functools import partial

import numpy as np

import revertase as rv
from bench import checks, solvers
from bench.cases import BY_NAME
from bench.results import Ratio
from revertase.tape_memory import measure_tape


def growth(case, options):
    sizes = case.tiny_sizes if options.tiny else case.sizes
    peaks = []
    for n in (sizes["n"], 10 * sizes["n"]):
        arguments = replace(case, sizes=sizes | {"n": n}).inputs(tiny=False)
        case.verify(arguments, case.module.derivative(*arguments))
        with measure_tape() as usage:
            case.module.derivative(*arguments)
        peaks.append(usage.peak)
    return [Ratio(f"tape of {case.name}", f"n={n:,}", f"n={sizes['n']:,}", *peaks, 1.0, "bytes")]


def growth_with_iterations(options):
    problem = solvers.newton(solvers.CONJUGATE_GRADIENTS, np.random.default_rng(0), options.tiny)
    (x,), (method, steps), peaks = problem.active, problem.constants, []
    for count in (steps, 10 * steps):
        with measure_tape() as usage:
            gradient = rv.grad(problem.kernel)(x, method, count)
        checks.verify_gradient(problem.kernel, (x, method, count), [gradient])
        peaks.append(usage.peak)
    sizes = f"{10 * steps} iterations", f"{steps} iterations"
    return [Ratio("tape of an implicit solve", *sizes, *peaks, 1.0, "bytes")]


ROWS = {name: partial(growth, BY_NAME[name]) for name in ("gmm_d10", "llsq")}
ROWS["implicit"] = growth_with_iterations
