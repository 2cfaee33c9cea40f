"""A test that takes `gpu` runs on the host under a mock driver, and on a GPU if there is one."""

import re
import warnings
from types import SimpleNamespace

import pytest


class Recorder:
    """What has been launched. `context` is the mock driver's, or None on a GPU."""

    def __init__(self, patch, context):
        from numba.cuda.dispatcher import _Kernel

        self.context, self.launches = context, []
        launch = _Kernel.launch

        def recorded(kernel, args, grid, block, stream=0, shared=0):
            if "revertase" in kernel.entry_name and "derivative" in kernel.entry_name:
                noted = SimpleNamespace(kernel=kernel, stream=stream, shared=shared)
                noted.arena_size = args[0][-3]
                self.launches.append(noted)
            launch(kernel, args, grid, block, stream, shared)

        patch.setattr(_Kernel, "launch", recorded)

    @property
    def features(self):
        """What the PTX of the latest derivative has."""
        ptx = self.launches[-1].kernel.library.get_asm_str()
        patterns = {
            "add": r"(atom|red)\S*\.add\.f",
            "exchange": r"atom\S*\.exch",
            "arena": r"\bexit;",
            "votes": r"barrier\.red",
        }
        return {name for name, pattern in patterns.items() if re.search(pattern, ptx)}


def _recorder(patch, is_mock):
    import mock_driver
    from numba import cuda
    from numba.cuda.dispatcher import CUDADispatcher

    if not (is_mock or cuda.is_available()):
        pytest.skip("needs an NVIDIA GPU and its driver")
    CUDADispatcher.configure.cache_clear()  # it holds the driver's streams
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")
        yield Recorder(patch, mock_driver.install(patch) if is_mock else None)


@pytest.fixture(params=["host", pytest.param("device", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    yield from _recorder(monkeypatch, request.param == "host")


@pytest.fixture
def mock(monkeypatch):
    """For what only the mock driver can show, or would end a real context."""
    yield from _recorder(monkeypatch, True)
