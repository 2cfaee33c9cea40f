"""The installation of the checkpoint runtime."""

from collections.abc import Callable

from revertase.runtime.checkpoints import blocks, pool, runs
from revertase.runtime.checkpoints.restarts import install_backups
from revertase.runtime.exports import export
from revertase.runtime.install import once
from revertase.runtime.tape.install import install_tape_runtime
from revertase_passes.marks import checkpoints as marks

_EXPORTED: dict[str, Callable[..., int]] = {
    marks.OPEN: runs.open_table,
    marks.TRACK_HANDLE: blocks.track_handle,
    marks.TRACK: blocks.track,
    marks.COUNT: blocks.count,
    marks.BEGIN: runs.begin,
    marks.PASS: runs.pass_step,
    marks.TAKE: pool.take,
    marks.TAKE_SHADOW: pool.take_shadow,
    marks.NEXT: runs.next_step,
    marks.WEIGH: runs.weigh,
    marks.FINISH: runs.finish,
    marks.IS_FAITHFUL: runs.is_faithful,
}


@once
def install_checkpoint_runtime() -> list[object]:
    """Afterwards any JIT in this process can resolve `revertase_tape_checkpoint_*`."""
    install_tape_runtime()
    install_backups()
    return export(_EXPORTED)
