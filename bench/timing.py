"""Timing several calls so that the machine's noise falls on all alike."""

import math
import time
from functools import partial

BURST_SECONDS = 0.03
MIN_ROUNDS = 3


def timed(call, *arguments, clock=time.perf_counter):
    """The seconds that one call takes, and its result."""
    start = clock()
    result = call(*arguments)
    return clock() - start, result


def burst(call, reset=lambda: None, clock=time.perf_counter):
    """The fastest of a few calls in a row. `reset` runs before each, off the clock."""
    times = []
    # The first call refills the cache that others displaced, which only a long call can ignore.
    while sum(times) < BURST_SECONDS * (5 if len(times) < 2 else 1):
        reset()
        times.append(timed(call, clock=clock)[0])
    return min(times)


def take_turns(bursts, seconds):
    """The best result of each of `bursts`, which take turns until each has had its share."""
    best, spent = [math.inf] * len(bursts), [0.0] * len(bursts)
    share, rounds = seconds / len(bursts), 0
    while due := [i for i, used in enumerate(spent) if rounds < MIN_ROUNDS or used < share]:
        for i in due:
            elapsed, fastest = timed(bursts[i])
            best[i], spent[i] = min(best[i], fastest), spent[i] + elapsed
        rounds += 1
    return best


def best_times(calls, seconds, reset=lambda: None):
    return take_turns([partial(burst, call, reset) for call in calls], seconds)
