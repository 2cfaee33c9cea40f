"""The kernels on which revertase is compared with its peers, and their sizes."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from bench import checks

MODES = ("ff", "fr", "rf", "rr")


@dataclass(frozen=True)
class Case:
    kernel: str  # a module of bench.kernels
    sizes: dict
    tiny_sizes: dict
    variant: str = ""
    is_gradient: bool = True  # of a scalar objective
    has_primal: bool = True
    vanishes: bool = False  # the derivative is zero at full size, so only the tiny one checks it

    @property
    def name(self):
        return f"{self.kernel}_{self.variant}" if self.variant else self.kernel

    @property
    def module(self):
        return import_module(f"bench.kernels.{self.kernel}")

    def inputs(self, tiny):
        sizes = self.tiny_sizes if tiny else self.sizes
        return self.module.inputs(np.random.default_rng(0), **sizes)

    def size(self, tiny):
        sizes = self.tiny_sizes if tiny else self.sizes
        return ", ".join(f"{name}={n:,}" for name, n in sizes.items() if isinstance(n, int))

    def verify(self, arguments, result):
        """Check a derivative without the help of any peer."""
        if self.is_gradient:
            checks.verify_gradient(self.module.primal, arguments, result)
        else:
            self.module.verify(arguments, result)


def _nested(kernel, modes):
    sizes = {"modes": modes}
    return Case(kernel, sizes, sizes, modes, is_gradient=False, has_primal=False)


CASES = (
    Case("gmm", {"d": 10, "k": 25, "n": 1000}, {"d": 3, "k": 2, "n": 7}, "d10"),
    Case("gmm", {"d": 64, "k": 25, "n": 1000}, {"d": 5, "k": 3, "n": 4}, "d64"),
    Case("lse", {"n": 1_280_000}, {"n": 37}),
    Case("llsq", {"n": 16_392, "m": 128}, {"n": 11, "m": 5}),
    Case("ode", {"n": 10_000, "steps": 100}, {"n": 10, "steps": 10}, vanishes=True),
    Case("lstm", {"layers": 2, "length": 1024, "bits": 14}, {"layers": 2, "length": 6, "bits": 3}),
    Case("det", {"n": 10}, {"n": 4}),
    Case("stencil", {"n": 256, "steps": 100}, {"n": 7, "steps": 3}),
    Case("lennard_jones", {"n": 1000}, {"n": 27}),
    Case(
        "kalman",
        {"states": 8, "outputs": 4, "steps": 1000},
        {"states": 3, "outputs": 2, "steps": 5},
    ),
    Case("ba", {"n": 49, "m": 7776, "p": 31_843}, {"n": 2, "m": 3, "p": 7}, is_gradient=False),
    Case("ht", {"vertices": 10_000, "n": 800}, {"vertices": 9, "n": 4}, is_gradient=False),
    Case("kmeans", {"k": 100, "n": 10_000, "d": 16}, {"k": 3, "n": 20, "d": 2}, is_gradient=False),
    *(_nested(kernel, modes) for kernel in ("particle", "saddle") for modes in MODES),
)
