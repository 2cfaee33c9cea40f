"""The cases that each rank runs. Rank 0 prints what went wrong in each, as JSON."""

import json
import sys
import traceback
from contextlib import contextmanager

import mpi_kernels as kernels
import numpy as np
import pytest
from bench.kernels import wave
from examples import wave_on_ranks
from mpi4py import MPI
from numpy.testing import assert_allclose

import revertase as rv
from revertase.testing import check_reverse

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
IS_LAST = RANK == SIZE - 1


def normal(*shape):
    """The same on every rank."""
    return np.random.default_rng(shape).normal(size=shape)


X = normal(SIZE, kernels.N)
misfit_and_gradient = rv.value_and_grad(wave_on_ranks.misfit)
pipeline_gradient = rv.grad(kernels.pipeline)
shared_gradient = rv.grad(kernels.shared_loss, has_aux=True)


def slopes(model, x):
    """By complex steps. The axes of `x` come first."""
    units = np.eye(x.size).reshape(-1, *x.shape)
    found = np.array([1e30 * model(x + 1e-30j * unit).imag for unit in units])
    return found.reshape(*x.shape, *found.shape[1:])


def raises(name, kind=rv.RevertaseError):
    return pytest.raises(kind, match=rf"\[{name}\]$")


@contextmanager
def limit_on_last_rank(size):
    rv.set_tape_limit(size if IS_LAST else None)
    try:
        with rv.measure_tape() as usage:
            yield usage
    finally:
        rv.set_tape_limit(None)


def the_wave_has_its_serial_gradient():
    speed, start, observed, steps = arguments = wave.inputs(np.random.default_rng(0), 7, 20)

    def serial(speed):
        return 0.5 * np.sum((wave_on_ranks.serial_wave(speed, start, steps) - observed) ** 2)

    value, gradient = misfit_and_gradient(*wave.own_share(arguments))
    assert_allclose(value, serial(speed))
    assert_allclose(gradient, wave_on_ranks.own_rows(slopes(serial, speed)), rtol=1e-9)


def the_string_has_its_serial_gradient():
    speed, start = 0.5 + 0.1 * normal(SIZE, 4), normal(SIZE, 4)
    gradient = rv.grad(kernels.string)(speed[RANK], start[RANK], 30)
    assert_allclose(gradient, slopes(lambda c: kernels.string_model(c, start, 30), speed)[RANK])


def the_example_fits():
    values = wave_on_ranks.main(iterations=30)
    assert values[-1] < 0.3 * values[0]


def a_tape_runs_out_on_one_rank():
    arguments = wave.inputs(np.random.default_rng(0), 10, 300)
    with limit_on_last_rank("40kB") as usage:
        found = misfit_and_gradient(*wave.own_share(arguments))
    assert len(usage.checkpointed) == IS_LAST
    wave.verify(arguments, *found)


def each_rank_has_its_own_checkpoints():
    gradient = pipeline_gradient(X[RANK], 20, 2 + 3 * RANK, 1)
    assert_allclose(gradient, slopes(lambda x: kernels.pipeline_model(x, 20), X)[RANK])


def a_tape_runs_out_after_adjoints_have_been_sent():
    with limit_on_last_rank("200kB") as usage:
        gradient = pipeline_gradient(X[RANK], 4, 2, 1500)
    assert len(usage.checkpointed) == IS_LAST
    assert_allclose(gradient, slopes(lambda x: kernels.pipeline_model(x, 1503), X)[RANK])


def a_tape_cannot_fit_on_one_rank():
    with limit_on_last_rank("8kB"), raises("out-of-memory", MemoryError):
        pipeline_gradient(np.ones(2500), 20, 5, 1)


def every_call_in_forward_mode():
    directions, out = normal(2, *X.shape), np.zeros((kernels.ROWS, kernels.N))
    x = rv.BatchDuplicated(X[RANK], tuple(directions[:, RANK]))
    tangents = np.zeros_like(out), np.zeros_like(out)
    rv.autodiff(rv.Forward, kernels.tour, x, rv.BatchDuplicated(out, tangents))
    expected = np.tensordot(directions, slopes(kernels.tour_model, X))
    assert_allclose(out, kernels.tour_model(X)[RANK])
    assert_allclose(tangents, expected[:, RANK], atol=1e-12)


