"""Where to put a good conductor, so that a plate that is heated all over stays coolest.

The plate is a grid of bilinear finite elements, cooled at the middle of one edge. Each element has
a density, which is blurred and then sets its conductivity. The gradient of the mean temperature in
all of them takes one more pair of triangular solves with the factors that gave the temperature.
"""

import sys
import time

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse
from numba import njit
from tqdm import trange

import revertase as rv
from revertase.sparse import spsolve

SHARE = 0.3  # of the plate, that the conductor may cover
POOR = 1e-3  # the conductivity of the rest
ELEMENT = np.array([[4, -1, -2, -1], [-1, 4, -1, -2], [-2, -1, 4, -1], [-1, -2, -1, 4]]).ravel() / 6


@njit
def temperatures(density, blur, assembly, pattern, heat):
    conductivity = POOR + (1 - POOR) * (blur @ density) ** 3
    entries = assembly @ conductivity
    stiffness = scipy.sparse.csc_array((entries, pattern.indices, pattern.indptr), pattern.shape)
    return spsolve(stiffness, heat, "MMD_AT_PLUS_A")


@njit
def mean_temperature(density, blur, assembly, pattern, heat):
    return temperatures(density, blur, assembly, pattern, heat).mean()


def plate(n):
    """The constants of `temperatures` for n by n elements, and which nodes are unknowns."""
    is_free = np.ones((n + 1, n + 1), bool)
    is_free[0, n // 2 - n // 20 : n // 2 + n // 20 + 1] = False
    count = is_free.sum()
    nodes = np.where(is_free, is_free.cumsum().reshape(is_free.shape) - 1, -1)
    corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], axis=-1)
    corners = corners.reshape(-1, 4)
    rows, columns = corners.repeat(4, axis=1), np.tile(corners, 4)
    element, term = np.nonzero((rows >= 0) & (columns >= 0))
    keys, entry = np.unique((columns * count + rows)[element, term], return_inverse=True)
    pattern = scipy.sparse.csc_array((np.ones(len(keys)), (keys % count, keys // count)))
    assembly = scipy.sparse.csr_array((ELEMENT[term], (entry, element)))
    line = scipy.sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(n, n))
    line = line / line.sum(axis=1)[:, None]
    blur = scipy.sparse.csr_array(scipy.sparse.kron(line, line))
    return (blur, assembly, pattern, np.full(count, 1 / count)), is_free


def improved(density, gradient):
    """A step of the optimality criteria, with the price of material found by bisection."""
    low, high = np.maximum(density - 0.2, 1e-3), np.minimum(density + 0.2, 1.0)
    wanted, (cheap, dear) = density * np.sqrt(np.maximum(-gradient, 1e-30)), (1e-20, 1e20)
    while dear > 1.001 * cheap:
        price = np.sqrt(cheap * dear)
        new = np.clip(wanted / price, low, high)
        cheap, dear = (price, dear) if new.mean() > SHARE else (cheap, price)
    return new


def draw(density, field, history):
    figure, (shape, heat, curve) = plt.subplots(1, 3, figsize=(9, 2.9), layout="constrained")
    shape.imshow(density, cmap="gray_r", vmin=0, vmax=1, origin="lower")
    shape.set(title="The conductor", xticks=[], yticks=[])
    figure.colorbar(heat.imshow(field, cmap="inferno", origin="lower"))
    heat.set(title="The temperature", xticks=[], yticks=[])
    curve.semilogy(history, "C1")
    curve.set(title="The mean temperature", xlabel="gradients")
    figure.savefig("heat_sink_design.png")


def main(n=320, steps=50):
    (constants, is_free), density, history = plate(n), np.full(n * n, SHARE), []
    for _ in trange(steps, desc="designing"):
        value, gradient = rv.value_and_grad(mean_temperature)(density, *constants)
        history.append(value)
        density = improved(density, gradient)
    print(f"{is_free.sum():,} unknowns: mean temperature {history[0]:.3g} -> {history[-1]:.3g}")
    field = np.zeros(is_free.shape)
    field[is_free] = temperatures(density, *constants)
    draw((constants[0] @ density).reshape(n, n), field, history)
    return density, history


def measure(n=320, rounds=8):
    """The least processor time of the primal and of the value with its gradient, taking turns."""
    arguments = np.full(n * n, SHARE), *plate(n)[0]
    least = dict.fromkeys((mean_temperature, rv.value_and_grad(mean_temperature)), np.inf)
    for function in [*least] * rounds:
        start = time.process_time()
        function(*arguments)
        least[function] = min(least[function], time.process_time() - start)
    primal, gradient = least.values()
    print(f"primal {primal:.2f} s, gradient {gradient:.2f} s: {gradient / primal:.2f}x")


if __name__ == "__main__":
    measure() if "--measure" in sys.argv else main()
