"""Runs a saved request in a process of its own, which LLVM may crash or hang without harm."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import re
import signal
import time
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import llvmlite.binding as binding

from revertase.diagnostics.reproducers import describe, summary
from revertase.frontend.jit import compile_module
from revertase_passes import llvm, pipeline
from revertase_passes.errors import InvalidIRError, PassFailedError
from revertase_passes.ir.spelling import globals_named_in
from revertase_passes.request import Request

_INPUT, _PASSES, _JIT, _PROCESS = "input", "passes", "optimise", "process"
_PARTICULARS = re.compile(r'[%@!](?:"[^"]*"|[-\w.$]+)|<[^<>]*>|0x[0-9a-fA-F]+|\d+')
_NEVER_CALLED = 1  # an address for a symbol of the user's process


@dataclass(frozen=True)
class Failure:
    stage: str  # the name of a pass, if it was one
    summary: str
    details: str
    kind: tuple[str, ...]  # equal for the same fault on another input

    @property
    def is_invalid_input(self) -> bool:
        return self.stage == _INPUT


class Replayer:
    """Keeps one worker for as long as it lives. `seconds` is the time that the last run took."""

    def __init__(self, timeout: float, *, is_quiet: bool = False) -> None:
        self.timeout, self.seconds = timeout, 0.0
        self._is_quiet, self._is_watched = is_quiet, False
        self._worker: tuple[multiprocessing.Process, Connection] | None = None

    def __enter__(self) -> Replayer:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def find_failure(self, request: Request) -> Failure | None:
        """As `autodiff` runs the passes, and failing that as `explain` does, with more checks."""
        for self._is_watched in (False, True):
            if failure := self._run(request, compiles=True):
                return failure
        return None

    def fails_as(self, request: Request, known: Failure) -> bool:
        """`known` is what `find_failure` gave last."""
        failure = self._run(request, compiles=known.stage in (_JIT, _PROCESS))
        return failure is not None and failure.kind == known.kind

    def _run(self, request: Request, compiles: bool) -> Failure | None:
        connection, start = self._connection(), time.perf_counter()
        try:
            connection.send((request, self._is_watched, compiles))
            if connection.poll(self.timeout):
                answer: Failure | None = connection.recv()
                return answer
            self._stop()
            problem = "it hangs"
        except (EOFError, OSError):
            problem = f"the process ends with {_ending(self._stop())}"
        finally:
            self.seconds = time.perf_counter() - start
        return Failure(_PROCESS, problem, problem, (problem,))

    def _connection(self) -> Connection:
        if self._worker is None:
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.Process(
                target=_serve, args=(theirs, ours, self._is_quiet), daemon=True
            )
            process.start()
            theirs.close()
            self._worker = process, ours
            ours.recv()  # so that its imports do not count as a run's time
        return self._worker[1]

    def _stop(self) -> int | None:
        if self._worker is None:
            return None
        (process, connection), self._worker = self._worker, None
        process.kill()
        process.join()
        connection.close()
        return process.exitcode


def _ending(code: int | None) -> str:
    return f"signal {-code} ({signal.strsignal(-code)})" if code and code < 0 else f"status {code}"


def _serve(connection: Connection, parents_end: Connection, is_quiet: bool) -> None:
    parents_end.close()  # or this process would outlive a parent that is killed
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if is_quiet:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    faulthandler.enable(2)  # a crash then shows which pass called LLVM
    connection.send(None)
    while True:
        connection.send(_attempt(*connection.recv()))


def _attempt(request: Request, is_watched: bool, compiles: bool) -> Failure | None:
    stage = _INPUT
    try:
        llvm.verify(request.ir)
        stage = _PASSES
        derivative = pipeline.differentiate(request, (lambda _: None) if is_watched else None)
        stage = _JIT
        if compiles:
            for name in set(globals_named_in(request.ir)):
                if not name.startswith("llvm.") and not binding.address_of_symbol(name):
                    binding.add_symbol(name, _NEVER_CALLED)
            library = compile_module(request.name, derivative.lowered, request.width)
            if not library.get_pointer_to_function(request.name):
                raise InvalidIRError(f"the derivative does not export {request.name!r}")
    except Exception as error:
        stage = error.name if isinstance(error, PassFailedError) else stage
        kind = stage, *_kind(error.__cause__ or error)
        return Failure(stage, summary(error).partition("\n")[0], describe(error), kind)
    return None


def _kind(error: Any) -> tuple[str, ...]:
    """Its type, the line that raised it, and its words without the names of values."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    words = _PARTICULARS.sub("", str(error).partition("\n")[0])
    return type(error).__name__, frame.filename, str(frame.lineno), words
