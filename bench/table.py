"""The lines of the report."""

import platform
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding

_COLUMNS = "{:<19} {:<20} {:<9} {:>11} {:>11} {:>7} {:>7}  {}"


def environment():
    packages = (f"{name} {version(name)}" for name in ("revertase", "numba", "llvmlite", "numpy"))
    return f"{_cpu()}, one thread; Python {platform.python_version()}, {', '.join(packages)}"


def header():
    titles = ("kernel", "size", "against", "baseline", "derivative", "ratio", "target")
    return _COLUMNS.format(*titles, "").rstrip()


def row(benchmark, size, baseline, derivative):
    ratio, target = derivative / baseline, benchmark.mode.target
    return _COLUMNS.format(
        benchmark.name,
        size,
        benchmark.mode.baseline,
        _duration(baseline),
        _duration(derivative),
        f"{ratio:.2f}x",
        f"{target:g}x",
        "met" if ratio <= target else "MISSED",
    )


def _duration(seconds):
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _cpu():
    architecture = binding.get_host_cpu_name()
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return f"{line.partition(':')[2].strip()} ({architecture})"
    return architecture
