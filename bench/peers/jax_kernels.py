"""JAX: vectorised, jitted and float64. Each function is the fastest of the forms tried."""

import os
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp, multigammaln

from bench.kernels import descent
from bench.kernels.ht import FINGERS
from bench.kernels.ode import DURATION
from bench.kernels.particle import STEP
from bench.peers import jax_models
from bench.peers.jax_models import recomputed

# The second has XLA compile a small loop whole, which makes scalar loops several times faster.
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_multi_thread_eigen=false "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1048576"
)
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)

# Reverse mode needs a loop of fixed length. No path that the descent tries is longer than this.
PARTICLE_STEPS = 400


def warm_up():
    jax.jit(jax.grad(jnp.sin))(1.0).block_until_ready()


def prepare(case, arguments):
    function = getattr(jax_models, case.kernel, None) or globals()[case.kernel]
    if case.active:
        function = jax.value_and_grad(function, tuple(range(case.active)))
    static = [i for i, x in enumerate(arguments) if isinstance(x, int | str)]
    compiled = jax.jit(function, static_argnums=static).lower(*arguments).compile()
    arrays = jax.device_put([x for i, x in enumerate(arguments) if i not in static])
    jax.block_until_ready(arrays)
    return lambda: jax.block_until_ready(compiled(*arrays))


def gmm(alpha, mu, q, lower, points, gamma, m):
    (n, d), k = points.shape, len(alpha)
    columns, rows = np.triu_indices(d, 1)
    factors = (jnp.exp(q)[:, :, None] * jnp.eye(d)).at[:, rows, columns].set(lower)
    # One product for all components, which is faster than centring first.
    whitened = (points @ factors.reshape(k * d, d).T).reshape(n, k, d)
    whitened -= jnp.einsum("kij,kj->ki", factors, mu)
    terms = alpha + q.sum(1) - 0.5 * (whitened**2).sum(2)
    prior = m * q.sum() - 0.5 * gamma**2 * (factors**2).sum()
    freedom = d + m + 1
    prior += k * (freedom * d * jnp.log(gamma / np.sqrt(2)) - multigammaln(0.5 * freedom, d))
    return logsumexp(terms, 1).sum() - n * (logsumexp(alpha) + 0.5 * d * np.log(2 * np.pi)) + prior


def lse(x):
    return logsumexp(x)


def llsq(x, n):
    t = jnp.linspace(-1.0, 1.0, n)
    return 0.5 * ((jnp.sign(t) - jnp.polyval(x[::-1], t)) ** 2).sum()


def ode(x, steps):
    h = DURATION / steps

    def slope(y):
        return x * jnp.concatenate([jnp.ones(1), y[:-1]])

    @recomputed
    def step(y, _):
        k1 = slope(y)
        k2 = slope(y + 0.5 * h * k1)
        k3 = slope(y + 0.5 * h * k2)
        k4 = slope(y + h * k3)
        return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), None

    return lax.scan(step, jnp.zeros_like(x), length=steps)[0][-1]


def _lstm_layer(weight, bias, hidden, cell, signals):
    """The two gates that see only the input are computed for all times at once."""

    def step(state, gates):
        (hidden, cell), (forget, emit) = state, gates
        admit = jax.nn.sigmoid(hidden * weight[1] + bias[1])
        cell = cell * forget + admit * jnp.tanh(hidden * weight[3] + bias[3])
        hidden = emit * jnp.tanh(cell)
        return (hidden, cell), hidden

    gates = [jax.nn.sigmoid(signals * weight[i] + bias[i]) for i in (0, 2)]
    return lax.scan(step, (hidden, cell), gates)[1]


def lstm(main, extra, state, sequence):
    gates, signals = main.reshape(len(main), 4, -1), sequence[:-1] * extra[0]
    for row in range(0, len(main), 2):
        signals = _lstm_layer(gates[row], gates[row + 1], state[row], state[row + 1], signals)
    scores = signals * extra[1] + extra[2]
    log_normaliser = jnp.log(2.0 + jnp.exp(scores).sum(1, keepdims=True))
    return -(sequence[1:] * (scores - log_normaliser)).mean()


