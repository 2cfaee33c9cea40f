#include "common.h"

static inline double pair_energy(double distance_squared) {
    double inverse_sixth = 1 / (distance_squared * distance_squared * distance_squared);
    return 4 * inverse_sixth * (inverse_sixth - 1);
}

static double primal(In positions, double cutoff, long n) {
    double shift = pair_energy(square(cutoff)), total = 0;
    for (long i = 0; i < n; i++)
        for (long j = 0; j < i; j++) {
            double dx = positions[3 * i] - positions[3 * j];
            double dy = positions[3 * i + 1] - positions[3 * j + 1];
            double dz = positions[3 * i + 2] - positions[3 * j + 2];
            double distance_squared = dx * dx + dy * dy + dz * dz;
            if (distance_squared < square(cutoff)) total += pair_energy(distance_squared) - shift;
        }
    return total;
}

void derivative(const Array *in, Out value, Out dpositions) {
    *value = VALUE_AND_GRAD(primal, DUP(in[0].data, dpositions), CONST(REAL(in[1])), CONST(in[0].shape[0]));
}
