"""Writes docs/coverage.md from Numba's registries and the entries in coverage_entries.py.

With --check, puts every entry, or the named ones, to the test instead.
"""

from __future__ import annotations

import argparse
import cmath
import math
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numba
import numpy as np
from coverage_checks import check
from coverage_entries import ENTRIES, Status
from numba import types
from numba.core.registry import cpu_target  # noqa: TID251 (the registries have no public view)

PAGE = Path(__file__).resolve().parents[1] / "docs" / "coverage.md"

_MODULES = {
    "math": math,
    "cmath": cmath,
    "np": np,
    "np.lib.stride_tricks": np.lib.stride_tricks,
    "np.linalg": np.linalg,
    "np.fft": np.fft,
    "np.polynomial.polynomial": np.polynomial.polynomial,
    "np.polynomial.polyutils": np.polynomial.polyutils,
    "np.random": np.random,
    "random": random,
}
_CLASSES = {"ndarray": types.Array, "Generator": types.NumPyRandomGeneratorType}

_INTRODUCTION = """\
# Coverage

Every function of `math`, `cmath`, `random` and NumPy that Numba {numba} compiles, taken from its
own registries. Of the {possible} that have a derivative, **{differentiable} ({share:.1%}) are \
differentiable** and {refused} are refused.
Another {flat} have no derivative. A row holds all the names of one function.

| Status | Meaning | How it is checked, in both modes |
| --- | --- | --- |
| differentiable | in every float argument, unless the note says otherwise | against finite \
differences of Numba's own function; elementwise functions in single precision too, and draws at a \
fixed quantile on the mean of many |
| no derivative | piecewise constant, or takes no float | \
where it takes a float, the derivative is 0 |
| refused | active data raises `NotDifferentiableError` | it does |

[NumPy and other callees](numpy.md) gives the slopes at special points.
`python scripts/coverage_table.py` writes this page, and with `--check` runs the checks.
"""


def registered() -> Iterator[list[str]]:
    """The names of each function that Numba can type."""
    cpu_target.target_context.refresh()
    context = cpu_target.typing_context
    context.refresh()
    for prefix, module in _MODULES.items():
        spellings: dict[int, list[str]] = {}
        for name, value in sorted(vars(module).items()):
            if name[0] != "_" and callable(value) and _is_numbas(context._lookup_global(value)):
                spellings.setdefault(id(value), []).append(f"{prefix}.{name}")
        yield from spellings.values()
    for prefix, kind in _CLASSES.items():
        names: set[str] = set()
        for template in context._attributes[kind]:
            resolved = (name[8:] for name in dir(template) if name.startswith("resolve_"))
            names.update([template._attr] if hasattr(template, "_attr") else resolved)
        yield from ([f"{prefix}.{name}"] for name in sorted(names) if name[0] != "_")


def _is_numbas(function: types.Type | None) -> bool:
    """Not if only rocket-fft has it, so that the page is the same with and without that."""
    homes = {each.__module__.partition(".")[0] for each in getattr(function, "templates", ())}
    return function is not None and homes != {"rocket_fft"}


def _entry_name(names: Sequence[str]) -> str | None:
    return next((name for name in names if name in ENTRIES), None)


def _is_gone(name: str) -> bool:
    """Numba drops what NumPy does, as `row_stack` in 2.5."""
    return name.count(".") == 1 and not hasattr(np, name.removeprefix("np."))


def mismatches() -> list[str]:
    functions = list(registered())
    missing = [f"{names[0]} has no entry" for names in functions if not _entry_name(names)]
    unused = ENTRIES.keys() - map(_entry_name, functions)
    unused -= {name for name in unused if name.startswith("np.") and _is_gone(name)}
    return missing + [f"{name} has an entry, but Numba does not have it" for name in sorted(unused)]


def page() -> str:
    sections: dict[str, list[str]] = {}
    counts: Counter[Status] = Counter()
    for names in registered():
        entry = ENTRIES[str(_entry_name(names))]
        counts[entry.status] += 1
        spelled = ", ".join(f"`{name.rpartition('.')[2]}`" for name in names)
        row = f"| {spelled} | {entry.status} | {entry.note} |".replace("|  |", "| |")
        sections.setdefault(names[0].rpartition(".")[0], []).append(row)
    possible = counts[Status.DIFFERENTIABLE] + counts[Status.REFUSED]
    text = _INTRODUCTION.format(
        numba=".".join(numba.__version__.split(".")[:2]),
        possible=possible,
        differentiable=counts[Status.DIFFERENTIABLE],
        share=counts[Status.DIFFERENTIABLE] / possible,
        refused=counts[Status.REFUSED],
        flat=counts[Status.NO_DERIVATIVE],
    )
    for prefix, rows in sections.items():
        text += f"\n## `{prefix}`\n\n| Function | Status | Note |\n| --- | --- | --- |\n"
        text += "\n".join(rows) + "\n"
    return text


def _report(names: Sequence[str], failures: list[str]) -> None:
    print("FAILED" if failures else "ok", *names, flush=True)
    for failure in failures:
        print(f"  {failure}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", nargs="*", metavar="NAME", help="such as np.sinc")
    names = parser.parse_args().check
    if unknown := [name for name in names or () if name not in ENTRIES]:
        parser.error(f"no entry for {', '.join(unknown)}")
    if problems := mismatches():
        print(*problems, sep="\n", file=sys.stderr)
        return 1
    if names is not None:
        return int(bool(check(names or list(ENTRIES), _report)))
    PAGE.parent.mkdir(exist_ok=True)
    PAGE.write_text(page(), encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
