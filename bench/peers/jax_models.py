"""JAX's forms of the kernels over items, on whole arrays and through time.

In a loop, the items lie along the last axis of each array, where XLA puts them in vectors. Each
function is the fastest of the forms tried.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from bench.kernels import dosing as dosing_kernel
from bench.kernels import lorenz96 as lorenz96_kernel
from bench.kernels.barrier import LOWER, REBATE, UPPER

# Where a step is cheap, doing it again is faster than storing what it computed.
recomputed = partial(jax.checkpoint, prevent_cse=False)


def asian(model, normals, strike, maturity):
    rate, first_variance, reversion, level, volatility, correlation = model
    paths, steps, _ = normals.shape
    dt = maturity / steps

    @recomputed
    def step(state, draws):
        (spot, variance, running), (z, other) = state, draws
        w = correlation * z + jnp.sqrt(1 - correlation**2) * other
        spread = jnp.sqrt(jnp.maximum(variance, 1e-6) * dt)
        spot *= jnp.exp(rate * dt - 0.5 * spread**2 + spread * z)
        variance += reversion * (level - variance) * dt + volatility * spread * w
        return (spot, variance, running + spot), None

    start = jnp.ones(paths), jnp.full(paths, first_variance), jnp.zeros(paths)
    running = lax.scan(step, start, normals.transpose(1, 2, 0))[0][2]
    return jnp.exp(-rate * maturity) * jnp.maximum(running / steps - strike, 0.0).mean()


def barrier(model, normals, strike, maturity):
    """A path that has ended keeps its spot, and stops counting its steps."""
    rate, level, skew, smile = model
    paths, steps = normals.shape
    dt = maturity / steps

    def inside(spot):
        return (spot > LOWER) & (spot < UPPER)

    @recomputed
    def step(state, z):
        spot, taken = state
        volatility = level + (spot - 1) * (skew + smile * (spot - 1))
        growth = jnp.exp((rate - 0.5 * volatility**2) * dt + volatility * jnp.sqrt(dt) * z)
        return (jnp.where(inside(spot), spot * growth, spot), taken + inside(spot)), None

    spot, taken = lax.scan(step, (jnp.ones(paths), jnp.zeros(paths, int)), normals.T)[0]
    payoff = jnp.where(inside(spot), jnp.maximum(spot - strike, 0.0), REBATE * spot)
    return (jnp.exp(-rate * taken * dt) * payoff).mean()


def _runge_kutta(slope, y, h):
    def ahead(k, distance):
        return slope(jax.tree.map(lambda y, k: y + distance * k, y, k))

    k1 = slope(y)
    k2 = ahead(k1, 0.5 * h)
    k3 = ahead(k2, 0.5 * h)
    k4 = ahead(k3, h)
    return jax.tree.map(lambda y, a, b, c, d: y + h / 6 * (a + 2 * (b + c) + d), y, k1, k2, k3, k4)


def dosing(log_rates, effects, doses, levels):
    absorption, elimination, outward, inward = jnp.exp(log_rates + effects).T

    def slope(y):
        absorbed, exchanged = absorption * y[0], outward * y[1] - inward * y[2]
        return -absorbed, absorbed - exchanged - elimination * y[1] / (1 + y[1]), exchanged

    @recomputed
    def step(y, _):
        y = _runge_kutta(slope, y, dosing_kernel.STEP)
        return y, y[1]

    every, empty = dosing_kernel.STEPS_PER_SAMPLE, jnp.zeros_like(doses)
    blood = lax.scan(step, (doses, empty, empty), length=every * levels.shape[1])[1]
    return 0.5 * ((effects**2).sum() + ((blood[every - 1 :: every] - levels.T) ** 2).sum())


def hmm(transition, means, scales, sequences):
    @recomputed
    def step(belief, observed):
        z = (observed - means[:, None]) / scales[:, None]
        density = jnp.exp(-0.5 * z * z) / (jnp.sqrt(2 * jnp.pi) * scales[:, None])
        joint = (transition.T @ belief) * density
        evidence = joint.sum(0)
        return joint / evidence, evidence

    start = jnp.full((len(means), len(sequences)), 1 / len(means))
    return jnp.log(lax.scan(step, start, sequences.T)[1]).sum()


def choice(tastes, intercepts, attributes, chosen):
    utility = attributes @ tastes + intercepts
    is_chosen = jnp.arange(len(intercepts)) == chosen[:, None]
    return jnp.where(is_chosen, utility, 0.0).sum() - jax.nn.logsumexp(utility, 1).sum()


def spectrum(theta, energies, counts):
    continuum = theta[0] * jnp.exp(-theta[1] * energies)
    gaussian = theta[2] * jnp.exp(-0.5 * ((energies - theta[3]) / theta[4]) ** 2)
    lorentzian = theta[5] / (1 + ((energies - theta[6]) / theta[7]) ** 2)
    expected = continuum + gaussian + lorentzian
    return (expected - counts * jnp.log(expected)).sum()


def total_variation(image, noisy, weight):
    dx, dy = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
    return 0.5 * ((image - noisy) ** 2).sum() + weight * jnp.sqrt(dx * dx + dy * dy + 1e-3).sum()


def pair_energies(positions, charges, softening):
    squares = sum((axis[:, None] - axis) ** 2 for axis in positions.T)
    distances = jnp.sqrt(squares + softening**2)
    energies = charges[:, None] * charges[None, :] / distances
    return 0.5 * (energies.sum() - (charges**2).sum() / softening)


def lorenz96(x, forcing, target, steps):
    def slope(x):
        ring = jnp.concatenate((x[-2:], x, x[:1]))
        return (ring[3:] - ring[:-3]) * ring[1:-2] - x + forcing

    @recomputed
    def step(x, _):
        return _runge_kutta(slope, x, lorenz96_kernel.STEP), None

    return ((lax.scan(step, x, length=steps)[0] - target) ** 2).sum()


def burgers(initial, target, courant, diffusion, steps):
    @recomputed
    def step(u, _):
        left, here, right = u[:-2], u[1:-1], u[2:]
        change = diffusion * (right - 2 * here + left) - 0.25 * courant * (right**2 - left**2)
        return u + jnp.pad(change, 1), None

    return ((lax.scan(step, initial, length=steps)[0] - target) ** 2).sum()
