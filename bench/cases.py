"""The kernels on which revertase is compared with its peers, and their sizes."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from bench import checks

PEERS = ("enzyme", "jax", "torch")
MODES = ("ff", "fr", "rf", "rr")


@dataclass(frozen=True)
class Case:
    kernel: str  # a module of bench.kernels
    sizes: dict
    tiny_sizes: dict
    active: int = 0  # for the gradient of a scalar objective, how many leading arguments it is in
    variant: str = ""
    peers: tuple[str, ...] = PEERS  # those that can express the kernel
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
        return describe(self.tiny_sizes if tiny else self.sizes)

    def verify(self, arguments, result):
        """Check a derivative without the help of any peer."""
        if self.active:
            checks.verify_gradient(self.module.primal, arguments, result)
        else:
            self.module.verify(arguments, result)


def describe(sizes):
    return " ".join(f"{name}={n:,}" for name, n in sizes.items() if isinstance(n, int))


def _nested(kernel, modes):
    """A scalar loop that differentiates as it goes: it has no primal, and nothing to vectorise."""
    sizes = {"modes": modes}
    return Case(kernel, sizes, sizes, variant=modes, peers=("enzyme", "jax"), has_primal=False)


CASES = (
    Case("gmm", {"d": 10, "k": 25, "n": 1000}, {"d": 3, "k": 2, "n": 7}, 4, "d10"),
    Case("gmm", {"d": 64, "k": 25, "n": 1000}, {"d": 5, "k": 3, "n": 4}, 4, "d64"),
    Case("lse", {"n": 1_280_000}, {"n": 37}, 1),
    Case("llsq", {"n": 16_392, "m": 128}, {"n": 12, "m": 5}, 1),
    Case("ode", {"n": 10_000, "steps": 100}, {"n": 10, "steps": 10}, 1, vanishes=True),
    Case("lstm", {"layers": 2, "n": 1024, "bits": 14}, {"layers": 2, "n": 6, "bits": 3}, 2),
    Case("det", {"n": 10}, {"n": 4}, 1, peers=("enzyme",)),
    Case("stencil", {"n": 256, "steps": 100}, {"n": 7, "steps": 3}, 1),
    Case("lennard_jones", {"n": 1000}, {"n": 27}, 1),
    Case("kalman", {"d": 8, "m": 4, "steps": 1000}, {"d": 3, "m": 2, "steps": 5}, 4),
    Case("ba", {"n": 49, "m": 7776, "p": 31_843}, {"n": 2, "m": 3, "p": 7}),
    Case("ht", {"vertices": 10_000, "n": 800}, {"vertices": 9, "n": 4}),
    Case("kmeans", {"k": 100, "n": 10_000, "d": 16}, {"k": 3, "n": 20, "d": 2}),
    *(_nested(kernel, modes) for kernel in ("particle", "saddle") for modes in MODES),
)
BY_NAME = {case.name: case for case in CASES}
