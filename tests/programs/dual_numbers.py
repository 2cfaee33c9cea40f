"""An oracle that shares no code with revertase: dual numbers, run by the interpreter."""

import math

import numpy as np


def _binary(rule):
    def method(self, other):
        if isinstance(other, np.ndarray):
            return NotImplemented
        return rule(self, other if isinstance(other, Dual) else Dual(other))

    return method


class Dual:
    """A value, and its gradient with respect to every input at once."""

    def __init__(self, value, slope=0.0):
        self.value, self.slope = value, slope

    __add__ = __radd__ = _binary(lambda a, b: Dual(a.value + b.value, a.slope + b.slope))
    __sub__ = _binary(lambda a, b: a + -1.0 * b)
    __rsub__ = _binary(lambda a, b: b - a)
    __mul__ = __rmul__ = _binary(
        lambda a, b: Dual(a.value * b.value, a.slope * b.value + a.value * b.slope)
    )
    __truediv__ = _binary(lambda a, b: a * b**-1)
    __rtruediv__ = _binary(lambda a, b: b / a)
    __lt__ = _binary(lambda a, b: a.value < b.value)
    __gt__ = _binary(lambda a, b: a.value > b.value)

    def __pow__(self, power):
        return Dual(self.value**power, power * self.value ** (power - 1) * self.slope)


def _lifted(function, derivative):
    def lifted(x):
        if isinstance(x, Dual):
            return Dual(function(x.value), derivative(x.value) * x.slope)
        return function(x)

    return lifted


FUNCTIONS = {
    "sin": _lifted(math.sin, math.cos),
    "cos": _lifted(math.cos, lambda x: -math.sin(x)),
    "tanh": _lifted(math.tanh, lambda x: 1 - math.tanh(x) ** 2),
    "sqrt": _lifted(math.sqrt, lambda x: 0.5 / math.sqrt(x)),
    "zeros": lambda n: np.full(n, 0.0, dtype=object),
}
