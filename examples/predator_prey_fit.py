"""Fit the Lotka-Volterra equations to hare and lynx pelts, through a Runge-Kutta solver.

`jacobian` differentiates the solver. SciPy's `least_squares` uses that to find the fit, and the
same matrix gives the error bands. The data are the Hudson's Bay Company's, from 1900 to 1920.
"""

import matplotlib.pyplot as plt
import numpy as np
from numba import njit
from scipy.optimize import least_squares

import revertase as rv

PELTS = np.array(  # thousands of hares and of lynxes, year by year
    [
        [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
         40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7],
        [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
         8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6],
    ]
).T  # fmt: skip
GUESS = {"birth": 0.5, "loss": 0.03, "death": 0.9, "gain": 0.03, "hares": 30.0, "lynxes": 4.0}
YEARS, STEPS = 20, 12  # the solver takes a step a month


@njit
def rates(hares, lynxes, p):
    return hares * (p[0] - p[1] * lynxes), lynxes * (p[3] * hares - p[2])


@njit
def log_populations(p):
    out, h = np.empty((YEARS * STEPS + 1, 2)), 1 / STEPS
    x, y = p[4], p[5]
    for i in range(len(out)):
        out[i, 0], out[i, 1] = np.log(x), np.log(y)
        x1, y1 = rates(x, y, p)
        x2, y2 = rates(x + h / 2 * x1, y + h / 2 * y1, p)
        x3, y3 = rates(x + h / 2 * x2, y + h / 2 * y2, p)
        x4, y4 = rates(x + h * x3, y + h * y3, p)
        x += h / 6 * (x1 + 2 * x2 + 2 * x3 + x4)
        y += h / 6 * (y1 + 2 * y2 + 2 * y3 + y4)
    return out


sensitivities = rv.jacobian(log_populations)  # by month, species and parameter


def draw(p, covariance):
    figure, axes = plt.subplots(figsize=(9, 2.9), layout="constrained")
    curves, slopes = log_populations(p), sensitivities(p)
    bands = 2 * np.sqrt(np.sum(slopes @ covariance * slopes, axis=-1))
    years = 1900 + np.arange(len(curves)) / STEPS
    for name, curve, band, pelts in zip(("hare", "lynx"), curves.T, bands.T, PELTS.T, strict=True):
        (line,) = axes.plot(years, np.exp(curve), label=name)
        axes.fill_between(years, np.exp(curve - band), np.exp(curve + band), alpha=0.2)
        axes.plot(years[::STEPS], pelts, "o", color=line.get_color(), markersize=4)
    axes.set(title="The data, and the fit with two standard errors", ylabel="thousands of pelts")
    axes.set_xticks(years[:: 4 * STEPS])
    axes.legend(frameon=False)
    figure.savefig("predator_prey_fit.png")


def main():
    fit = least_squares(
        lambda p: (log_populations(p)[::STEPS] - np.log(PELTS)).ravel(),
        list(GUESS.values()),
        jac=lambda p: sensitivities(p)[::STEPS].reshape(-1, len(p)),
        x_scale="jac",
    )
    covariance = np.linalg.inv(fit.jac.T @ fit.jac) * 2 * fit.cost / (PELTS.size - len(GUESS))
    for name, value, variance in zip(GUESS, fit.x, np.diag(covariance), strict=True):
        print(f"{name:>6} {value:7.4f} +- {np.sqrt(variance):.4f}")
    draw(fit.x, covariance)
    return fit


if __name__ == "__main__":
    main()
