"""The lines of code that Numba has inlined from another file.

Its debug information takes a line's number alone, which would name a line of the caller's file.
"""

from __future__ import annotations

import copy
import linecache
import os
import re

from numba.core import ir

from revertase.host.source_lines import LIBRARIES


class InlinedLine(int):
    """A line's number, with its file, its function and the line of the call."""

    file: str
    function: str
    call: int

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return int, (int(self),)  # compiled code pickles the line of a `raise`


def _function_at(file: str, line: int) -> str:
    """The name in the nearest `def` above, which is all that the IR still shows."""
    found = (re.match(r"\s*def (\w+)", text) for text in reversed(linecache.getlines(file)[:line]))
    return next((each[1] for each in found if each), "<inlined>")


def mark_inlined_lines(body: ir.FunctionIR) -> None:
    """Numba keeps no record of the call, which is the latest line from the calling file."""
    own, start = body.loc.filename, min(body.blocks)
    names: dict[tuple[str, int], str] = {}
    pending, seen = [(start, [(own, body.loc.line)])], {start}
    for label, calls in pending:  # grows meanwhile
        for statement in body.blocks[label].body:
            loc, files = statement.loc, [file for file, _ in calls]
            if isinstance(loc.line, InlinedLine) or not loc.line:
                continue
            if loc.filename == own:
                calls = [(own, loc.line)]
                continue
            statement.loc = copy.copy(loc)
            if loc.filename.startswith(("<string>", *LIBRARIES)):
                statement.loc.filename, statement.loc.line = calls[-1]
                continue
            calls = calls[: files.index(loc.filename)] if loc.filename in files else calls
            if (place := (loc.filename, loc.line)) not in names:
                names[place] = _function_at(*place)
            line = statement.loc.line = InlinedLine(loc.line)
            line.file, line.function = os.path.abspath(loc.filename), names[place]
            line.call = calls[-1][1]
            calls = [*calls, (loc.filename, line)]
        targets = [each for each in body.blocks[label].terminator.get_targets() if each not in seen]
        seen.update(targets)
        pending += [(each, calls) for each in targets]
