"""PyTorch: vectorised, eager and float64. Each function is the fastest of the forms tried."""

import numpy as np
import torch
from scipy.special import multigammaln

from bench.kernels.ht import FINGERS
from bench.kernels.ode import DURATION

torch.set_default_dtype(torch.float64)
torch.set_num_threads(1)


def warm_up():
    torch.func.jacfwd(torch.func.grad(torch.sin))(torch.tensor(1.0))


def prepare(case, arguments):
    function, tensors = globals()[case.kernel], [_convert(x) for x in arguments]
    if not case.active:
        return lambda: function(*tensors)
    active = [x.requires_grad_() for x in tensors[: case.active]]

    def call():
        value = function(*tensors)
        return value.detach(), torch.autograd.grad(value, active)

    return call


def _convert(x):
    if isinstance(x, tuple):
        return x._make(map(_convert, x))
    return torch.tensor(x) if isinstance(x, np.ndarray) else x


def gmm(alpha, mu, q, lower, points, gamma, m):
    (n, d), k = points.shape, len(alpha)
    columns, rows = torch.triu_indices(d, d, 1)
    factors = torch.diag_embed(q.exp())
    factors[:, rows, columns] = lower
    # One product for all components, which is faster than centring first.
    centres = (factors @ mu[:, :, None]).ravel()
    whitened = torch.addmm(-centres, points, factors.reshape(k * d, d).T).reshape(n, k, d)
    terms = alpha + q.sum(1) - 0.5 * torch.linalg.vector_norm(whitened, dim=2) ** 2
    prior = m * q.sum() - 0.5 * gamma**2 * factors.square().sum()
    freedom = d + m + 1
    constant = k * (freedom * d * np.log(gamma / np.sqrt(2)) - multigammaln(0.5 * freedom, d))
    constant -= 0.5 * n * d * np.log(2 * np.pi)
    return terms.logsumexp(1).sum() - n * alpha.logsumexp(0) + prior + constant


def lse(x):
    return x.logsumexp(0)


def llsq(x, n):
    t = torch.linspace(-1.0, 1.0, n)
    value = torch.zeros(n)
    for coefficient in reversed(x.unbind()):
        value = torch.addcmul(coefficient, value, t)
    return 0.5 * (t.sign() - value).square().sum()


def ode(x, steps):
    h = DURATION / steps

    def slope(y):
        return x * torch.nn.functional.pad(y, (1, -1), value=1.0)

    y = torch.zeros(len(x))
    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y.add(k1, alpha=0.5 * h))
        k3 = slope(y.add(k2, alpha=0.5 * h))
        k4 = slope(y.add(k3, alpha=h))
        y = y.add(k1 + k4, alpha=h / 6).add(k2 + k3, alpha=h / 3)
    return y[-1]


def lstm(main, extra, state, sequence):
    gates = main.reshape(len(main), 4, -1)
    signals = sequence[:-1] * extra[0]
    # Layer by layer, so that the two gates that see only the input are computed for all times.
    for row in range(0, len(main), 2):
        hidden, cell = state[row], state[row + 1]
        weight, bias = gates[row].unbind(), gates[row + 1].unbind()
        forgets, emits = (torch.addcmul(bias[i], signals, weight[i]).sigmoid() for i in (0, 2))
        outputs = []
        for forget, emit in zip(forgets.unbind(), emits.unbind(), strict=True):
            admit = torch.addcmul(bias[1], hidden, weight[1]).sigmoid()
            change = torch.addcmul(bias[3], hidden, weight[3]).tanh()
            cell = torch.addcmul(cell * forget, admit, change)
            hidden = emit * cell.tanh()
            outputs.append(hidden)
        signals = torch.stack(outputs)
    scores = signals * extra[1] + extra[2]
    return -(sequence[1:] * (scores - (2.0 + scores.exp().sum(1, keepdim=True)).log())).mean()


def stencil(initial, target, diffusion, reaction, steps):
    interior = torch.zeros_like(target)
    interior[1:-1, 1:-1] = 1.0
    u = initial
    for _ in range(steps):
        neighbours = u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1)
        local = u * torch.addcmul(torch.tensor(reaction - 4 * diffusion), u, u, value=-reaction)
        u = torch.addcmul(u, interior, local.add(neighbours, alpha=diffusion))
    return (u - target).square().sum()


def lennard_jones(positions, cutoff):
    # Finding the pairs needs no derivative, so only those within the cutoff are recorded.
    i, j = (torch.cdist(positions.detach(), positions.detach()) < cutoff).triu_(1).nonzero().T
    separations = positions.index_select(0, i) - positions.index_select(0, j)
    inverse_sixth = separations.square().sum(1).reciprocal() ** 3
    return (4 * inverse_sixth * (inverse_sixth - 1) - 4 * cutoff**-6 * (cutoff**-6 - 1)).sum()


