#include "descent.h"

static double payoff(double x0, double x1, double y0, double y1) {
    return (square(x0) + square(x1)) - (square(y0) + square(y1));
}

static double loss(double y0, double y1, double x0, double x1) { return -payoff(x0, x1, y0, y1); }
GRADIENTS(loss)

#define SOLVERS(inner)                                                                  \
    MINIMISER(respond_##inner, loss, loss_##inner)                                      \
    double worst_##inner(double x0, double x1, double start0, double start1) {   \
        Pair y = respond_##inner(start0, start1, x0, x1);                               \
        return payoff(x0, x1, y.x, y.y);                                                \
    }                                                                                   \
    GRADIENTS(worst_##inner)                                                            \
    MINIMISER(choose_r##inner, worst_##inner, worst_##inner##_r)                        \
    MINIMISER(choose_f##inner, worst_##inner, worst_##inner##_f)

SOLVERS(f)
SOLVERS(r)

void derivative(const Array *in, Out out) {
    In start = in[0].data;
    const char *modes = in[1].data;
    Pair x = CHOOSE(choose_, modes)(start[0], start[1], start[0], start[1]);
    Pair y = (modes[0] == 'f' ? respond_f : respond_r)(start[0], start[1], x.x, x.y);
    out[0] = x.x, out[1] = x.y, out[2] = y.x, out[3] = y.y;
}
