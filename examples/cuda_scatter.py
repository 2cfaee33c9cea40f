"""Scatter with `+` or `-` on a GPU, differentiated in reverse mode for two seeds in one launch.

It needs the `cuda` extra and an NVIDIA GPU.
"""

import numpy as np
from numba import cuda

from revertase import BatchDuplicated, Const, Reverse, check_reverse, make_zero, rand_tangent
from revertase.cuda import autodiff


@cuda.jit
def scatter_add(destination, source, index):
    for i in range(cuda.grid(1), len(index), cuda.gridsize(1)):
        cuda.atomic.add(destination, index[i], source[i])


@cuda.jit
def scatter_subtract(destination, source, index):
    for i in range(cuda.grid(1), len(index), cuda.gridsize(1)):
        cuda.atomic.sub(destination, index[i], source[i])


def main():
    destination = cuda.to_device(np.zeros(3))
    source = cuda.to_device(np.arange(1.0, 6.0))
    index = cuda.to_device(np.array([2, 0, 0, 1, 2]))
    blocks, threads = 2, 2

    for symbol, scatter in (("+", scatter_add), ("-", scatter_subtract)):
        check_reverse(
            scatter[blocks, threads],
            BatchDuplicated(destination, (rand_tangent(destination), rand_tangent(destination))),
            BatchDuplicated(source, (rand_tangent(source), rand_tangent(source))),
            Const(index),
        )

        # The adjoint of a scatter is a gather: each source gets the seed of its destination.
        seeds = cuda.to_device(np.array([10.0, 20.0, 30.0])), cuda.to_device(np.ones(3))
        adjoints = make_zero(source), make_zero(source)
        autodiff(
            Reverse,
            scatter,
            BatchDuplicated(destination, seeds),
            BatchDuplicated(source, adjoints),
            Const(index),
        )[blocks, threads]()
        first, second = (adjoint.copy_to_host() for adjoint in adjoints)
        print(f"scatter({symbol}): lane 0 {first}, lane 1 {second}")


if __name__ == "__main__":
    main()
