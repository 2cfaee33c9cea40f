"""The vector versions of math functions that glibc has for this processor, within 4 ulp."""

import contextlib
import functools
import os
import platform

import llvmlite.binding as llvm
from numba.core import registry

from revertase.host import patches
from revertase_passes.request import VectorFunction

SWITCH = "REVERTASE_VECTOR_MATH"

_FUNCTIONS = "exp exp2 expm1 log log2 log10 log1p pow sin cos atan tanh erf erfc".split()  # noqa: SIM905
# The x86-64 vector ABI: a letter, the registers' bits, and the feature that it takes.
_WIDTHS = (("b", 128, "+sse4.1"), ("d", 256, "+avx2"), ("e", 512, "+avx512dq"))


def _features() -> list[str]:
    """Those of the processor that Numba compiles for."""
    return str(registry.cpu_target.target_context.codegen().magic_tuple()[2]).split(",")


@functools.cache
def vector_bits() -> int:
    """The width of a vector register."""
    return max((bits for _, bits, feature in _WIDTHS if feature in _features()), default=128)


@functools.cache
def libm_errors() -> dict[str, float]:
    """The worst errors, in ulp, of the `exp` and `log` that glibc has had since 2.28.

    Empty for any other library, and where a fused multiply-add is not one instruction.
    """
    name, version = platform.libc_ver()
    is_known = name == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 28)
    has_fma = "+fma" in _features() or platform.machine() == "aarch64"
    return {"llvm.exp.f64": 0.511, "llvm.log.f64": 0.522} if is_known and has_fma else {}


@functools.cache
def load_vector_math() -> None:
    with contextlib.suppress(RuntimeError):  # only glibc has it
        patches.load_library("libmvec.so.1")


@functools.cache
def vector_functions() -> dict[str, tuple[VectorFunction, ...]]:
    """By the name of the scalar function. Empty where there are none, or they are switched off."""
    if os.environ.get(SWITCH) == "0" or platform.machine() != "x86_64":
        return {}
    load_vector_math()
    found = {}
    for name in _FUNCTIONS:
        for bits, suffix in ((64, ""), (32, "f")):
            operands = "vv" if name == "pow" else "v"
            offered = (
                VectorFunction(
                    f"_ZGV{letter}N{width // bits}{operands}_{name}{suffix}", width // bits
                )
                for letter, width, feature in _WIDTHS
                if feature in _features()
            )
            if present := tuple(each for each in offered if llvm.address_of_symbol(each.symbol)):
                found[name + suffix] = found[f"llvm.{name}.f{bits}"] = present
    return found
