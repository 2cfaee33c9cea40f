"""Stands in for the CUDA driver, beneath numba-cuda's own typing, compiling and marshalling.

Each kernel is compiled to PTX by NVVM and assembled by `ptxas`, as loading it would. A launch then
runs its IR on the host.
"""

import contextlib
import ctypes
import subprocess
import tempfile
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility
from host_code import HostCode
from host_threads import MARGIN, run
from numba.cuda import dispatcher
from numba.cuda.codegen import CUDACodeLibrary
from numba.cuda.cudadrv import devicearray, devices, driver

CAPABILITY = (9, 0)
SIZES = {"ptr": 8, "double": 8, "float": 4, "i64": 8, "i32": 4, "i16": 2, "i8": 1}


class Context:
    """Device memory is host memory that starts as NaN, with a margin that nothing may touch."""

    def __init__(self):
        self.device = SimpleNamespace(id=0, compute_capability=CAPABILITY)
        self.allocations = {}
        self.allowed = {"reads", "atomics"}  # what threads may all do in one place, or "anything"
        self.synchronisations = 0

    def memalloc(self, size):
        whole = np.full(size + 3 * MARGIN, 0xFF, np.uint8)
        start = whole.ctypes.data + MARGIN - whole.ctypes.data % -MARGIN
        self.allocations[start] = size
        weakref.finalize(whole, self.allocations.pop, start)
        pointer = driver.MemoryPointer(self, ctypes.c_void_p(start), size)
        pointer.storage = whole
        return pointer

    def synchronize(self):
        self.synchronisations += 1

    def get_memory_info(self):
        return driver.MemoryInfo(free=1 << 26, total=1 << 26)

    def check(self, start, size):
        """A copy or a fill must lie within one allocation."""
        ranges = list(self.allocations.items())
        assert any(low <= start and start + size <= low + n for low, n in ranges), (
            "not on the device"
        )
        return start

    def launch(self, stream, config, kernel, *arguments):
        pairs = zip(kernel.host.parameters, arguments, strict=True)
        words = [_as_parameter(value, SIZES[type]) for type, value in pairs]
        shapes = config.grid, config.block, config.shmem_size
        run(kernel.host, *shapes, words, list(self.allocations.items()), self.allowed)


def _as_parameter(value, size):
    """As `cuda.core.launch` passes it: a Python integer is an `intptr_t`, and a bool one byte."""
    if isinstance(value, bool | np.bool_ | int):
        value = ctypes.c_int64(value) if type(value) is int else ctypes.c_bool(bool(value))
    assert ctypes.sizeof(value) == size, "an argument differs in size from its parameter"
    return bytes(value)


def assemble(ptx):
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "kernel.ptx")
        source.write_text(ptx)
        command = [
            find_nvidia_binary_utility("ptxas"),
            "-arch=sm_90a",
            "-O0",
            "--compile-only",
            source,
            "-o",
            f"{source}.cubin",
        ]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


class Function:
    """A loaded kernel. The host's code for it is made when it is first launched."""

    def __init__(self, library):
        self._library, self._host = library, None
        self.name, self.kernel = library._entry_name, self
        self.module = SimpleNamespace(initialized=True)
        for ptx in library.get_asm_strs():
            assemble(ptx)

    @property
    def host(self):
        self._host = self._host or HostCode(self._library.llvm_strs, self.name)
        return self._host


def install(patch):
    """Returns the context. `patch` is a `pytest.MonkeyPatch`."""
    context = Context()

    def load(library):
        if "mock" not in library._cufunc_cache:
            library._cufunc_cache["mock"] = Function(library)
        return library._cufunc_cache["mock"]

    def view(array, stream=0, **_):
        if not driver.is_device_memory(array):  # `cuda.core` would ask the driver where it lies
            array = devicearray.auto_device(array)[0]
        return array._strided_memory_view_shim, False

    def at(pointer, size):
        return context.check(int(pointer), size)

    calls = SimpleNamespace(
        cuMemcpyHtoD=lambda to, source, size: ctypes.memmove(at(to, size), source, size),
        cuMemcpyDtoH=lambda to, source, size: ctypes.memmove(to, at(source, size), size),
        cuMemcpyDtoD=lambda to, source, size: ctypes.memmove(at(to, size), at(source, size), size),
        cuMemsetD8=lambda to, byte, size: ctypes.memset(at(to, size), byte, size),
    )
    runtime = SimpleNamespace(
        get_or_create_context=lambda number: context, ensure_context=contextlib.nullcontext
    )
    patch.setattr(devices, "_runtime", runtime)
    patch.setattr(driver, "driver", calls)
    patch.setattr(driver, "_to_core_stream", lambda stream: stream)
    patch.setattr(devicearray, "_to_strided_memory_view", view)
    patch.setattr(dispatcher, "launch", context.launch)
    patch.setattr(CUDACodeLibrary, "get_cufunc", load)
    return context
