"""What a run measured, which is all that the tables and the chart are made from."""

import json
import math
import platform
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding


@dataclass(frozen=True)
class Figures:
    seconds: float
    memory: int  # the bytes by which the first call raised the process's peak
    first_call: float  # seconds, with compilation


@dataclass(frozen=True)
class Race:
    """One kernel in every tool. "primal" counts as a tool."""

    name: str
    kernel: str
    size: str
    is_gradient: bool
    tools: dict[str, Figures]
    style: str = ""

    def against(self, *tools, figure="seconds"):
        """revertase's figure over the smallest of the tools', or None if none of them ran."""
        theirs = [getattr(self.tools[tool], figure) for tool in tools if tool in self.tools]
        return getattr(self.tools["revertase"], figure) / min(theirs) if theirs else None


@dataclass(frozen=True)
class Ratio:
    """One figure against a baseline, with any bound on their ratio."""

    name: str
    size: str
    against: str
    baseline: float
    measured: float
    target: float | None = None
    unit: str = "seconds"  # or "bytes", or "times"
    at_least: bool = False

    @property
    def ratio(self):
        if self.baseline == 0:  # a kernel with no tape
            return math.inf if self.measured else 1.0
        return self.measured / self.baseline

    @property
    def met(self):
        return self.ratio >= self.target if self.at_least else self.ratio <= self.target


@dataclass
class Results:
    environment: str
    races: list[Race] = field(default_factory=list)
    ratios: list[Ratio] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, record):
        (self.races if isinstance(record, Race) else self.ratios).append(record)

    def save(self, path):
        Path(path).write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path):
        saved = json.loads(Path(path).read_text())
        for race in saved["races"]:
            race["tools"] = {tool: Figures(**figures) for tool, figures in race["tools"].items()}
        saved["races"] = [Race(**race) for race in saved["races"]]
        saved["ratios"] = [Ratio(**ratio) for ratio in saved["ratios"]]
        return cls(**saved)


def environment(peers):
    packages = ["revertase", "numba", "numpy", *(peer for peer in peers if peer != "enzyme")]
    versions = ", ".join(f"{name} {version(name)}" for name in packages)
    return f"{_cpu()}; Python {platform.python_version()}, {versions}."


def _cpu():
    architecture = binding.get_host_cpu_name()
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return f"{line.partition(':')[2].strip()} ({architecture})"
    return architecture
