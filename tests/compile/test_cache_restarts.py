"""A derivative that comes from the disk can start again with checkpoints, which are stored too."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np
from numba import njit
import revertase as rv

@njit(cache=True)
def settle(u, steps):
    print("once")
    while steps > 0 and u[0] > 0:
        u -= 1e-4 * np.sin(u)
        steps -= 1
    return u.sum()

rv.set_tape_limit(sys.argv[1])
u, du = np.ones(50), np.zeros(50)
rv.autodiff(rv.Reverse, settle, rv.Duplicated(u, du), 4000)
print(f"result {u[0]:.11f} {du[0]:.11f}")
"""


@pytest.mark.slow
def test_a_loaded_derivative_is_checkpointed(tmp_path):
    (script := tmp_path / "model.py").write_text(SCRIPT)
    results = set()
    for limit, loaded, saved in [("1GB", 0, 1), ("300kB", 1, 1), ("300kB", 2, 0)]:
        environment = {**os.environ, "NUMBA_DEBUG_CACHE": "1"}
        command = [sys.executable, script, limit]
        output = subprocess.check_output(command, env=environment, text=True)
        counts = [output.count(f"derivative {each}") for each in ("loaded", "saved")]
        assert (counts, output.splitlines().count("once")) == ([loaded, saved], 1)
        results.add(output.splitlines()[-1])
    assert len(results) == 1