def stencil(initial, target, diffusion, reaction, steps):
    n, interior = initial.shape[1], jnp.pad(jnp.ones_like(initial)[2:, 2:], 1).ravel()

    @recomputed
    def step(u, _):
        wide = jnp.pad(u, n)
        neighbours = wide[: -2 * n] + wide[2 * n :] + wide[n - 1 : -n - 1] + wide[n + 1 : 1 - n]
        return u + interior * (diffusion * (neighbours - 4 * u) + reaction * u * (1 - u * u)), None

    return ((lax.scan(step, initial.ravel(), length=steps)[0] - target.ravel()) ** 2).sum()


def lennard_jones(positions, cutoff):
    def pair_energy(distance_squared):
        inverse_sixth = (1 / distance_squared) ** 3
        return 4 * inverse_sixth * (inverse_sixth - 1)

    lengths = (positions**2).sum(1)
    squared = lengths[:, None] + lengths - 2 * positions @ positions.T
    near = (squared < cutoff**2) & ~jnp.eye(len(positions), dtype=bool)
    return 0.5 * (pair_energy(jnp.where(near, squared, cutoff**2)) - pair_energy(cutoff**2)).sum()


def kalman(transition, loadings, state_noise, observation_noise, observations):
    def absorb(belief, row):
        (mean, covariance), (loading, noise, observed) = belief, row
        cross = covariance @ loading
        innovation, variance = observed - loading @ mean, noise + loading @ cross
        gain = cross / variance
        belief = mean + gain * innovation, covariance - jnp.outer(gain, cross)
        return belief, (innovation, variance)

    def product(a, b):  # several times faster than `@`, at this size and in a loop
        return (a[:, :, None] * b).sum(1)

    def step(belief, observed):
        mean, covariance = belief
        covariance = product(product(transition, covariance), transition.T) + jnp.diag(state_noise)
        rows = loadings, observation_noise, observed
        return lax.scan(absorb, (transition @ mean, covariance), rows)

    n = len(transition)
    innovations, variances = lax.scan(step, (jnp.zeros(n), jnp.eye(n)), observations)[1]
    return -0.5 * (jnp.log(2 * jnp.pi * variances) + innovations**2 / variances).sum()


def kmeans(centroids, points):
    def cost(centroids):
        nearest = ((centroids**2).sum(1) - 2 * points @ centroids.T).argmin(1)
        return ((points - centroids[nearest]) ** 2).sum()

    ones = jnp.ones_like(centroids)
    (value, slope), (_, curvature) = jax.jvp(jax.value_and_grad(cost), (centroids,), (ones,))
    return value, slope / curvature


def _rotate(vector, x):
    """Vectors are lists of components, so that each operation is on whole rows under `vmap`."""
    angle = jnp.sqrt(sum(r * r for r in vector))
    axis, cos, sin = [r / angle for r in vector], jnp.cos(angle), jnp.sin(angle)
    along = sum(axis[i] * x[i] for i in range(3)) * (1 - cos)
    across = [axis[i - 2] * x[i - 1] - axis[i - 1] * x[i - 2] for i in range(3)]
    return [x[i] * cos + across[i] * sin + axis[i] * along for i in range(3)]


def ba(cameras, points, weights, pairs, features):
    def error(row, variables, feature):
        camera, point, weight = variables[:11], variables[11:14], variables[14]
        x, y, z = _rotate(camera[:3], [point[i] - camera[3 + i] for i in range(3)])
        flat = x / z, y / z
        radius_squared = flat[0] ** 2 + flat[1] ** 2
        scale = camera[6] * (1 + radius_squared * (camera[9] + camera[10] * radius_squared))
        return weight * (flat[row] * scale + camera[7 + row] - feature[row])

    variables = [*cameras.T[:, pairs[:, 0]], *points.T[:, pairs[:, 1]], weights]
    sweeps = [jax.vmap(jax.value_and_grad(partial(error, row))) for row in range(2)]
    errors, rows = zip(*(sweep(variables, features) for sweep in sweeps), strict=True)
    weight_errors, slopes = jax.vmap(jax.value_and_grad(lambda w: 1 - w * w))(weights)
    return jnp.array(errors).T, weight_errors, jnp.array(rows).transpose(2, 0, 1), slopes


