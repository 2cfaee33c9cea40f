"""Fresh processes, in which nothing has been compiled and no memory is left over for reuse."""

import ctypes
import gc
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def fresh(warm=True):
    """An executor of one new process. A warm one has Numba's start-up behind it."""
    context = multiprocessing.get_context("forkserver" if warm else "spawn")
    context.set_forkserver_preload(["bench.warm"])
    return ProcessPoolExecutor(1, context, initializer=_start, initargs=(warm,))


def run_fresh(function, *arguments, warm=True):
    with fresh(warm) as process:
        return process.submit(function, *arguments).result()


def _start(warm):
    # All on the same core, so that no tool gains by threads of its own or by a quieter core.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    # Keep freed memory. Otherwise a peer's time is largely that of faulting its tape in again.
    ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    if warm:
        import_module("bench.warm")


def peak_growth(call):
    """By how many bytes the call raises resident memory at its peak, and its result."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("RssAnon")
    result = call()
    # Code that is paged in is not the call's data.
    return max(0, _status("VmHWM") - _status("RssFile") - before), result


def _status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
