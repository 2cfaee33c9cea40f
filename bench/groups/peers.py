"""revertase against the primal and each peer: time, peak memory and first call."""

import time
from contextlib import ExitStack
from functools import partial

from bench import checks, contestant, processes, timing
from bench.cases import CASES
from bench.peers import enzyme
from bench.results import Figures, Race


def race(case, options):
    entries = list(_entries(case, options))
    with ExitStack() as stack:
        pools = [stack.enter_context(processes.fresh()) for _ in entries]
        firsts = [
            _ask(pool, contestant.first_call, *entry, case, options.tiny)
            for pool, entry in zip(pools, entries, strict=True)
        ]
        _check(case, options.tiny, entries, pools, [result for *_, result in firsts])
        clock = time.process_time if options.quick else time.perf_counter
        bursts = [partial(_ask, pool, contestant.burst, clock) for pool in pools]
        times = timing.take_turns(bursts, options.seconds)
        if case.vanishes:
            derivatives = [
                None if tool == "primal" else _ask(pool, contestant.tiny_result, tool, given, case)
                for pool, (tool, given) in zip(pools, entries, strict=True)
            ]
            _check(case, True, entries, pools, derivatives)

    tools = {}
    for (tool, _), seconds, (first_call, memory, _) in zip(entries, times, firsts, strict=True):
        if tool not in tools or seconds < tools[tool].seconds:
            tools[tool] = Figures(seconds, memory, first_call)
    size = case.size(options.tiny)
    return [Race(case.name, case.kernel, size, case.active > 0, tools, case.style)]


def _entries(case, options):
    """Each tool with its settings, revertase and the primal first. A tool's best entry counts."""
    yield "revertase", {}
    if case.has_primal:
        yield "primal", {}
    for peer in case.peers:
        if peer == "enzyme" and peer in options.peers:
            for optimisation in enzyme.INPUT_FLAGS:
                yield peer, {"plugin": options.enzyme, "optimisation": optimisation}
        elif peer in options.peers:
            yield peer, {}


def _check(case, tiny, entries, pools, results):
    ours = results[0]
    _ask(pools[1 if case.has_primal else 0], contestant.verify, case, tiny, ours)
    for (tool, _), theirs in zip(entries, results, strict=True):
        if tool in case.peers:
            for actual, expected in zip(ours, theirs, strict=True):
                checks.assert_close(actual, expected, tool)


def _ask(pool, function, *arguments):
    return pool.submit(function, *arguments).result()


ROWS = {case.name: partial(race, case) for case in CASES}
