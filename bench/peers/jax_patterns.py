"""The kernels of `bench.kernels.patterns` in JAX, and their sparse derivatives by asdex."""

import asdex
import jax
import jax.numpy as jnp

from bench.peers import jax_kernels  # noqa: F401  # for its settings


def brusselator(y):
    side = round((len(y) / 2) ** 0.5)
    u, v = state = y.reshape(2, side, side)
    around = sum(jnp.roll(state, shift, axis) for shift in (-1, 1) for axis in (1, 2))
    reaction = jnp.stack([1 + u * u * v - 4.4 * u, 3.4 * u - u * u * v])
    return (reaction + 10 * (around - 4 * state)).ravel()


def mesh(x, edges):
    points = x.reshape(-1, 2)
    offsets = points[edges[:, 0]] - points[edges[:, 1]]
    return ((jnp.sqrt((offsets**2).sum(1)) - 1) ** 2).sum()


def control(z):
    (angle, speed, force), step = z[:-1].reshape(-1, 3).T, z[-1]
    turn = jnp.diff(angle) - step * speed[:-1]
    push = jnp.diff(speed) - step * (force - jnp.sin(angle))[:-1]
    return (step * force[:-1] ** 2 + turn**2 + push**2).sum()


def derivative(name, operation, x, *constants):
    """A call with no arguments, which gives a BCOO array."""
    x, kernel = jnp.asarray(x), globals()[name]
    compiled = jax.jit(getattr(asdex, operation)(lambda x: kernel(x, *constants), x))
    return lambda: jax.block_until_ready(compiled(x))


jax.jit(jnp.sin)(1.0)  # JAX's own start-up
