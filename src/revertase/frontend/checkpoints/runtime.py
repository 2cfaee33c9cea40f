"""Compiles or loads the checkpoint runtime, and registers its functions with the JIT by name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from revertase.frontend.checkpoints import blocks, runs
from revertase.frontend.parallel.runtime import _export
from revertase.frontend.tape_runtime import install_tape_runtime
from revertase.frontend.target import default_flags
from revertase.frontend.target_switch import on_cpu
from revertase_passes.marks import checkpoints as marks

_EXPORTED: dict[str, Callable[..., int]] = {
    marks.OPEN: blocks.open_book,
    marks.TRACK_HANDLE: blocks.track_handle,
    marks.TRACK: blocks.track,
    marks.COUNT: blocks.count,
    marks.BEGIN: runs.begin,
    marks.PASS: runs.pass_step,
    marks.TAKE: runs.take,
    marks.TAKE_SHADOW: runs.take_shadow,
    marks.NEXT: runs.next_step,
    marks.WEIGH: runs.weigh,
    marks.FINISH: runs.finish,
}


def install_runtime() -> None:
    """Afterwards any JIT in this process can resolve `revertase_tape_checkpoint_*`."""
    with global_compiler_lock:
        _functions()


@functools.cache
def _functions() -> list[Any]:
    install_tape_runtime()
    with default_flags(), on_cpu():
        return [_export(name, function) for name, function in _EXPORTED.items()]
