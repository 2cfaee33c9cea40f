"""Fused kernels agree with Numba on random array code. `array_programs.py` tries hundreds more."""

import pytest
from array_programs import check, numbered_program


@pytest.mark.slow
@pytest.mark.parametrize("number", range(16))
def test_random_array_kernel(number):
    program = numbered_program(number)
    assert check(program), program.source
