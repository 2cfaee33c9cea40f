#include "common.h"

void derivative(const Array *in, Out value, Out dx) {
    *value = VALUE_AND_GRAD(logsumexp, DUP(in[0].data, dx), CONST(in[0].shape[0]));
}
