/* Each file here follows the Numba kernel of the same name, loop for loop, and exports
 * derivative(in, results...): `in` holds the kernel's arguments, and the results start as zeros.
 * The kernel's own results come first. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    void *data;
    long shape[3];
} Array;

typedef const double *restrict In;
typedef double *restrict Out;

#define REAL(array) (*(double *)(array).data)
#define INTEGER(array) (*(long *)(array).data)
#define EMPTY(n) ((double *)malloc((n) * sizeof(double)))
#define ZEROS(n) ((double *)calloc((n), sizeof(double)))

extern int enzyme_const, enzyme_dup, enzyme_out, enzyme_primal_return, enzyme_width;
double __enzyme_autodiff(void *, ...);
double __enzyme_fwddiff(void *, ...);

#define CONST(x) enzyme_const, (x)
#define DUP(x, shadow) enzyme_dup, (x), (shadow)
#define VALUE_AND_GRAD(f, ...) __enzyme_autodiff(f, enzyme_primal_return, __VA_ARGS__)

static inline double square(double x) { return x * x; }

static inline double logsumexp(In values, long n) {
    double largest = values[0];
    for (long i = 1; i < n; i++) largest = values[i] > largest ? values[i] : largest;
    double total = 0;
    for (long i = 0; i < n; i++) total += exp(values[i] - largest);
    return largest + log(total);
}
