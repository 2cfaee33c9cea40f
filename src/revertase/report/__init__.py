"""What happened to a kernel on its way to a derivative."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from revertase_passes.pipeline import Stage

DUMP_VARIABLE = "REVERTASE_DUMP"


@dataclass(frozen=True)
class Listing:
    """The source of one of the user's functions."""

    name: str
    file: str
    first_line: int
    lines: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Report:
    """`passes` runs from the IR that Numba lowers to the module after LLVM's optimiser."""

    title: str
    passes: tuple[Stage, ...]
    listings: tuple[Listing, ...] = ()

    def __repr__(self) -> str:
        return f"<Report of {self.title}: {len(self.passes)} passes>"

    def __str__(self) -> str:
        """The time of each pass, the activity of each value, and what is taped and why."""
        width = max(len(stage.name) for stage in self.passes)
        table = [
            f"  {stage.name:<{width}} {1000 * stage.seconds:8.1f} ms "
            f"{len(stage.ir.splitlines()):7} lines"
            for stage in self.passes
        ]
        notes = [f"== {stage.name} ==\n{stage.notes}" for stage in self.passes if stage.notes]
        return "\n\n".join([self.title, "\n".join(table), *notes]).rstrip() + "\n"

    def write(self, directory: str | os.PathLike[str]) -> Path:
        """Write `report.txt`, and the IR after each pass as `NN-name.ll`. Returns the directory."""
        path = Path(directory)
        path.mkdir(parents=True, exist_ok=True)
        (path / "report.txt").write_text(str(self), encoding="utf-8", errors="backslashreplace")
        for number, stage in enumerate(self.passes):
            name = f"{number:02}-{plain_name(stage.name)}.ll"
            (path / name).write_text(stage.ir, encoding="utf-8")
        return path


def plain_name(text: str) -> str:
    """`text` cut down to what is safe in a file name or a symbol."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:60] or "kernel"
