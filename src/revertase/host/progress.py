"""A sign of life: a line that says what is being compiled, once that has taken a few seconds."""

import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

QUIET_SECONDS, INTERVAL = 3.0, 1.0

_is_shown = False  # guarded by the compiler's lock


@contextmanager
def showing(title: str) -> Iterator[None]:
    """Hold the compiler's lock. The outermost title stands for all the work within."""
    global _is_shown
    if _is_shown or (screen := _screen()) is None:
        yield
        return
    is_done = threading.Event()
    ticker = threading.Thread(target=_tick, args=(screen, title, is_done), daemon=True)
    with suppress(RuntimeError):  # no thread can be started
        ticker.start()
    _is_shown = True
    try:
        yield
    finally:
        _is_shown = False
        is_done.set()
        if ticker.is_alive():
            ticker.join()


def _screen() -> TextIO | None:
    """A terminal or a notebook, and never a log or a pipe."""
    if type(sys.stdout).__module__.startswith("ipykernel."):
        return sys.stdout  # a notebook paints stderr red
    with suppress(AttributeError, ValueError):  # it is missing, or closed
        if sys.stderr.isatty():
            return sys.stderr
    return None


def _tick(screen: TextIO, title: str, is_done: threading.Event) -> None:
    start, line = time.monotonic(), ""
    room = max(shutil.get_terminal_size().columns - 32, 8)  # a line that wraps cannot be erased
    title = "".join(each if each.isprintable() else "?" for each in title)[:room]
    with suppress(OSError, ValueError):
        while not is_done.wait(INTERVAL if line else QUIET_SECONDS):
            line = f"revertase: compiling {title}, {time.monotonic() - start:.0f} s"
            print(f"\r{line}", end="", file=screen, flush=True)
        if line:
            print(f"\r{' ' * len(line)}\r", end="", file=screen, flush=True)
