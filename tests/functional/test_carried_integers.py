"""A gradient shows none of its argument's integers."""

import numpy as np
import pytest
from numba import boolean, float64, int64, njit, typed
from numba.experimental import jitclass

import revertase as rv

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:(?s).*reflected list")]

RECORD = np.dtype([("x", "f8"), ("n", "i4"), ("more", "i8", 2)], align=True)


@jitclass([("x", float64), ("n", int64), ("on", boolean), ("rows", int64[::1])])
class Model:
    def __init__(self, x, n, rows):
        self.x, self.n, self.on, self.rows = x, n, True, rows


def gradients(f, argument):
    pullback = rv.vjp(f, argument)[1]
    return rv.grad(f)(argument), pullback(1.0)[0], pullback(1.0)[0]


def test_an_instance():
    model = Model(2.0, 3, np.array([4, 5]))
    for each in gradients(njit(lambda m: m.x * m.n * m.rows[1]), model):
        assert (each.x, each.n, each.on, each.rows.tolist()) == (15, 0, False, [0, 0])
    assert (model.n, model.on, model.rows.tolist()) == (3, True, [4, 5])


@njit
def swapped(records):
    records[0] = records[1]
    return records[0].x * records[0].n


def test_records():
    records = np.array([(2.0, 3, (4, 5))] * 2, RECORD)
    first = njit(lambda held: held[0].x * held[0].n)
    found = [
        *rv.vjp(njit(lambda record: record.x * record.n), records[0])[1](1.0),
        *(each[0] for each in gradients(first, records)),
        *(each[1] for each in gradients(swapped, records)),
        *(each[0][0] for each in gradients(njit(lambda h: first(h[0])), typed.List([records]))),
    ]
    assert [(r["x"], r["n"], *r["more"]) for r in found] == [(3, 0, 0, 0)] * len(found)
    assert records["n"].tolist() == [3, 3]


def test_the_values_of_containers():
    by_key = typed.Dict()
    by_key[7] = 2.0, 3
    for each in gradients(njit(lambda held: held[7][0] * held[7][1]), by_key):
        assert dict(each) == {7: (3.0, 0)}
    gradient = rv.grad(njit(lambda held: held[0][0] * held[0][1]))
    assert list(gradient(typed.List([(2.0, 3)]))) == gradient([(2.0, 3)]) == [(3.0, 0)]
