#include "common.h"

static double minor(In a, long n, long row, long *restrict following) {
    if (row == n - 1) return a[row * n + following[n]];
    double total = 0, sign = 1;
    long previous = n;
    for (long i = 0; i < n - row; i++) {
        long column = following[previous];
        following[previous] = following[column];
        total += sign * a[row * n + column] * minor(a, n, row + 1, following);
        following[previous] = column;
        previous = column, sign = -sign;
    }
    return total;
}

void derivative(const Array *in, Out value, Out da) {
    long n = in[0].shape[0], *following = malloc((n + 1) * sizeof(long));
    for (long i = 0; i <= n; i++) following[i] = i < n ? i + 1 : 0;
    *value = VALUE_AND_GRAD(minor, DUP(in[0].data, da), CONST(n), CONST(0L), CONST(following));
    free(following);
}
