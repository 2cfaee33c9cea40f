"""Exceptions and side effects of the kernel's own, code with no rule, and faults of ours."""

import ctypes
import dataclasses
import tempfile

import numpy as np
import pytest
from numba import njit, objmode

from revertase import (
    Active,
    Duplicated,
    Forward,
    InternalError,
    NotDifferentiableError,
    Reverse,
    ReverseSplit,
    ReverseWithPrimal,
    autodiff,
)
from revertase_passes import pipeline
from revertase_passes.errors import PassFailedError
from revertase_passes.request_file import read_request

FOREIGN = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: x + 1.0)


class TooLargeError(Exception):
    pass


@njit
def guarded(x, n):
    if x[0] > 10.0:
        raise TooLargeError("too large", x[0], n)
    if x[0] < -10.0:
        raise ValueError("too small")
    return x[0] * x[0] / n


@pytest.mark.parametrize("mode", [Reverse, ReverseSplit, Forward])
def test_exceptions_arrive_unchanged(mode):
    for value, n in ((11.0, 1), (-11.0, 1), (1.0, 0)):
        x = np.array([value])
        with pytest.raises((TooLargeError, ValueError, ZeroDivisionError)) as plain:
            guarded(x, n)
        with pytest.raises(plain.type) as ours:
            autodiff(mode, guarded, Duplicated(x, np.zeros(1)), n)
        assert ours.value.args == plain.value.args


def test_numbas_own_messages_with_run_time_values():
    @njit
    def assign(out, x):
        out[:] = x

    with pytest.raises(ValueError, match=r"cannot assign slice of shape \(.,\)"):
        autodiff(Reverse, assign, np.zeros(2), Duplicated(np.ones(3), np.zeros(3)))


def test_prints_happen_once(capsys):
    @njit
    def noisy(x):
        y = x * x
        print("seen", y[0], y, (1, y[0]))
        return y[0] * y[0]

    dx = np.zeros(1)
    tape = autodiff(ReverseSplit, noisy, Duplicated(np.array([2.0]), dx))
    tape.pullback()
    autodiff(Reverse, noisy, Duplicated(np.array([2.0]), dx))
    assert capsys.readouterr().out == "seen 4.0 [4.] (1, 4.0)\n" * 2
    assert dx[0] == 64.0


def test_random_draws_happen_once():
    seed, draw = njit(lambda: np.random.seed(1)), njit(lambda: np.random.normal())
    seed()
    first, second = draw(), draw()
    seed()
    assert autodiff(ReverseWithPrimal, lambda x: x * draw(), Active(2.0)) == ((first,), 2 * first)
    assert draw() == second


@njit
def lookup(speed):
    return FOREIGN(speed)


@njit
def drag(v, other):
    return other * lookup(2.0 * v)


def test_a_foreign_call_passes_while_its_data_is_inactive():
    assert autodiff(Reverse, drag, 1.0, Active(5.0)) == (None, 3.0)


def test_active_data_with_no_rule_names_the_line_the_callers_and_the_argument():
    with pytest.raises(NotDifferentiableError) as raised:
        autodiff(Reverse, drag, Active(1.0), 5.0)
    lines = [line.strip() for line in str(raised.value).splitlines()]
    assert lines[1:5] == [
        f"at {__file__}:{lookup.py_func.__code__.co_firstlineno + 2} in lookup",
        "return FOREIGN(speed)",
        f"called from {__file__}:{drag.py_func.__code__.co_firstlineno + 2} in drag",
        "return other * lookup(2.0 * v)",
    ]
    assert "`v` (Active)" in lines[5]
    assert lines[6].startswith("Fix: ")


@njit
def repeated(x, n):
    return lookup(x) if n == 0 else repeated(x * x, n - 1) * repeated(x, n - 1)


def test_the_chain_goes_through_calls_that_are_not_inlined():
    def outer(constant, v):
        k = repeated(constant, 3)
        return k * repeated(v, 3)

    with pytest.raises(NotDifferentiableError) as raised:
        autodiff(Reverse, outer, 1.0, Active(2.0))
    message = str(raised.value)
    assert "return FOREIGN(speed)" in message
    assert "return k * repeated(v, 3)" in message
    assert "repeated(constant" not in message


def test_an_objmode_block_is_refused():
    @njit
    def interpreted(x):
        with objmode(y="float64"):
            y = x * x
        return y

    with pytest.raises(NotDifferentiableError, match=r"(?s)objmode.*test_failures\.py:\d+"):
        autodiff(Reverse, interpreted, Active(1.0))


def fail(derivative):
    raise PassFailedError("adjoint", "; its input", "injected")


FAULTS = {
    "injected": fail,
    "LLVM rejects": lambda d: dataclasses.replace(d, lowered="define nonsense"),
    "'no_such_symbol'": lambda d: dataclasses.replace(
        d,
        lowered=d.lowered
        + "\n@no_such_symbol = external global i8\n@p = global ptr @no_such_symbol",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_ours_comes_with_a_reproducer(fault, monkeypatch, tmp_path):
    differentiate = pipeline.differentiate
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(pipeline, "differentiate", lambda *a: FAULTS[fault](differentiate(*a)))
    with pytest.raises(InternalError, match=fault) as raised:
        autodiff(Reverse, lambda speed: speed * speed, Active(1.0))
    assert str(raised.value.reproducer) in str(raised.value)
    request = read_request(raised.value.reproducer / "request.json")
    assert request.parameters[-1].name == "speed"
    assert request.name in differentiate(request).lowered
