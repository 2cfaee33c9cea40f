"""Runs a function in a thread whose stack is as small as musl gives by default."""

import threading
from concurrent.futures import ThreadPoolExecutor

STACK_BYTES = 128 * 1024


def on_small_stack(function, *arguments, size=STACK_BYTES):
    with ThreadPoolExecutor(1) as pool:
        previous = threading.stack_size(size)
        try:
            outcome = pool.submit(function, *arguments)
        finally:
            threading.stack_size(previous)
        return outcome.result()
