"""Find the speed of sound inside a ring of transducers, from nonlinear waves that cross it.

The simulation is ordinary Numba code but for its time loop, which is over `checkpointed_range`.

    python examples/waveform_inversion.py --picture waveform.png
    python examples/waveform_inversion.py --measure --size 256 --steps 20000 --snapshots 100
"""

import argparse
import time

import numpy as np
from numba import njit

import revertase as rv

BACKGROUND = 0.5  # cells per step
NONLINEARITY = 0.1  # how much faster a crest travels
RECEIVERS = 48


@njit
def misfit(speed, damping, source, wavelet, receivers, observed, traces, snapshots):
    """Fill `traces` with what the receivers hear, and compare that with `observed`."""
    stiffness = speed * speed
    before, now = np.zeros_like(speed), np.zeros_like(speed)
    rows, columns = speed.shape
    total = 0.0
    for t in rv.checkpointed_range(len(wavelet), snapshots):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                u = now[i, j]
                curvature = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1] - 4 * u
                force = stiffness[i, j] * (1 + NONLINEARITY * u) * curvature
                before[i, j] = u + damping[i, j] * (u - before[i, j]) + force
        before, now = now, before
        now[source[0], source[1]] += wavelet[t]
        for r in range(len(receivers)):
            heard = now[receivers[r, 0], receivers[r, 1]]
            traces[t, r] = heard
            total += (heard - observed[t, r]) ** 2
    return total


class Survey:
    """A phantom, a ring of transducers around it, and what they record of each shot."""

    def __init__(self, size, steps, shots, snapshots):
        y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]

        def blob(across, down, radius):
            return 1 / (1 + np.exp((np.hypot(x - across, y - down) - radius) * 60))

        shapes = blob(-0.2, -0.15, 0.22) - blob(0.25, 0.2, 0.16) + blob(-0.1, 0.35, 0.08)
        self.truth = BACKGROUND * (1 + 0.08 * shapes)
        self.is_inside = np.hypot(x, y) < 0.6
        self.damping = 1 - 3.5 * np.clip(np.maximum(abs(x), abs(y)) - 0.75, 0, None) ** 2
        angles = np.linspace(0, 2 * np.pi, RECEIVERS, endpoint=False)
        ring = np.column_stack([np.sin(angles), np.cos(angles)])
        self.receivers = np.rint((size - 1) * (0.5 + 0.35 * ring)).astype(np.int64)
        self.sources = self.receivers[:: RECEIVERS // shots]
        phase = np.pi * (np.arange(steps) % (4 * size) - 30) / 24  # a pulse, once in a while
        self.wavelet = (1 - 2 * phase**2) * np.exp(-(phase**2))
        self.snapshots = snapshots
        self.traces = np.zeros((steps, RECEIVERS))
        self.observed = [np.zeros_like(self.traces) for _ in self.sources]
        for shot, recorded in enumerate(self.observed):
            misfit(self.truth, *self.arguments(shot, recorded))

    def arguments(self, shot, traces):
        known = self.damping, self.sources[shot], self.wavelet, self.receivers
        return *known, self.observed[shot], traces, self.snapshots

    def misfit_and_gradient(self, speed):
        total, gradient = 0.0, np.zeros_like(speed)
        for shot in range(len(self.sources)):
            arguments = rv.Duplicated(speed, gradient), *self.arguments(shot, self.traces)
            total += rv.autodiff(rv.ReverseWithPrimal, misfit, *arguments)[1]
        return total, gradient


def invert(survey, iterations):
    from scipy.optimize import minimize

    speed, history = np.full_like(survey.truth, BACKGROUND), []

    def objective(inside):
        speed[survey.is_inside] = inside
        total, gradient = survey.misfit_and_gradient(speed)
        history.append(total)
        return total, gradient[survey.is_inside]

    start = speed[survey.is_inside]
    bounds = [(0.85 * BACKGROUND, 1.15 * BACKGROUND)] * len(start)
    options = {"maxiter": iterations}
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    speed[survey.is_inside] = found.x
    errors = [np.linalg.norm(each - survey.truth) for each in (BACKGROUND, speed)]
    print(f"misfit {history[0]:.3g} -> {found.fun:.3g} after {len(history)} gradients")
    print(f"error in the speed {errors[0]:.3g} -> {errors[1]:.3g}")
    return speed, history


def draw(survey, speed, history, path):
    import matplotlib.pyplot as plt

    figure, (true, found, curve) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    panels = (true, survey.truth, "True speed"), (found, speed, "Recovered from the traces")
    for axes, field, title in panels:
        image = axes.imshow(100 * (field / BACKGROUND - 1), cmap="RdBu_r", vmin=-10, vmax=10)
        axes.plot(*survey.receivers.T[::-1], ".", color="0.4", markersize=3, label="receivers")
        axes.plot(*survey.sources.T[::-1], "k*", label="sources")
        axes.set(title=title, xticks=[], yticks=[])
    true.legend(loc="lower center", ncols=2, frameon=False, borderpad=0)
    figure.colorbar(image, ax=[true, found], label="% above the background")
    curve.semilogy(np.minimum.accumulate(history) / history[0], color="k")
    curve.set(title="Least misfit, relative to the first", xlabel="gradients")
    figure.savefig(path, dpi=90)


def measure(survey):
    """One shot: the least processor time of two runs, once everything is compiled."""
    import resource

    speed = np.full_like(survey.truth, BACKGROUND)

    def seconds(function, *arguments):
        start = time.process_time()
        function(*arguments)
        return time.process_time() - start

    Survey(16, 4, 1, 1).misfit_and_gradient(np.full((16, 16), BACKGROUND))
    primal = gradient = np.inf
    for _ in range(2):
        primal = min(primal, seconds(misfit, speed, *survey.arguments(0, survey.traces)))
        gradient = min(gradient, seconds(survey.misfit_and_gradient, speed))
    print(f"primal {primal:.2f} s, gradient {gradient:.2f} s: {gradient / primal:.1f}x")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=96, help="cells along each side")
    parser.add_argument("--steps", type=int, default=260)
    parser.add_argument("--snapshots", type=int, default=25)
    parser.add_argument("--iterations", type=int, default=25)
    parser.add_argument("--picture", help="where to save one; needs matplotlib")
    parser.add_argument("--measure", action="store_true", help="time one gradient instead")
    options = parser.parse_args(arguments)
    survey = Survey(options.size, options.steps, 1 if options.measure else 8, options.snapshots)
    if options.measure:
        return measure(survey)
    speed, history = invert(survey, options.iterations)
    if options.picture:
        draw(survey, speed, history, options.picture)
    return history


if __name__ == "__main__":
    main()
