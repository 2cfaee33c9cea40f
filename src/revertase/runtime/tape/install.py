"""The tape runtime: its installation, and its variables and functions as Python sees them."""

import ctypes
import sys
from collections.abc import Callable

from revertase.host.aliases import Library
from revertase.runtime.install import install_ir, once, read_ir
from revertase.runtime.tape import limits

POOL_BYTES = 512 * 2**20  # closed tapes are kept for reuse up to this much in all

_FILES = ("tape.ll", "accounts.ll", "thread_tapes.ll", "ledger.ll", "pool.ll", "groups.ll")


def install_tape_runtime() -> None:
    """Afterwards any JIT in this process can resolve `revertase_tape_*`."""
    _library()
    apply_limit()


def apply_limit() -> None:
    """Work the limit out again, since what is available changes."""
    pooled = variable("pool_bytes").value
    allowed = variable("allowed").value = limits.limit(variable("held").value + pooled)
    variable("pool_limit").value = min(POOL_BYTES, allowed // 4)
    if pooled > allowed // 4:
        call("drain")


def pooled_bytes() -> int:
    """The memory that closed tapes hold at present."""
    return variable("pool_bytes").value


def isolate_blocks(is_on: bool = True) -> None:
    """Make each block of a tape an allocation of its own, so that a memory checker sees it."""
    variable("isolates").value = is_on
    call("drain")


@once
def variable(name: str) -> ctypes.c_int64:
    return _variable(_library(), name)


def call(name: str) -> None:
    """Call a function of the runtime that takes and returns nothing."""
    _function(name)()


@once
def _function(name: str) -> Callable[[], None]:
    return ctypes.CFUNCTYPE(None)(_library().get_pointer_to_function(f"revertase_tape_{name}"))


@once
def _library() -> Library:
    library = install_ir("revertase.tape", read_ir(__package__, *_FILES), links_nrt=True)
    if sys.platform == "linux":
        madvise = ctypes.cast(ctypes.CDLL(None).madvise, ctypes.c_void_p)
        _variable(library, "madvise").value = madvise.value or 0
    return library


def _variable(library: Library, name: str) -> ctypes.c_int64:
    address = library.codegen._engine.get_global_value_address(f"revertase_tape_{name}")
    return ctypes.c_int64.from_address(address)
