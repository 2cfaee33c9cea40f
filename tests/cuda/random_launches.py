"""Random kernels with barriers, shared memory and early returns, checked under the mock driver.

Run `python tests/cuda/random_launches.py FIRST COUNT` for more seeds than the tests try.
"""

import math
import random
import sys
import warnings

import cuda_support  # noqa: F401
import mock_driver
import numpy as np
import pytest
from numba import cuda, float64

from revertase import Active, BatchDuplicated, Reverse
from revertase.cuda import autodiff

BLOCKS, THREADS, ROW = 2, 3, 18
HEAD = """\
def kernel(y, z, x, a, n):
    s, d = cuda.shared.array(6, float64), cuda.shared.array(0, float64)
    own = cuda.local.array(2, float64)
    t, i, g = cuda.threadIdx.x, cuda.grid(1), z[cuda.blockIdx.x]
    v, w, k = x[i], a, 0
    s[t], s[t + 3], d[t], d[t + 3], own[0], own[1] = v, a, x[t], v * v, w, v
    cuda.syncthreads()
"""


class Writer:
    """In each stretch between barriers, an array is read by all, added to, or used by owners."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.uses = {}

    def source(self):
        self.next_stretch()
        self.block(1, self.random.randint(3, 6), is_uniform=True)
        return HEAD + "\n".join([*self.lines, "    y[i] += v * w * own[n % 2]"])

    def next_stretch(self):
        self.uses = {name: self.random.choice(["read", "own", "own", "add"]) for name in "sdg"}

    def place(self, *uses):
        pick = self.random.choice
        name = pick([*(name for name, use in self.uses.items() if use in uses), "own"])
        if name == "own":
            return name, pick(["0", "1", "k % 2"])
        if self.uses[name] == "own":
            return name, pick(["t", "t", "t + 3", "t + 3 * (k % 2)"])
        return name, pick(["0", "t", "t + 1", "5 - t", "k % 6", "(t + k) % 6"])

    def value(self):
        pick = self.random.choice
        held = ["{}[{}]".format(*self.place("read", "own")) for _ in range(4)]
        a, b = (pick(["v", "w", "a", "x[i]", "x[k]", "x[t + k]", *held]) for _ in range(2))
        return pick([f"math.sin({a} * {b})", f"0.5 * {a} * math.tanh({b})", f"0.5 * ({a} - {b})"])

    def barrier(self, depth):
        self.lines.append("    " * depth + "cuda.syncthreads()")
        self.next_stretch()

    def block(self, depth, count, is_uniform):
        pick, indent = self.random.choice, "    " * depth
        for _ in range(count):
            kinds = ["set", "sum", "store", "store", "add", *["if", "loop", "loop"] * (depth < 3)]
            kinds += ["wait", "wait", "stride", pick(["return", "wait"])] * is_uniform
            kind = pick([*kinds, *["steps", "steps"] * (is_uniform and depth < 2)])
            if kind in ("set", "sum"):
                self.lines.append(f"{indent}{pick('vw')} {'+' * (kind == 'sum')}= {self.value()}")
            elif kind == "store":
                target = "{}[{}]".format(*self.place("own"))
                self.lines.append(f"{indent}{target} {pick(['=', '=', '+='])} {self.value()}")
            elif kind == "add":
                name, index = self.place("add")
                name, index = ("y", f"{ROW - 1}") if name == "own" else (name, index)
                self.lines.append(f"{indent}cuda.atomic.add({name}, {index}, {self.value()})")
            elif kind == "wait":
                self.barrier(depth)
            elif kind == "return":
                self.lines.append(f"{indent}if t + k == {pick('123')}: return")
            elif kind == "stride":
                self.lines.append(f"{indent}for j in range(i, {ROW - 1}, cuda.gridsize(1)):")
                self.lines.append(f"{indent}    y[j] = math.sin(y[j] * {self.value()} + x[j])")
            elif kind == "if":
                self.lines.append(f"{indent}if {pick(['t == 0', 't < 2', 'v > 0.3', 'k > 0'])}:")
                self.block(depth + 1, pick([1, 2]), is_uniform=False)
            elif kind == "loop":
                self.lines.append(f"{indent}for k in range({pick(['2', 'n', 't + 1', 'n // 6'])}):")
                self.block(depth + 1, pick([1, 1, 2]), is_uniform=False)
            else:
                self.lines.append(f"{indent}for k in range({pick(['2', 'n // 6', 'n'])}):")
                self.barrier(depth + 1)
                self.block(depth + 1, pick([2, 3, 4]), is_uniform=True)
                self.barrier(depth)


def check(seed):
    """Along one random direction, the adjoints must agree with a central difference.

    Returns False for a chaotic kernel, whose differences do not settle.
    """
    source, scope = Writer(seed).source(), {"cuda": cuda, "math": math, "float64": float64}
    exec(source, scope)
    kernel, configuration = cuda.jit(scope["kernel"]), (BLOCKS, THREADS, 0, 48)
    rng, shapes = np.random.default_rng(seed), (ROW, (BLOCKS, 6), ROW + THREADS, 1)
    start, direction, seeds = ([rng.uniform(0.2, 1, each) for each in shapes] for _ in range(3))
    if is_scratch := seed % 3 == 0:
        direction[1][...] = seeds[1][...] = 0

    def weighted(step):
        *arrays, a = (each + step * way for each, way in zip(start, direction, strict=True))
        arrays = list(map(cuda.to_device, arrays))
        kernel[configuration](*arrays, a[0], ROW - 1)
        return sum(np.vdot(x.copy_to_host(), w) for x, w in zip(arrays, seeds, strict=False))

    try:
        expected, wider = ((weighted(step) - weighted(-step)) / (2 * step) for step in (1e-7, 1e-6))
        if wider != pytest.approx(expected, rel=1e-5):
            return False
        lanes = [[each * (1 + lane) for each in seeds[:3]] for lane in range(1 + seed % 2)]
        y, z, x = map(BatchDuplicated, start, zip(*lanes, strict=True))
        arguments = y, z.val if is_scratch else z, x, Active(start[3][0]), ROW - 1
        entries = autodiff(Reverse, kernel, *arguments)[configuration]()
        for lane, adjoints in enumerate(lanes):
            found = sum(map(np.vdot, [*adjoints, entries[3][lane]], direction))
            assert found / (1 + lane) == pytest.approx(expected, rel=1e-5)
        return True
    except Exception as error:
        error.add_note(f"seed {seed}:\n{source}")
        raise


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*Grid size")
    mock_driver.install(pytest.MonkeyPatch())
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        print(seed, "agrees" if check(seed) else "is chaotic")
