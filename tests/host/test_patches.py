"""Changes to Numba, LLVM and the process are made in one module, and scoped ones are undone."""

import ast
import contextlib
import gc
import pkgutil
import platform
import subprocess
import sys
import warnings
from pathlib import Path

import numba
import pytest
from numba.core import event

import revertase
from revertase.host import patches
from revertase.target.context import private_target

CALLS = {
    *("set_option", "load_library_permanently", "register_rewrite", "install_listener"),
    *("set_threshold", "register_at_fork", "setrecursionlimit", "putenv", "catch_warnings"),
    *("simplefilter", "filterwarnings", "_getframe", "currentframe"),
}
HOSTS = {"numba", "llvmlite", "numpy", "os", "gc", "warnings"}

# Numba's own code shows the options, so that the test does not rest on the probe.
OPTIONS_SET_BEFORE = """
import sys
import llvmlite.binding as llvm, numba, numpy as np
for option in sys.argv[1:]:
    llvm.set_option("user", option)
import revertase as rv

def kernel(x, y):
    total = 0.0
    for k in range(x.shape[1]):
        total += 1.0 / x[0, k]
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            y[i, j] = 2.0 * x[i, j]
    return total

def shown():
    f = numba.njit("f8(f8[:, ::1], f8[:, ::1])", error_model="numpy")(kernel)
    text = f.inspect_llvm(f.signatures[0])
    return "reduce.fadd" in text, "diff.check" in text

before = shown()
rv.autodiff(rv.Reverse, lambda x: x * x, rv.Active(1.0))
assert shown() == before, before
print(*before)
"""


def state():
    hooks = [vars(pkgutil.resolve_name(hook.value[0]))[hook.value[1]] for hook in patches.Hook]
    listeners = list(event._registered["numba:compile"])
    return hooks, listeners, gc.get_threshold(), list(warnings.filters)


@pytest.mark.parametrize("fails", [False, True])
def test_scoped_patches_are_undone(fails, monkeypatch):
    monkeypatch.setattr(patches, "_inline_options", {})
    inlined = numba.njit(inline="always")(lambda x: x)
    patches.control_inlining(inlined)
    before = state()
    with (
        contextlib.suppress(KeyboardInterrupt),
        patches.compiling(),
        private_target(),
        private_target(),
        patches.wrapping(patches.Hook.COMPILE_IR, print),
        patches.inlining(is_allowed=False),
    ):
        (hooks, *rest), (old_hooks, *old_rest) = state(), before
        assert all(a != b for a, b in zip([*hooks, *rest], [*old_hooks, *old_rest], strict=True))
        assert inlined.targetoptions["inline"] == "never"
        assert patches.declared_options(inlined)["inline"] == "always"
        if fails:
            raise KeyboardInterrupt
    assert state() == before
    assert inlined.targetoptions["inline"] == "always"


@pytest.mark.parametrize("hoists", [False, True])
@pytest.mark.parametrize("orders", [False, True])
def test_llvms_options_return_to_what_they_were(hoists, orders):
    def set_options(options):
        for name, value in options.items():
            patches.llvm.set_option("test", f"-{name}={value:d}")

    numba.core.codegen.initialize_llvm()
    original = patches._vectoriser_options()
    users = {"hoist-runtime-checks": hoists, "force-ordered-reductions": orders}
    set_options(users)
    try:
        with pytest.raises(KeyError), patches.tuned_vectoriser(1):
            assert patches._vectoriser_options() == {
                "hoist-runtime-checks": False,
                "force-ordered-reductions": orders or platform.machine() == "x86_64",
            }
            raise KeyError
        assert patches._vectoriser_options() == users
    finally:
        set_options(original)


@pytest.mark.parametrize("limit", [0, 8])
def test_a_batch_limits_the_width_of_vectors_unless_the_user_has(limit):
    numba.core.codegen.initialize_llvm()
    patches.llvm.set_option("test", f"-slp-max-vf={limit}")
    try:
        with patches.tuned_vectoriser(2):
            assert not patches._packs_freely()
        assert patches._packs_freely() == (limit == 0)
    finally:
        patches.llvm.set_option("test", "-slp-max-vf=0")


@pytest.mark.slow
def test_a_users_options_still_shape_numbas_code_after_a_derivative():
    options = ["-force-ordered-reductions=true", "-hoist-runtime-checks=false"]
    shown = subprocess.check_output([sys.executable, "-c", OPTIONS_SET_BEFORE, *options], text=True)
    assert shown.split() == ["True", "True"]


def patches_in(source):
    """The lines that call one of `CALLS`, or assign into what they import from one of `HOSTS`."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {
        alias.asname or alias.name.partition(".")[0]
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if (getattr(node, "module", None) or alias.name).partition(".")[0] in HOSTS
    }
    for node in nodes:
        owner = None
        if isinstance(node, ast.Call):
            prefix, _, name = ast.unparse(node.func).rpartition(".")
            if (name in CALLS and prefix != "patches") or (prefix, name) == ("event", "register"):
                yield node.lineno
            owner = node.args[0] if name == "setattr" else None
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            owner = node
        while isinstance(owner, ast.Attribute | ast.Subscript):
            owner = owner.value
        if isinstance(owner, ast.Name) and owner.id in imported:
            yield node.lineno


def test_the_search_finds_patches():
    source = "from numba.core import ir\nir.A.b = 1\nsetattr(ir, 'c', 2)\nx.d = 3\nsys._getframe()"
    assert sorted(patches_in(source)) == [2, 3, 5]


def test_no_other_module_patches_anything():
    root = Path(revertase.__file__).parent
    found = {
        path.relative_to(root).as_posix(): lines
        for path in root.rglob("*.py")
        if (lines := list(patches_in(path.read_text("utf-8"))))
    }
    assert found.keys() == {"host/patches.py"}, found
