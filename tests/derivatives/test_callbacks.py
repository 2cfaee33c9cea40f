"""A callback may refill an array that the kernel has as an argument or a global."""

import ctypes

import numpy as np
import pytest
from numba import njit, objmode, typed

import revertase as rv

DATA, W = np.arange(1.0, 13).reshape(4, 3), np.array([0.3, 0.5, 0.7])
BATCH = np.zeros(6)[::2]  # not contiguous, so Numba reads it in place as a global too
TOTAL, SLOPE = np.sin(W * DATA).sum(), (DATA * np.cos(W * DATA)).sum(0)
GRADIENT = 2 * TOTAL * SLOPE


def load(k):
    BATCH[:] = DATA[k]


from_c = ctypes.CFUNCTYPE(None, ctypes.c_int64)(load)


def block():
    @njit
    def refill(k):
        with objmode():
            load(k)

    return refill


def with_rule():
    @njit
    def refill(k):
        from_c(k)

    rv.define_vjp(refill, lambda k: (refill(k), 0), lambda saved, seed: (None,))
    return refill


REFILLS = {
    "objmode": block,
    "ctypes": lambda: from_c,
    "inactive objmode": lambda: rv.inactive(block()),
    "inactive ctypes": lambda: rv.inactive(njit(lambda k: from_c(k))),
    "rule": with_rule,
}


def loss_with(refill):
    @njit
    def loss(w, batch):
        total = 0.0
        for k in range(4):
            refill(k)
            for i in range(3):
                total += np.sin(w[i] * batch[i])
        return total**2

    return loss


@pytest.mark.parametrize("kind", REFILLS)
def test_an_argument_is_refilled(kind):
    assert np.allclose(rv.grad(loss_with(REFILLS[kind]()))(W, BATCH), GRADIENT)


@pytest.mark.slow
def test_second_order():
    curvature = 2 * SLOPE * SLOPE.sum() - 2 * TOTAL * (DATA**2 * np.sin(W * DATA)).sum(0)
    assert np.allclose(rv.hvp(loss_with(from_c))(W, np.ones(3), BATCH), curvature)


@pytest.mark.slow
def test_what_blas_and_a_rule_only_read_is_not_copied():
    batch, first = np.zeros(3), rv.inactive(njit(lambda x: x[0]))
    refill = ctypes.CFUNCTYPE(None, ctypes.c_int64)(lambda k: np.copyto(batch, DATA[k]))

    @njit
    def loss(w, batch):
        total = 0.0
        for k in range(4):
            refill(k)
            total += np.sin(w @ batch) * first(batch)
        return total

    assert np.allclose(rv.grad(loss)(W, batch), (np.cos(DATA @ W) * DATA[:, 0]) @ DATA)


@pytest.mark.slow
def test_vjp_does_not_copy_a_strided_buffer():
    assert np.allclose(rv.vjp(loss_with(from_c), W, BATCH)[1](1.0)[0], GRADIENT)


@pytest.mark.slow
def test_a_strided_argument_with_a_derivative():
    w, loss = np.repeat(W, 2)[::2], loss_with(from_c)
    curvature = 2 * SLOPE * SLOPE.sum() - 2 * TOTAL * (DATA**2 * np.sin(W * DATA)).sum(0)
    assert np.allclose(rv.grad(loss)(w, BATCH), GRADIENT)
    assert np.allclose(rv.hvp(loss)(w, np.ones(3), BATCH), curvature)


@pytest.mark.parametrize("kind", ["objmode", "ctypes", "inactive ctypes"])
def test_a_refill_ends_the_derivative_of_its_buffer(kind, monkeypatch):
    loss, batch = loss_with(REFILLS[kind]()), np.array([9.0, 8.0, 7.0])
    monkeypatch.setitem(globals(), "BATCH", batch)  # a contiguous one
    slopes = rv.grad(njit(lambda w, batch: (batch * batch).sum() + loss(w, batch)), (0, 1))
    assert np.allclose(slopes(W, batch), (GRADIENT, (18, 16, 14)))
    assert np.allclose(slopes(W, batch), (GRADIENT, 2 * DATA[3]))


def test_a_refill_ends_the_derivative_of_a_strided_buffer():
    loss, BATCH[:] = loss_with(from_c), (9.0, 8.0, 7.0)
    slopes = rv.grad(njit(lambda w, batch: (batch * batch).sum() + loss(w, batch)), (0, 1))
    assert np.allclose(slopes(W, BATCH), (GRADIENT, (18, 16, 14)))
    assert np.allclose(slopes(W, BATCH), (GRADIENT, 2 * DATA[3]))


@pytest.mark.parametrize(
    "buffer",
    [np.zeros((2, 3), np.float32), np.zeros((2, 3), complex), np.zeros((6, 4))[::-2, 1::2].T],
    ids=["float32", "complex128", "strided"],
)
def test_a_refill_of_part_of_what_the_kernel_wrote(buffer):
    refill = ctypes.CFUNCTYPE(None)(lambda: np.copyto(buffer[1, :2], 5))

    @njit
    def kernel(a, buffer):
        for i, j in np.ndindex(buffer.shape):
            buffer[i, j] = a
        refill()
        return a * buffer.sum().real  # 4 a**2 + 10 a

    assert rv.autodiff(rv.Reverse, kernel, rv.Active(2.0), buffer) == (26, None)
    lanes = rv.BatchDuplicated(2.0, (1.0, 2.0))
    assert rv.autodiff(rv.Forward, kernel, lanes, buffer) == (26, 52)


