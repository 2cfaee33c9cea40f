"""A recursive derivative outgrows its thread's stack. Each case has a process, lest it crash."""

import subprocess
import sys

import pytest

PRELUDE = """
import threading
import numpy as np
from numba import njit, prange
import revertase as rv

@njit
def chain(x, i):
    if i == len(x):
        return 0.0
    return np.sin(x[i] + chain(x, i + 1))

def slopes(x):
    value, cosines = 0.0, []
    for each in x[::-1]:
        cosines.append(np.cos(each + value))
        value = np.sin(each + value)
    return np.cumprod(cosines[::-1])

x = np.ones(300_000)
wanted, unit = slopes(x), np.eye(1, len(x))[0]
"""

CASES = {
    "reverse": "assert np.allclose(rv.grad(chain)(x, 0), wanted)",
    "forward": "assert np.isclose(rv.jvp(chain, (x, 0), (unit, None))[1], wanted[0])",
    "split, from compiled code on a small stack": """
@njit
def whole(x):
    return chain(x, 0)

@njit
def pulled(x):
    return rv.vjp(whole, x)[1](1.0)[0]

pulled(x[:3])
found = []
threading.stack_size(128 << 10)
thread = threading.Thread(target=lambda: found.append(pulled(x)))
thread.start()
thread.join()
assert np.allclose(found[0], wanted)
""",
    "second order": """
@njit
def whole(x):
    return chain(x, 0)

assert np.isclose(rv.hvp(whole)(x, unit)[0], -np.sin(1 + chain(x[:999], 1)))
""",
    "prange": """
@njit(parallel=True)
def several(x):
    total = 0.0
    for i in prange(4):
        total += chain(x, 0) * i
    return total

assert np.allclose(rv.grad(several)(x), 6 * wanted)
""",
    "without end": """
@njit
def endless(a, n):
    if n == 0:
        return a
    return np.sin(endless(a, n - 1)) * a

for derivative in rv.grad(endless), lambda a, n: rv.jvp(endless, (a, n), (1.0, None))[1]:
    try:
        derivative(1.0, -1)
    except RecursionError as error:
        assert "[deep-recursion]" in str(error)
    else:
        raise AssertionError
    assert np.isclose(derivative(1.0, 1), np.sin(1) + np.cos(1))
""",
    "without end in a rule": """
@njit
def factor(n):
    return 1.0 if n == 0 else np.sin(factor(n - 1))

same = njit(lambda a, n: a)
rv.define_jvp(same, lambda p, t: (p[0], t[0] * factor(p[1])))
rv.define_vjp(same, lambda a, n: (a, n), lambda n, seed: (seed * factor(n), None))
for derivative in rv.grad(same), lambda a, n: rv.jvp(same, (a, n), (1.0, None))[1]:
    try:
        derivative(1.0, -1)
    except RecursionError as error:
        assert "[deep-recursion]" in str(error)
    else:
        raise AssertionError
    assert derivative(1.0, 1) == np.sin(1)
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_deep_recursion(case):
    command = [sys.executable, "-c", PRELUDE + CASES[case]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
