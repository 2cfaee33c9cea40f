"""A `Duplicated` plain closure stays live once its calls take the shortcut."""

import numpy as np
import pytest

from revertase import Active, ActivityError, Duplicated, Reverse, autodiff, make_zero

POWER = 2


def make(weights):
    def f(x):
        return weights[0] * x**POWER

    return f


def test_each_call_reads_the_function_and_its_shadow_again(monkeypatch):
    f = make(np.array([2.0]))
    shadow = make_zero(f)

    def slope(*first):
        return autodiff(Reverse, Duplicated(f, shadow), *first, Active(3.0))[0]

    assert [slope(), slope(), slope(Active)] == [12, 12, 12]
    f.__closure__[0].cell_contents = np.array([5.0])
    shadow.__closure__[0].cell_contents = fresh = np.zeros(1)
    assert slope() == 30 and fresh == 9
    monkeypatch.setitem(globals(), "POWER", 3)
    assert slope() == slope() == 135
    for misfit in (1.0, "text", np.zeros(2), np.zeros(1, np.float32)):
        shadow.__closure__[0].cell_contents = misfit
        with pytest.raises(ActivityError):
            slope()
    shadow = make_zero(lambda x: fresh[0])
    with pytest.raises(ActivityError, match="shadow-mismatch"):
        slope()
