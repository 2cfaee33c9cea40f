#include "common.h"

static inline void step(const double *u, double *v, double diffusion, double reaction, long rows, long columns) {
    for (long i = 1; i < rows - 1; i++)
        for (long j = 1; j < columns - 1; j++) {
            long at = i * columns + j;
            double here = u[at];
            double laplacian = u[at - columns] + u[at + columns] + u[at - 1] + u[at + 1] - 4 * here;
            v[at] = here + diffusion * laplacian + reaction * here * (1 - here * here);
        }
}

static double primal(In initial, In target, double diffusion, double reaction, long steps, long rows,
                     long columns) {
    /* One block, and no restrict in step: with either that or swapped pointers, Enzyme reads
     * overwritten values again in its reverse sweep, and the gradient is wrong. */
    long size = rows * columns;
    double *fields = EMPTY(2 * size);
    for (long i = 0; i < size; i++) fields[i] = fields[size + i] = initial[i];
    for (long t = 0; t < steps; t++)
        step(fields + t % 2 * size, fields + (t + 1) % 2 * size, diffusion, reaction, rows, columns);
    double total = 0;
    for (long i = 0; i < size; i++) total += square(fields[steps % 2 * size + i] - target[i]);
    free(fields);
    return total;
}

void derivative(const Array *in, Out value, Out dinitial) {
    *value = VALUE_AND_GRAD(primal, DUP(in[0].data, dinitial), CONST(in[1].data), CONST(REAL(in[2])),
                            CONST(REAL(in[3])), CONST(INTEGER(in[4])), CONST(in[0].shape[0]),
                            CONST(in[0].shape[1]));
}
