"""GPU kernels as a Numba user would write them, and the same functions for PyTorch and JAX.

Each kernel fills its first argument. A peer's function takes its array library and the others.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import cuda, float32

TILE = 16
SOFTENING = np.float32(0.01)


@dataclass(frozen=True)
class Case:
    size: str
    kernel: object
    configuration: tuple
    result: tuple  # its shape
    active: tuple
    constant: tuple
    peer: Callable


@cuda.jit
def scatter_add(out, source, index):
    for i in range(cuda.grid(1), len(index), cuda.gridsize(1)):
        cuda.atomic.add(out, index[i], source[i])


@cuda.jit
def diffuse(out, u):
    j, i = cuda.grid(2)
    if i < out.shape[0] and j < out.shape[1]:
        centre = u[i + 1, j + 1]
        around = u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]
        out[i, j] = centre + centre * (around - float32(4) * centre)


@cuda.jit
def potentials(out, x):
    i = cuda.grid(1)
    if i < len(x):
        total = float32(0)
        for j in range(len(x)):
            a, b, c = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
            total += float32(1) / math.sqrt(a * a + b * b + c * c + SOFTENING)
        out[i] = total


@cuda.jit
def tiled_product(out, a, b):
    left = cuda.shared.array((TILE, TILE), float32)
    right = cuda.shared.array((TILE, TILE), float32)
    (j, i), x, y, total = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y, float32(0)
    for tile in range(a.shape[1] // TILE):
        left[y, x] = a[i, tile * TILE + x]
        right[y, x] = b[tile * TILE + y, j]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    out[i, j] = total


def scatter(rng, tiny):
    n, bins = (50, 7) if tiny else (1 << 24, 1 << 20)

    def peer(library, source, index):
        if hasattr(source, "at"):
            return library.zeros(bins, source.dtype).at[index].add(source)
        return source.new_zeros(bins).index_add(0, index, source)

    index = rng.integers(bins, size=n, dtype=np.int32)
    configuration = (2, 8) if tiny else (4096, 256)
    return Case(
        f"{n:,} into {bins:,}",
        scatter_add,
        configuration,
        (bins,),
        (_random(rng, n),),
        (index,),
        peer,
    )


def stencil(rng, tiny):
    n = TILE if tiny else 4096

    def peer(library, u):
        centre = u[1:-1, 1:-1]
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        return centre + centre * (around - 4 * centre)

    return Case(f"{n}x{n}", diffuse, _tiles(n), (n, n), (_random(rng, n + 2, n + 2),), (), peer)


def n_body(rng, tiny):
    n, threads = (8, 4) if tiny else (8192, 64)

    def peer(library, x):
        squared = ((x[:, None] - x[None, :]) ** 2).sum(-1)
        return (1 / library.sqrt(squared + float(SOFTENING))).sum(-1)

    return Case(
        f"{n:,} bodies", potentials, (n // threads, threads), (n,), (_random(rng, n, 3),), (), peer
    )


def matrix_product(rng, tiny):
    n, inner = (TILE, 2 * TILE) if tiny else (1024, 1024)
    factors = _random(rng, n, inner), _random(rng, inner, n)
    return Case(
        f"{n}x{inner}x{n}", tiled_product, _tiles(n), (n, n), factors, (), lambda _, a, b: a @ b
    )


def _random(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def _tiles(n):
    return (n // TILE, n // TILE), (TILE, TILE)


CASES = {each.__name__: each for each in (scatter, stencil, n_body, matrix_product)}