def test_only_the_rule_calls_back():
    @njit
    def same(x):
        return x

    def forward(x):
        from_c(3)
        return x, 0

    rv.define_vjp(same, forward, lambda saved, seed: (seed,))

    @njit
    def loss(w, batch):
        total = 0.0
        for i in range(len(w)):
            total += w[i] * batch[i]
        return same(total)

    load(0)
    assert np.allclose(rv.grad(loss)(W, BATCH), DATA[0])


def test_a_global_is_refilled():
    @njit
    def loss(w):
        total = 0.0
        for k in range(4):
            from_c(k)
            for i in range(3):
                total += np.sin(w[i] * BATCH[i])
        return total**2

    value, gradient = rv.value_and_grad(loss)(W)
    assert np.isclose(value, TOTAL**2) and np.allclose(gradient, GRADIENT)


def test_a_global_changes_before_the_pullback():
    @njit
    def loss(w):
        total = 0.0
        for i in range(len(w)):
            total += w[i] * BATCH[i]
        return total

    load(0)
    _, pullback = rv.vjp(loss, W)
    load(1)
    assert np.allclose(pullback(1.0)[0], DATA[0])


@rv.inactive
@njit
def shown(k):
    if k < 0:
        print(k, np.exp(k))


@njit
def quiet(w, batch, rng):
    total = 0.0
    for i in range(len(w)):
        total += w[i] * batch[i]
    shown(len(w))
    return total**2 * (rng.random() + rng.normal())


@njit
def after_a_callback(w, batch, rng):
    from_c(0)
    total = 0.0
    for i in range(len(w)):
        total += w[i] * batch[i]
    return total**2


@pytest.mark.parametrize("kernel", [quiet, after_a_callback])
def test_what_no_callback_follows_is_not_taped(kernel):
    ones = np.ones(10_000)
    with rv.measure_tape() as usage:
        rv.grad(kernel)(ones, ones, np.random.default_rng(0))
    # What has no line is the journal's copy of each array that the callback might write.
    assert sum(size for (_, line), size in usage.lines.items() if line) < 1_000
    assert usage.peak < 1_000 + 2.1 * ones.nbytes * (kernel is after_a_callback)


@njit
def doubling(w, batch, k):
    if k >= 0:
        from_c(k)
    batch *= 2.0
    return (w * batch).sum()


@njit
def doubling_squares(w, batch, k):
    return doubling(w * w, batch, k)


@pytest.mark.slow
@pytest.mark.parametrize(
    "slope",
    [
        lambda *args: rv.grad(doubling)(*args),
        lambda *args: rv.vjp(doubling, *args)[1](1.0)[0],
        lambda w, *rest: rv.hvp(doubling_squares)(w, np.full(3, 0.5), *rest),
    ],
    ids=["grad", "vjp", "hvp"],
)
def test_a_copy_does_not_hide_a_refill(slope):
    load(0)
    assert np.allclose(slope(W, BATCH, -1), 2 * DATA[0])
    with pytest.raises(rv.ActivityError, match=r"refilled-copy"):
        slope(W, BATCH, 1)


@pytest.mark.slow
def test_a_copy_of_a_container_does_not_hide_a_refill():
    batches = typed.List([np.ones(3)])
    refill = ctypes.CFUNCTYPE(None, ctypes.c_int64)(lambda k: batches[0].fill(k))

    @njit
    def loss(w, batches, k):
        refill(k)
        batches[0] *= 2.0
        return (w * batches[0]).sum()

    assert list(rv.grad(loss)(W, batches, 1)) == [2, 2, 2]
    with pytest.raises(rv.ActivityError, match=r"refilled-copy"):
        rv.grad(loss)(W, batches, 3)


@pytest.mark.slow
def test_the_lanes_of_a_rule_must_agree():
    state = {"count": 2.0, "step": 0.0}

    @ctypes.CFUNCTYPE(ctypes.c_double)
    def count():
        state["count"] += state["step"]
        return state["count"]

    @njit
    def scaled(x):
        factor = count()
        return factor, factor * x

    def rule(primals, tangents):
        factor, value = scaled(primals[0])
        return (factor, value), (0.0, factor * tangents[0])

    rv.define_jvp(scaled, rule)
    kernel, lanes = njit(lambda x: scaled(x)[1][0]), rv.BatchDuplicated(W, (W + 1, W + 2))
    assert np.allclose(rv.autodiff(rv.Forward, kernel, lanes), (2.6, 4.6))
    state["step"] = 1.0
    with pytest.raises(rv.RuleError, match="another result for each lane"):
        rv.autodiff(rv.Forward, kernel, lanes)
