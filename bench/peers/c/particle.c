#include "descent.h"

static const double STEP = 0.1;

static double potential(double x, double y, double w, double unused) {
    double movable = sqrt(square(x - 10) + square(y - (10 - w)));
    return 1 / movable + 1 / sqrt(square(x - 10) + square(y));
}
GRADIENTS(potential)

#define SOLVERS(inner)                                                                           \
    double miss_##inner(double w, double unused, double a, double b) {                    \
        double x = 0, y = 8, vx = 0.75, vy = 0;                                                  \
        while (y + STEP * vy > 0) {                                                              \
            Pair field = potential_##inner(x, y, w, 0);                                          \
            x += STEP * vx, y += STEP * vy;                                                      \
            vx -= STEP * field.x, vy -= STEP * field.y;                                          \
        }                                                                                        \
        return square(x - y / vy * vx);                                                          \
    }                                                                                            \
    Pair slope_r##inner(double w, double y, double a, double b) {                         \
        return (Pair){__enzyme_autodiff(miss_##inner, w, CONST(y), CONST(a), CONST(b))};         \
    }                                                                                            \
    Pair slope_f##inner(double w, double y, double a, double b) {                         \
        return (Pair){__enzyme_fwddiff(miss_##inner, w, 1.0, CONST(y), CONST(a), CONST(b))};     \
    }                                                                                            \
    MINIMISER(solve_r##inner, miss_##inner, slope_r##inner)                                      \
    MINIMISER(solve_f##inner, miss_##inner, slope_f##inner)

SOLVERS(f)
SOLVERS(r)

void derivative(const Array *in, Out w) {
    *w = CHOOSE(solve_, (char *)in[1].data)(REAL(in[0]), 0, 0, 0).x;
}
