#include "common.h"

void derivative(const Array *in, Out dx) {
    __enzyme_autodiff(logsumexp, DUP(in[0].data, dx), CONST(in[0].shape[0]));
}
