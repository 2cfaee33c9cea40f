"""Resolution: from a Python function, as it is now, to a kernel and the data that it reads.

The floats, arrays and containers that a function reads are *live*: they go into a closure tuple,
which its lifted kernel takes first. All else is a constant of that kernel, and another value gives
another kernel. The walk that decides this also writes a reader, which later calls run in its place.
"""

from __future__ import annotations

import collections
import contextlib
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numba
import numpy as np
from numba.core import compiler, errors, registry
from numba.core.compiler_lock import global_compiler_lock

from revertase.errors import NotDifferentiableError
from revertase.host.aliases import CompileResult, Dispatcher, UserValue
from revertase.host.invalidation import Change, Compilation, after_compiling, clear_on
from revertase.host.kernels import as_dispatcher
from revertase.target.callables import Body, OfFunction, forwarder_to, is_python_callable, shape_of
from revertase.target.captures import INEXACT, data_cells, reached
from revertase.target.editing import afresh
from revertase.target.frozen import is_current
from revertase.target.global_reads import is_copied
from revertase.target.liveness import BARE, Live, is_passable, is_read_in_place
from revertase.target.readers import BY_CODE, BY_FUNCTION, BY_SHAPE, Resolved, forget_readers
from revertase.target.walk import BORROWING, walk

_MOST_READERS = 16  # for one shape, as for the objects of a class that differ in a constant

_LARGE = 2**16  # bytes; a smaller array is nothing beside a derivative's machine code
_MOST_KEPT = 16  # closures with one code

_with_own_kernels: WeakKeyDictionary[CodeType, WeakSet[Dispatcher]] = WeakKeyDictionary()

clear_on(Change.RULE, BORROWING.clear)


def resolve(f: UserValue, live: Live = BARE) -> Resolved:
    """For any callable, or the `Body` of one. Each call of one comes here."""
    key = readers = None
    if isinstance(f, FunctionType | OfFunction):
        key = live, f.__code__ if isinstance(f, FunctionType) else f.options
        if (read := BY_CODE.get(key)) and (found := read(f)):
            return found
    elif not isinstance(f, registry.CPUDispatcher):  # it may be new each time, or have no hash
        readers = BY_SHAPE.setdefault((live, shape_of(f)), collections.deque(maxlen=_MOST_READERS))
        for read in tuple(readers):
            if found := read(f):
                return found
    if readers is None and (read := BY_FUNCTION.get(f, {}).get(live)) and (found := read(f)):
        return found
    with global_compiler_lock:
        read, found = walk(f, live, _borrowed)
        if readers is None:
            BY_FUNCTION.setdefault(f, {})[live] = read
        else:
            readers.appendleft(read)
        if key:
            BY_CODE[key] = read
    return found


def is_resolved(f: UserValue) -> bool:
    """Whether a bare `f` goes through `resolve`, and is no kernel itself."""
    if type(f) is registry.CPUDispatcher:
        return f.py_func.__closure__ is not None and _borrowed(f) is not None
    return is_python_callable(f)


def _borrowed(f: UserValue) -> Any:
    """The closure of what `f` captures, where that is passed as data. Its other values are frozen.

    Compiled derivatives are never freed, and those of `f` itself would keep that data.
    """
    if type(f) is not registry.CPUDispatcher or f.py_func.__closure__ is None:
        return None
    if f not in BORROWING:
        with global_compiler_lock:
            BORROWING[f] = None
            is_shared = _shares_a_kernel(f)
            is_lifted = f._can_compile and (is_shared or any(map(is_read_in_place, reached(f))))
            if is_lifted and is_current(f):
                with contextlib.suppress(NotDifferentiableError, NameError):  # `f` itself may do
                    found = walk(f, Live.CAPTURED if is_shared else Live.IN_PLACE, _borrowed)[1][1]
                    BORROWING[f] = found._make(map(_as_frozen, found)) if is_shared else found
                after_compiling(f.py_func.__code__, _borrows_anew, forget_readers)
    return BORROWING.get(f)


def _shares_a_kernel(f: Dispatcher) -> bool:
    """Whether Numba copies a large array into `f`, or it is one of many closures with its code.

    A captured float is faster as a constant, so the first few have derivatives of their own.
    """
    data = [cell.cell_contents for cell in data_cells(f).values()]
    arrays = [each for each in data if type(each) is np.ndarray and is_passable(each)]
    if not data or len(arrays) + sum(isinstance(each, INEXACT) for each in data) < len(data):
        return False
    if len(arrays) == len(data) and any(is_copied(a) and a.nbytes >= _LARGE for a in arrays):
        return True
    if len(own := _with_own_kernels.setdefault(f.py_func.__code__, WeakSet())) < _MOST_KEPT:
        own.add(f)
    return f not in own


def _as_frozen(value: UserValue) -> object:
    if isinstance(value, np.ndarray) and is_copied(value):
        value = value.copy("K")
        value.flags.writeable = False
    return value


def _borrows_anew(done: Compilation) -> bool:
    """Numba may have frozen other values. No other closure is affected."""
    BORROWING.pop(done.dispatcher, None)
    return False


def frozen(f: object) -> Dispatcher:
    """A dispatcher as it is; for another callable, one that has compiled in what it now reads."""
    is_walked = isinstance(f, Body) or is_python_callable(f)
    return resolve(f, Live.NOTHING)[0] if is_walked else as_dispatcher(f)


def frozen_later(f: UserValue) -> Dispatcher:
    """A new dispatcher for the code of a callable, which reads its values when it compiles."""
    function = f if isinstance(f, FunctionType) else forwarder_to(f)
    return numba.njit(function, pipeline_class=Following)


class Following(compiler.Compiler):
    """A pipeline that follows a function's Python callees and objects, if it has any."""

    def compile_extra(self, function: FunctionType) -> CompileResult:
        try:
            return super().compile_extra(function)
        except errors.TypingError:
            kernel = frozen(Body(function))
        return afresh(self, kernel._compiler.pipeline_class).compile_extra(kernel.py_func)
