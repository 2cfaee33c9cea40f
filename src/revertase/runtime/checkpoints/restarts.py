"""The installation of backups and of the journal, and a journal that waits for a new start."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm

from revertase.runtime.exports import export
from revertase.runtime.install import install_ir, once, read_ir
from revertase.runtime.tape.install import install_tape_runtime
from revertase_passes.marks import restarts as marks


@once
def install_backups() -> object:
    """Afterwards any JIT in this process can resolve `revertase_restart_*`."""
    install_tape_runtime()
    library = install_ir("revertase.backups", read_ir(__package__, "backups.ll"), links_nrt=True)
    if _function(f"{marks.BACKUPS}create_key", 0)() & 0xFFFFFFFF:
        raise MemoryError("the process has no room for a thread's own variable [out-of-memory]")
    return library


@once
def install_journal() -> list[object]:
    """Afterwards any JIT in this process can resolve `revertase_journal_*`."""
    from revertase.runtime.checkpoints import journal  # slow to import

    install_backups()
    functions: dict[str, Callable[..., int]] = {
        marks.OPEN: journal.open_journal,
        marks.WATCH: journal.watch,
        marks.CLOSE: journal.close,
        marks.PAUSE: journal.pause,
        marks.RESUME: journal.resume,
        marks.IS_NEW: journal.is_new,
        marks.ASK: journal.ask,
        marks.GIVE: journal.give,
        marks.KNOWS: journal.knows,
        marks.KEEP: journal.keep_handle,
        marks.ANSWER: journal.answer,
        marks.DEFER: journal.defer,
        marks.READ: journal.read,
    }
    return export(functions)


@contextmanager
def journal_set_aside() -> Iterator[Callable[[], None]]:
    """For the time between a start that has kept its journal, and the next.

    It gives a function to call if that next start will take the journal up. Otherwise it is closed.
    """
    journal, is_wanted = _function(marks.PAUSE, 0)(), list[bool]()
    try:
        yield lambda: is_wanted.append(True)
    finally:
        _function(marks.RESUME, 1)(journal)
        if not is_wanted:
            _function(marks.CLOSE, 2)(journal, 0)


def _function(name: str, arity: int) -> Callable[..., int]:
    word = ctypes.c_ssize_t
    return ctypes.PYFUNCTYPE(word, *[word] * arity)(llvm.address_of_symbol(name))
