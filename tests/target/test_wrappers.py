"""Errors that fit the call, and the way in to the kernels beneath real Python."""

import ctypes
import ctypes.util
import importlib.util
import re
import threading

import numba
import numpy as np
import pytest
from numba import guvectorize, njit, types
from numba.core.registry import CPUDispatcher
from numpy.testing import assert_allclose

import revertase as rv
from revertase import Active, Duplicated, Reverse, autodiff, grad, kernel_calls

LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


@njit("f8(f8[:], f8)")
def _energy(x, k):
    x *= 2.0
    return (k * x * x).sum()


def _checked(x):
    return np.require(x, float, "CW")


def energy(x, k=2.0, **options):
    return _energy(_checked(x), k=k)


@pytest.mark.parametrize(
    "run",
    [
        lambda f, x: grad(f)(x),
        lambda f, x: rv.hessian(f)(x),
        lambda f, x: rv.check_reverse(f, Duplicated(x, 0 * x)),
    ],
)
def test_the_error_names_the_line_and_the_kernels_beneath(run):
    with pytest.raises(rv.CompilationError) as raised:
        run(lambda x: energy(x) ** 2, np.ones(2))
    assert isinstance(raised.value, numba.TypingError)
    assert re.fullmatch(
        r"Numba cannot compile `_checked`: .*numpy.require.*\n"
        r"  at .*test_wrappers.py:\d+ in _checked\n +return np.require.*\n"
        r"  called from .* in energy\n.*\n  called from .* in <lambda>\n.*\n"
        r"  The compiled kernels beneath it are:\n +_energy\(x, k\), at .*\n"
        r" +\(array\(float64, 1d, A\), float64\) -> float64\n"
        r"  Fix: .*\n.*kernel_calls.* \[python-code\]",
        str(raised.value),
    )


def test_bytecode_that_numba_lacks_is_named_by_its_line():
    def imports(x):
        import math

        return math.sin(x)

    with pytest.raises(rv.CompilationError, match=r"in imports\n +import math"):
        grad(imports)(1.0)


def test_an_index_cannot_be_differentiated():
    with pytest.raises(rv.ActivityError, match=r"`i` is an integer.*\n.*\[not-float\]"):
        grad(njit(lambda i, x: x[i]))(0, np.ones(2))


def test_the_calls_have_their_arguments_as_they_were():
    (call,) = kernel_calls(energy, [1, 2], k=3.0)
    assert (call.kernel, repr(call)) == (_energy, "<_energy(float64[2], 3.0)>")
    (x, k), dx = call.args, np.zeros(2)
    assert autodiff(Reverse, call.kernel, Duplicated(x, dx), Active(k)) == (None, 20.0)
    assert_allclose(dx, [24, 48])


def test_the_calls_of_new_threads_count_and_numba_is_left_as_it_was():
    @guvectorize(["void(f8[:], f8[:])"], "(n)->(n)")
    def sums(x, out):
        out[:] = np.cumsum(x)

    def wrapper(x):
        numba.typed.List([1.0])
        thread = threading.Thread(target=lambda: sums(x, axis=0))
        thread.start()
        thread.join()
        return len(kernel_calls(energy, x[0])) / 1

    x = np.arange(6.0).reshape(2, 3)
    wanted = sums(x, axis=0).T
    first, second = kernel_calls(wrapper, x)
    assert_allclose(first.kernel(*first.args), wanted)
    assert second.kernel is _energy
    with pytest.raises(ZeroDivisionError):
        kernel_calls(lambda: 1 / 0)
    assert "__call__" not in vars(CPUDispatcher)


@pytest.fixture(scope="module")
def inlined(tmp_path_factory):
    path = tmp_path_factory.mktemp("inlined") / "library.py"
    path.write_text(
        "import numba\n\n@numba.njit(inline='always')\ndef foreign(x):\n    return bessel(x)\n"
    )
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("m", path))
    module.__spec__.loader.exec_module(module)
    module.bessel = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(("y1", LIBM))
    foreign = module.foreign

    @njit
    def loss(x):
        y = x if x > 0 else -x
        return foreign(y) ** 2

    return loss


def test_a_refusal_quotes_the_file_that_was_inlined(inlined):
    lines = (
        r"library.py:5 in foreign\n +return bessel\(x\)\n  called from .*\n +return foreign\(y\)"
    )
    with pytest.raises(rv.NotDifferentiableError, match=lines) as raised:
        autodiff(Reverse, inlined, Active(1.0))
    assert "`x` (Active)" in str(raised.value)
    assert "mark it Const" in str(raised.value)


@pytest.mark.slow
def test_so_does_one_in_a_parallel_loop(inlined):
    foreign = inlined.py_func.__closure__[0].cell_contents

    @njit(parallel=True)
    def total(x):
        found = 0.0
        for i in numba.prange(len(x)):
            found += foreign(x[i])
        return found

    with pytest.raises(rv.NotDifferentiableError, match=r"bessel\(x\)\n.*\n +found \+= foreign"):
        grad(total)(np.ones(2))


@pytest.mark.parametrize(
    ("run", "advice"),
    [
        (lambda f: grad(f)(1.0), "`argnums`"),
        (lambda f: rv.jvp(f, (1.0,), (1.0,)), "None as its tangent"),
        (lambda f: rv.vjp(f, 1.0), "stop_gradient"),
        (lambda f: rv.hvp(f)(1.0, 1.0), "stop_gradient"),
    ],
)
def test_a_refusal_speaks_as_its_caller_does(inlined, run, advice):
    with pytest.raises(rv.NotDifferentiableError, match=f"not wanted, .*{advice}") as raised:
        run(inlined)
    assert not re.search("Const|Active|Duplicated", str(raised.value))


class Pointer(types.WrapperAddressProtocol):
    def __init__(self, name):
        self.address = ctypes.cast(LIBM[name], ctypes.c_void_p).value

    def __wrapper_address__(self):
        return self.address

    def signature(self):
        return types.float64(types.float64)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::numba.NumbaExperimentalFeatureWarning")
def test_a_wrapper_address_takes_a_rule():
    logb, significand = rv.inactive(Pointer("logb")), Pointer("significand")
    rv.define_jvp(significand, lambda x, dx: (significand(x[0]), dx[0] / 2 ** logb(x[0])))
    assert grad(njit(lambda x: significand(x) + logb(x) * x))(5.0) == 2.25
    assert grad(significand)(5.0) == 0.25
