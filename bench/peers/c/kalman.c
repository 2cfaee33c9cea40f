#include "common.h"

static inline double dot(In a, In b, long stride, long n) {
    double total = 0;
    for (long k = 0; k < n; k++) total += a[k] * b[k * stride];
    return total;
}

static inline void predict(In transition, In noise, Out mean, Out covariance, Out vector, Out matrix,
                           long n) {
    for (long i = 0; i < n; i++) {
        vector[i] = dot(transition + i * n, mean, 1, n);
        for (long j = 0; j < n; j++) matrix[i * n + j] = dot(transition + i * n, covariance + j, n, n);
    }
    for (long i = 0; i < n; i++) {
        mean[i] = vector[i];
        for (long j = 0; j < n; j++)
            covariance[i * n + j] = dot(matrix + i * n, transition + j * n, 1, n);
        covariance[i * n + i] += noise[i];
    }
}

static inline double absorb(In loading, double noise, double observed, Out mean, Out covariance,
                            Out cross, long n) {
    double innovation = observed, variance = noise;
    for (long i = 0; i < n; i++) {
        cross[i] = dot(covariance + i * n, loading, 1, n);
        innovation -= loading[i] * mean[i];
        variance += loading[i] * cross[i];
    }
    for (long i = 0; i < n; i++) {
        double gain = cross[i] / variance;
        mean[i] += gain * innovation;
        for (long j = 0; j < n; j++) covariance[i * n + j] -= gain * cross[j];
    }
    return -0.5 * (log(2 * M_PI * variance) + square(innovation) / variance);
}

static double primal(In transition, In loadings, In state_noise, In observation_noise,
                     In observations, long n, long outputs, long steps) {
    Out mean = ZEROS(n), covariance = ZEROS(n * n), vector = EMPTY(n), matrix = EMPTY(n * n);
    for (long i = 0; i < n; i++) covariance[i * n + i] = 1;
    double total = 0;
    for (long t = 0; t < steps; t++) {
        predict(transition, state_noise, mean, covariance, vector, matrix, n);
        for (long i = 0; i < outputs; i++)
            total += absorb(loadings + i * n, observation_noise[i], observations[t * outputs + i],
                            mean, covariance, vector, n);
    }
    free(mean), free(covariance), free(vector), free(matrix);
    return total;
}

void derivative(const Array *in, Out value, Out dtransition, Out dloadings, Out dstate, Out dobservation) {
    *value = VALUE_AND_GRAD(primal, DUP(in[0].data, dtransition), DUP(in[1].data, dloadings),
                            DUP(in[2].data, dstate), DUP(in[3].data, dobservation), CONST(in[4].data),
                            CONST(in[0].shape[0]), CONST(in[1].shape[0]), CONST(in[4].shape[0]));
}
