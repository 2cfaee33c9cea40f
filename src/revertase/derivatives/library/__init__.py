"""Substitutes for what Numba compiles in a way that hides or falsifies its slope.

That is some of its NumPy, `math` and `random` functions, and the callees that are not dispatchers.
Importing a module registers its substitutes with the private target.
"""

import sys
from importlib import import_module

from numba.core import entrypoints

from revertase.derivatives import linalg  # noqa: F401
from revertase.derivatives.library import (  # noqa: F401
    complex_numbers,
    extrema,
    function_values,
    gamma_variates,
    interpolation,
    objmode_blocks,
    polynomials,
    random_draws,
    real_numbers,
    reshapes,
    scipy_special,
    stencils,
    user_ufuncs,
)

entrypoints.init_all()  # which imports rocket-fft, if that is installed
if getattr(sys.modules.get("rocket_fft._native"), "ABI_VERSION", None) == 1:
    import_module("revertase.derivatives.fft")
