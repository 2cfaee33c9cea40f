"""Limit the memory that tapes take, and see which lines take it."""

import linecache
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from revertase.runtime.tape import accounts, limits
from revertase.runtime.tape.exhaustion import head_of_loop
from revertase.runtime.tape.install import install_tape_runtime, variable
from revertase.runtime.tape.limits import spell_bytes

_measuring = threading.Lock()


def tape_limit() -> int:
    """The bytes that all the open tapes of this process may hold together."""
    install_tape_runtime()
    return variable("allowed").value


def set_tape_limit(size: float | str | None) -> None:
    """Set the limit. A loop whose tape would pass it is checkpointed, if that can make it fit.

    `size` is a number of bytes, a size such as "500MB" or "2GiB", or a share of the available
    memory such as "50%". None restores the default: `REVERTASE_TAPE_LIMIT`, or else "75%".
    """
    limits.choose(size)
    install_tape_runtime()


@dataclass
class TapeUsage:
    """`lines` maps (file, line) to the bytes held at the peak, largest first; `peak` sums them.

    `checkpointed` has the (file, line) of each loop that the limit made a checkpointed one.
    """

    lines: dict[tuple[str, int], int] = field(default_factory=dict)
    checkpointed: list[tuple[str, int]] = field(default_factory=list)

    @property
    def peak(self) -> int:
        return sum(self.lines.values())

    def __str__(self) -> str:
        rows = [f"peak tape: {spell_bytes(self.peak)}"]
        for (file, line), size in self.lines.items():
            source = linecache.getline(file, line).strip()
            rows.append(f"{spell_bytes(size):>9}  {file}:{line}  {source}".rstrip())
        for file, line in self.checkpointed:
            source = linecache.getline(file, line).strip()
            rows.append(f"checkpointed: {file}:{line}  {source}".rstrip())
        return "\n".join(rows)


@contextmanager
def measure_tape() -> Iterator[TapeUsage]:
    """Measure the tapes that any thread opens within the block. The result is filled in after it.

    ```python
    with measure_tape() as usage:
        grad(f)(x)
    print(usage)
    ```
    """
    if not _measuring.acquire(blocking=False):
        raise RuntimeError("tapes are being measured already, so wait [tape-setting]")
    usage, lines = TapeUsage(), Counter[tuple[str, int]]()
    try:
        accounts.start_measuring()
        yield usage
    finally:
        held = accounts.stop_measuring()
        usage.checkpointed = sorted({head_of_loop(*each) for each in accounts.checkpointed})
        _measuring.release()
        for location, size in held:
            lines[location.file, location.line] += size
        usage.lines = dict(lines.most_common())
