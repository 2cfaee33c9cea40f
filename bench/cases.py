"""The kernels on which revertase is compared with its peers, and their sizes."""

from dataclasses import dataclass
from importlib import import_module

import numpy as np

from bench import checks

PEERS = ("enzyme", "jax", "torch")
MODES = ("ff", "fr", "rf", "rr")
ITEMS, ARRAYS, TIME = "independent items", "array expressions", "time loops"
SHORT_STEP = 1e-8  # so that no path is moved across a strike or a barrier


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
    style: str = ""  # ITEMS, ARRAYS or TIME, each of which has targets of its own
    step: float = checks.STEP  # of the finite differences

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
        """Check a value and its derivative without the help of any peer."""
        values = checks.leaves(self.module.primal(*arguments)) if self.has_primal else []
        parts = checks.leaves(result)
        for actual, expected in zip(parts[: len(values)], values, strict=True):
            checks.assert_close(actual, expected, "the primal")
        derivatives = parts[len(values) :]
        if self.active:
            assert len(derivatives) == self.active, "a gradient is missing"
            checks.verify_gradient(self.module.primal, arguments, derivatives, self.step)
        else:
            self.module.verify(arguments, derivatives)


def describe(sizes):
    return " ".join(f"{name}={n:,}" for name, n in sizes.items() if isinstance(n, int))


def _nested(kernel, modes):
    """A scalar loop that differentiates as it goes: it has no primal, and nothing to vectorise."""
    sizes = {"modes": modes}
    return Case(kernel, sizes, sizes, variant=modes, peers=("enzyme", "jax"), has_primal=False)


def _beside_jax(style, kernel, active, step=checks.STEP, **sizes):
    """Each size is a pair: the full one and the tiny one."""
    full, tiny = ({name: pair[i] for name, pair in sizes.items()} for i in (0, 1))
    return Case(kernel, full, tiny, active, peers=("jax",), style=style, step=step)


CASES = (
    Case("gmm", {"d": 10, "k": 25, "n": 1000}, {"d": 3, "k": 2, "n": 7}, 4, "d10"),
    Case("gmm", {"d": 64, "k": 25, "n": 1000}, {"d": 5, "k": 3, "n": 4}, 4, "d64"),
    Case("lse", {"n": 1_280_000}, {"n": 37}, 1),
    Case("llsq", {"n": 16_392, "m": 128}, {"n": 12, "m": 5}, 1),
    Case("ode", {"n": 10_000, "steps": 100}, {"n": 10, "steps": 10}, 1, vanishes=True, style=TIME),
    Case("lstm", {"layers": 2, "n": 1024, "bits": 14}, {"layers": 2, "n": 6, "bits": 3}, 2),
    Case("det", {"n": 10}, {"n": 4}, 1, peers=("enzyme",)),
    Case("stencil", {"n": 256, "steps": 100}, {"n": 7, "steps": 3}, 1, style=TIME),
    Case("lennard_jones", {"n": 1000}, {"n": 27}, 1),
    Case("kalman", {"d": 8, "m": 4, "steps": 1000}, {"d": 3, "m": 2, "steps": 5}, 4),
    Case("ba", {"n": 49, "m": 7776, "p": 31_843}, {"n": 2, "m": 3, "p": 7}),
    Case("ht", {"vertices": 10_000, "n": 800}, {"vertices": 9, "n": 4}),
    Case("kmeans", {"k": 100, "n": 10_000, "d": 16}, {"k": 3, "n": 20, "d": 2}),
    *(_nested(kernel, modes) for kernel in ("particle", "saddle") for modes in MODES),
    _beside_jax(ITEMS, "asian", 1, SHORT_STEP, paths=(4000, 11), steps=(64, 5)),
    _beside_jax(ITEMS, "barrier", 1, SHORT_STEP, paths=(4000, 19), steps=(100, 6)),
    _beside_jax(ITEMS, "dosing", 2, subjects=(1000, 11), samples=(12, 3)),
    _beside_jax(ITEMS, "hmm", 3, states=(4, 3), sequences=(500, 11), steps=(100, 4)),
    _beside_jax(ITEMS, "choice", 2, people=(20_000, 11), options=(6, 3), features=(8, 2)),
    _beside_jax(ARRAYS, "spectrum", 1, n=(200_000, 37)),
    _beside_jax(ARRAYS, "total_variation", 1, n=(512, 6)),
    _beside_jax(ARRAYS, "pair_energies", 2, n=(500, 7)),
    _beside_jax(TIME, "lorenz96", 2, n=(2000, 9), steps=(200, 3)),
    _beside_jax(TIME, "burgers", 1, n=(4096, 9), steps=(500, 4)),
)
BY_NAME = {case.name: case for case in CASES}
