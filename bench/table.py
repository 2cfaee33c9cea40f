"""A run's results as Markdown."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from statistics import geometric_mean

from bench.cases import ARRAYS, ITEMS, TIME
from bench.results import Race

TOOLS = {
    "primal": "Primal",
    "revertase": "revertase",
    "enzyme": "Enzyme",
    "jax": "JAX",
    "torch": "PyTorch",
}
_VERDICTS = ("Target", "Result")


@dataclass(frozen=True)
class Target:
    """Bounds on revertase's figure over the smallest of the tools'."""

    title: str
    tools: tuple[str, ...]
    mean: float | None
    worst: float | None
    figure: str = "seconds"
    covers: Callable[[Race], bool] = lambda _: True
    unbounded: tuple[str, ...] = ()  # kernels that count in the mean only

    def ratios(self, races):
        pairs = ((race, race.against(*self.tools, figure=self.figure)) for race in races)
        return [(race, ratio) for race, ratio in pairs if ratio is not None and self.covers(race)]


def _of_style(style, tool, mean, worst):
    title = f"{style} against {'the primal' if tool == 'primal' else TOOLS[tool]}"
    return Target(title, (tool,), mean, worst, covers=lambda race: race.style == style)


TARGETS = (
    Target("time against Enzyme", ("enzyme",), 0.5, 1.1, unbounded=("ode", "stencil")),
    Target(
        "time against the faster of JAX and PyTorch",
        ("jax", "torch"),
        0.5,
        1.2,
        unbounded=("ode", "stencil"),
    ),
    Target(
        "gradient against primal",
        ("primal",),
        2.5,
        4.0,
        covers=lambda race: race.is_gradient,
        unbounded=("det",),
    ),
    Target("first call against the primal's", ("primal",), None, 3.0, figure="first_call"),
    _of_style(ITEMS, "jax", 0.6, 0.9),
    _of_style(ITEMS, "primal", 1.0, None),
    _of_style(ARRAYS, "jax", 0.8, 1.1),
    _of_style(TIME, "jax", None, 1.0),
    _of_style(TIME, "enzyme", None, 1.2),
    _of_style(TIME, "primal", None, 4.0),
    Target(
        "gmm at d=10 against the primal",
        ("primal",),
        None,
        0.5,
        covers=lambda race: race.name == "gmm_d10",
    ),
)


def report(results, targets=True):
    """The manual's tables leave the targets out."""
    parts = [results.environment]
    if results.races:
        parts += ["### Summary", _summary(results.races, targets)]
        parts += ["### Time", _times(results.races)]
        parts += ["### Peak memory and first call", _costs(results.races)]
    if results.ratios:
        parts += ["### Other measures", _ratios(results.ratios, targets)]
    parts += [f"FAILED: {failure}" for failure in results.failures]
    return "\n\n".join(parts)


def mean_over_kernels(pairs):
    """The geometric mean in which a kernel counts once, however many sizes or modes it has."""
    by_kernel = defaultdict(list)
    for race, ratio in pairs:
        by_kernel[race.kernel].append(ratio)
    return geometric_mean(map(geometric_mean, by_kernel.values())), len(by_kernel)


def _summary(races, targets):
    rows = []
    for target in TARGETS:
        if not (pairs := target.ratios(races)):
            continue
        mean, count = mean_over_kernels(pairs)
        bounded = {race.name: ratio for race, ratio in pairs if race.kernel not in target.unbounded}
        worst = max(bounded, key=bounded.get, default=None)
        misses = ["the mean"] if mean > (target.mean or math.inf) else []
        misses += [name for name, ratio in bounded.items() if ratio > (target.worst or math.inf)]
        rows.append(
            [
                target.title,
                str(count),
                _times_as(mean),
                f"{target.mean:g}x" if target.mean else "",
                f"{_times_as(bounded[worst])} ({worst})" if worst else "",
                (f"{target.worst:g}x" if target.worst else "")
                + (f", but for {' and '.join(target.unbounded)}" if target.unbounded else ""),
                "MISSED: " + ", ".join(misses) if misses else "met",
            ]
        )
    titles = ["Measure", "Kernels", "Geometric mean", "Target", "Largest", "Target", "Result"]
    return _markdown(titles, "lrrrlll", rows, () if targets else _VERDICTS)


def _times(races):
    tools, targets = _tools(races), TARGETS[:3]
    rows = [
        [
            race.name,
            race.size,
            *(duration(race.tools[tool].seconds) if tool in race.tools else "" for tool in tools),
            *(_times_as(race.against(*target.tools)) for target in targets),
        ]
        for race in races
    ]
    titles = ["Kernel", "Size", *map(TOOLS.get, tools), "/ Enzyme", "/ JAX or PyTorch", "/ primal"]
    return _markdown(titles, "ll" + "r" * (len(titles) - 2), rows)


def _costs(races):
    def cell(figures):
        return f"{figures.memory / 1e6:,.1f} MB, {figures.first_call:.2f} s" if figures else ""

    tools = _tools(races)
    rows = [[race.name, *(cell(race.tools.get(tool)) for tool in tools)] for race in races]
    return _markdown(["Kernel", *map(TOOLS.get, tools)], "l" + "r" * len(tools), rows)


def _ratios(ratios, targets):
    formats = {"seconds": duration, "bytes": "{:,} B".format, "times": _times_as}
    rows = [
        [
            row.name,
            row.size,
            formats[row.unit](row.measured),
            row.against,
            formats[row.unit](row.baseline),
            _times_as(row.ratio),
            f"{'at least ' * row.at_least}{row.target:g}x" if row.target else "",
            ("met" if row.met else "MISSED") if row.target else "",
        ]
        for row in ratios
    ]
    titles = ["Measure", "Case", "Figure", "Against", "Baseline", "Ratio", "Target", "Result"]
    return _markdown(titles, "llrlrrrl", rows, () if targets else _VERDICTS)


def _tools(races):
    return [tool for tool in TOOLS if any(tool in race.tools for race in races)]


def duration(seconds):
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds * 1e9:.0f} ns"


def _times_as(ratio):
    return "" if ratio is None else f"{ratio:.2f}x"


def _markdown(titles, alignments, rows, omitted=()):
    """Padded, so that it reads as well in a terminal."""
    kept = [title not in omitted for title in titles]
    titles, alignments, *rows = (list(compress(row, kept)) for row in (titles, alignments, *rows))
    widths = [max(3, *map(len, column)) for column in zip(titles, *rows, strict=True)]
    columns = list(zip(widths, alignments, strict=True))
    rule = ["-" * (width - 1) + (":" if side == "r" else "-") for width, side in columns]

    def line(cells):
        padded = (
            cell.rjust(width) if side == "r" else cell.ljust(width)
            for cell, (width, side) in zip(cells, columns, strict=True)
        )
        return f"| {' | '.join(padded)} |"

    return "\n".join(map(line, [titles, rule, *rows]))
