"""Derivatives on real MPI ranks. One launch for each count runs its cases of `mpi_cases.py`."""

import ast
import json
from pathlib import Path

import pytest
from bench.groups import ranks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not ranks.MPIEXEC, reason="needs the `mpi` extra, and an `mpiexec`"),
]

SCRIPT = Path(__file__).with_name("mpi_cases.py")
_FUNCTIONS = (each for each in ast.parse(SCRIPT.read_text()).body if type(each) is ast.FunctionDef)
_NAMES = [each.name for each in _FUNCTIONS if not (each.args.args or each.args.vararg)]
_ON_FOUR = ["the_string_has_its_serial_gradient"]  # each rank compiles each of its cases
CASES = {2: [name for name in _NAMES if name not in _ON_FOUR], 4: _ON_FOUR}


@pytest.mark.parametrize("count", CASES)
def test_every_case_passes(count):
    """One test for each launch, or each worker that took a case would launch its own ranks."""
    output = ranks.launch(count, SCRIPT, *CASES[count], timeout=900)
    assert json.loads(output.splitlines()[-1]) == dict.fromkeys(CASES[count], "")
