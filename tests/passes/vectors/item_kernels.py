"""Kernels `(w, X, out) -> float` whose outer loops are over independent items.

None calls a math function whose vector version may differ in its last bits, unless it is `rough`.
"""

import numpy as np
from numba import njit

KERNELS, ROUGH = {}, set()


def items(function):
    KERNELS[function.__name__] = function
    return function


def rough(function):
    ROUGH.add(function.__name__)
    return items(function)


@njit
def recurrence(w, row, count):
    state = 0.3
    for j in range(count):
        state = state * row[j] * w[j] + 0.5
    return state


@items
def one_term(w, X, out):
    total = 0.1
    for i in range(len(X)):
        total += recurrence(w, X[i], len(w))
    return total


@items
def over_rows(w, X, out):
    total = 0.1
    for row in X:
        total += recurrence(w, row, len(w))
    return total


@items
def many_terms(w, X, out):
    total = 0.1
    for i in range(len(X)):
        state = 1.0
        for j in range(len(w)):
            state = state * w[j] + X[i, j]
            total -= state * state
            if state > 0.2:
                total += X[i, j] * state
    return total


@items
def terms_of_minus_zero(w, X, out):
    total = -0.0
    for i in range(len(X)):
        state = recurrence(w, X[i], len(w))
        if state > 0.5:
            total += -0.0 * state
    return total


@items
def counts(w, X, out):
    total, count = 0.0, 1
    for i in range(len(X)):
        state = recurrence(w, X[i], len(w))
        if state > 0.5:
            total += state
            count += 1
        out[i, 0] = state
    return total / count


@items
def outputs(w, X, out):
    for i in range(len(X)):
        state = 0.2
        for j in range(len(w)):
            state = state * X[i, j] + w[j]
            out[i, j] = state
    return w[0]


@items
def updates_in_place(w, X, out):
    total = 0.0
    for i in range(len(X)):
        for j in range(1, len(w)):
            X[i, j] = X[i, j] * X[i, j - 1] + w[j]
        total += X[i, 4]
    return total


@items
def diverges(w, X, out):
    total = 0.0
    for i in range(len(X)):
        if X[i, 0] > 0.7:
            continue
        state = X[i, 1]
        if state > 0.0:
            for j in range(len(w)):
                if w[j] > 0.1:
                    state *= w[j] + X[i, j]
                elif X[i, j] > 0.3 and state < 0.5:
                    state -= w[j] * state
        elif X[i, 2] < 0.0 or w[0] > 0.5:
            state = state * recurrence(w, X[i], 3)
        total += state * state
    return total


@items
def iterates_until_done(w, X, out):
    total = 0.0
    for i in range(len(X)):
        state = 0.05 + X[i, 0] ** 2
        while state < 3.0:
            state = state * (1.3 + 0.2 * w[1] * X[i, 1]) + 0.01 * w[2] ** 2
        total += state
    return total


@items
def leaves_an_inner_loop(w, X, out):
    total = 0.0
    for i in range(len(X)):
        state = 1.0
        for j in range(len(w)):
            state *= X[i, j] + w[j]
            total += state * state
            if state < -0.3:
                break
        total += state
    return total


@items
def ragged(w, X, out):
    total = 0.0
    for i in range(len(X)):
        total += recurrence(w, X[i], i * 7 % 6) ** 2
    return total


@items
def ragged_with_tables_of_several_kinds(w, X, out):
    total = 0.0
    for i in range(len(X)):
        state, shared, scale = X[i, 0], 0.4, 1.1
        for j in range(1 + i * 7 % 11):
            shared = shared * w[j % 5] + 0.3
            scale = scale * 0.9 + 0.1 * state
            if state * X[i, j % 5] > 0.05:
                state = state * shared - 0.2 * scale
            else:
                state = 0.5 * state * scale + shared
        total += state
    return total


@items
def counts_down_from_afar(w, X, out):
    total = 0.0
    for i in range(len(X)):
        state, stamp = X[i, 0], i * 10**14
        for j in range(1 + i % 4):
            state = state * w[j] + (stamp - j) % 3
        total += state
    return total


@items
def temporaries(w, X, out):
    total = 0.0
    for i in range(len(X)):
        shifted = X[i] - w
        squares = shifted * shifted
        total += squares.sum() * (squares * w).max()
    return total


