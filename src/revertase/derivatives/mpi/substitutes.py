"""What the private target compiles for numba-mpi's functions: steps, or where alone the originals.

A step raises where an original would return an error's code, so these all return 0.
"""

# mypy: warn-return-any=False

from collections.abc import Callable
from types import FunctionType, SimpleNamespace

import numba
import numba_mpi  # type: ignore[import-untyped]
import numpy as np
from mpi4py.MPI import ANY_SOURCE, ANY_TAG, UNDEFINED
from numba import types
from numba.core import registry
from numba.extending import overload
from numba_mpi import Operator, RequestType

from revertase.derivatives.mpi import primitives
from revertase.derivatives.mpi.primitives import complete, is_joined, step
from revertase.derivatives.rules.rule import RULES
from revertase.host.aliases import Jitted, NumbaType
from revertase.memory import Array
from revertase.runtime.intrinsics import Implementation, jitable
from revertase.runtime.mpi.actions import NOT_YET, SENT, Action
from revertase.runtime.mpi.session import NULL_REQUEST
from revertase.target.context import Twin
from revertase.target.substitutes import identity, substitute_value

_SUCCESS = np.intc(0)

_send, _receive, _post = map(step, (Action.SEND, Action.RECEIVE, Action.POST))
_test_all, _test_any, _barrier = map(step, (Action.TEST_ALL, Action.TEST_ANY, Action.BARRIER))
_bcast, _reduce, _allreduce = map(step, (Action.BCAST, Action.REDUCE, Action.ALLREDUCE))
_scatter, _gather, _allgather = map(step, (Action.SCATTER, Action.GATHER, Action.ALLGATHER))


def _substitute(function: FunctionType) -> Jitted:
    """Registers it for the function of the same name, and gives that one, free of substitutes.

    So as a decorator it leaves the name meaning the original, which is what the body then calls.
    """
    original = getattr(numba_mpi, function.__name__, None)
    if original is None:  # an older numba-mpi
        return None
    if identity(original) not in RULES:  # the user's own
        substitute_value(original, numba.njit(function))
    if isinstance(original, registry.CPUDispatcher):
        own = original.py_func
        return numba.njit(FunctionType(own.__code__, own.__globals__, None, own.__defaults__))
    Twin.targetdescr.typing_context.refresh()
    return SimpleNamespace(_numba_type_=Twin.targetdescr.typing_context._get_global_type(original))


_in_place_of: Callable[[Callable[..., object]], Jitted] = _substitute  # type: ignore[assignment]


@_in_place_of
def rank() -> int:
    return primitives.rank()


@_in_place_of
def size() -> int:
    return primitives.size()


@_in_place_of
def barrier() -> np.intc:
    if not is_joined():
        return barrier()
    _barrier(None, None, 0, 0)
    return _SUCCESS


@jitable
def _receive_into(data: Array, source: int, tag: int) -> None:
    buffer = data if data.flags.c_contiguous else data.copy()
    _receive(None, buffer, source, tag)
    if not data.flags.c_contiguous:
        data[...] = buffer


@_in_place_of
def send(data: Array, dest: int, tag: int = 0) -> np.intc:
    if not is_joined():
        return send(data, dest, tag)
    _send(np.ascontiguousarray(data), None, dest, tag)
    return _SUCCESS


