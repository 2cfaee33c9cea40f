#include "common.h"

static double primal(In x, long m, long n) {
    double total = 0;
    for (long i = 0; i < n; i++) {
        double t = -1 + 2.0 * i / (n - 1), residual = (t > 0) - (t < 0), power = 1;
        for (long j = 0; j < m; j++) {
            residual -= x[j] * power;
            power *= t;
        }
        total += residual * residual;
    }
    return 0.5 * total;
}

void derivative(const Array *in, Out value, Out dx) {
    *value = VALUE_AND_GRAD(primal, DUP(in[0].data, dx), CONST(in[0].shape[0]), CONST(INTEGER(in[1])));
}
