"""A wave equation on MPI ranks. The kernel is that of examples/wave_on_ranks.py."""

import numpy as np
from examples.wave_on_ranks import own_rows, serial_wave
from mpi4py import MPI


def inputs(rng, n, steps):
    """The whole grid's."""
    return rng.uniform(0.3, 0.6, (n, n)), rng.normal(size=(n, n)), rng.normal(size=(n, n)), steps


def own_share(arguments):
    return *map(own_rows, arguments[:-1]), arguments[-1]


def verify(arguments, value, gradient):
    """Against a complex step of the serial wave, in a random direction."""
    speed, start, observed, steps = arguments
    direction = np.random.default_rng(1).normal(size=speed.shape)
    serial = 0.5 * np.sum((serial_wave(speed + 1e-30j * direction, start, steps) - observed) ** 2)
    slope = MPI.COMM_WORLD.allreduce(np.vdot(gradient, own_rows(direction)))
    np.testing.assert_allclose([value, slope], [serial.real, 1e30 * serial.imag], rtol=1e-9)