@_in_place_of
def recv(data: Array, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> np.intc:
    if not is_joined():
        return recv(data, source, tag)
    _receive_into(data, source, tag)
    return _SUCCESS


@_in_place_of
def sendrecv(
    senddata: Array,
    dest: int,
    recvdata: Array,
    source: int = ANY_SOURCE,
    sendtag: int = 0,
    recvtag: int = ANY_TAG,
) -> np.intc:
    if not is_joined():
        return sendrecv(senddata, dest, recvdata, source, sendtag, recvtag)
    _send(np.ascontiguousarray(senddata), None, dest, sendtag)
    _receive_into(recvdata, source, recvtag)
    return _SUCCESS


@_in_place_of
def isend(data: Array, dest: int, tag: int = 0) -> tuple[np.intc, Array]:
    if not is_joined():
        return isend(data, dest, tag)
    _send(np.ascontiguousarray(data), None, dest, tag)
    return _SUCCESS, _request(SENT)


@_in_place_of
def irecv(data: Array, source: int = ANY_SOURCE, tag: int = ANY_TAG) -> tuple[np.intc, Array]:
    if not is_joined():
        return irecv(data, source, tag)
    assert data.flags.c_contiguous
    return _SUCCESS, _request(_post(None, data, source, tag))


@jitable
def _request(number: int) -> Array:
    request = np.empty(1, RequestType)
    request[0] = number
    return request


def _as_array(requests: Array | tuple[Array, ...]) -> Array:
    """A tuple is copied, so its requests do not become null."""
    raise NotImplementedError


@overload(_as_array)
def _as_array_for(requests: NumbaType) -> Implementation:
    if isinstance(requests, types.Array):
        return lambda requests: requests
    return lambda requests: np.hstack(requests)


_as_array_for.__annotations__.clear()  # Numba compares them with its implementations'


@jitable
def _complete_range(requests: Array, start: int, stop: int) -> None:
    for index in range(start, stop):
        if requests.flat[index] != NULL_REQUEST:
            complete(requests.flat[index])
            requests.flat[index] = NULL_REQUEST


@jitable
def _complete_if_ready(requests: Array, count: int) -> bool:
    is_ready = _test_all(np.ascontiguousarray(requests).reshape(-1)[:count], None, 0, 0) != 0
    _complete_range(requests, 0, count * is_ready)
    return is_ready


@jitable
def _complete_any(requests: Array, waits: int) -> tuple[bool, np.intc]:
    index = _test_any(np.ascontiguousarray(requests), None, waits, 0)
    _complete_range(requests, index, index + (index >= 0))
    return index != NOT_YET, np.intc(index if index >= 0 else UNDEFINED)


@_in_place_of
def wait(request: Array) -> np.intc:
    if not is_joined():
        return wait(request)
    _complete_range(request, 0, 1)
    return _SUCCESS


@_in_place_of
def waitall(requests: Array) -> np.intc:
    if not is_joined():
        return waitall(requests)
    each = _as_array(requests)
    _complete_range(each, 0, each.size)
    return _SUCCESS


@_in_place_of
def waitany(requests: Array) -> tuple[np.intc, np.intc]:
    if not is_joined():
        return waitany(requests)
    return _SUCCESS, _complete_any(_as_array(requests), 1)[1]


@_in_place_of
def test(request: Array) -> tuple[np.intc, bool]:
    if not is_joined():
        return test(request)
    return _SUCCESS, _complete_if_ready(request, 1)


@_in_place_of
def testall(requests: Array) -> tuple[np.intc, bool]:
    if not is_joined():
        return testall(requests)
    each = _as_array(requests)
    return _SUCCESS, _complete_if_ready(each, each.size)


@_in_place_of
def testany(requests: Array) -> tuple[np.intc, bool, np.intc]:
    if not is_joined():
        return testany(requests)
    is_ready, index = _complete_any(_as_array(requests), 0)
    return _SUCCESS, is_ready, index


@_in_place_of
def bcast(data: Array, root: int) -> np.intc:
    if not is_joined():
        return bcast(data, root)
    assert data.flags.c_contiguous
    _bcast(data, data, root, 0)
    return _SUCCESS


@_in_place_of
def reduce(sendobj: Array, recvobj: Array, operator: int, root: int) -> np.intc:
    if not is_joined():
        return reduce(sendobj, recvobj, operator, root)
    _reduce(np.ascontiguousarray(sendobj), recvobj, root, operator)
    return _SUCCESS


@_in_place_of
def allreduce(sendobj: Array, recvobj: Array, operator: int = Operator.SUM) -> np.intc:
    if not is_joined():
        return allreduce(sendobj, recvobj, operator)
    _allreduce(np.ascontiguousarray(sendobj), recvobj, -1, operator)
    return _SUCCESS


@_in_place_of
def scatter(send_data: Array, recv_data: Array, count: int, root: int) -> np.intc:
    if not is_joined():
        return scatter(send_data, recv_data, count, root)
    assert send_data.flags.c_contiguous and recv_data.flags.c_contiguous
    _scatter(send_data, recv_data, root, count)
    return _SUCCESS


@_in_place_of
def gather(send_data: Array, recv_data: Array, count: int, root: int) -> np.intc:
    if not is_joined():
        return gather(send_data, recv_data, count, root)
    assert send_data.flags.c_contiguous and recv_data.flags.c_contiguous
    _gather(send_data, recv_data, root, count)
    return _SUCCESS


@_in_place_of
def allgather(send_data: Array, recv_data: Array, count: int) -> np.intc:
    if not is_joined():
        return allgather(send_data, recv_data, count)
    assert send_data.flags.c_contiguous and recv_data.flags.c_contiguous
    _allgather(send_data, recv_data, -1, count)
    return _SUCCESS
