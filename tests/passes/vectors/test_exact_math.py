"""The vector `exp` and `log` have the bits of the C library's scalar ones."""

import ctypes
import math
from dataclasses import replace

import numpy as np
import pytest
from execution import Compiled
from numba import vectorize

from revertase.host.vector_math import libm_errors
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.request_from_names import request_from_names
from revertase_passes.vectors.exact_math import exact_version

SCALAR = """
declare double @{name}(double)
define i32 @f(double %x) {{
  %y = call double @{name}(double %x)
  ret i32 0
}}
"""
MAP = """
define void @map(ptr %x, ptr %out, i64 %n) {{
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %from = getelementptr double, ptr %x, i64 %i
  %to = getelementptr double, ptr %out, i64 %i
  %given = load <{width} x double>, ptr %from, align 8
  %found = call <{width} x double> @{name}(<{width} x double> %given)
  store <{width} x double> %found, ptr %to, align 8
  %next = add i64 %i, {width}
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""
NUMBAS = {
    "llvm.exp.f64": vectorize(lambda x: math.exp(x)),
    "llvm.log.f64": vectorize(lambda x: math.log(x)),
}


def in_vectors(name, width, x):
    text = SCALAR.format(name=name)
    request, module = request_from_names(text, "f"), parse_module(text)
    call = module.functions["f"].entry.instructions[0]
    exact = exact_version(module, call, replace(request, libm_errors=libm_errors()), width)
    code = Compiled(print_module(module) + MAP.format(name=exact.name, width=width))
    out, pointers = np.empty_like(x), [ctypes.c_void_p] * 2
    code.function("map", None, *pointers, ctypes.c_int64)(x.ctypes.data, out.ctypes.data, len(x))
    return out


def points(count, seed):
    rng, tiny = np.random.default_rng(seed), np.finfo(float).tiny
    edges = [0.0, np.inf, np.nan, 1.0, tiny, 5e-324, 700.0, 709.782712893384, 745.1332191019411]
    edges += [0.5**0.5, 2**0.5, 0.5, 2.0, 1 - 2**-4, 1.064697265625, np.finfo(float).max]
    edges += [math.log(2) * half / 2 for half in range(1, 17)]
    near = (np.array(edges).view(np.int64)[:, None] + np.arange(-64, 64)).view(float).ravel()
    small = rng.normal(size=count) * 2.0 ** rng.uniform(-60, 0, count)
    spread = [rng.uniform(-size, size, count) for size in (1, 4, 40, 760)]
    anything = rng.integers(0, 2**64, count, np.uint64).view(float)
    return np.concatenate([near, -near, small, 1 + small, *spread, anything, abs(anything)])


def assert_same_bits(name, width, x):
    with np.errstate(all="ignore"):
        expected = NUMBAS[name](x)
    differs = in_vectors(name, width, x).view(np.int64) != expected.view(np.int64)
    assert [each.hex() for each in x[differs][:5]] == []


@pytest.mark.parametrize("width", [4, 16])
@pytest.mark.parametrize("name", libm_errors())
def test_every_bit_is_the_librarys(name, width):
    assert_same_bits(name, width, points(2**18, seed=width))
