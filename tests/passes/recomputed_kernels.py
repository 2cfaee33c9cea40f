"""Kernels of `(w, rows)` whose loops may run again in the reverse sweep, and some that must not."""

import numpy as np
from numba import njit
from numba.extending import register_jitable


@register_jitable
def path(w, rows, i):
    state = w[0]
    for t in range(rows.shape[1]):
        state = np.sin(state * w[1]) + w[2] * rows[i, t]
    return state


def an_output_for_each_item(w, rows):
    out = np.empty(len(rows), w.dtype)
    for i in range(len(rows)):
        out[i] = path(w, rows, i)
    return np.log(2.0 + np.sum(out * out))


def outputs_and_a_sum(w, rows):
    out, total = np.empty(rows.shape, w.dtype), 0.0
    for i in range(len(rows)):
        state = w[0]
        for t in range(rows.shape[1]):
            state = np.sin(state * w[1]) + w[2] * rows[i, t]
            out[i, t] = state
            total += state * state
    return np.sum(np.cos(out)) * total


def rows_that_are_read_back(w, rows):
    out = np.empty(rows.shape, w.dtype)
    for i in range(len(rows)):
        out[i, 0] = w[0]
        for t in range(1, rows.shape[1]):
            out[i, t] = np.sin(out[i, t - 1] * w[1]) + w[2] * rows[i, t]
    return np.sum(out * out)


def rows_that_are_partly_older(w, rows):
    out = np.zeros(rows.shape, w.dtype)
    for i in range(len(rows)):
        out[i, 0] = w[0]
        for t in range(2, rows.shape[1]):
            out[i, t] = np.sin(out[i, t - 1] * w[1]) + out[i, t - 2] * rows[i, t]
    return np.sum(out * out)


def outputs_that_collide(w, rows):
    out = np.full(3, w[1])
    for i in range(len(rows)):
        out[int(rows[i, 0] > 0.0)] = path(w, rows, i)
        out[2] += path(w, rows, i) ** 2
    return out[0] * out[1] * out[2]


def outputs_that_later_items_read(w, rows):
    out = np.full(len(rows) + 1, w[1])
    for i in range(len(rows)):
        state = out[i]
        for t in range(rows.shape[1]):
            state = np.sin(state * w[1]) + w[2] * rows[i, t]
        out[i + 1] = state
    return np.sum(out * out)


def outputs_of_a_ragged_walk(w, rows):
    out, flat, at = np.zeros(len(rows), w.dtype), rows.ravel(), 0
    for i in range(len(rows)):
        state = w[0]
        for _ in range(1 + int(rows[i, 0] > 0.0)):
            state = np.sin(state * w[1]) + w[2] * flat[at]
            at += 1
        out[i] = state
    return np.sum(out * out)


def scratch_that_is_read_afterwards(w, rows):
    scratch, total = w.copy(), 0.0
    for i in range(len(rows)):
        for j in range(len(w)):
            scratch[j] = np.sin(w[j] * rows[i, j])
        product = 1.0
        for j in range(len(w)):
            product *= 2.0 + scratch[j]
        total += product
    return total * scratch[1]


def an_input_that_is_overwritten_afterwards(w, rows):
    own, total = w.copy(), 0.0
    for i in range(len(rows)):
        total += path(own, rows, i)
    own[1] = own[0] * own[2]
    return total * own[1]


def items_within_a_sequence(w, rows):
    x, total = rows[:, 0] * w[0], 0.0
    for _ in range(9):
        pull = np.sum(x) * 0.01
        for i in range(len(x)):
            state = x[i]
            for t in range(rows.shape[1]):
                state = np.sin(state * w[1]) + pull * rows[i, t]
            x[i] = state
            total += state * w[2]
    return total * np.sum(x * x)


def small_temporaries(w, rows):
    out = np.empty(len(rows), w.dtype)
    for i in range(len(rows)):
        y = w * rows[i, 0]
        for t in range(rows.shape[1]):
            first = np.sin(y) * w
            y = y + 0.1 * np.sin(y + 0.05 * first) * rows[i, t]
        out[i] = y[0] * y[1] + y[2]
    return np.sum(out * out)


