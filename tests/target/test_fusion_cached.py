"""A callee that fusion inlines still counts towards its caller's key in the disk cache."""

import os
import subprocess
import sys

import pytest

CALLEE = """
import numpy as np
from numba import njit
WEIGHTS = np.array([1.0, {weight}])

@njit(cache=True)
def scaled(x):
    return {factor} * x * WEIGHTS
"""

CALLER = """
import numpy as np
from numba import njit
from numba.core import event
import revertase as rv
from callee import scaled

@njit(cache=True)
def energy(x):
    return np.sum(scaled(x) * x)

with event.install_recorder("numba:compile") as compiled:
    print(rv.grad(energy)(np.ones(2)).tolist())
print(bool(compiled.buffer))
"""


@pytest.mark.slow
def test_an_edit_to_an_inlined_callee_is_seen(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    environment.pop("NUMBA_CACHE_DIR", None)

    def run():
        command = [sys.executable, os.fspath(tmp_path / "caller.py")]
        return subprocess.check_output(command, env=environment, text=True).splitlines()

    (tmp_path / "callee.py").write_text(CALLEE.format(factor=1.0, weight=2.0))
    assert run() == ["[2.0, 4.0]", "True"]
    assert run() == ["[2.0, 4.0]", "False"]
    (tmp_path / "callee.py").write_text(CALLEE.format(factor=10.0, weight=3.0))
    assert run() == ["[20.0, 60.0]", "True"]
