"""Find the most stable shape of a cluster of Lennard-Jones atoms, and how it vibrates.

Only the energy is written down. Its gradient gives the forces with which basin hopping relaxes each
trial shape, and its Hessian gives the frequencies of the best one.
"""

import matplotlib.pyplot as plt
import numpy as np
from numba import njit
from scipy.optimize import basinhopping
from scipy.spatial import KDTree
from tqdm import tqdm

import revertase as rv

LOWEST_KNOWN = {13: -44.326801, 19: -72.659782}  # Wales and Doye, 1997


@njit
def energy(x):
    """`x` holds three coordinates for each atom."""
    total = 0.0
    for i in range(0, len(x), 3):
        for j in range(0, i, 3):
            r2 = (x[i] - x[j]) ** 2 + (x[i + 1] - x[j + 1]) ** 2 + (x[i + 2] - x[j + 2]) ** 2
            total += 4 * (r2**-6 - r2**-3)
    return total


def search(atoms, hops):
    """The best coordinates, and the energy of each minimum on the way."""
    rng, energies = np.random.default_rng(0), []
    with tqdm(total=hops + 1, desc="relaxing", unit="shape") as progress:

        def record(x, value, is_accepted):
            energies.append(value)
            progress.update()

        best = basinhopping(
            rv.value_and_grad(energy),
            rng.uniform(0.0, atoms ** (1 / 3), 3 * atoms),
            niter=hops,
            stepsize=0.4,
            minimizer_kwargs={"method": "L-BFGS-B", "jac": True, "tol": 1e-12},
            callback=record,
            rng=rng,
        )
    return best.x, energies


def draw(points, energies, frequencies):
    figure, axes = plt.subplot_mosaic(
        "abc", figsize=(9, 2.9), layout="constrained", per_subplot_kw={"b": {"projection": "3d"}}
    )
    trials, shape, spectrum = axes.values()
    trials.plot(energies, "C1.", markersize=3)
    trials.axhline(LOWEST_KNOWN[len(points)], color="k", linewidth=1, zorder=0)
    trials.set(title="Energies, and the lowest known", xlabel="trial")
    trials.set_ylim(min(energies) - 1, min(energies) + 10)
    for bond in KDTree(points).query_pairs(1.3):
        shape.plot(*points[list(bond)].T, color="0.5", linewidth=1)
    shape.scatter(*points.T, s=130, color="C1", edgecolor="k")
    shape.set_title(f"The best shape of {len(points)} atoms")
    shape.set_box_aspect(np.ptp(points, axis=0), zoom=1.4)
    shape.set_axis_off()
    spectrum.plot(frequencies, "C1.")
    spectrum.set(title="Its angular frequencies", xlabel="mode")
    figure.savefig("cluster_relaxation.png")


def main(atoms=19, hops=300):
    x, energies = search(atoms, hops)
    print(f"energy {energy(x):.6f}   lowest known {LOWEST_KNOWN[atoms]:.6f}")
    stiffness = np.linalg.eigvalsh(rv.hessian(energy)(x))
    # The first six modes move or turn the whole cluster, and have no stiffness.
    draw(x.reshape(-1, 3), energies, np.sqrt(stiffness[6:]))
    return energy(x), stiffness


if __name__ == "__main__":
    main()
