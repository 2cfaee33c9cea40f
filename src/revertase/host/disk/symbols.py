"""The external symbols that mean the same in every process, and how a new process defines them."""

import ctypes
import functools
import importlib
import re
from collections.abc import Callable, Iterable

import llvmlite.binding as llvm
from numba.core import registry
from numba.core.runtime import rtsys

from revertase.host.disk.errors import NotCacheableError

# The first pattern that matches gives a module, and a function of it that takes the groups. The
# module is imported only if it is needed.
_PROVIDERS = {
    r"revertase_tape_checkpoint_\w+": (
        "revertase.runtime.checkpoints.install:install_checkpoint_runtime"
    ),
    r"revertase_journal_\w+": "revertase.runtime.checkpoints.restarts:install_journal",
    r"revertase_restart_\w+": "revertase.runtime.checkpoints.restarts:install_backups",
    r"revertase_tape_\w+": "revertase.runtime.tape.install:install_tape_runtime",
    r"revertase_(?:list|dict|ranges|varsize|handle)_\w+": (
        "revertase.runtime.containers.install:install_container_runtime"
    ),
    r"revertase_([sdcz](?:g[be]tr[fs]|trmm|trsm))": "revertase.derivatives.linalg.routines:install",
    r"blas\.\w+\.([sdcz])": "revertase.derivatives.linalg.runtime:install_for",
    r"revertase_fft_\w+": "revertase.runtime.fourier:install_fourier",
    r"revertase_sets_\w+": "revertase.runtime.dependences.trace:install_sets",
    r"revertase_parallel_\w+": "revertase.runtime.threads.install:install_thread_runtime",
    r"scipy\.special\.beside\.(\w+)": "revertase.runtime.special.install:install_beside_special",
    r"scipy\.special\.\w+": "revertase.host.scipy_exports:install",
    r"_ZGV\w+": "revertase.host.vector_math:load_vector_math",
    r"numba_parallel_for|do_scheduling_\w+|\w+_num_threads|get_thread_id|\w+_parallel_chunksize"
    r"|get_sched_size|(?:de)?allocate_sched": "numba.np.ufunc.parallel:_launch_threads",
}
_NUMBAS = ("numba_", "_numba_", "NRT_", "nrt_", "__")


def check_lasting(symbols: Iterable[str]) -> None:
    for symbol in symbols:
        if not (_provider(symbol) or symbol.startswith(_NUMBAS) or _is_in_process(symbol)):
            raise NotCacheableError(f"it uses `{symbol}`, which only this process defines")


@functools.cache
def provide(symbol: str) -> None:
    """Raises if it stays undefined, on which the JIT would end the process."""
    context = registry.cpu_target.target_context
    rtsys.initialize(context)
    if provider := _provider(symbol):
        _install(*provider)
    if not llvm.address_of_symbol(symbol):
        context.refresh()  # slow the first time: it imports all of Numba's implementations
    if not llvm.address_of_symbol(symbol):
        raise NotCacheableError(f"`{symbol}` is not defined")


@functools.cache
def _install(function: Callable[..., object], arguments: tuple[str, ...]) -> None:
    function(*arguments)


def _provider(symbol: str) -> tuple[Callable[..., object], tuple[str, ...]] | None:
    for pattern, location in _PROVIDERS.items():
        if match := re.fullmatch(pattern, symbol):
            module, name = location.split(":")
            return getattr(importlib.import_module(module), name), match.groups()
    return None


def _is_in_process(symbol: str) -> bool:
    return symbol.isidentifier() and hasattr(ctypes.pythonapi, symbol)
