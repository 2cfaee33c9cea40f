#include "common.h"

static inline double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static inline void update_layer(In weight, In bias, Out hidden, Out cell, Out signal, long b) {
    for (long i = 0; i < b; i++) {
        double forget = sigmoid(signal[i] * weight[i] + bias[i]);
        double admit = sigmoid(hidden[i] * weight[b + i] + bias[b + i]);
        double emit = sigmoid(signal[i] * weight[2 * b + i] + bias[2 * b + i]);
        double change = tanh(hidden[i] * weight[3 * b + i] + bias[3 * b + i]);
        cell[i] = cell[i] * forget + admit * change;
        signal[i] = hidden[i] = emit * tanh(cell[i]);
    }
}

static double primal(In main, In extra, In initial, In sequence, long rows, long length, long b) {
    Out state = EMPTY(rows * b), signal = EMPTY(b);
    for (long i = 0; i < rows * b; i++) state[i] = initial[i];
    double total = 0;
    for (long t = 0; t < length - 1; t++) {
        for (long i = 0; i < b; i++) signal[i] = sequence[t * b + i] * extra[i];
        for (long row = 0; row < rows; row += 2)
            update_layer(main + row * 4 * b, main + (row + 1) * 4 * b, state + row * b,
                         state + (row + 1) * b, signal, b);
        double normaliser = 2;
        for (long i = 0; i < b; i++) {
            signal[i] = signal[i] * extra[b + i] + extra[2 * b + i];
            normaliser += exp(signal[i]);
        }
        double log_normaliser = log(normaliser);
        for (long i = 0; i < b; i++) total += sequence[(t + 1) * b + i] * (signal[i] - log_normaliser);
    }
    free(state), free(signal);
    return -total / ((length - 1) * b);
}

void derivative(const Array *in, Out value, Out dmain, Out dextra) {
    *value = VALUE_AND_GRAD(primal, DUP(in[0].data, dmain), DUP(in[1].data, dextra), CONST(in[2].data),
                            CONST(in[3].data), CONST(in[0].shape[0]), CONST(in[3].shape[0]),
                            CONST(in[3].shape[1]));
}
