"""The gradient's speed-up on two MPI ranks, against the primal's. Each rank runs this module."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import revertase as rv
from bench import timing
from bench.cases import describe
from bench.groups.threads import SHARE
from bench.results import Ratio

RANKS = 2

_PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
MPIEXEC = find_spec("numba_mpi") and shutil.which("mpiexec", path=_PATH)


def launch(ranks, *arguments, timeout):
    """What Python prints on that many ranks. An exception on any one ends them all."""
    command = [MPIEXEC, "-n", str(ranks), sys.executable, "-m", "mpi4py", *arguments]
    root, limit = Path(__file__).parents[2], {"MPIEXEC_TIMEOUT": str(timeout)}
    path = {"PYTHONPATH": os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))}
    done = subprocess.run(command, env=os.environ | limit | path, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"mpiexec has failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def speed_up(n, options):
    sizes = {"n": 7, "steps": 3} if options.tiny else {"n": n, "steps": 20}
    arguments = "-m", __name__, json.dumps([sizes, options.seconds])
    alone, together = (json.loads(launch(k, *arguments, timeout=600)) for k in (1, RANKS))
    title, speed_ups = f"speed-up of wave on {RANKS} ranks", np.divide(alone, together).tolist()
    return [Ratio(title, describe(sizes), "the primal's", *speed_ups, SHARE, "times", True)]


# Half of the smaller grid may fit a cache that the whole does not, which favours the primal.
ROWS = {f"wave_{n}": partial(speed_up, n) for n in (512, 1024)} if MPIEXEC else {}


def _time_on_this_rank(sizes, seconds):
    """Prints the best times of the primal and the gradient. A call lasts until all end it."""
    from examples.wave_on_ranks import misfit  # these start MPI
    from mpi4py import MPI

    from bench.kernels import wave

    world, whole = MPI.COMM_WORLD, wave.inputs(np.random.default_rng(0), **sizes)
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[world.rank % len(cores)]})  # or two that spin may share one
    arguments, calls = wave.own_share(whole), (misfit, rv.value_and_grad(misfit))
    wave.verify(whole, *calls[1](*arguments))
    misfit(*arguments)
    rounds, end = [], time.perf_counter() + seconds
    while world.bcast(len(rounds) < timing.MIN_ROUNDS or time.perf_counter() < end):
        rounds.append([])
        for call in calls:
            world.Barrier()
            rounds[-1].append(world.allreduce(timing.timed(call, *arguments)[0], MPI.MAX))
    if world.rank == 0:
        print(np.min(rounds, axis=0).tolist())


if __name__ == "__main__":
    _time_on_this_rank(*json.loads(sys.argv[1]))
