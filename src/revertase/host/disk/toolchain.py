"""The part of every key that describes the compiler and the machine."""

import functools
import sys
from collections.abc import Set
from importlib import metadata

import llvmlite
import numba
import numpy as np
from numba.core import config, registry

from revertase.host.disk.own_source import source_digest
from revertase.host.vector_math import vector_functions

# Those of Numba's settings that only choose what is shown, where it is kept, or what runs it.
_INCIDENTAL = (
    *("CACHE_", "COLOR_", "CUDA_", "DEBUG_CACHE", "DUMP_", "FULL_TRACEBACKS", "SHOW_HELP"),
    *("NUMBA_DEFAULT_NUM_THREADS", "NUMBA_NUM_THREADS", "THREADING_LAYER"),
)


def toolchain() -> str:
    """Raises `NotCacheableError` if our source is no longer what was imported."""
    settings = [item for item in vars(config).items() if item[0].isupper() and _matters(item[0])]
    optional = (sys.modules.get(name) for name in ("pytensor", "rocket_fft"))  # may come later
    versions = "".join(getattr(each, "__version__", "") for each in optional)
    return f"{_fixed()}{sorted(settings)}{versions}"


def settings_among(names: Set[str]) -> list[tuple[str, object]]:
    """Even an incidental setting is frozen into code that names it."""
    if "set_num_threads" in names:  # which checks its argument against this
        names = names | {"NUMBA_NUM_THREADS"}
    return sorted(item for item in vars(config).items() if item[0] in names and item[0].isupper())


@functools.cache
def _matters(setting: str) -> bool:
    return not setting.startswith(_INCIDENTAL)


@functools.cache
def _fixed() -> str:
    versions = [each.__version__ for each in (numba, llvmlite, np)]
    versions.append(metadata.version("scipy"))  # importing it would take longer
    processor = registry.cpu_target.target_context.codegen().magic_tuple()
    return repr(
        (source_digest(), versions, sys.version, sys.flags.optimize, processor, vector_functions())
    )
