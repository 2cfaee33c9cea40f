"""The error for a tape that outgrows its limit, or the machine."""

from __future__ import annotations

import ast
import linecache
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from revertase.runtime.tape import accounts, install, limits
from revertase.runtime.tape.accounts import Refusal
from revertase.runtime.tape.limits import spell_bytes
from revertase_passes.errors import Location

_LOOPS = (ast.For, ast.While, ast.ListComp)

_FIX = f"""\
  Fix: allow more with `revertase.set_tape_limit` or {limits.VARIABLE}, or choose what to
  recompute with `revertase.checkpointed_range(n, snapshots)`."""

_noted = threading.local()


def note_obstacles(obstacles: Sequence[str]) -> None:
    """Why this thread's call, which is about to raise, is not checkpointed."""
    _noted.obstacles = [(accounts.last_refusal(), each) for each in obstacles]


class TapeMemoryError(MemoryError):
    """A full tape. Compiled code passes no arguments, and it then describes the last refusal."""

    def __init__(self, *args: object) -> None:
        if not args:
            args = (_explain(accounts.last_refusal()),)
            install.call("drain")
            install.apply_limit()
        super().__init__(*args)

    @classmethod
    def unexplained(cls) -> TapeMemoryError:
        """One with no arguments, from which to generate that code."""
        return cls.__new__(cls)


def _explain(refusal: Refusal | None) -> str:
    if refusal is None:
        return "no memory is left for a tape [out-of-memory]"
    sources = _Sources()
    lines: dict[Location, Counter[Location]] = defaultdict(Counter)  # by their outermost loop
    for location, size in (*refusal.held, *refusal.wanted):
        lines[(sources.loops_around(location) or [location])[0]][location] += size
    culprit = max(lines, key=lambda each: lines[each].total())
    heaviest = lines[culprit].most_common(1)[0][0]
    loops = sources.loops_around(heaviest)

    held, wanted = (sum(size for _, size in each) for each in (refusal.held, refusal.wanted))
    if refusal.is_by_system:
        cause = "the system has no more memory for it"
    else:
        allowed = install.variable("allowed").value
        cause = f"the limit is {spell_bytes(allowed)} ({limits.setting().origin})"
    share = lines[culprit].total() / (held + wanted)
    rows = [f"the tape asks for at least {spell_bytes(held + wanted)}, and {cause}."]
    rows += _quote(f"{share:.0%} of that is for the {'loop' if loops else 'code'} at", culprit)
    for inner in loops[1:]:
        rows += _quote("and the loop within it at", inner)
    if all((heaviest.file, heaviest.line) != (each.file, each.line) for each in (culprit, *loops)):
        rows += _quote("above all for", heaviest)
    noted = getattr(_noted, "obstacles", ())
    rows += [f"  No checkpoint helps: {each}." for its, each in noted if its == refusal]
    return "\n".join([*rows, _FIX]) + " [out-of-memory]"


def head_of_loop(file: str, line: int) -> tuple[str, int]:
    """The line of the innermost `for` or `while` around a line, if the source shows one."""
    loops = _Sources().loops_around(Location(file, line, ""))
    return file, loops[-1].line if loops else line


def _quote(lead: str, location: Location) -> list[str]:
    source = linecache.getline(location.file, location.line).strip()
    return [f"  {lead} {location}", *([f"      {source}"] if source else [])]


class _Sources:
    """The loops in source files. Optimised code gives an instruction's line, but not its loop."""

    def __init__(self) -> None:
        self._scopes: dict[str, list[ast.stmt | ast.expr]] = {}

    def loops_around(self, innermost: Location) -> list[Location]:
        """Outermost first, through the calls that led there."""
        loops: list[Location] = []
        location: Location | None = innermost
        while location is not None:
            own: list[Location] = []
            for node in self._scopes_in(location.file):
                if node.lineno <= location.line <= (node.end_lineno or node.lineno):
                    is_loop = isinstance(node, _LOOPS)
                    own = [*own, replace(location, line=node.lineno)] if is_loop else []
            loops[:0] = own
            location = location.caller
        # The body of a parallel loop has its callers both as its own and as those of its launch.
        return list({(each.file, each.line): each for each in loops}.values())

    def _scopes_in(self, file: str) -> list[ast.stmt | ast.expr]:
        """Loops and functions, each after those around it."""
        if file not in self._scopes:
            try:
                tree = ast.parse("".join(linecache.getlines(file)))
            except (SyntaxError, ValueError, RecursionError, MemoryError):  # it has been edited
                tree = ast.parse("")
            kinds = (*_LOOPS, ast.FunctionDef, ast.Lambda)
            self._scopes[file] = [node for node in ast.walk(tree) if isinstance(node, kinds)]
        return self._scopes[file]
