"""A long compilation shows on a terminal, and nowhere else."""

import io
import re
import sys

import pytest

import revertase as rv
from revertase.host import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize(
    ("name", "kind"), [("stderr", Terminal), ("stdout", Notebook), ("stderr", io.StringIO)]
)
def test_the_line_names_the_function_and_is_erased(monkeypatch, name, kind):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    monkeypatch.setattr(sys, name, stream := kind())
    cube = eval(f"lambda {kind.__name__}: {kind.__name__} ** 3")
    cube.__qualname__ = "cube\x1b[2J"
    assert rv.grad(cube)(2.0) == 12
    shown = r"(\rrevertase: compiling grad\(cube\?\[2J\), \d+ s)+\r +\r"
    assert re.fullmatch("" if kind is io.StringIO else shown, stream.getvalue())


def test_a_short_compilation_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 600.0)
    monkeypatch.setattr(sys, "stderr", stream := Terminal())
    assert rv.autodiff(rv.Reverse, lambda x: x**4, rv.Active(1.0)) == (4,)
    assert not stream.getvalue()
