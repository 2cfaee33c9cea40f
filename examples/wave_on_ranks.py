"""Recover the speed of a wave on a grid whose rows are shared out among MPI ranks.

    mpiexec -n 4 python -m mpi4py examples/wave_on_ranks.py

The kernel is ordinary numba-mpi code. It prints the same misfits on any number of ranks.
"""

import numba_mpi as mpi
import numpy as np
from mpi4py.MPI import PROC_NULL
from numba import njit

import revertase as rv


@njit
def exchange_halos(u):
    """The first and last rows get the neighbours' edges, and stay zero at the grid's own."""
    rank = mpi.rank()
    above = rank - 1 if rank > 0 else PROC_NULL
    below = rank + 1 if rank < mpi.size() - 1 else PROC_NULL
    mpi.sendrecv(u[1], above, u[-1], below)
    mpi.sendrecv(u[-2], below, u[0], above)


@njit
def misfit(speed, start, observed, steps):
    """Each array has this rank's rows. Every rank returns the misfit of the whole grid."""
    rows, columns = speed.shape
    u = np.zeros((rows + 2, columns))
    u[1:-1] = start
    earlier = u.copy()
    for _ in range(steps):
        exchange_halos(u)
        for i in range(1, rows + 1):
            for j in range(1, columns - 1):
                curve = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4.0 * u[i, j]
                earlier[i, j] = 2.0 * u[i, j] - earlier[i, j] + speed[i - 1, j] ** 2 * curve
        u, earlier = earlier, u
    total = np.empty(1)
    mpi.allreduce(np.sum((u[1:-1] - observed) ** 2), total)
    return 0.5 * total[0]


def serial_wave(speed, start, steps):
    """The same wave on the whole grid, in NumPy."""
    u = np.pad(start, ((1, 1), (0, 0))).astype(speed.dtype)
    earlier = u.copy()
    for _ in range(steps):
        middle = u[1:-1, 1:-1]
        curve = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4.0 * middle
        earlier[1:-1, 1:-1] = 2.0 * middle - earlier[1:-1, 1:-1] + speed[:, 1:-1] ** 2 * curve
        u, earlier = earlier, u
    return u[1:-1]


def own_rows(grid):
    return np.array_split(grid, mpi.size())[mpi.rank()].copy()


def main(n=64, steps=12, iterations=60):
    y, x = np.mgrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    start = np.sin(12 * x) * np.sin(12 * y) * (1 - x**2) * (1 - y**2)
    observed = serial_wave(0.5 + 0.1 * np.exp(-8 * (x**2 + y**2)), start, steps)
    speed, start, observed = map(own_rows, (np.full((n, n), 0.5), start, observed))

    value_and_grad, values = rv.value_and_grad(misfit), []
    for iteration in range(iterations):
        value, gradient = value_and_grad(speed, start, observed, steps)  # of this rank's rows
        speed -= 0.02 * gradient
        values.append(value)
        if mpi.rank() == 0 and iteration % 10 == 0:
            print(f"iteration {iteration:2}: misfit {value:.6f}")
    return values


if __name__ == "__main__":
    main()
