"""C functions that compiled code calls through a pointer: `cfunc`, ctypes, cffi and the like."""

from __future__ import annotations

import ctypes
import sys
from typing import TYPE_CHECKING, cast

import numba
from numba import types
from numba.core.ccallback import CFunc
from numba.core.typing import cffi_utils

from revertase.host.aliases import Signature, UserValue

if TYPE_CHECKING:
    from revertase.host.scipy_exports import Export


def address_of(value: UserValue) -> int | None:
    """None for anything but a C function."""
    if isinstance(value, CFunc):
        return cast(int, value.address)
    if isinstance(value, types.WrapperAddressProtocol):
        return int(value.__wrapper_address__())
    if isinstance(value, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        return ctypes.cast(value, ctypes.c_void_p).value
    if callable(value) and cffi_utils.SUPPORTED and cffi_utils.is_cffi_func(value):
        return int(cffi_utils.get_pointer(value))
    return None


def scipy_export(address: int | None) -> Export | None:
    """The function of `scipy.special.cython_special` at this address, if there is one."""
    if "scipy.special.cython_special" not in sys.modules:  # so nobody can have such an address
        return None
    from revertase.host.scipy_exports import BY_ADDRESS

    return BY_ADDRESS.get(address or 0)


def signature_of(function: object) -> Signature:
    numba_type = numba.typeof(function)
    return getattr(numba_type, "signature", None) or numba_type.sig
