"""Kernels that pass messages, each beside a model of all its ranks at once in NumPy."""

import numba_mpi as mpi
import numpy as np
from numba import njit, prange

import revertase as rv

N = 3  # elements on each rank
ROWS = 12


@njit
def tour(x, out):
    """Each row of `out` comes from another way of passing `x` around."""
    rank, size = mpi.rank(), mpi.size()
    left, right, last = (rank - 1) % size, (rank + 1) % size, size - 1
    whole = np.zeros(N * size)

    if rank:  # to rank 0, in whatever order they come, and with room to spare
        mpi.send(x[:2], 0, rank)
    else:
        for _ in range(last):
            mpi.recv(out[0])
            out[1, 0] += out[0, 0] * out[0, 1]
        out[0, 0] = out[0, 1] = 0.0
    mpi.barrier()

    requests = np.empty(4, mpi.RequestType)
    requests[0] = mpi.irecv(out[2], left, 2)[1][0]
    requests[1] = mpi.irecv(out[3], left, 1)[1][0]
    requests[2] = mpi.isend(x, right, 1)[1][0]
    requests[3] = mpi.isend(out[1], right, 2)[1][0]
    for _ in range(2):
        mpi.waitany(requests)
    while not mpi.testall(requests)[1]:
        pass
    mpi.waitall(requests)  # all are null by now

    out[4, 0], out[4, 2] = x[0] * x[1], x[2]
    mpi.bcast(out[4], last)
    mpi.reduce(x, out[5], mpi.Operator.SUM, last)
    mpi.allreduce(x, out[6])
    mpi.allreduce(x, out[7], mpi.Operator.MAX)
    mpi.reduce(x, out[8], mpi.Operator.MIN, 0)
    mpi.gather(x, whole, N, last)
    for i in range(len(whole)):
        whole[i] *= whole[-1]
    mpi.scatter(whole, out[9], N, last)
    mpi.allgather(x, whole, N)
    for i in range(N):
        out[10, i] = whole[N * left + i] * whole[0]
        out[11, i] = out[3, i] * out[6, i]


def tour_model(x):
    out = np.zeros((len(x), ROWS, N), x.dtype)
    out[0, 1, 0] = (x[1:, 0] * x[1:, 1]).sum()
    out[:, 2], out[:, 3] = np.roll(out[:, 1], 1, 0), np.roll(x, 1, 0)
    out[:, 4, 0], out[:, 4, 2] = x[-1, 0] * x[-1, 1], x[-1, 2]
    out[-1, 5] = out[:, 6] = x.sum(0)
    out[:, 7], out[0, 8] = x[x.real.argmax(0), range(N)], x[x.real.argmin(0), range(N)]
    out[:, 9] = x * x[-1, -1]
    out[:, 10], out[:, 11] = np.roll(x, 1, 0) * x[0, 0], np.roll(x, 1, 0) * x.sum(0)
    return out


@njit
def string(speed, start, steps):
    """A wave on a ring, whose halos are exchanged without blocking."""
    rank, size, n = mpi.rank(), mpi.size(), len(start)
    u, earlier, total = np.empty(n + 2), np.empty(n + 2), np.empty(1)
    for i in range(n):
        u[i + 1] = earlier[i + 1] = start[i]
    for _ in range(steps):
        for side in range(2):
            step = 1 - 2 * side
            request = mpi.irecv(u[side * (n + 1) :][:1], (rank - step) % size, side)[1]
            mpi.wait(mpi.isend(u[1 if side else n :][:1], (rank + step) % size, side)[1])
            mpi.wait(request)
        for i in range(1, n + 1):
            curve = u[i - 1] - 2.0 * u[i] + u[i + 1]
            earlier[i] = 2.0 * u[i] - earlier[i] + speed[i - 1] * speed[i - 1] * curve
        u, earlier = earlier, u
    mpi.allreduce(u[1] * u[n], total)
    return total[0]


def string_model(speed, start, steps):
    u = earlier = start.ravel()
    for _ in range(steps):
        curve = np.roll(u, 1) - 2.0 * u + np.roll(u, -1)
        u, earlier = 2.0 * u - earlier + speed.ravel() ** 2 * curve, u
    return u.reshape(start.shape)[:, 0] @ u.reshape(start.shape)[:, -1]


@njit
def pipeline(x, steps, snapshots, first):
    """What one step sends is waited for in the next, so a request outlasts each snapshot.

    The first step, which is reversed last, is as long as `first` of the others.
    """
    rank, size = mpi.rank(), mpi.size()
    u, arrived, mean = x.copy(), np.zeros(len(x)), np.empty(1)
    request = mpi.irecv(arrived, (rank - 1) % size)[1]
    mpi.send(u, (rank + 1) % size)
    for step in rv.checkpointed_range(steps, snapshots):
        for _ in range(1 if step else first):
            mpi.wait(request)
            mpi.allreduce(u[0], mean)
            for i in range(len(u)):
                u[i] += 0.002 * np.sin(arrived[i] * u[i] + mean[0])
            request[0] = mpi.irecv(arrived, (rank - 1) % size)[1][0]
            mpi.send(u, (rank + 1) % size)
    mpi.wait(request)
    return u[1] * arrived[2]


def pipeline_model(x, steps):
    u = x
    for _ in range(steps):
        u = u + 0.002 * np.sin(np.roll(u, 1, 0) * u + u[:, 0].sum())
    return np.sum(u[:, 1] * np.roll(u, 1, 0)[:, 2])


NO_FAULT, RAISES, UNRECEIVED, BAD_RANK = range(4)


@njit
def _squares(x, weight):
    total = np.empty(1)
    mpi.allreduce(x[0] * x[0] + x[1], total)
    return total[0] * weight


@njit
def shared_loss(x, weight, on_rank_0, fault):
    rank = mpi.rank()
    if fault == RAISES and rank == 1:
        raise ValueError("from the kernel")
    if fault >= UNRECEIVED and rank == 0:
        mpi.send(x, 1 if fault == UNRECEIVED else 99)
    loss = _squares(x, weight)
    return 0.0 if on_rank_0 and rank else loss, rank


@njit
def with_own_term(x):
    return _squares(x, 1.0) + x[2]


@njit
def equal_terms(x):
    """The count is no active data, so nothing here makes the terms one number."""
    count = np.empty(1)
    mpi.allreduce(1.0, count)
    return x[0] * x[1] / count[0]


@njit
def relay(x, scale):
    """Rank 0's `x` goes round all the others and comes back."""
    rank, size = mpi.rank(), mpi.size()
    if rank == 0:
        mpi.send(x, 1)
    mpi.recv(x, (rank - 1) % size)
    if rank:
        x[0] *= scale * x[1]
        mpi.send(x, (rank + 1) % size)
    return x[0] * x[2]


@njit(parallel=True)
def ring_in_prange(z):
    rank, size = mpi.rank(), mpi.size()
    arrived = np.empty((len(z), 1), z.dtype)
    for i in prange(len(z)):
        mpi.sendrecv(z[i : i + 1], (rank + 1) % size, arrived[i], (rank - 1) % size)
    return (arrived[0, 0] * arrived[1, 0] * z[2]).real
