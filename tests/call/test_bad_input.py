"""Each mistake is an error that names the argument, and nothing has been written."""

import numpy as np
import pytest
from numba import njit
from numba.core.errors import TypingError
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

from revertase import (
    Active,
    ActivityError,
    BatchDuplicated,
    Const,
    Duplicated,
    Forward,
    NotDifferentiableError,
    Reverse,
    RevertaseError,
    autodiff,
)


@njit
def fill(out, x, k=2.0):
    for i in range(len(out)):
        out[i] = k * x[i]
    return out[0]


def read_only(array):
    array.flags.writeable = False
    return array


def ones(dtype=float):
    return np.ones(3, dtype)


SHARED = ones()

# The arguments after `out`, and a part of the message.
MISTAKES = {
    "shape": (
        (Duplicated(ones(), np.zeros(4)),),
        r"`x` has shape \(3,\), but its shadow has shape",
    ),
    "dimensions": ((Duplicated(ones(), np.zeros((3, 1))),), "`x` has 1 dimension"),
    "dtype": ((Duplicated(ones(), ones("f4")),), "`x` has dtype float64, but its shadow has dtype"),
    "read-only": ((Duplicated(ones(), read_only(ones())),), "`x` has a read-only shadow"),
    "own primal": ((Duplicated(SHARED, SHARED),), "`x` has a shadow that overlaps the primal `x`"),
    "self-overlap": (
        (Duplicated(ones(), as_strided(ones(), (3,), (0,))),),
        "`x` has a shadow that overlaps itself",
    ),
    "no shadow": ((Duplicated(ones(), None),), "`x` is an array, but its shadow is none"),
    "list shadow": ((Duplicated(ones(), [0.0] * 3),), "`x` is an array, but its shadow is"),
    "swapped": ((Duplicated(ones(), ones(">f8")),), "argument `x`"),
    "active array": ((Active(ones()),), "`x` is an array, and Active is for scalars"),
    "active array within": ((Active((1.0, ones())),), r"`x\[1\]` is an array"),
    "active string": ((ones(), Active("2")), "`k` is unicode_type"),
    "active boolean": ((ones(), Active(True)), "`k` is bool"),
    "integer array": ((Duplicated(ones(int), ones(int)),), "`x` is an array of int64"),
    "integer": ((ones(), Duplicated(2, 1)), "`k` is int64, which has no derivative"),
    "scalar": ((ones(), Duplicated(2.0, 1.0)), r"`k` is a scalar.*Active\(k\)"),
    "tuple length": ((Duplicated((1.0, 2.0), (0.0,)),), "`x` is a tuple of 2"),
    "too few": ((), "cannot take 1 argument.*`x` is missing"),
    "too many": ((ones(), 1.0, 2.0), "cannot take 4 argument"),
    "untyped": ((object(),), "argument `x` has type object"),
    "half precision": ((Duplicated(ones("f2"), ones("f2")),), "argument `x`.*float16"),
    "objects": ((ones(object),), "argument `x`.*pyobject"),
    "nested": ((Const(Active(1.0)),), "argument `x` has type Active"),
    "class": ((ones(), Active), "the class Active was passed as an argument"),
    "mixed batch": ((BatchDuplicated(ones(), (ones(),)),), "`x` is BatchDuplicated but `out` is"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_mistakes(mistake):
    rest, message = MISTAKES[mistake]
    out, seed = np.full(3, 7.0), np.full(3, 5.0)
    with pytest.raises(ActivityError, match=message):
        autodiff(Reverse, fill, Duplicated(out, seed), *rest)
    assert_array_equal([out, seed, SHARED], [[7] * 3, [5] * 3, [1] * 3])


@pytest.mark.parametrize(
    ("lanes", "message"),
    [
        ((ones(),), r"`x` has 1 shadow\(s\) but `out` has 2"),
        ((), "`x` is BatchDuplicated with no shadows"),
        (None, "`x` is BatchDuplicated with no shadows"),
        ((SHARED, SHARED), "`x` has shadows that overlap each other"),
        ((ones(), np.zeros(2)), "`x` has shape"),
    ],
)
def test_batches(lanes, message):
    out = BatchDuplicated(np.zeros(3), (ones(), ones()))
    with pytest.raises(ActivityError, match=message):
        autodiff(Reverse, fill, out, BatchDuplicated(ones(), lanes))
    assert_array_equal([out.val, *out.dval], [[0] * 3, [1] * 3, [1] * 3])


def test_a_swapped_array_in_a_tuple_that_numba_has_seen_native():
    first = njit(lambda pair: pair[0][0])
    autodiff(Reverse, first, Duplicated((ones(),), (ones(),)))
    shadow = ones(">f8")
    with pytest.raises(ActivityError, match="argument `pair"):
        autodiff(Reverse, first, Duplicated((ones(),), (shadow,)))
    assert_array_equal(shadow, [1, 1, 1])


def test_forward_mode():
    with pytest.raises(ActivityError, match="`k` is Active, which is for reverse mode"):
        autodiff(Forward, fill, ones(), ones(), Active(1.0))
    with pytest.raises(ActivityError, match="`k` is float64, but its shadow is complex128"):
        autodiff(Forward, fill, ones(), ones(), Duplicated(1.0, 1j))


def test_results_that_reverse_cannot_seed():
    for kernel in (lambda x: np.full(2, x), lambda x: (x, x), lambda x: x * 1j):
        with pytest.raises(ActivityError, match="ReverseSplit or vjp"):
            autodiff(Reverse, kernel, Active(1.0))
    with pytest.raises(ActivityError, match=r"Active, but .* returns int64"):
        autodiff(Reverse, lambda x: 3, Active, Active(1.0))


def test_the_mode_and_the_function():
    with pytest.raises(ActivityError, match="`mode` is 'reverse'"):
        autodiff("reverse", fill)
    for function in ([], float, None):
        with pytest.raises(ActivityError, match="`f` has type"):
            autodiff(Reverse, function, Active(1.0))


def test_no_declared_signature_matches():
    @njit("float64(float64[::1])")
    def first(x):
        return x[0]

    with pytest.raises(ActivityError, match=r"first`.*`x`: array\(float32.*array\(float64"):
        autodiff(Reverse, first, Duplicated(ones("f4"), ones("f4")))


@pytest.mark.filterwarnings("ignore::numba.NumbaPendingDeprecationWarning")
def test_a_set_of_floats_cannot_have_a_shadow():
    with pytest.raises(NotDifferentiableError, match="`x` is reflected set"):
        autodiff(Reverse, fill, ones(), Duplicated({1.0}, {0.0}))


def test_a_kernel_that_numba_cannot_compile_gives_numbas_error():
    with pytest.raises(TypingError, match="missing") as raised:
        autodiff(Reverse, njit(lambda x: x.missing), Active(1.0))
    assert not isinstance(raised.value, RevertaseError)