def _bone_transforms(theta, hand):
    bones, fingers = len(hand.parents), theta[6:].reshape(FINGERS, 4)
    first = 2 + 4 * np.arange(FINGERS)
    x = jnp.zeros(bones).at[first[:, None] + np.arange(3)].set(fingers[:, [0, 2, 3]])
    z = jnp.zeros(bones).at[first].set(fingers[:, 1])
    cx, sx, cz, sz, zero = jnp.cos(x), jnp.sin(x), jnp.cos(z), jnp.sin(z), jnp.zeros(bones)
    turns = jnp.array(
        [
            [cz, -sz * cx, sz * sx, zero],
            [sz, cz * cx, -cz * sx, zero],
            [zero, sx, cx, zero],
            [zero, zero, zero, zero + 1],
        ]
    )
    relatives = hand.relatives @ turns.transpose(2, 0, 1)

    def chain(bone, absolutes):
        return absolutes.at[bone].set(absolutes[hand.parents[bone]] @ absolutes[bone])

    return (lax.fori_loop(1, bones, chain, relatives) @ hand.inverse_absolutes)[:, :3]


def ht(theta, us, hand, matches, points):
    rest = jnp.pad(hand.vertices, ((0, 0), (0, 1)), constant_values=1.0)
    weighted = (hand.weights[:, :, None] * rest[:, None, :]).reshape(len(rest), -1)
    mirror = jnp.array([jnp.where(hand.mirrored, -1.0, 1.0), 1.0, 1.0])

    def residuals(variables):
        shift, theta = variables[:2], variables[2:]
        transforms = _bone_transforms(theta, hand).transpose(0, 2, 1).reshape(-1, 3) * mirror
        positions = weighted @ (transforms @ jnp.array(_rotate(theta[:3], jnp.eye(3))).T)
        a, b, c = positions[hand.triangles[matches].T] + theta[3:6]
        u, v = (us + shift).T[:, :, None]
        errors = (points - (u * a + v * b + (1 - u - v) * c)).ravel()
        return errors, errors

    return jax.jacfwd(residuals, has_aux=True)(jnp.concatenate([jnp.zeros(2), theta]))[::-1]


GRADIENTS = {"f": jax.jacfwd, "r": jax.grad}


def _argmin(objective, mode, start):
    gradient = GRADIENTS[mode](objective)

    def unfinished(state):
        _, _, slope, rate, _ = state
        return jnp.minimum(1.0, rate) * jnp.sqrt((slope**2).sum()) > descent.TOLERANCE

    def step(state):
        point, value, slope, rate, streak = state
        trial = point - rate * slope
        trial_value = objective(trial)

        def accept():
            full = streak + 1 == descent.STREAK
            growth = jnp.where(full, 2.0, 1.0)
            return (
                trial,
                trial_value,
                gradient(trial),
                growth * rate,
                jnp.where(full, 0, streak + 1),
            )

        return lax.cond(trial_value < value, accept, lambda: (point, value, slope, 0.5 * rate, 0))

    first = start, objective(start), gradient(start), descent.FIRST_RATE, 0
    return lax.while_loop(unfinished, step, first)[0]


def particle(w, modes):
    outer, inner = modes

    def potential(x, y, w):
        return sum(lax.rsqrt((x - 10) ** 2 + (y - charge) ** 2) for charge in (10 - w, 0.0))

    def airborne(state):
        return state[1] + STEP * state[3] > 0

    def miss(w):
        def step(state):
            x, y, vx, vy = state
            px, py = GRADIENTS[inner](potential, (0, 1))(x, y, w)
            return x + STEP * vx, y + STEP * vy, vx - STEP * px, vy - STEP * py

        def step_if_airborne(_, state):
            return jax.tree.map(lambda a, b: jnp.where(airborne(state), a, b), step(state), state)

        start = 0.0, 8.0, 0.75, 0.0
        if outer == "f":
            x, y, vx, vy = lax.while_loop(airborne, step, start)
        else:
            x, y, vx, vy = lax.fori_loop(0, PARTICLE_STEPS, step_if_airborne, start)
        return (x - y / vy * vx) ** 2

    return (_argmin(miss, outer, w),)


def saddle(start, modes):
    outer, inner = modes

    def payoff(x, y):
        return (x**2).sum() - (y**2).sum()

    def respond(x, mode):
        return _argmin(lambda y: -payoff(x, y), mode, start)

    x = _argmin(lambda x: payoff(x, respond(x, inner)), outer, start)
    return (jnp.concatenate([x, respond(x, outer)]),)
