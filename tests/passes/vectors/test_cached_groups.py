"""A derivative with groups finds their part of the runtime when it comes from the disk."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import numpy as np
from numba import njit
from vectoriser_controls import wherever_legal, widths_in_use
import revertase as rv

@njit
def kernel(w, X):
    total = 0.0
    for i in range(len(X)):
        state = 0.3
        for j in range(len(w)):
            state = state * X[i, j] * w[j] + 0.5
        total += state
    return total

w, X = np.linspace(0.1, 0.9, 5), np.cos(np.arange(185.0)).reshape(37, 5)
with wherever_legal(), widths_in_use() as widths:
    found = rv.grad(kernel, cache=True)(w, X)
expected = [kernel.py_func(step, X).imag * 1e30 for step in w + 1e-30j * np.eye(5)]
np.testing.assert_allclose(found, expected, rtol=1e-12)
print(len(widths))
"""


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    (script := tmp_path / "model.py").write_text(SCRIPT)
    variables = {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_CACHE_DIR": str(tmp_path)}
    command, environment = [sys.executable, script], os.environ | variables
    runs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    assert runs == ["1\n", "0\n"]