@items
def temporaries_of_many_sizes(w, X, out):
    total = 0.0
    for i in range(len(X)):
        own = np.zeros(1 + i % 5)
        for j in range(len(w)):
            own[j % len(own)] += own[0] * w[j] + X[i, j]
        total += own[-1] * own[0]
    return total


@items
def scratch(w, X, out):
    total, work = 0.0, np.empty(len(w))
    for i in range(len(X)):
        work[:] = 0.5
        for k in range(3):
            for j in range(len(w)):
                work[j] = work[j] * work[j - 1] * w[k] + 0.3 * X[i, j]
        total += work[i % 5]
    return total


def scratch_that_is_read_afterwards(w, X, out):
    total, work = 0.0, np.zeros(len(w))
    for i in range(len(X)):
        for j in range(len(w)):
            work[j] = w[j] * X[i, j]
        total += recurrence(w, work, len(w))
    return total + work[1] * work[2]


@items
def scratch_that_a_ragged_loop_overwrites(w, X, out):
    total, work = 0.0, np.empty(len(w))
    for i in range(len(X)):
        k = 0
        while True:
            for j in range(len(w)):
                work[j] = w[j] * w[k]
            k += 1
            if k == 5 or X[i, k] > 0.0:
                break
        total += recurrence(work, X[i], len(w))
    return total


@items
def swapped_buffers(w, X, out):
    total, first, second = 0.0, np.empty(len(w)), np.empty(len(w))
    for i in range(len(X)):
        old, new = first, second
        for j in range(len(w)):
            old[j] = X[i, j]
        for _ in range(len(w)):
            for j in range(len(w)):
                new[j] = old[j] * old[j - 1] + w[j]
            old, new = new, old
        total += old[2]
    return total


@items
def own_or_shared(w, X, out):
    total = 0.0
    for i in range(len(X)):
        own = np.empty(len(w))
        for j in range(len(w)):
            own[j] = X[i, j] * w[j]
        total += recurrence(own if X[i, 0] > 0.0 else w, X[i], len(w))
    return total


@items
def gathers_parameters(w, X, out):
    total = 0.0
    for i in range(len(X)):
        state = 1.0
        for j in range(len(w) - 1, -1, -1):
            state = state * w[(i * i + j) % 5] + w[j] * X[i, j] / (2.0 + w[0] * state**2 * w[0])
        total += state
    return total


@items
def rereads_its_row(w, X, out):
    total = 0.0
    for i in range(len(X)):
        best = -np.inf
        for k in range(len(w)):
            distance = 0.0
            for j in range(len(w)):
                distance += (X[i, j] - w[k] * w[j]) ** 2
            best = max(best, distance)
        total += best
    return total * total


@items
def complex_numbers(w, X, out):
    total = 0.0j
    for i in range(len(X)):
        own = np.empty(len(w), np.complex128)
        state = 1.0 + 0.0j
        for j in range(len(w)):
            state = state * complex(w[j], X[i, j]) + 0.1j
            own[j] = state
        total += own[i % 5] * own[1]
    return total.real + 2.0 * total.imag


@items
def integer_scratch(w, X, out):
    total, order = 0.0, np.empty(len(w), np.int32)
    for i in range(len(X)):
        for j in range(len(w)):
            order[j] = (j + 1) % 5 if X[i, j] > 0.0 else 10 // (j + 3)
        state = 1.0
        for j in range(len(w)):
            state = state * X[i, order[j]] + w[order[order[j]]]
        total += state
    return total


@items
def catches_within_an_item(w, X, out):
    total = 0.0
    for i in range(len(X)):
        try:
            state = positive(recurrence(w, X[i], len(w)) - 0.4)
        except Exception:
            state = X[i, 0]
        total += state * state
    return total


@njit
def positive(value):
    if value < 0.0:
        raise ValueError("negative")
    return value


@rough
def log_sum_exp(w, X, out):
    total = 0.0
    for i in range(len(X)):
        scores = X[i] * w
        top = np.max(scores)
        total += top + np.log(np.sum(np.exp(scores - top))) + np.sin(top) * np.arctan2(top, w[0])
    return total
