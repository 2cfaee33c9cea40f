"""Settings of LLVM's vectoriser that differ from its defaults while it works on a derivative."""

from __future__ import annotations

import contextlib
import platform
from collections.abc import Iterator

import llvmlite.binding as llvm

# Each option, our value, and LLVM's.
# A test for overlap that is made once for a whole nest fails for any two rows of one array.
_OPTIONS = [("hoist-runtime-checks", "false", "true")]
if platform.machine() == "x86_64":  # on AArch64 this is the default
    # A loop such as `total += exp(x[i])` may then vectorise, and still add in order.
    _OPTIONS.append(("force-ordered-reductions", "true", "false"))


@contextlib.contextmanager
def tuned_vectoriser() -> Iterator[None]:
    """The options are the whole process's, so hold the compiler's lock. None changes a value."""
    for name, ours, _ in _OPTIONS:
        llvm.set_option("revertase", f"-{name}={ours}")
    try:
        yield
    finally:
        for name, _, default in _OPTIONS:
            llvm.set_option("revertase", f"-{name}={default}")