def swapped_buffers(w, rows):
    old, new, total = w.copy(), w.copy(), 0.0
    for i in range(len(rows)):
        for j in range(len(w)):
            old[j] = 1.0 / 3.0
        for t in range(rows.shape[1]):
            for j in range(len(w)):
                new[j] = (old[j] + 0.5 * old[0]) * np.exp(w[j] * rows[i, t])
            old, new = new, old
        total += np.log(np.sum(old))
    return total


def reallocated_buffers(w, rows):
    total = 0.0
    for i in range(len(rows)):
        old = np.full(len(w), 1.0 / 3.0) + 0.0 * w
        for t in range(rows.shape[1]):
            new = np.empty_like(old)
            for j in range(len(w)):
                new[j] = (old[j] + 0.5 * old[0]) * np.exp(w[j] * rows[i, t])
            old = new
        total += np.log(np.sum(old))
    return total


@njit
def power(x, n):
    return x if n == 0 else np.sin(x) * power(x, n - 1)


def a_call_that_is_not_inlined(w, rows):
    total = 0.0
    for i in range(len(rows)):
        total += power(w[0] * rows[i, 0] + w[1], rows.shape[1]) * w[2]
    return total


def products_of_copies(w, rows):
    data, out = rows * w[0] + w[1], np.zeros(len(rows), w.dtype)
    for i in range(len(rows)):
        out[i] = np.sum(data[i, ::-1] @ data.T[:, i:])
    return np.sum(out * out) * w[2]


def inner_products_until_a_break(w, rows):
    total = 0.0
    for row in np.cos(rows[:, :2] * w[2]):
        if row[0].real > 2.0:
            break
        total += np.dot(row, w[:2]) * np.dot(row, row)
    return total


@register_jitable
def slope(y, rate, out):
    for i in range(len(y)):
        out[i] = rate * y[i - 1] * (1.0 - y[i])


def steps_in_place(w, rows):
    y = rows.ravel() * w[0]
    trial, k1, k2, k3, clock = y.copy(), y.copy(), y.copy(), y.copy(), w[2]
    for _ in range(3 * rows.shape[1]):
        slope(y, w[1], k1)
        for i in range(len(y)):
            trial[i] = y[i] + 0.05 * k1[i]
        slope(trial, clock, k2)
        for i in range(len(y)):
            trial[i] = y[i] + 0.05 * k2[i]
        slope(trial, clock, k3)
        for i in range(len(y)):
            y[i] += 0.02 * (k1[i] + 2.0 * k2[i] + k3[i])
        clock *= 0.9
    return np.sum(y * y) * clock


@register_jitable
def field(y, rate):
    out = np.empty_like(y)
    slope(y, rate, out)
    return out


def steps_of_whole_arrays(w, rows):
    x, v = rows.ravel() * w[0], rows.ravel() * w[1]
    step = 0
    while step * step < 9 * rows.shape[1] ** 2:
        v = v - 0.01 * field(x, w[2])
        first = field(x + 0.01 * v, w[2])
        second = field(x + 0.01 * first, w[2])
        third = field(x + 0.01 * second, w[2])
        x = x + 0.01 * (first + field(x + 0.01 * third, w[2]))
        step += 1
    return np.sum(x * v)


ITEMS = [
    an_output_for_each_item,
    outputs_and_a_sum,
    rows_that_are_read_back,
    outputs_that_collide,
    outputs_of_a_ragged_walk,
    scratch_that_is_read_afterwards,
    an_input_that_is_overwritten_afterwards,
    items_within_a_sequence,
    small_temporaries,
    swapped_buffers,
    reallocated_buffers,
    a_call_that_is_not_inlined,
]
STEPS = [steps_in_place, steps_of_whole_arrays]
OTHERS = [rows_that_are_partly_older, outputs_that_later_items_read, products_of_copies]
OTHERS += [inner_products_until_a_break]
