"""Train a character-level LSTM. The softmax cross-entropy has a custom rule; the rest has none.

The rule's derivative, softmax minus one-hot, reuses the probabilities of the forward pass.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

import revertase as rv

TEXT = "the quick brown fox jumps over the lazy dog. pack my box with five dozen liquor jugs. "
ALPHABET = sorted(set(TEXT))


class Model(NamedTuple):
    embedding: np.ndarray  # (characters, width)
    gates: np.ndarray  # (4 * width, 2 * width): input, forget, output and candidate
    gate_bias: np.ndarray
    readout: np.ndarray  # (characters, width)
    readout_bias: np.ndarray


@njit
def cross_entropy(logits, label):
    shifted = logits - logits.max()
    return np.log(np.exp(shifted).sum()) - shifted[label]


def cross_entropy_forward(logits, label):
    shifted = logits - logits.max()
    gradient = np.exp(shifted)
    total = gradient.sum()
    gradient /= total
    gradient[label] -= 1.0
    return np.log(total) - shifted[label], gradient


def cross_entropy_backward(gradient, seed):
    return seed * gradient, None


rv.define_vjp(cross_entropy, cross_entropy_forward, cross_entropy_backward)


@njit
def sigmoid(x):
    return 1.0 / (1.0 + np.exp(-x))


@njit
def step(model, character, hidden, cell):
    """Read one character: update the state in place, and return the logits of the next."""
    width = len(hidden)
    gates = model.gates @ np.concatenate((model.embedding[character], hidden)) + model.gate_bias
    for j in range(width):
        admit, keep = sigmoid(gates[j]), sigmoid(gates[width + j])
        cell[j] = keep * cell[j] + admit * np.tanh(gates[3 * width + j])
        hidden[j] = sigmoid(gates[2 * width + j]) * np.tanh(cell[j])
    return model.readout @ hidden + model.readout_bias


@njit
def loss(model, text):
    """The mean cross-entropy of each character given those before it, in nats."""
    width = model.embedding.shape[1]
    hidden, cell = np.zeros(width), np.zeros(width)
    total = 0.0
    for t in range(len(text) - 1):
        total += cross_entropy(step(model, text[t], hidden, cell), text[t + 1])
    return total / (len(text) - 1)


def encode(text):
    return np.array([ALPHABET.index(character) for character in text])


def new_model(rng, width):
    def weights(rows, columns):
        return rng.standard_normal((rows, columns)) / np.sqrt(columns)

    characters = len(ALPHABET)
    return Model(
        rng.standard_normal((characters, width)),
        weights(4 * width, 2 * width),
        np.zeros(4 * width),
        weights(characters, width),
        np.zeros(characters),
    )


def train(model, text, steps, rate=0.02):
    """Adam, with the shadow of the model as its gradient."""
    gradient, mean, square = rv.make_zero(model), rv.make_zero(model), rv.make_zero(model)
    for count in range(1, steps + 1):
        rv.zero_(gradient)
        _, value = rv.autodiff(rv.ReverseWithPrimal, loss, rv.Duplicated(model, gradient), text)
        for weights, g, m, v in zip(model, gradient, mean, square, strict=True):
            m += 0.1 * (g - m)
            v += 0.001 * (g * g - v)
            weights -= rate * m / (1 - 0.9**count) / (np.sqrt(v / (1 - 0.999**count)) + 1e-8)
        if count == 1 or count % 25 == 0:
            print(f"step {count:3d}  loss {value:.4f}")


def continuation(model, prompt, length):
    """The prompt, then the likeliest character each time."""
    width = model.embedding.shape[1]
    hidden, cell = np.zeros(width), np.zeros(width)
    text = list(encode(prompt))
    for t in range(length - 1):
        logits = step(model, text[t], hidden, cell)
        if t + 1 == len(text):
            text.append(logits.argmax())
    return "".join(ALPHABET[character] for character in text)


def main():
    model = new_model(np.random.default_rng(0), width=24)
    train(model, encode(TEXT), steps=150)
    print(continuation(model, "the q", len(TEXT)))


if __name__ == "__main__":
    main()
