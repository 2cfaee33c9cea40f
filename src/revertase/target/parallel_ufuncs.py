"""Serial counterparts of the ufuncs with `target="parallel"`, which compiled code cannot call."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from revertase.host.aliases import UserValue
from revertase.host.patches import BUILDER


def serial_ufunc(ufunc: np.ufunc) -> DUFunc | GUFunc | None:
    """None for one that Numba did not make, or made before `host.patches` was imported."""
    builder = getattr(ufunc, BUILDER, None)
    if builder is not None and not hasattr(builder, "serial"):
        with global_compiler_lock:
            builder.serial = getattr(builder, "serial", None) or _built(builder)
    return builder and builder.serial


def _built(builder: UserValue) -> DUFunc | GUFunc:
    serial: Any
    if hasattr(builder, "signature"):
        options = {"targetoptions": builder.targetoptions, "writable_args": builder.writable_args}
        serial = GUFunc(builder.py_func, builder.signature, **options)
    else:
        serial = DUFunc(builder.py_func, targetoptions=dict(builder.nb_func.targetoptions))
    # The same kernels, since new ones would freeze the globals as they are now.
    serial._dispatcher.cache = SimpleNamespace(load_overload=lambda each, _: builder._cres[each])
    for signature in builder._sigs:
        serial.add(signature)
    serial.disable_compile()
    built: DUFunc | GUFunc = serial.build_ufunc()
    return built
