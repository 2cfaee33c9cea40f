"""The gradient's speed-up on two threads, against the primal's."""

from functools import partial

import numba
import numpy as np

import revertase as rv
from bench import checks, timing
from bench.cases import describe
from bench.kernels import parallel
from bench.results import Ratio

THREADS = 2
SHARE = 0.85  # of the primal's speed-up


def speed_up(name, sizes, tiny_sizes, options):
    kernel, make_inputs = getattr(parallel, name), getattr(parallel, f"{name}_inputs")
    sizes = tiny_sizes if options.tiny else sizes
    arguments, gradient = make_inputs(np.random.default_rng(0), **sizes), rv.grad(kernel)
    bursts = []
    for threads in (1, THREADS):
        choose = partial(numba.set_num_threads, threads)
        choose()
        checks.verify_gradient(kernel, arguments, [gradient(*arguments)])
        bursts += [
            partial(timing.burst, partial(f, *arguments), choose) for f in (kernel, gradient)
        ]
    alone, together = np.reshape(timing.take_turns(bursts, 2 * options.seconds), (2, 2))
    title, speed_ups = f"speed-up of {name} on {THREADS} threads", (alone / together).tolist()
    return [Ratio(title, describe(sizes), "the primal's", *speed_ups, SHARE, "times", True)]


ROWS = {
    name: partial(speed_up, name, *sizes)
    for name, *sizes in (
        ("stencil", {"n": 512, "steps": 20}, {"n": 7, "steps": 3}),
        ("nbody", {"n": 2000}, {"n": 9}),
        ("logistic", {"n": 100_000, "d": 32}, {"n": 9, "d": 3}),
    )
}
