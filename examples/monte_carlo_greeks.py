"""Price a call option by Monte Carlo, and get 55 Greeks from one reverse sweep.

Each of 52 weeks has its own volatility. The random draws are held fixed, so the derivative of the
mean payoff is an unbiased estimate of the price's. Black and Scholes give the exact values.
"""

import math

import matplotlib.pyplot as plt
import numpy as np
from numba import njit
from scipy.stats import norm
from tqdm import tqdm

import revertase as rv

STRIKE, RATE, YEARS = 100.0, 0.03, 1.0
VOLATILITY = 0.2 + 0.1 * np.exp(-(((np.arange(52) - 30) / 6) ** 2))


@njit
def price(spot, rate, years, volatility, paths, rng):
    dt = years / len(volatility)
    total = 0.0
    for _ in range(paths):
        growth = 0.0
        for sigma in volatility:
            growth += (rate - sigma**2 / 2) * dt + sigma * math.sqrt(dt) * rng.standard_normal()
        total += max(spot * math.exp(growth) - STRIKE, 0.0)
    return math.exp(-rate * years) * total / paths


greeks = rv.grad(price, argnums=(0, 1, 2, 3))


def black_scholes_greeks(spot, rate, years, volatility):
    """The exact slopes in the same four arguments."""
    sigma = math.sqrt(np.mean(volatility**2))
    spread = sigma * math.sqrt(years)
    d1 = (np.log(spot / STRIKE) + rate * years) / spread + spread / 2
    vega = spot * norm.pdf(d1) * math.sqrt(years)
    rho = years * STRIKE * math.exp(-rate * years) * norm.cdf(d1 - spread)
    by_week = vega * volatility / (sigma * len(volatility))
    return norm.cdf(d1), rho, (vega * sigma / 2 + rho * rate) / years, by_week


def draw(spots, found):
    figure, (delta, rho, vega) = plt.subplots(1, 3, figsize=(9, 2.9), layout="constrained")
    fine = np.linspace(spots[0], spots[-1], 81)
    exact = [black_scholes_greeks(spot, RATE, YEARS, VOLATILITY) for spot in fine]
    series = (fine, exact, "k-", "Black-Scholes"), (spots, found, "C1o", "Monte Carlo")
    for points, table, style, label in series:
        delta.plot(points, [row[0] for row in table], style, markersize=4, label=label)
        rho.plot(points, [row[1] for row in table], style, markersize=4)
        vega.plot(np.arange(1, 53), table[len(table) // 2][3], style, markersize=3)
    delta.set(title="Delta", xlabel="spot")
    rho.set(title="Rho", xlabel="spot")
    vega.set(title=f"Vega, at a spot of {np.median(spots):.0f}", xlabel="week")
    delta.legend(frameon=False)
    figure.savefig("monte_carlo_greeks.png")


def main(paths=300_000):
    rng, spots = np.random.default_rng(0), np.linspace(60.0, 140.0, 9)
    found = [greeks(spot, RATE, YEARS, VOLATILITY, paths, rng) for spot in tqdm(spots)]
    exact = [black_scholes_greeks(spot, RATE, YEARS, VOLATILITY) for spot in spots]
    for name, ours, theirs in zip(
        ("delta", "rho", "-theta", "vega"), found[4], exact[4], strict=True
    ):
        print(f"{name:>6} {np.sum(ours):7.3f}   Black-Scholes {np.sum(theirs):7.3f}")
    draw(spots, found)
    return found, exact


if __name__ == "__main__":
    main()
