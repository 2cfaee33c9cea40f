"""What was done with each parallel loop and why, in words."""

from __future__ import annotations

from collections.abc import Sequence

from revertase_passes.parallel.loops import ParallelLoop, Reversal
from revertase_passes.parallel.marks import Use


def describe_loops(loops: Sequence[ParallelLoop]) -> str:
    lines = []
    for loop in loops:
        lines.append(f"the parallel loop at {loop.location or 'an unknown line'}")
        if loop.obstacle:
            lines.append(f"  runs serially: {loop.obstacle}")
        elif loop.reversal is None:
            lines.append("  runs in parallel, and needs no reverse sweep")
        elif loop.reversal.obstacle:
            lines.append(f"  runs in parallel, and is reversed serially: {loop.reversal.obstacle}")
        else:
            lines += ["  runs in parallel, and is reversed in parallel", *_shadows(loop.reversal)]
    return "\n".join(lines)


def _shadows(reversal: Reversal) -> list[str]:
    last_resort = "atomically" if reversal.atomic else "serially"
    ways = {
        Use.ADD: (
            "adds to the shadows of {}: directly if the threads' addresses are apart, in two "
            f"phases if only neighbours' meet, else in a copy per thread, else {last_resort}"
        ),
        Use.WRITE: (
            "clears the shadows of {}: directly if the threads' addresses are apart, in two "
            f"phases if only neighbours' meet, else {last_resort}"
        ),
    }
    lines = [
        "  " + way.format(", ".join(f"`{n}`" for n in dict.fromkeys(names)) or "local arrays")
        for use, way in ways.items()
        if (names := reversal.names.get(use)) is not None
    ]
    return [*lines, *["  sums the adjoints of shared scalars per thread"] * bool(reversal.outputs)]
