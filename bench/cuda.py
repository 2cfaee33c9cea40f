"""Gradients of GPU kernels, beside PyTorch and JAX. Run `python -m bench.cuda [CASE ...]`.

A gradient here is the result and the adjoints of all inputs for a random seed, in single precision.
Each time is the best of many calls, from the call until the device is idle. The exit status is 1 if
a gradient takes more than four times as long as its kernel.
"""

import argparse
import os
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
from numba import cuda

from bench.kernels.cuda import CASES
from bench.timing import burst, take_turns
from revertase import Duplicated, Reverse, make_zero
from revertase.cuda import autodiff

TARGET = 4.0


def ours(case, seed):
    """The kernel and its gradient, each with what precedes it off the clock, and the adjoints."""
    out, seeds = cuda.to_device(np.zeros(case.result, np.float32)), cuda.to_device(seed)
    active, constant = (list(map(cuda.to_device, each)) for each in (case.active, case.constant))
    shadow, adjoints = make_zero(out), make_zero(active)
    annotated = map(Duplicated, [out, *active], [shadow, *adjoints])
    derivative = autodiff(Reverse, case.kernel, *annotated, *constant)[case.configuration]

    def primal():
        case.kernel[case.configuration](out, *active, *constant)
        cuda.synchronize()

    def gradient():
        derivative()
        cuda.synchronize()

    def reseed():
        shadow.copy_to_device(seeds)
        cuda.synchronize()

    primal()
    reseed()
    gradient()
    return (primal, reseed), (gradient, reseed), [each.copy_to_host() for each in adjoints]


def with_torch(case, seed, device):
    import torch

    active = [torch.tensor(each, device=device, requires_grad=True) for each in case.active]
    seeds, *constant = (torch.tensor(each, device=device) for each in (seed, *case.constant))

    def gradient():
        adjoints = torch.autograd.grad(case.peer(torch, *active, *constant), active, seeds)
        if device == "cuda":
            torch.cuda.synchronize()
        return adjoints

    return gradient, [each.cpu().numpy() for each in gradient()]


def with_jax(case, seed, device):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    @jax.jit
    def both(seeds, active, constant):
        with jax.default_matmul_precision("highest"):
            result, pullback = jax.vjp(lambda *x: case.peer(jax.numpy, *x, *constant), *active)
            return result, pullback(seeds)

    arguments = jax.device_put((seed, case.active, case.constant), jax.devices(device)[0])

    def gradient():
        return jax.block_until_ready(both(*arguments))

    return gradient, list(map(np.asarray, gradient()[1]))


PEERS = {"torch": with_torch, "jax": with_jax}


def measure(case, rng, peers, device, seconds):
    """Seconds by name. A peer whose gradient differs from ours is an error."""
    seed = rng.standard_normal(case.result, np.float32)
    primal, gradient, adjoints = ours(case, seed)
    calls = {"kernel": primal, "gradient": gradient}
    for name in peers:
        call, theirs = PEERS[name](case, seed, device)
        calls[name] = (call,)
        for found, expected in zip(adjoints, theirs, strict=True):
            np.testing.assert_allclose(
                found, expected, atol=1e-3 * abs(expected).max(), err_msg=name
            )
    times = take_turns([partial(burst, *each) for each in calls.values()], seconds)
    return dict(zip(calls, times, strict=True))


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m bench.cuda", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(filter(find_spec, PEERS)))
    parser.add_argument("--seconds", type=float, default=5.0, help="for each case")
    parser.add_argument("--tiny", action="store_true", help="a check, with the peers on the CPU")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]}")
    if not (options.tiny or cuda.is_available()):
        parser.error("there is no NVIDIA GPU, or no driver for it")

    rng, device, misses = np.random.default_rng(0), "cpu" if options.tiny else "cuda", 0
    columns = ["kernel", "gradient", *options.peers]
    print("| Case | Size |", *(f"{name} (ms) |" for name in columns), "gradient / kernel |")
    print("| --- | --- |", *["---: |"] * (len(columns) + 1))
    for name in options.cases or CASES:
        case = CASES[name](rng, options.tiny)
        times = measure(case, rng, options.peers, device, options.seconds)
        ratio = times["gradient"] / times["kernel"]
        misses += ratio > TARGET
        cells = (f"{1e3 * times[column]:.3g} |" for column in columns)
        print(f"| {name} | {case.size} |", *cells, f"{ratio:.2f}{' (missed)' * (ratio > TARGET)} |")
    return int(bool(misses) and not options.tiny)


if __name__ == "__main__":
    sys.exit(main())
