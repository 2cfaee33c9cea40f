#include "common.h"

static double primal(In centroids, In points, long k, long n, long d) {
    double total = 0;
    for (long i = 0; i < n; i++) {
        double nearest = INFINITY;
        for (long c = 0; c < k; c++) {
            double distance = 0;
            for (long j = 0; j < d; j++) distance += square(points[i * d + j] - centroids[c * d + j]);
            nearest = distance < nearest ? distance : nearest;
        }
        total += nearest;
    }
    return total;
}

static void gradient(In centroids, Out value, Out slope, In points, long k, long n, long d) {
    *value = VALUE_AND_GRAD(primal, DUP(centroids, slope), CONST(points), CONST(k), CONST(n), CONST(d));
}

void derivative(const Array *in, Out value, Out direction) {
    long k = in[0].shape[0], d = in[0].shape[1];
    Out ones = EMPTY(k * d), curvature = ZEROS(k * d);
    for (long i = 0; i < k * d; i++) ones[i] = 1;
    __enzyme_fwddiff(gradient, DUP(in[0].data, ones), CONST(value), DUP(direction, curvature),
                     CONST(in[1].data), CONST(k), CONST(in[1].shape[0]), CONST(d));
    for (long i = 0; i < k * d; i++) direction[i] /= curvature[i];
    free(ones), free(curvature);
}
