"""What `import revertase` does, and what the package declares."""

import subprocess
import sys
import tomllib
from importlib.resources import files
from pathlib import Path

import numba
import pytest

import revertase as rv
from revertase.host import loading

FIRST_USED_IN_A_KERNEL = """
import sys
import numba

before = set(sys.modules)
import revertase as rv

added = set(sys.modules) - before
assert added == {"revertase", "revertase.host", "revertase.host.loading"}, added

@numba.njit
def cube(x):
    return x * x * x

@numba.njit
def slopes(x):
    return rv.autodiff(rv.Reverse, cube, rv.Active(x))[0], rv.stop_gradient(x)

assert slopes(2.0) == (12.0, 2.0)
assert not {"torch", "jax", "pytensor", "pandas", "dask", "mpi4py", "numba.cuda"} & set(sys.modules)
"""


def test_importing_loads_nothing_and_a_kernel_may_be_the_first_user(tmp_path):
    script = tmp_path / "first.py"
    script.write_text(FIRST_USED_IN_A_KERNEL)
    subprocess.run([sys.executable, script], check=True)


def test_loading_the_compiler_leaves_numbas_own_start_up_for_later():
    script = "import sys; from revertase import grad; print('numba.cpython.heapq' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_every_public_name_is_there():
    names = {}
    exec("from revertase import *", names)
    assert {"autodiff", "grad", "testing"} <= set(rv.__all__) <= set(dir(rv))
    assert set(names) - {"__builtins__"} == set(rv.__all__)
    assert rv.closures.__name__ == "revertase.closures"
    for missing in ("gradient", "_private", "no.such"):
        assert not hasattr(rv, missing)


@pytest.mark.parametrize("version", ["0.67.0", "0.69.0rc1", "1.68.0"])
def test_another_numba_is_refused(version, monkeypatch):
    monkeypatch.setattr(numba, "__version__", version)
    monkeypatch.setattr(numba, "version_info", numba.misc.init_utils.generate_version_info(version))
    with pytest.raises(ImportError, match=rf"(?s)Numba {version} is installed.*Fix: pip install"):
        loading.require_supported_numba()


def test_the_declared_numba_is_the_one_checked_for():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    major, minor = loading.SUPPORTED_NUMBA
    assert f"numba>={major}.{minor},<{major}.{minor + 1}" in project["project"]["dependencies"]


@pytest.mark.parametrize("package", ["revertase", "revertase_passes"])
def test_the_package_is_marked_as_typed(package):
    assert files(package).joinpath("py.typed").is_file()
