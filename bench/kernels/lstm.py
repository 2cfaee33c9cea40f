"""GradBench's LSTM: diagonal weights, and the loss of predicting each character's bits.

Layer l has its weights in main[2l] and its biases in main[2l + 1], each for the forget, input,
output and change gates in turn. Its hidden values are state[2l], and its cells state[2l + 1].
The rows of `extra` are the input's weights, the output's weights and the output's biases.
"""

import math

import numpy as np
from numba import njit

import revertase as rv


@njit
def sigmoid(x):
    return 1.0 / (1.0 + math.exp(-x))


@njit
def update_layer(weight, bias, hidden, cell, signal):
    """Advance one layer by one character, and replace `signal` with its output."""
    b = len(signal)
    for i in range(b):
        forget = sigmoid(signal[i] * weight[i] + bias[i])
        admit = sigmoid(hidden[i] * weight[b + i] + bias[b + i])
        emit = sigmoid(signal[i] * weight[2 * b + i] + bias[2 * b + i])
        change = math.tanh(hidden[i] * weight[3 * b + i] + bias[3 * b + i])
        cell[i] = cell[i] * forget + admit * change
        hidden[i] = emit * math.tanh(cell[i])
        signal[i] = hidden[i]


@njit
def primal(main, extra, initial_state, sequence):
    length, b = sequence.shape
    state = initial_state.copy()
    signal = np.empty(b)
    total = 0.0
    for t in range(length - 1):
        for i in range(b):
            signal[i] = sequence[t, i] * extra[0, i]
        for row in range(0, len(main), 2):
            update_layer(main[row], main[row + 1], state[row], state[row + 1], signal)
        normaliser = 2.0
        for i in range(b):
            signal[i] = signal[i] * extra[1, i] + extra[2, i]
            normaliser += math.exp(signal[i])
        log_normaliser = math.log(normaliser)
        for i in range(b):
            total += sequence[t + 1, i] * (signal[i] - log_normaliser)
    return -total / ((length - 1) * b)


derivative = rv.value_and_grad(primal, (0, 1))


def inputs(rng, layers, n, bits):
    main, extra = rng.random((2 * layers, 4 * bits)), rng.random((3, bits))
    sequence = rng.integers(0, 2, (n, bits)).astype(float)
    return main, extra, rng.random((2 * layers, bits)), sequence