def kalman(transition, loadings, state_noise, observation_noise, observations):
    """Whole observations at a time, which takes the fewest operations."""
    mean, covariance = torch.zeros(len(transition)), torch.eye(len(transition))
    state_noise, observation_noise = state_noise.diag(), observation_noise.diag()
    transition_t, loadings_t = transition.T, loadings.T
    innovations, variances = [], []
    for observed in observations:
        mean = transition @ mean
        covariance = torch.addmm(state_noise, transition @ covariance, transition_t)
        cross = covariance @ loadings_t
        variances.append(torch.addmm(observation_noise, loadings, cross))
        innovations.append(torch.addmv(observed, loadings, mean, alpha=-1))
        gain = cross @ variances[-1].inverse()
        mean = torch.addmv(mean, gain, innovations[-1])
        covariance = torch.addmm(covariance, gain, cross.T, alpha=-1)
    innovations, variances = torch.stack(innovations), torch.stack(variances)
    squares = innovations * torch.linalg.solve(variances, innovations[:, :, None])[:, :, 0]
    return -0.5 * (variances.logdet().sum() + squares.sum() + squares.numel() * np.log(2 * np.pi))


def kmeans(centroids, points):
    centroids = centroids.detach().requires_grad_()
    with torch.no_grad():
        scores = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2)
    cost = (points - centroids.index_select(0, scores.min(1).indices)).square().sum()
    (slope,) = torch.autograd.grad(cost, centroids, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), centroids)
    return cost.detach(), slope.detach() / curvature


def _rotate(vector, x):
    """Components run along the first axis, so that each operation is on whole rows."""
    angle = vector.square().sum(0).sqrt()
    axis, cos = vector / angle, angle.cos()
    across = torch.linalg.cross(axis, x, dim=0)
    return x * cos + across * angle.sin() + axis * ((axis * x).sum(0) * (1 - cos))


def ba(cameras, points, weights, pairs, features):
    """Each observation gets its own copy of its variables, so two sweeps give every block."""
    gathered = torch.cat([cameras[pairs[:, 0]].T, points[pairs[:, 1]].T, weights[None]])
    variables = [x.requires_grad_() for x in gathered.split([3, 3, 1, 2, 1, 1, 3, 1])]
    vector, centre, focal, principal, k1, k2, point, weight = variables
    flat, depth = _rotate(vector, point - centre).split([2, 1])
    flat = flat / depth
    radius_squared = flat.square().sum(0)
    scale = focal * (1 + radius_squared * (k1 + k2 * radius_squared))
    errors, weight_errors = weight * (flat * scale + principal - features.T), 1 - weight * weight
    rows = [torch.cat(torch.autograd.grad(e, variables, retain_graph=True)) for e in errors.sum(1)]
    (slopes,) = torch.autograd.grad(weight_errors.sum(), weight)
    return (
        errors.detach().T,
        weight_errors.detach()[0],
        torch.stack(rows).permute(2, 0, 1),
        slopes[0],
    )


def _bone_transforms(theta, hand):
    bend, spread, middle, tip = theta[6:].reshape(FINGERS, 4).T
    still = torch.zeros(FINGERS)
    x = torch.nn.functional.pad(torch.stack([still, bend, middle, tip], 1).ravel(), (1, 1))
    z = torch.nn.functional.pad(torch.stack([still, spread, still, still], 1).ravel(), (1, 1))
    cx, sx, cz, sz, zero = x.cos(), x.sin(), z.cos(), z.sin(), torch.zeros(len(x))
    entries = [cz, -sz * cx, sz * sx, zero, sz, cz * cx, -cz * sx, zero, zero, sx, cx, zero]
    turns = torch.stack([*entries, zero, zero, zero, zero + 1], 1).reshape(-1, 4, 4)
    absolutes = []
    for parent, relative in zip(hand.parents.tolist(), hand.relatives @ turns, strict=True):
        absolutes.append(relative if parent < 0 else absolutes[parent] @ relative)
    return (torch.stack(absolutes) @ hand.inverse_absolutes)[:, :3]


def ht(theta, us, hand, matches, points):
    rest = torch.nn.functional.pad(hand.vertices, (0, 1), value=1.0)
    weighted = (hand.weights[:, :, None] * rest[:, None, :]).flatten(1)
    mirror = torch.tensor([-1.0 if hand.mirrored else 1.0, 1.0, 1.0])

    def residuals(variables):
        shift, theta = variables[:2], variables[2:]
        transforms = _bone_transforms(theta, hand).transpose(0, 1).flatten(1)
        rotation = _rotate(theta[:3, None].expand(3, 3), torch.eye(3)) * mirror
        positions = (rotation @ transforms) @ weighted.T + theta[3:6, None]
        a, b, c = (positions.index_select(1, corner) for corner in hand.triangles[matches].T)
        u, v = us.T + shift[:, None]
        errors = (points.T - (u * a + v * b + (1 - u - v) * c)).T.ravel()
        return errors, errors

    return torch.func.jacfwd(residuals, has_aux=True)(torch.cat([torch.zeros(2), theta]))[::-1]
