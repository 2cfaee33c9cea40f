#include "common.h"

static inline void slope(In x, In y, Out out, long n) {
    out[0] = x[0];
    for (long i = 1; i < n; i++) out[i] = x[i] * y[i - 1];
}

static inline void advance(In y, double h, In k, Out out, long n) {
    for (long i = 0; i < n; i++) out[i] = y[i] + h * k[i];
}

static double primal(In x, long n, long steps) {
    double h = 2.0 / steps;
    Out y = ZEROS(n), trial = EMPTY(n), k1 = EMPTY(n), k2 = EMPTY(n), k3 = EMPTY(n), k4 = EMPTY(n);
    for (long step = 0; step < steps; step++) {
        slope(x, y, k1, n);
        advance(y, 0.5 * h, k1, trial, n);
        slope(x, trial, k2, n);
        advance(y, 0.5 * h, k2, trial, n);
        slope(x, trial, k3, n);
        advance(y, h, k3, trial, n);
        slope(x, trial, k4, n);
        for (long i = 0; i < n; i++) y[i] += h / 6 * (k1[i] + 2 * k2[i] + 2 * k3[i] + k4[i]);
    }
    double last = y[n - 1];
    free(y), free(trial), free(k1), free(k2), free(k3), free(k4);
    return last;
}

void derivative(const Array *in, Out value, Out dx) {
    *value = VALUE_AND_GRAD(primal, DUP(in[0].data, dx), CONST(in[0].shape[0]), CONST(INTEGER(in[1])));
}
