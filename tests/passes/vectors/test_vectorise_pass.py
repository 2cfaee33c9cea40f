"""The `vectorise` pass on small files of IR, and from the command line."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest
from execution import EXAMPLES, Compiled, examples
from filecheck import check
from vectoriser_controls import wherever_legal

from revertase.cli import main
from revertase.runtime.tape.install import install_tape_runtime
from revertase_passes.pipeline import run_passes
from revertase_passes.request import Mode
from revertase_passes.request_from_names import request_from_names

each_file = pytest.mark.parametrize("path", examples("vectors"), ids=lambda path: path.stem)
BEFORE = {
    Mode.FORWARD: ["tangent", "simplify"],
    Mode.REVERSE: ["independent-loops", "adjoint", "simplify"],
}


def after(path, mode, *names):
    request = request_from_names(path.read_text(), "f", ["x", "y", "out"], mode=mode)
    return run_passes(request.ir, [*BEFORE[mode], *names], replace(request, vector_bits=256))


def memory_after(code, n):
    memory = np.random.default_rng(n).uniform(-0.9, 0.9, (6, 40))  # x, y, out and their shadows
    rows, pointers = [row.ctypes.data for row in memory], [ctypes.c_void_p] * 3
    run = code.function("df", ctypes.c_int32, *pointers, ctypes.c_int64, *pointers)
    assert run(*rows[:3], n, *rows[3:]) == 0
    return memory


@each_file
def test_shape(path):
    with wherever_legal():
        check(after(path, Mode.FORWARD, "vectorise"), path.read_text())


@each_file
@pytest.mark.parametrize("mode", BEFORE, ids=lambda mode: mode.value)
def test_behaviour(path, mode):
    install_tape_runtime()
    with wherever_legal():
        scalar, wide = (Compiled(after(path, mode, *p, "expand")) for p in ([], ["vectorise"]))
    for n in (1, 8, 9, 10, 12, 21, 39):
        expected, found = memory_after(scalar, n), memory_after(wide, n)
        np.testing.assert_array_equal(found[:3], expected[:3])
        np.testing.assert_allclose(found[3:], expected[3:], rtol=1e-11)


def test_the_command_takes_a_width(capsys):
    path = str(EXAMPLES / "vectors" / "horner.ll")
    options = ["--entry", "f", "--active", "x,y,out", "--mode", "forward", "--vector-bits", "512"]
    assert main(["opt", path, "--passes", "tangent,simplify,vectorise", *options]) == 0
    assert "fmul <16 x double>" in capsys.readouterr().out
