"""What has no derivative on a GPU is refused, with its line."""

import cmath

import numpy as np
import pytest
from cuda_support import duplicated, rvc
from numba import cuda, njit

import revertase as rv
from revertase import Duplicated, Forward, NotDifferentiableError, Reverse


@cuda.jit(device=True)
def neighbour(value):
    return cuda.shfl_down_sync(-1, value, 1)  # here


@cuda.jit(device=True)
def power(x, n):
    return 1.0 if n < 1 else power(x, n // 2) * power(x, n - 1) * x


ruled = njit(lambda x: x * x)
rv.define_jvp(ruled, lambda x, dx: (x[0] * x[0], dx[0]))


def used_result(x, count):
    x[1] = cuda.atomic.add(x, 0, x[2])  # here


def maximum(x, count):
    cuda.atomic.max(x, 0, x[1])  # here


def shuffle(x, count):
    x[0] = neighbour(x[0])


def warp_barrier(x, count):
    x[cuda.laneid] *= 2
    cuda.syncwarp()  # here


def last_block(x, count):
    x[cuda.blockIdx.x] *= 2
    cuda.threadfence()
    if cuda.atomic.add(count, 0, 1) == 1:
        x[2] = x[0] * x[1]


def largest_under_a_lock(x, count):
    value = x[cuda.grid(1) % 2]
    while cuda.atomic.cas(count, 0, 0, 1):
        pass
    if value > x[2]:
        x[2] = value
    cuda.atomic.exch(count, 0, 0)


def recursion(x, count):
    x[0] = power(x[0], count[0] + len(x))  # here


def shortcut(x, count):
    x[0] = cmath.sqrt(complex(x[0], x[1])).imag  # here


def custom_rule(x, count):
    x[0] = ruled(x[0])  # here


def vote_after_return(x, count):
    if cuda.threadIdx.x:
        return
    x[0] *= cuda.syncthreads_count(1)  # here


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (used_result, "this atomic operation.*# here.*argument `x`"),
        (maximum, "this atomic operation.*# here"),
        (shuffle, "this shuffle.*in neighbour.*# here.*called from.*in shuffle"),
        (warp_barrier, "`syncwarp`.*# here"),
        (last_block, r"this access to an array.*fences.*in last_block\s+x\["),
        (largest_under_a_lock, "this access to an array.*cannot retrace"),
        (recursion, "recursive.*in (power|recursion)"),
        (shortcut, "wrong slope at some points.*# here"),
        (custom_rule, "has a custom rule.*# here"),
        (vote_after_return, "this vote or shuffle.*# here"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_refused_with_its_line(mock, function, words):
    launch = rvc.autodiff(Reverse, cuda.jit(function), duplicated(3), np.zeros(1, np.int32))[2, 2]
    with pytest.raises(NotDifferentiableError, match=f"(?s){words}"):
        launch()


def test_forward_mode_follows_fences(mock):
    """A tangent is stored beside its value, so the fence orders both."""
    x, dx = np.array([3.0, 5.0, 0.0]), np.array([1.0, 0.0, 0.0])
    mock.context.allowed.add("anything")  # the log knows no order but that of barriers
    rvc.autodiff(Forward, cuda.jit(last_block), Duplicated(x, dx), np.zeros(1, np.int32))[2, 1]()
    assert (x[2], dx[2]) == (60, 20)


def test_a_rule_that_comes_after_a_launch_is_not_ignored(mock):
    double = njit(lambda x: 2 * x)

    @cuda.jit
    def kernel(x):
        x[0] += double(x[0])

    for expected in (3, 1):
        dx = np.ones(1)
        rvc.autodiff(Reverse, kernel, Duplicated(np.ones(1), dx))[1, 1]()
        assert dx == expected
        rv.inactive(double)


def test_half_precision(mock):
    x = np.ones(3, np.float16)
    with pytest.raises(NotDifferentiableError, match="`x` is in half precision"):
        rvc.autodiff(Reverse, cuda.jit(maximum), Duplicated(x, x.copy()), 0)[1, 1]()
