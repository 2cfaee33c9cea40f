"""The picture for the README: each peer's time over revertase's, kernel by kernel."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from bench.table import TOOLS

# Shapes differ too, for readers who cannot tell the colours apart.
MARKS = {"enzyme": ("o", "#0072b2"), "jax": ("s", "#e69f00"), "torch": ("^", "#cc79a7")}
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


def draw(races, path):
    figure = Figure(figsize=(8, 1.5 + 0.24 * len(races)), layout="constrained")
    axes = figure.subplots()
    for peer, (marker, colour) in MARKS.items():
        rows = [row for row, race in enumerate(races) if peer in race.tools]
        if rows:
            times = [1 / races[row].against(peer) for row in rows]
            axes.scatter(times, rows, s=38, c=colour, marker=marker, label=TOOLS[peer], zorder=3)
    axes.axvline(1, color="black", linewidth=1.4, label="revertase")
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    low = min(low, 0.45)
    axes.axvspan(low, 1, color="0.93", zorder=0)
    axes.set_xticks(TICKS)
    axes.set_xlim(low, high)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}x"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel(
        "Time of the derivative, relative to revertase. In the grey, the peer is faster."
    )
    axes.set_yticks(range(len(races)), [race.name for race in races])
    axes.set_ylim(len(races) - 0.4, -0.6)
    axes.grid(color="0.87", linewidth=0.6)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=130)
