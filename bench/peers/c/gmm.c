#include "common.h"

/* Without the prior's constant term, which `derivative` adds. */
static double primal(In alpha, In mu, In q, In lower, In points, double gamma, long m, long n, long d,
                     long k) {
    long entries = d * (d - 1) / 2;
    Out diagonal = EMPTY(k * d), log_det = ZEROS(k);
    for (long c = 0; c < k; c++)
        for (long j = 0; j < d; j++) {
            diagonal[c * d + j] = exp(q[c * d + j]);
            log_det[c] += q[c * d + j];
        }

    Out centred = EMPTY(d), whitened = EMPTY(d), terms = EMPTY(k);
    double total = 0;
    for (long i = 0; i < n; i++) {
        for (long c = 0; c < k; c++) {
            for (long j = 0; j < d; j++) {
                centred[j] = points[i * d + j] - mu[c * d + j];
                whitened[j] = diagonal[c * d + j] * centred[j];
            }
            for (long column = 0; column < d; column++) {
                long offset = c * entries + column * (2 * d - column - 1) / 2 - column - 1;
                for (long row = column + 1; row < d; row++)
                    whitened[row] += lower[offset + row] * centred[column];
            }
            double distance = 0;
            for (long j = 0; j < d; j++) distance += square(whitened[j]);
            terms[c] = alpha[c] + log_det[c] - 0.5 * distance;
        }
        total += logsumexp(terms, k);
    }
    total -= n * (logsumexp(alpha, k) + 0.5 * d * log(2 * M_PI));

    for (long c = 0; c < k; c++) {
        double trace = 0;
        for (long j = 0; j < d; j++) trace += square(diagonal[c * d + j]);
        for (long j = 0; j < entries; j++) trace += square(lower[c * entries + j]);
        total += m * log_det[c] - 0.5 * square(gamma) * trace;
    }
    free(diagonal), free(log_det), free(centred), free(whitened), free(terms);
    return total;
}

void derivative(const Array *in, Out value, Out dalpha, Out dmu, Out dq, Out dlower) {
    *value = VALUE_AND_GRAD(primal, DUP(in[0].data, dalpha), DUP(in[1].data, dmu), DUP(in[2].data, dq),
                            DUP(in[3].data, dlower), CONST(in[4].data), CONST(REAL(in[5])),
                            CONST(INTEGER(in[6])), CONST(in[4].shape[0]), CONST(in[4].shape[1]),
                            CONST(in[0].shape[0]));
    long k = in[0].shape[0], d = in[4].shape[1], freedom = d + INTEGER(in[6]) + 1;
    double log_multigamma = 0.25 * d * (d - 1) * log(M_PI);
    for (long j = 0; j < d; j++) log_multigamma += lgamma(0.5 * (freedom - j));
    *value += k * (freedom * d * log(REAL(in[5]) / sqrt(2)) - log_multigamma);
}
