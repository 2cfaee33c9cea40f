"""Functions of about `n` unknowns whose Jacobian or Hessian is sparse."""

import numpy as np
from numba import njit


@njit
def brusselator(y):
    """The rates of a reaction and diffusion of two species, on a periodic square."""
    side = round((len(y) / 2) ** 0.5)
    state, rate = y.reshape(2, side, side), np.empty((2, side, side))
    for i in range(side):
        for j in range(side):
            u, v = state[0, i, j], state[1, i, j]
            rate[0, i, j], rate[1, i, j] = 1 + u * u * v - 4.4 * u, 3.4 * u - u * u * v
            for k in range(2):
                rows = state[k, i - 1, j] + state[k, (i + 1) % side, j]
                columns = state[k, i, j - 1] + state[k, i, (j + 1) % side]
                rate[k, i, j] += 10 * (rows + columns - 4 * state[k, i, j])
    return rate.ravel()


def brusselator_inputs(rng, n):
    return (rng.uniform(1, 2, 2 * round((n / 2) ** 0.5) ** 2),)


@njit
def mesh(x, edges):
    """The energy of springs along the edges of a triangulated sheet."""
    total = 0.0
    for i, j in edges:
        length = np.sqrt((x[2 * i] - x[2 * j]) ** 2 + (x[2 * i + 1] - x[2 * j + 1]) ** 2)
        total += (length - 1) ** 2
    return total


def mesh_inputs(rng, n):
    side = round((n / 2) ** 0.5)
    at = np.arange(side * side).reshape(side, side)
    pairs = (at[:-1], at[1:]), (at[:, :-1], at[:, 1:]), (at[:-1, :-1], at[1:, 1:])
    edges = np.concatenate([np.stack([a.ravel(), b.ravel()], 1) for a, b in pairs])
    points = np.stack(np.divmod(at.ravel(), side), 1) + rng.uniform(-0.2, 0.2, (side * side, 2))
    return points.ravel(), edges


@njit
def control(z):
    """A pendulum's swing, with penalties for its dynamics. The last unknown is the time step."""
    path, step, total = z[:-1].reshape(-1, 3), z[-1], 0.0
    for t in range(len(path) - 1):
        angle, speed, force = path[t, 0], path[t, 1], path[t, 2]
        total += step * force**2 + (path[t + 1, 0] - angle - step * speed) ** 2
        total += (path[t + 1, 1] - speed - step * (force - np.sin(angle))) ** 2
    return total


def control_inputs(rng, n):
    return (rng.uniform(0.1, 1, n // 3 * 3 + 1),)
