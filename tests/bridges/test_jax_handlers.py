"""What happens on XLA's side: its threads, its errors, its header and its cache."""

import ctypes
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import njit

import revertase as rv

jax = pytest.importorskip("jax", reason="needs the jax extra")
jnp, wrap = jax.numpy, rv.jax.wrap

from revertase.jax.xla.abi import check_header  # noqa: E402

X = np.array([0.5, 1.0], np.float32)
XLA_ERROR = (jax.errors.JaxRuntimeError, ValueError)  # the latter if JAX has seen the call before


@njit
def relax(u, steps):
    if steps < 0:
        raise ValueError(f"cannot take {steps} steps")
    total = u[0] + u[1]
    for _ in range(steps):
        total = np.sin(total)
    return total


gradient = jax.jit(jax.grad(lambda u, steps: wrap(relax)(u, steps)))


@jax.jit
def later(x):
    """What uses this runs on one of XLA's threads, after the call has returned."""
    matrix = jnp.full((700, 700), x[0])
    return x + 0 * (matrix @ matrix).sum()


def test_a_call_needs_no_gil():
    expected, sleep = gradient(X, 3), ctypes.PyDLL(None).usleep  # which keeps the GIL
    interval, deadline = sys.getswitchinterval(), time.monotonic() + 60
    sys.setswitchinterval(600)
    try:
        results = (gradient(later(X), 3) for _ in range(50))
        result = next(each for each in results if not each.is_ready())
        while not result.is_ready() and time.monotonic() < deadline:
            sleep(1000)
        assert result.is_ready()
    finally:
        sys.setswitchinterval(interval)
    assert (result == expected).all()


def test_calls_from_many_threads_keep_their_own_results_and_errors():
    def outcome(steps):
        try:
            return gradient(X, steps).tolist()
        except XLA_ERROR as error:
            return str(error)

    counts = [-i if i % 5 == 1 else 1000 * i for i in range(60)]
    expected = list(map(outcome, counts))
    assert "`relax` raised ValueError: cannot take -6 steps" in expected[6]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(outcome, counts)) == expected


def test_a_tape_that_cannot_fit_even_with_checkpoints_is_an_error():
    rv.set_tape_limit(100)
    try:
        with pytest.raises(
            XLA_ERROR, match=r"(?s)RESOURCE_EXHAUSTED.*the tape asks.*range\(steps\)"
        ):
            gradient(later(X), 10**6).block_until_ready()
    finally:
        rv.set_tape_limit(None)


def refuse(x):
    raise KeyError(f"no entry for {x}")


@njit
def looks_up(x):
    with numba.objmode(y="f8"):
        y = refuse(x[1])
    return y


def test_an_exception_from_python_survives_xlas_thread():
    with pytest.raises(XLA_ERROR, match=r"`looks_up` raised KeyError: 'no entry for 1.0'"):
        wrap(looks_up, pure=True)(later(X)).block_until_ready()


@njit
def head(x, n):
    return x[:n]


@pytest.mark.parametrize("length", [0, 1, 3])
def test_a_wrong_shape_is_an_error(length):
    message = rf"`head` has shape \(2,\), but `shapes` gave \({length},\)"
    with pytest.raises(XLA_ERROR, match=message):
        wrap(head, shapes=lambda x, n: length)(X, 2).block_until_ready()


def test_a_wrong_shape_is_an_error_where_only_the_gradient_runs():
    op = wrap(head, shapes=lambda x, n: (1,))
    with pytest.raises(XLA_ERROR, match="Check that `shapes` gives"):
        jax.jit(jax.grad(lambda x: op(x, 2).sum()))(X).block_until_ready()


def test_a_handler_checks_its_buffers():
    program = jax.jit(lambda x: wrap(head, shapes=lambda x, n: n)(x, 2)).lower(X).as_text()
    name = program.partition("custom_call @")[2].partition("(")[0]
    for operands in [(X,), (X[None], np.zeros(8, np.uint8)), (X, X)]:
        with pytest.raises(XLA_ERROR, match="other buffers than it was compiled for"):
            jax.ffi.ffi_call(name, X)(*operands).block_until_ready()


@njit
def draws(x):
    return x * np.random.random()


@njit
def shows(x):
    print(x)
    return x


HEAD = wrap(head, shapes=lambda x, n: (n,))
REFUSALS = {
    "shape must be known before it runs": lambda: wrap(head)(X, 1),
    "list those in static_argnums": lambda: jax.jit(HEAD)(X, 1),
    "argument `x` has dtype bfloat16": lambda: HEAD(jnp.ones(2, jnp.bfloat16), 1),
    "argument `x` is of type list": lambda: HEAD([1.0], 1),
    "wrap it with random=True": lambda: wrap(draws)(1.0),
    "its first argument is one key": lambda: wrap(draws, random=True)(1.0),
    "`shows` prints": lambda: wrap(shows)(1.0),
    "`looks_up` has an objmode block": lambda: wrap(looks_up)(X),
    "not known to be linear": lambda: jax.linear_transpose(lambda x: HEAD(x, 2), X)(X),
    "runs only on the CPU, and JAX is compiling for cuda": lambda: (
        jax.jit(lambda x: HEAD(x, 1)).trace(X).lower(lowering_platforms=("cuda",))
    ),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusals(words):
    with pytest.raises(rv.RevertaseError, match=words):
        REFUSALS[words]()


@njit(parallel=True)
def draws_in_parallel(n):
    total = 0.0
    for _ in numba.prange(n):
        total += np.random.random()
    return total


@pytest.mark.parametrize(
    ("layer", "words"), [("workqueue", "ends the process"), ("omp", "no key can decide")]
)
def test_refusals_of_parallel_kernels(layer, words, monkeypatch):
    monkeypatch.setattr(numba, "threading_layer", lambda: layer)
    with pytest.raises(rv.NotDifferentiableError, match=words):
        wrap(draws_in_parallel)(2)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("API_MAJOR 0", "API_MAJOR 1", "API_MAJOR"),
        ("DataType_F32 = 11", "DataType_F32 = 111", "DataType_F32"),
        ("XLA_FFI_ExecutionStage stage;\n  XLA_FFI_Args", "XLA_FFI_Args", "CallFrame"),
        ("void** args;", "void** args; int64_t more;", "CallFrame"),
        ("int64_t rank;", "int rank;", "Buffer"),
        ("int minor_version;", "int minor_version; int patch_version;", "Api"),
    ],
)
def test_another_layout_is_refused(old, new, named):
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8")
    check_header(header.replace("int64_t* dims;", "int64_t* dims; void* appended;"))
    with pytest.raises(rv.RevertaseError, match=f"it has another XLA_FFI_{named}"):
        check_header(header.replace(old, new))


@pytest.mark.slow
def test_a_second_process_with_a_warm_cache_and_two_devices(tmp_path):
    def run(*arguments):
        script = Path(__file__).with_name("jax_process.py")
        command = [sys.executable, script, tmp_path, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert run("2", "3") == {"values": [2.0, 3.0], "hits": 0}
    assert run("5", "7", "--devices") == {"values": [5.0, 7.0], "hits": 2}
