"""What the tests of CUDA share. Importing it skips them if the extra is not installed."""

import numpy as np
import pytest

import revertase as rv

pytest.importorskip("numba_cuda", reason="needs the cuda extra")

from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda

import revertase.cuda as rvc

if not (cuda.cudadrv.nvvm.is_available() and find_nvidia_binary_utility("ptxas")):
    pytest.skip("needs NVVM and ptxas, which numba-cuda[cu12] brings", allow_module_level=True)

__all__ = ["Foreign", "check_both", "duplicated", "on_device", "rvc"]

_rng = np.random.default_rng(0)


def on_device(*shape, dtype=float):
    return cuda.to_device(_rng.uniform(0.5, 1.5, shape).astype(dtype))


def duplicated(*shape, dtype=float, width=0):
    x = on_device(*shape, dtype=dtype)
    if width:
        return rv.BatchDuplicated(x, tuple(rv.make_zero(x) for _ in range(width)))
    return rv.Duplicated(x, rv.make_zero(x))


def check_both(launch, *args):
    """Reverse mode comes last, so that its PTX is the latest."""
    rv.check_forward(launch, *args)
    rv.check_reverse(launch, *args)


class Foreign:
    """An array of another library, which has nothing but the interface."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes
