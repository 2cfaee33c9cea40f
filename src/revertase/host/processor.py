"""The processor that Numba compiles for, by its settings, and LLVM's optimiser for it."""

import copy
import functools
import platform

import llvmlite.binding as llvm
from numba.core import registry
from numba.core.codegen import JITCPUCodegen

from revertase_passes.request import Processor

# LLVM prices AVX-512's gathers and scatters as a few plain accesses. Zen's take many times that.
_WITHOUT_GATHERS = "+prefer-no-gather", "+prefer-no-scatter"


def processor() -> Processor:
    """`NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES`, or where they are not set, the host's."""
    _, name, features = registry.cpu_target.target_context.codegen().magic_tuple()
    return Processor(name, features)


@functools.cache
def optimising_codegen() -> JITCPUCodegen:
    """Numba's, but with the costs that a derivative's vectorisers go by. Only for its passes."""
    codegen = copy.copy(registry.cpu_target.target_context.codegen())
    if platform.machine() == "x86_64":
        options: dict[str, object] = {}
        codegen._customize_tm_options(options)
        options["features"] = ",".join(filter(None, (codegen._tm_features, *_WITHOUT_GATHERS)))
        codegen._tm = llvm.Target.from_triple(codegen._tm.triple).create_target_machine(**options)
    return codegen
