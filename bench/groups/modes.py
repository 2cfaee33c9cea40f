"""Each mode, and linear algebra, against a baseline. Nothing is compiled until a row is built."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

import numpy as np

from bench import comparisons, fourier, linalg, problems, solvers, timing
from bench.results import Ratio


@dataclass(frozen=True)
class Mode:
    name: str
    compare: Callable[..., comparisons.Comparison]
    baseline: str
    target: float  # the largest acceptable ratio of derivative time to baseline time


@dataclass(frozen=True)
class Benchmark:
    mode: Mode
    kernel: str
    problem: Callable[..., problems.Problem]

    @property
    def name(self):
        return f"{self.mode.name}/{self.kernel}"

    def build(self, tiny=False):
        """Return the problem and the pair of calls to time on it."""
        rng = np.random.default_rng(0)
        problem = self.problem(rng, tiny)
        return problem, self.mode.compare(problem, rng)

    def measure(self, options):
        problem, comparison = self.build(options.tiny)
        comparison.check()  # also compiles both sides
        calls = comparison.baseline, comparison.derivative
        times = timing.best_times(calls, options.seconds / 2, comparison.reset)
        return [Ratio(self.name, problem.size, self.mode.baseline, *times, self.mode.target)]


REVERSE = Mode("reverse", comparisons.reverse, "primal", 4.0)
CLOSURE = Mode("reverse", comparisons.closure, "primal", 4.0)
FORWARD = Mode("forward", comparisons.forward, "primal", 2.5)
BATCH = Mode("batch", comparisons.batched_forward, f"{comparisons.BATCH_WIDTH} sweeps", 0.5)
IMPLICIT = Mode("implicit", comparisons.reverse, "solve", 1.5)
HVP = Mode("hvp", comparisons.hessian_vector, "gradient", 3.0)

FFT = replace(REVERSE, target=2.5)

_TRANSFORMS = (
    Benchmark(FFT, "rfft", fourier.filtering),
    Benchmark(FFT, "fft2", fourier.diffraction),
    Benchmark(FFT, "dctn", fourier.cosines),
)
BENCHMARKS = (
    Benchmark(REVERSE, "mixture", problems.mixture),
    Benchmark(REVERSE, "dot", problems.dot),
    Benchmark(REVERSE, "heat", problems.heat),
    Benchmark(REVERSE, "matmul_ijk", problems.matmul_ijk),
    Benchmark(REVERSE, "matmul_ikj", problems.matmul_ikj),
    Benchmark(CLOSURE, "neural_ode", problems.network),
    Benchmark(replace(REVERSE, target=3.3), "gemm", linalg.product),
    Benchmark(replace(REVERSE, target=3.5), "gemv_narrow", linalg.narrow_layer),
    Benchmark(replace(REVERSE, target=3.5), "gemv_wide", linalg.wide_layer),
    Benchmark(replace(REVERSE, target=3.0), "solve", linalg.solve),
    Benchmark(replace(REVERSE, target=6.0), "cholesky", linalg.cholesky),
    *(_TRANSFORMS if find_spec("rocket_fft") else ()),
    Benchmark(IMPLICIT, "newton_lu", partial(solvers.newton, solvers.DENSE)),
    Benchmark(IMPLICIT, "newton_cg", partial(solvers.newton, solvers.CONJUGATE_GRADIENTS)),
    Benchmark(IMPLICIT, "newton_tridiagonal", partial(solvers.newton, solvers.TRIDIAGONAL)),
    Benchmark(FORWARD, "mixture", problems.flat_mixture),
    Benchmark(FORWARD, "garch", problems.garch),
    Benchmark(BATCH, "mixture", problems.flat_mixture),
    Benchmark(BATCH, "garch", problems.garch),
    Benchmark(HVP, "mixture", problems.flat_mixture),
    Benchmark(HVP, "garch", problems.garch),
)


ROWS = {benchmark.name: benchmark.measure for benchmark in BENCHMARKS}
