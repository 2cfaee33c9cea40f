"""One tool on one kernel. This runs in a process of its own, which keeps the call between turns."""

from functools import partial
from importlib import import_module

from bench import checks, processes, timing

_call = None


def first_call(tool, settings, case, tiny):
    """Compile and call. Return the seconds for both, the call's peak memory, and its result."""
    global _call
    prepare, arguments = _preparer(tool, settings), case.inputs(tiny)
    compiling, _call = timing.timed(prepare, case, arguments)
    memory, (running, result) = processes.peak_growth(partial(timing.timed, _call))
    return compiling + running, memory, None if tool == "primal" else checks.leaves(result)


def tiny_result(tool, settings, case):
    return checks.leaves(_preparer(tool, settings)(case, case.inputs(tiny=True))())


def verify(case, tiny, result):
    case.verify(case.inputs(tiny), result)


def burst(clock):
    return timing.burst(_call, clock=clock)


def _preparer(tool, settings):
    if tool in ("primal", "revertase"):
        return partial(_prepare_numba, "primal" if tool == "primal" else "derivative")
    if tool == "enzyme":
        return partial(import_module("bench.peers.enzyme").prepare, **settings)
    peer = import_module(f"bench.peers.{tool}_kernels")
    peer.warm_up()
    return peer.prepare


def _prepare_numba(name, case, arguments):
    function = getattr(case.module, name)
    function(*case.inputs(tiny=True))  # so that the compiler's memory is not counted as the call's
    return partial(function, *arguments)
