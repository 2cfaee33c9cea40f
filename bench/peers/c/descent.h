/* Macros stand in for the closures of the Numba version: Enzyme must know each callee.
 * An objective is double f(double x0, double x1, double other0, double other1). */
#include "common.h"

typedef struct {
    double x, y;
} Pair;

Pair __enzyme_autodiff_pair(void *, ...);
Pair __enzyme_fwddiff_pair(void *, ...);

#define GRADIENTS(f)                                                                          \
    Pair f##_r(double x, double y, double a, double b) {                               \
        return __enzyme_autodiff_pair(f, enzyme_out, x, enzyme_out, y, CONST(a), CONST(b));   \
    }                                                                                         \
    Pair f##_f(double x, double y, double a, double b) {                               \
        return __enzyme_fwddiff_pair(f, enzyme_width, 2, enzyme_dup, x, 1.0, 0.0, enzyme_dup, \
                                     y, 0.0, 1.0, CONST(a), CONST(b));                        \
    }

#define MINIMISER(name, objective, gradient)                                     \
    Pair name(double x, double y, double a, double b) {                   \
        double value = objective(x, y, a, b), rate = 1e-5;                       \
        Pair slope = gradient(x, y, a, b);                                       \
        for (long streak = 0;;) {                                                \
            double steepness = sqrt(square(slope.x) + square(slope.y));          \
            if (steepness <= 1e-5) return (Pair){x, y};                          \
            if (streak == 10) rate *= 2, streak = 0;                             \
            if (rate * steepness <= 1e-5) return (Pair){x, y};                   \
            double trial_x = x - rate * slope.x, trial_y = y - rate * slope.y;   \
            double trial_value = objective(trial_x, trial_y, a, b);              \
            if (trial_value < value) {                                           \
                x = trial_x, y = trial_y, value = trial_value;                   \
                slope = gradient(x, y, a, b);                                    \
                streak++;                                                        \
            } else {                                                             \
                rate *= 0.5, streak = 0;                                         \
            }                                                                    \
        }                                                                        \
    }

/* The function for the modes that are named by `modes`, a string of two letters. */
#define CHOOSE(prefix, modes)                                      \
    ((modes)[0] == 'f' ? (modes)[1] == 'f' ? prefix##ff : prefix##fr \
                       : (modes)[1] == 'f' ? prefix##rf : prefix##rr)
