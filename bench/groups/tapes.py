"""Whether a tape grows with the number of points."""

from dataclasses import replace
from functools import partial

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


ROWS = {name: partial(growth, BY_NAME[name]) for name in ("gmm_d10", "llsq")}
