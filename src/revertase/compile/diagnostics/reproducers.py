"""A directory from which a fault can be repeated without the user's code or data.

| file                         | holds                                                           |
| ---------------------------- | --------------------------------------------------------------- |
| `request.ll`, `request.json` | what the passes were given; absent if the fault came before them |
| `failure.json`               | the call's annotations and types, the failing pass, the versions |
| `error.txt`                  | the error, and its traceback without any of the user's frames    |
"""

import json
import platform
import traceback
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import llvmlite.binding as llvm

from revertase.host.processor import processor
from revertase_passes.errors import PassError, PassFailedError
from revertase_passes.ir.lexer import Cursor
from revertase_passes.request import Request
from revertase_passes.request_file import write_request

REQUEST, FAILURE, ERROR = "request.json", "failure.json", "error.txt"

_PACKAGES = ("revertase", "numba", "llvmlite", "numpy", "scipy")
# Numba spells the contents of a frozen array as bytes, under a name that starts like this.
_FROZEN_ARRAY = ".const.array.data"


def save_reproducer(
    directory: Path, error: Exception | None, title: str, request: Request | None
) -> None:
    if request is not None:
        write_request(replace(request, ir=_blanked(request.ir)), directory / REQUEST)
    stage = error.name if isinstance(error, PassFailedError) else None
    write_failure(directory, title, stage, describe(error) if error else None)


def write_failure(directory: Path, title: str, stage: str | None, details: str | None) -> None:
    failure = {"call": title, "pass": stage, "versions": versions()}
    (directory / FAILURE).write_text(json.dumps(failure, indent=2) + "\n", encoding="utf-8")
    if details is not None:
        (directory / ERROR).write_text(details, encoding="utf-8", errors="backslashreplace")


def summary(error: BaseException) -> str:
    """LLVM quotes the line that it rejects, which may be a frozen array's."""
    kind = "" if isinstance(error, PassError) else f"{type(error).__name__}: "
    return _blanked(f"{kind}{error}")


def describe(error: BaseException) -> str:
    """The traceback runs inwards from where it was caught, so it has none of the user's lines."""
    errors = [error, *filter(None, [error.__cause__])]
    frames = [line for each in errors for line in traceback.format_tb(each.__traceback__)]
    return f"Traceback (most recent call last):\n{''.join(frames)}{summary(error)}"


def versions() -> dict[str, str]:
    return {
        **{name: version(name) for name in _PACKAGES},
        "llvm": ".".join(map(str, llvm.llvm_version_info)),
        "python": platform.python_version(),
        "target": f"{llvm.get_process_triple()} {processor().name}",
    }


def _blanked(text: str) -> str:
    """With zeros in each frozen array. It goes by tokens, since the text may not parse."""
    lines = text.split("\n")
    for number, line in enumerate(lines):
        definition = line.partition(_FROZEN_ARRAY)[2].partition("=")[2]
        for token in Cursor(definition).tokens if definition else ():
            if token.startswith('c"'):
                lines[number] = line.replace(token, "zeroinitializer")
    return "\n".join(lines)
