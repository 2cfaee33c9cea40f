"""C functions that compiled code calls through a pointer: `cfunc`, ctypes and cffi."""

from __future__ import annotations

import ctypes
from typing import Any, cast

import numba
from numba.core.ccallback import CFunc
from numba.core.typing import cffi_utils


def address_of(value: Any) -> int | None:
    """None for anything but a C function."""
    if isinstance(value, CFunc):
        return cast(int, value.address)
    if isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return ctypes.cast(value, ctypes.c_void_p).value
    if callable(value) and cffi_utils.SUPPORTED and cffi_utils.is_cffi_func(value):
        return int(cffi_utils.get_pointer(value))
    return None


def signature_of(function: object) -> Any:
    kind = numba.typeof(function)
    return getattr(kind, "signature", None) or kind.sig
