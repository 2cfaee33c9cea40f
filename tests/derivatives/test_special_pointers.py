"""The ways in which people reach `scipy.special` from compiled code."""

import ctypes
import math
import os
import pickle
import subprocess
import sys

import cffi
import llvmlite.binding as llvm
import numpy as np
import pytest
import scipy.special as sc
from numba import float64, njit, types, vectorize
from numba.extending import get_cython_function_address
from numpy.testing import assert_allclose

import revertase as rv
from revertase import special
from revertase.host.scipy_exports import OF_DOUBLES

DOUBLE, FLOAT = ctypes.c_double, ctypes.c_float


def address(key):
    return get_cython_function_address("scipy.special.cython_special", key)


def pointer(name):
    ufunc = getattr(sc, name)
    prototype = ctypes.CFUNCTYPE(DOUBLE, *[DOUBLE] * ufunc.nin, ctypes.c_int)
    return prototype(OF_DOUBLES[ufunc.__name__].address)


class FirstClassJ0(types.WrapperAddressProtocol):
    def __wrapper_address__(self):
        return address("j0")

    def signature(self):
        return float64(float64)


def test_every_kind_of_pointer():
    llvm.add_symbol("users_j0", address("j0"))
    short = ctypes.CFUNCTYPE(DOUBLE, DOUBLE)(address("j0"))
    pair = short, short
    by_cffi = cffi.FFI().cast("double (*)(double, int)", address("j0"))
    by_symbol = types.ExternalFunction("users_j0", float64(float64))
    first_class, ufunc = FirstClassJ0(), vectorize(lambda x: short(x))
    apply = njit(lambda f, x: f(x))

    def kernel(x):
        first = short(x), by_cffi(x, 0), by_symbol(x), first_class(x)
        return *first, pair[1](x), ufunc(x), apply(short, x)

    values, slopes = rv.jvp(kernel, (2.0,), (1.0,))
    assert values == (sc.j0(2.0),) * 7
    assert slopes == (-sc.j1(2.0),) * 7


def test_versions_for_single_precision_and_whole_orders():
    expit = ctypes.CFUNCTYPE(FLOAT, FLOAT)(address("__pyx_fuse_1expit"))
    kn = ctypes.CFUNCTYPE(DOUBLE, ctypes.c_long, DOUBLE)(address("__pyx_fuse_1kn"))
    x = np.float32(20)
    value, slope = rv.value_and_grad(lambda x: expit(x))(x)
    assert (value, slope) == (expit(x), pytest.approx(math.exp(-20), rel=1e-6))
    assert rv.grad(lambda x: kn(2, x))(1.5) == pytest.approx(sc.kvp(2, 1.5), rel=1e-14)
    assert rv.grad(lambda n: special.kn(n, 1.5) + special.pdtr(n, 2.0))(2.0) == 0


def test_constant_data_may_go_to_any_function_by_any_route():
    struve, j0, j1 = pointer("struve"), pointer("j0"), pointer("j1")

    def kernel(x, data):
        chosen = j0 if data > 0 else j1
        return x * struve(1.0, data, 0) * chosen(data, 0)

    assert rv.grad(kernel)(1.0, -2.0) == sc.struve(1, -2.0) * sc.j1(-2.0)


def test_what_has_no_derivative_is_named():
    struve, hyp0f1 = pointer("struve"), pointer("hyp0f1")
    complex_erf = ctypes.CFUNCTYPE(DOUBLE, DOUBLE)(address("__pyx_fuse_0erf"))
    for kernel, words in [
        (lambda x: struve(1.0, x, 0), r"`scipy.special.struve`.*no rule.*struve\(1.0.*define_jvp"),
        (lambda v: hyp0f1(v, 1.0, 0), r"hyp0f1`.*argument 1 is a parameter.*stop_gradient"),
        (lambda x: complex_erf(x), r"other types than `__pyx_fuse_0erf` has.*double_complex"),
    ]:
        with pytest.raises(rv.NotDifferentiableError, match=f"(?s){words}"):
            rv.grad(kernel)(2.0)
    slope = rv.grad(lambda x, v: hyp0f1(v, x, 0))
    with pytest.raises(rv.NotDifferentiableError, match="argument 1 is a parameter"):
        rv.grad(slope, 1)(2.0, 1.0)


def test_ready_made_functions_broadcast_and_go_to_third_order():
    def likelihood(rate, counts):
        return np.sum(special.xlogy(counts, rate) - rate - special.gammaln(counts + 1))

    rate, counts = np.array([0.0, 2.0]), np.array([0, 3])
    value, slope = rv.value_and_grad(likelihood)(rate, counts)
    assert value == pytest.approx(likelihood(rate, counts))
    assert_allclose(slope, [-1.0, 0.5])
    third = rv.grad(rv.grad(rv.grad(special.j1)))
    assert [third(0.0), third(3.0)] == pytest.approx([-3 / 8, sc.jvp(1, 3.0, 3)], rel=1e-14)
    assert pickle.loads(pickle.dumps(special.j1)) is special.j1
    assert not hasattr(special, "struve")


SCRIPT = """
import ctypes, sys, warnings
import revertase as rv
assert not [name for name in sys.modules if "special" in name and "revertase" in name]
assert "scipy.special" not in sys.modules
from numba.extending import get_cython_function_address

def pointer(name):
    address = get_cython_function_address("scipy.special.cython_special", name)
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)

bessel = pointer("j0")
address = get_cython_function_address("scipy.special.cython_special", "__pyx_fuse_1kv")
of_order = ctypes.CFUNCTYPE(*[ctypes.c_double] * 3)(address)

def kernel(x):
    return bessel(x) + 0 * of_order(x, 1.0)

with warnings.catch_warnings(action="error"):
    print("slope", rv.grad(kernel, cache=True)(2.0))
if sys.argv[1:]:
    warnings.simplefilter("ignore")
    bessel = pointer("i0")
    print("slope", rv.value_and_grad(kernel, cache=True)(2.0)[1])
    rv.define_jvp(bessel, lambda x, dx: (bessel(x[0]), 7 * dx[0]))
    print("slope", rv.grad(kernel, cache=True)(2.0))
"""


@pytest.mark.slow
def test_another_process_loads_the_derivative_and_a_users_rule_wins(tmp_path):
    script = tmp_path / "bessel.py"
    script.write_text(SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}

    def run(*args):
        command = [sys.executable, script, *args]
        text = subprocess.check_output(command, env=environment, text=True)
        slopes = [float(line[6:]) for line in text.splitlines() if line.startswith("slope")]
        return slopes, "derivative loaded" in text.partition("slope")[0]

    assert run() == ([-sc.j1(2.0)], False)
    assert run("more") == ([-sc.j1(2.0), sc.i1(2.0), 7.0], True)


FIRST_IMPORT = """
from revertase.special import j0

from numba import njit
from numba.core.runtime import rtsys

kernel = njit("float64()")(lambda: 1.0)
assert rtsys.library.codegen is kernel.targetctx.codegen()
"""


def test_an_import_before_any_compilation_leaves_numba_its_runtime():
    """Made by the private target, it would have no machine code, and a call to it would crash."""
    subprocess.run([sys.executable, "-c", FIRST_IMPORT], check=True)