def every_call_in_split_mode():
    out = np.zeros((kernels.ROWS, kernels.N))
    adjoints, seeds = np.zeros((2, kernels.N)), np.zeros((2, *out.shape))
    arguments = rv.BatchDuplicated(X[RANK], tuple(adjoints)), rv.BatchDuplicated(out, tuple(seeds))
    tapes = [rv.autodiff(rv.ReverseSplit, kernels.tour, *arguments)]
    for weights in normal(2, 2, SIZE, *out.shape):
        adjoints[:], seeds[:] = 0.0, weights[:, RANK]
        tapes[0].pullback()
        expected = np.einsum("pnqrm,lqrm->lpn", slopes(kernels.tour_model, X), weights)
        assert_allclose(adjoints, expected[:, RANK], atol=1e-12)
    tapes.append(rv.autodiff(rv.ReverseSplit, kernels.tour, *arguments))
    with raises("mpi-call"):
        tapes[IS_LAST].pullback()


def a_buffer_is_active_on_one_rank():
    """The others have no active argument, and seed nothing."""
    (a, b, c), x, shadow = X[0], X[RANK].copy(), np.zeros(kernels.N)
    arguments = (rv.Const, x) if RANK else (rv.Duplicated(x, shadow),)
    rv.autodiff(rv.Reverse, kernels.relay, *arguments, 2.0)
    factor = (2.0 * b) ** (SIZE - 1)
    expected = factor * np.array([c, (SIZE - 1) * a * c / b, a])
    assert_allclose(shadow, 0.0 if RANK else expected)


def a_shared_loss_is_seeded_once():
    for x, weight, on_rank_0, factor in (
        (X[RANK], 2.0, False, 2.0),
        (X[RANK], 2.0, True, 2.0),
        (0 * X[RANK], 2.0, True, 2.0),  # so all return 0
        (X[RANK], 1.0 + RANK, False, SIZE * (SIZE + 1) / 2),  # no longer one number, but terms
    ):
        gradient, rank = shared_gradient(x, weight, on_rank_0, kernels.NO_FAULT)
        assert rank == RANK
        assert_allclose(gradient, factor * np.array([2 * x[0], 1, 0]))


def equal_results_are_terms_or_are_refused():
    assert_allclose(rv.grad(kernels.equal_terms)(X[0]), np.array([X[0, 1], X[0, 0], 0]) / SIZE)
    gradient = rv.grad(kernels.with_own_term)
    assert_allclose(gradient(X[RANK]), [2 * SIZE * X[RANK, 0], SIZE, 1])
    with raises("mpi-result"):
        gradient(X[0])


def a_failure_reaches_every_rank():
    with pytest.raises(ValueError, match="from the kernel") if RANK == 1 else raises("mpi-peer"):
        shared_gradient(X[RANK], 1.0, False, kernels.RAISES)
    for fault in (kernels.UNRECEIVED, kernels.BAD_RANK):
        with raises("mpi-message"):
            shared_gradient(X[RANK], 1.0, False, fault)
    gradient, _ = shared_gradient(X[RANK], 1.0, False, kernels.NO_FAULT)
    assert_allclose(gradient, [2 * X[RANK, 0], 1, 0])


def prange_keeps_its_order():
    z = (X + 1j * X[:, ::-1]).astype(np.complex64)
    before, after = z[RANK - 1], z[(RANK + 1) % SIZE]
    expected = np.conj([z[RANK, 1] * after[2], z[RANK, 0] * after[2], before[0] * before[1]])
    assert_allclose(rv.grad(kernels.ring_in_prange)(z[RANK]), expected, rtol=1e-5)


def what_would_mix_the_ranks_is_refused():
    with raises("mpi-order"):
        rv.hvp(kernels.with_own_term)(X[RANK], X[RANK])
    with raises("mpi-order"):
        rv.jacobian(kernels.shared_loss)(X[RANK], 1.0, False, kernels.NO_FAULT)
    with raises("mpi-call"):
        check_reverse(kernels.with_own_term, rv.Duplicated(X[RANK], np.zeros(kernels.N)))


if __name__ == "__main__":
    failures = {}
    for name in sys.argv[1:]:
        try:
            globals()[name]()
            failure = ""
        except (Exception, pytest.fail.Exception):
            failure = f"on rank {RANK}:\n{traceback.format_exc()}"
        failures[name] = "".join(WORLD.allgather(failure))
    if RANK == 0:
        print(json.dumps(failures))
