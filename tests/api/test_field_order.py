"""Tuples are matched by position, so a named one with its fields in another order is refused."""

from collections import namedtuple

import pytest
from numba import typed

from revertase import Active, ActivityError, Duplicated, Reverse, ReverseSplit, autodiff

Pair = namedtuple("Pair", "p q")
Swapped = namedtuple("Swapped", "q p")
Slopes = namedtuple("Slopes", "dp dq")


def test_a_seed():
    tape = autodiff(ReverseSplit, lambda x: Pair(x, 10 * x), Active(1.0))
    assert tape.pullback(Slopes(0.0, 1.0)) == (10.0,)
    with pytest.raises(ActivityError, match="`seed` is Swapped"):
        tape.pullback(Swapped(q=1.0, p=0.0))


def test_the_items_of_a_shadow_list():
    pairs, shadows = typed.List([Pair(1.0, 1.0)]), typed.List([Swapped(0.0, 0.0)])
    with pytest.raises(ActivityError, match=r"its shadow is .*Swapped"):
        autodiff(Reverse, lambda items: items[0].q, Duplicated(pairs, shadows))
