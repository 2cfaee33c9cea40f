"""A session: the steps of one call to a derivative on this rank, in both directions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI

from revertase.errors import InternalError, RevertaseError
from revertase.memory import Array
from revertase.runtime.mpi import messages, results
from revertase.runtime.mpi.actions import (
    KINDS,
    NO_REQUEST,
    NOT_YET,
    POSTED,
    SENT,
    Action,
    Order,
    Sweep,
    kind_of,
)
from revertase.runtime.mpi.channel import RANK, SIZE, Channel
from revertase.runtime.mpi.collectives import Collective, operator_at
from revertase.runtime.mpi.messages import Posted, Received, Sent
from revertase.runtime.mpi.results import Result
from revertase.runtime.tape.install import variable

SLOTS = max(256, 2 * SIZE)  # for receives that have been started
NULL_REQUEST = MPI.REQUEST_NULL.handle

_LEAST_ROOM = 1 << 28  # bytes of the log's data
_REPLICATING = (Action.ALLREDUCE, Action.ALLGATHER, Action.BCAST)

_memory: Callable[[int, int], memoryview] = MPI.buffer.fromaddress  # type: ignore[assignment]


@dataclass(slots=True)
class Step:
    link: Sent | Received | Collective | Result | None = None  # None if it has no derivative
    contents: bytes = b""  # what it writes, followed by the same for each lane's tangent
    size: int = 0  # of each of those
    answer: int = 0
    adjoints: Array | None = None  # that it adds to its source's shadows, by lane
    had_seeds: bool = False


_PLAIN = Step()  # shared, and never changed


class Session:
    """`may_repeat` says whether a step may come again, in a replay or after a restart."""

    def __init__(self, channel: Channel, sweep: Sweep, width: int, may_repeat: bool) -> None:
        self.channel, self.sweep, self.width = channel, sweep, width
        self._lanes = width if sweep is Sweep.FORWARD else 0  # that travel with the data
        self._steps: list[Step] = []
        self._count = self._unreversed = self._in_flight = self._kept = 0
        self._is_logged = self._has_data = may_repeat or sweep is not Sweep.FORWARD
        self._has_turned = False
        self._posted: dict[int, Posted | None] = {}  # by slot; None if it is from `PROC_NULL`
        self._unconfirmed: Result | None = None

    def step(self, order: Order[int], shadows: Sequence[int]) -> int:
        if order.number == self._count and not self._has_turned:
            step = _ACTIONS[order.action](self, order, shadows[::2])
            self._count += 1
        elif order.number < len(self._steps):
            step = self._steps[order.number]
            self._need_data()
        else:
            raise InternalError("a call to MPI has been dropped or moved [internal-error]")
        if size := step.size:
            contents = memoryview(step.contents)
            for row, address in enumerate((order.target, *shadows[1::2])):
                if address:
                    _memory(address, size)[:] = contents[row * size : (row + 1) * size]
        if self._is_logged and len(self._steps) < self._count:
            self._steps.append(step)
            if size and not self._has_room(len(step.contents)):
                step.contents = b""
        return step.answer

    def reverse(self, index: int, shadows: Sequence[int]) -> None:
        """First reverses the later steps that have been passed over."""
        self._catch_up(index + 1)
        step = self._steps[index]
        if (link := step.link) is None:
            return
        seeds = None
        if link.written and shadows[1]:
            targets = [_numbers(each, link.dtype, link.written) for each in shadows[1::2]]
            seeds = np.array(targets)
            for each in targets:
                each.fill(0)
        if index < self._unreversed:
            adjoints = self._pull(index, seeds)
        elif not step.had_seeds and seeds is not None and seeds.any():
            raise InternalError("a call to MPI has been reversed too late [internal-error]")
        else:  # after a restart
            self._need_data()
            adjoints = step.adjoints
        if adjoints is not None and adjoints.size and shadows[0]:
            for address, row in zip(shadows[::2], adjoints, strict=True):
                source = _numbers(address, link.dtype, len(row))
                source += row

    def start_pullback(self, channel: Channel) -> None:
        self.channel, self.sweep, self._unreversed = channel, Sweep.PULLBACK, len(self._steps)

    def finish(self) -> None:
        if self.sweep in (Sweep.FORWARD, Sweep.SPLIT):
            self._turn()
        else:
            self._catch_up(0)
        self.channel.finish()

    def abandon(self, notice: RevertaseError | MemoryError | None) -> None:
        self.channel.abandon(notice, [each.request for each in self._posted.values() if each])
        self._posted = {}

    def _refuse_everywhere(self, error: RevertaseError) -> RevertaseError:
        self.abandon(None)
        return error

    def _has_room(self, size: int) -> bool:
        """The data is only for code that runs again, so a call that does not can do without."""
        self._kept += size
        if self._kept > _LEAST_ROOM and self._has_data:
            self._has_data = self._kept <= variable("allowed").value // 4
        return self._has_data

    def _need_data(self) -> None:
        if not self._has_data:
            raise MemoryError(
                "a checkpoint needs the messages that this rank has received, and they took more "
                "than 256 MiB and a quarter of the tape's limit.\n"
                "  Fix: raise that with `revertase.set_tape_limit`. [out-of-memory]"
            )

    def _turn(self, bits: int = 0, provenance: int = -1) -> Array:
        """Ends the forward sweep. A message that is still on its way would never be answered."""
        mine = self._in_flight, len(self._posted), bits, provenance
        rows = self.channel.allgather(mine)
        self._has_turned, self._unreversed = True, len(self._steps)
        if rows[:, 0].sum() or rows[:, 1].any():
            error = RevertaseError(
                "the kernel returns with a message that no rank has received, or with an `irecv` "
                "that it has not waited for.\n  Fix: complete each within the kernel. [mpi-message]"
            )
            raise self._refuse_everywhere(error)
        return rows[:, 2:]

    def _catch_up(self, end: int) -> None:
        if not self._has_turned:
            self._turn()
        for index in range(self._unreversed - 1, end - 1, -1):
            self._pull(index, None)

    def _pull(self, index: int, seeds: Array | None) -> Array | None:
        step, self._unreversed = self._steps[index], index
        if (link := step.link) is None:
            return None
        if self._unconfirmed and isinstance(link, Collective) and link.action in _REPLICATING:
            verdict = self._unconfirmed.confirm(self.channel, seeds)
            if verdict is False:
                raise self._refuse_everywhere(results.ambiguous_result())
            if verdict:
                self._unconfirmed = None
        adjoints, step.had_seeds = link.pull(self.channel, seeds, self.width), seeds is not None
        if adjoints is not None and self.sweep is Sweep.REVERSE and self._has_room(adjoints.nbytes):
            step.adjoints = adjoints
        return adjoints

    def _send(self, order: Order[int], tangents: Sequence[int]) -> Step:
        if order.first == MPI.PROC_NULL:
            return _PLAIN
        kind, size = kind_of(chr(order.source_type)), order.source_bytes
        rows = [_memory(order.source, size), *(_memory(at, size) for at in tangents if at and kind)]
        self._in_flight += 1
        given = order.first, order.second, self.width
        return Step(messages.send(self.channel, order.number, kind, rows, *given))

    def _start(self, order: Order[int]) -> Posted | None:
        if order.first == MPI.PROC_NULL:
            return None
        kind = kind_of(chr(order.target_type))
        lanes = self._lanes if kind else 0
        return Posted(self.channel, kind, order.target_bytes, lanes, order.first, order.second)

    def _complete(self, posted: Posted | None) -> Step:
        if posted is None:
            return _PLAIN
        contents, size, link = posted.finish()
        self._in_flight -= 1
        return Step(link, contents, size)

    def _receive(self, order: Order[int], tangents: Sequence[int]) -> Step:
        return self._complete(self._start(order))

    def _post(self, order: Order[int], tangents: Sequence[int]) -> Step:
        slot = next((each for each in range(SLOTS) if each not in self._posted), None)
        if slot is None:
            raise RevertaseError(
                f"the kernel has more than {SLOTS} calls of `irecv` under way.\n"
                "  Fix: wait for some before it starts more. [mpi-message]"
            )
        self._posted[slot] = self._start(order)
        return Step(answer=POSTED + KINDS * slot + kind_of(chr(order.target_type)))

    def _slot_of(self, request: int) -> int:
        if (slot := (request - POSTED) // KINDS) not in self._posted:
            raise RevertaseError(
                "the kernel waits for a request that it has not made, or has completed already.\n"
                "  Fix: start and complete each within the kernel, once. [mpi-message]"
            )
        return slot

    def _wait(self, order: Order[int], tangents: Sequence[int]) -> Step:
        return self._complete(self._posted.pop(self._slot_of(order.first)))

    def _readiness(self, order: Order[int]) -> dict[int, bool]:
        """By index, for each of the source's requests that is not null."""
        dtype, found = np.dtype(chr(order.source_type)), {}
        requests = _numbers(order.source, dtype, order.source_bytes // dtype.itemsize)
        for index, request in enumerate(requests.tolist()):
            if request != NULL_REQUEST:
                posted = None if request == SENT else self._posted[self._slot_of(request)]
                found[index] = posted is None or posted.request.Test()
        if not all(found.values()):
            self.channel.heed_notices()
        return found

    def _test_all(self, order: Order[int], tangents: Sequence[int]) -> Step:
        return Step(answer=1) if all(self._readiness(order).values()) else _PLAIN

    def _test_any(self, order: Order[int], tangents: Sequence[int]) -> Step:
        while found := self._readiness(order):
            index = next((index for index, is_ready in found.items() if is_ready), NOT_YET)
            if index != NOT_YET or not order.first:
                return Step(answer=index)
        return Step(answer=NO_REQUEST)

    def _barrier(self, order: Order[int], tangents: Sequence[int]) -> Step:
        self.channel.wait(self.channel.control.Ibarrier())
        return _PLAIN

    def _collective(self, order: Order[int], tangents: Sequence[int]) -> Step:
        link, dtype = _collective_for(order)
        given, operator = _numbers(order.source, link.dtype, link.read), MPI.SUM
        if link.action in (Action.REDUCE, Action.ALLREDUCE):
            operator = operator_at(order.second, dtype)
        rows = [link.run(self.channel, given, operator)]
        if link.dtype.kind == "f":
            if operator is not MPI.SUM:
                link = link.with_winners(self.channel, given, operator)
            for address in tangents or [0] * self._lanes:
                tangent = _numbers(address, link.dtype, link.read) if address else None
                rows.append(link.push(self.channel, tangent))
        return Step(
            link if link.dtype.kind == "f" else None,
            b"".join(each.data for each in rows),
            rows[0].nbytes,
        )

    def _result(self, order: Order[int], tangents: Sequence[int]) -> Step:
        dtype = np.dtype(chr(order.target_type))
        value = _numbers(order.target, dtype, 1).astype(np.float64) + 0.0
        link = results.judge(dtype, *self._turn(value.view(np.int64)[0], order.second).T)
        if link is None:
            raise self._refuse_everywhere(results.ambiguous_result())
        self._unconfirmed = None if link.is_certain else link
        self._unreversed += 1
        return Step(link)


_ACTIONS: dict[int, Callable[[Session, Order[int], Sequence[int]], Step]] = {
    Action.SEND: Session._send,
    Action.RECEIVE: Session._receive,
    Action.POST: Session._post,
    Action.WAIT: Session._wait,
    Action.TEST_ALL: Session._test_all,
    Action.TEST_ANY: Session._test_any,
    Action.BARRIER: Session._barrier,
    Action.RESULT: Session._result,
    **dict.fromkeys(range(Action.BCAST, Action.ALLGATHER + 1), Session._collective),
}


def _numbers(address: int, dtype: np.dtype[np.generic], count: int) -> Array:
    return np.frombuffer(_memory(address, count * dtype.itemsize), dtype)


def _collective_for(order: Order[int]) -> tuple[Collective, np.dtype[np.generic]]:
    """With its arrays' own dtype. It takes complex numbers as reals, and bytes as MPI's `CHAR`."""
    action, root = Action(order.action), order.first
    source, target = (
        (order.source_type, order.source_bytes),
        (order.target_type, order.target_bytes),
    )
    code, size = target if action is Action.SCATTER else source
    dtype = np.dtype(chr(code))
    plain = np.dtype(dtype.char.lower()) if dtype.char in "FDB" else dtype
    link = Collective(action, root, plain, size // plain.itemsize)
    needs = [(source, link.read), (target, link.written * bool(order.target or root != RANK))]
    fits = all(not n or (has[0] == code and has[1] >= n * plain.itemsize) for has, n in needs)
    has_count = action is Action.ALLGATHER or (root == RANK and action >= Action.SCATTER)
    if not fits or (has_count and order.second * dtype.itemsize != size):
        raise RevertaseError(
            f"the arrays of a call to `{action.name.lower()}` do not fit each other.\n  Fix: give "
            "them one dtype, and room for `count` elements for each rank. [mpi-message]"
        )
    return link, dtype
