"""Timing a pair of calls so that the machine's noise falls on both alike."""

import math
import time

# The first call of a burst refills the cache that the other side's burst displaced.
CALLS_PER_BURST = 3
MIN_ROUNDS = 5


def best_times(comparison, seconds):
    """The fastest baseline call and derivative call, alternating in bursts for about `seconds`."""
    baseline = derivative = math.inf
    deadline = time.perf_counter() + seconds
    rounds = 0
    while rounds < MIN_ROUNDS or time.perf_counter() < deadline:
        baseline = min(baseline, _best_of_burst(comparison.baseline, comparison.reset))
        derivative = min(derivative, _best_of_burst(comparison.derivative, comparison.reset))
        rounds += 1
    return baseline, derivative


def _best_of_burst(call, reset):
    best = math.inf
    for _ in range(CALLS_PER_BURST):
        reset()
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best
