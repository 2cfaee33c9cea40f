"""Teach a PyTorch network to hit a target, by backpropagation through a Numba simulator.

The network sees the distance and the wind, and chooses the speed of a throw. The simulator flies
the ball, with air drag, in a `while` loop that ends when it lands. No right answers are given.
"""

import math

import matplotlib.pyplot as plt
import numpy as np
import torch
from numba import njit
from tqdm import trange

from revertase.torch import wrap

GRAVITY, DRAG, DT = 9.81, 0.02, 0.002  # in metres and seconds


@njit
def advance(x, y, vx, vy, wind):
    slowing = DRAG * math.sqrt((vx - wind) ** 2 + vy**2)
    vx, vy = vx - DT * slowing * (vx - wind), vy - DT * (slowing * vy + GRAVITY)
    return x + DT * vx, y + DT * vy, vx, vy


@njit
def throw(speeds, winds, landings):
    """Where balls that are thrown at 45 degrees come down."""
    for i in range(len(speeds)):
        x, y, vx, vy = 0.0, 0.0, speeds[i] / math.sqrt(2), speeds[i] / math.sqrt(2)
        while y >= 0:
            x, y, vx, vy = advance(x, y, vx, vy, winds[i])
        landings[i] = x - y * vx / vy  # back along the last step, to the ground


simulate = wrap(throw)


class Thrower(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.last = torch.nn.Linear(2, 32), torch.nn.Linear(32, 1)

    def aim(self, distances, winds):
        features = torch.stack([distances / 15 - 1.5, winds / 5], dim=1)
        return 20 * self.last(self.hidden(features).tanh()).exp().squeeze(1)

    def forward(self, distances, winds):
        return simulate(self.aim(distances, winds), winds, torch.zeros_like(distances))


def train(model, steps):
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    misses = []
    for _ in trange(steps, desc="training", unit="batch"):
        distances, winds = 10 + 25 * torch.rand(32), 10 * torch.rand(32) - 5
        loss = (model(distances, winds) - distances).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        misses.append(loss.sqrt().item())
    return misses


def draw(throws, misses):
    figure, (curve, field) = plt.subplots(
        1, 2, figsize=(9, 2.9), width_ratios=(1, 2), layout="constrained"
    )
    curve.semilogy(misses, "0.3", linewidth=0.6)
    curve.set(title="Root-mean-square miss", xlabel="batch", ylabel="metres")
    lines = {}
    for _, wind, speed in throws:
        path = [(0.0, 0.0, speed / math.sqrt(2), speed / math.sqrt(2))]
        while path[-1][1] >= 0:
            path.append(advance(*path[-1], wind))
        label, colour = ("headwind", "C0") if wind < 0 else ("tailwind", "C1")
        (lines[label],) = field.plot(*np.array(path).T[:2], colour)
    (lines["target"],) = field.plot([row[0] for row in throws], np.zeros(len(throws)), "kv")
    field.set(title="Throws after training", xlabel="metres")
    field.legend(lines.values(), lines.keys(), frameon=False, loc="upper left")
    figure.savefig("simulator_layer.png")


def main(steps=1_500):
    torch.manual_seed(0)
    model = Thrower()
    misses = train(model, steps)
    print(f"miss {misses[0]:.2f} m -> {np.mean(misses[-20:]):.2f} m")
    tasks = torch.cartesian_prod(torch.tensor([15.0, 23.0, 31.0]), torch.tensor([-4.0, 4.0]))
    throws = torch.column_stack([tasks, model.aim(*tasks.T)]).tolist()
    draw(throws, misses)
    return throws


if __name__ == "__main__":
    main()
