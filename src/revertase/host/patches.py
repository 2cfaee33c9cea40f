"""Every change that revertase makes to Numba, LLVM or the process: the list for an upgrade.

Each entry says what is changed and why, and then what to check in the new Numba or LLVM.

**For a scope,** under the compiler's lock, and undone even after an exception:

- `wrapping` monkeypatches each `Hook` during an extraction. Check its parameters against its
  wrapper's, and that Numba still looks it up by that name at each use.
- `listening` runs each compilation of an extraction under its own target. Check that every
  `Dispatcher.compile` still announces "numba:compile".
- `inlining` clears the `inline` option of the users' dispatchers that have substitutes, while the
  private target compiles. Check that Numba's inliner still reads `targetoptions` each time.
- `ignoring` filters the warnings that compiling a function a second time would repeat.
- `compiling` raises the garbage collector's first threshold. Check that it still saves time.
- `deferring_signals` replaces the main thread's handlers of Ctrl-C, alarms and termination. Check
  that each of Numba's passes still announces "numba:run_pass".
- `tuned_vectoriser` sets three of LLVM's options while it optimises a derivative. Check that they
  exist, and that `_PROBE` and `_packs_freely` still show their values.

**While `kernel_calls` runs a function,** with no lock held:

- `intercepting_calls` gives the classes of Numba's kernels a `__call__` of ours. Check that
  Python's calls still go through that slot.

**For the life of the process:**

- `register_target` adds the private target to three registries of `target_extension`.
- `register_rewrite` adds rewrites that see every function: `target.inner_functions` edits only
  calls to revertase; `target.record_owners` and `derivatives.library.function_values` edit only
  twins; `derivatives.sparse.matrices` only refuses. Check the two stages' names, and that a rewrite
  is still constructed for each function.
- Importing `derivatives.sparse` gives SciPy's CSR and CSC classes a type, unless they have one, and
  lowers `T`, `nnz`, `ndim` and `dtype` of every named tuple. Check the context's `_getattrs`.
- `listen` tells `host.invalidation` of each compilation. Check the event's `dispatcher` and `args`.
- `declare_defined` tells Numba's JIT of the symbols in machine code from the disk, which it would
  otherwise learn from the IR. Check `JitEngine._defined_symbols`.
- `dynamic_classes` is cloudpickle's table of classes, to which a cache entry adds its own.
- `load_library` loads glibc's vector math.
- Importing this module makes every registry's loader resume after an exception. Check
  `BaseRegistryLoader`, and the names of the variables in `utils.stream_list`.
- It has each later ufunc with `target="parallel"` keep its builder, which Numba would discard with
  the Python function. Check the two `build_ufunc`, and the builder's `_sigs` and `_cres`.
- It also has each fork note whether Numba's threads had started, for `inherits_threads`, and
  `in_forked_child` stops a child from using OpenMP. Check `parallel._is_initialized`.

**Additions,** which change nothing that was there, and are made where they are needed: types and
overloads by Numba's extension API (`host.loading` has a compilation under way look for them), the
JIT's symbols by `add_symbol`, the bridges' registrations with their libraries, and an attribute on
a checkpointed function. `arguments.carriers` adds a callback of the garbage collector. `host.stack`
moves a thread to a larger stack for a call.

**Subclasses** override Numba's private methods for our own objects only. Check them in
`target.context`, `target.raw_library`, `target.scratch`, `host.disk.portable`, `host.disk.glue` and
`compile.jit`; and `host.abi` against Numba's data models.
"""

import functools
import gc
import os
import pkgutil
import platform
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from enum import Enum
from pathlib import Path
from typing import Any, cast

import llvmlite.binding as llvm
from numba.cloudpickle import cloudpickle
from numba.core import event, rewrites, target_extension
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import BaseRegistryLoader
from numba.np.ufunc import parallel

from revertase.host import interrupts
from revertase.host.aliases import Dispatcher, Library
from revertase_passes.llvm import run_manager

BUILDER = "_revertase_builder"  # an attribute of a parallel ufunc

_ALLOCATIONS = 200_000  # between collections. Most of a compiler's graphs die sooner
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGALRM", "SIGTERM")]
_FORKED_WITHOUT_EXEC = 0x40  # among the flags of a Linux process

_inline_options: dict[Dispatcher, object] = {}  # as the user declared them
_may_inline = [True]

_KERNEL_CLASSES = (
    "numba.core.registry:CPUDispatcher",
    "numba.np.ufunc.dufunc:DUFunc",
    "numba.np.ufunc.gufunc:GUFunc",
)
_interception = threading.Lock()
_interceptors: list[Callable[..., object]] = []
_own_calls: dict[Any, object] = {}  # None for a class that inherits its `__call__`


class Hook(Enum):
    """A private function of Numba's that is monkeypatched: its owner, and its name."""

    # target.parfors: a parallel loop becomes a marked call, with the user's lines.
    PARFOR_KERNEL = "numba.parfors.parfor_lowering", "_create_gufunc_for_parfor_body"
    PARFOR_LAUNCH = "numba.parfors.parfor_lowering", "call_parallel_gufunc"
    PARFOR_STATEMENT = "numba.parfors.parfor_lowering:ParforLower", "lower_inst"
    COMPILE_IR = "numba.core.compiler", "compile_ir"
    # target.fusion: array expressions become loops. Check `operations` against Numba's own.
    LOWER_BLOCK = "numba.core.lowering:BaseLower", "lower_block"
    # target.scratch: the temporary of an overlapping assignment gets a handle.
    SLICE_COPY = "numba.np.arrayobj", "maybe_copy_source"
    # target.switch: a ufunc's kernel, which announces no event, is compiled for the CPU.
    UFUNC_KERNEL = "numba.np.ufunc.ufuncbuilder:UFuncDispatcher", "_compile_core"


@contextmanager
def wrapping(hook: Hook, wrapper: Callable[..., object]) -> Iterator[None]:
    """Numba calls `wrapper(original, *arguments)` in place of `original(*arguments)`."""
    owner, name = pkgutil.resolve_name(hook.value[0]), hook.value[1]
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def intercepting_calls(interceptor: Callable[..., object]) -> Iterator[None]:
    """Python calls `interceptor(run, kernel, *arguments)` in place of `run(kernel, *arguments)`."""

    def wrapper_of(original: Callable[..., object]) -> Callable[..., object]:
        def call(kernel: object, /, *args: object, **kwargs: object) -> object:
            run = functools.reduce(lambda f, g: functools.partial(g, f), _interceptors[:], original)
            return run(kernel, *args, **kwargs)

        return call

    with _interception:
        if not _interceptors:  # the scopes of two threads may end in either order
            for kind in map(pkgutil.resolve_name, _KERNEL_CLASSES):
                _own_calls[kind] = vars(kind).get("__call__")
                kind.__call__ = wrapper_of(kind.__call__)
        _interceptors.append(interceptor)
    try:
        yield
    finally:
        with _interception:
            _interceptors.remove(interceptor)
            while _own_calls and not _interceptors:
                kind, own = _own_calls.popitem()
                setattr(kind, "__call__", own) if own else delattr(kind, "__call__")


def _keeping_builder(build: Callable[[object], object]) -> Callable[[object], object]:
    @functools.wraps(build)
    def build_ufunc(builder: object) -> object:
        ufunc = build(builder)
        getattr(ufunc, "__dict__", {})[BUILDER] = builder  # it has none before NumPy 2.2
        return ufunc

    return build_ufunc


for _builder in (parallel.ParallelUFuncBuilder, parallel.ParallelGUFuncBuilder):
    _builder.build_ufunc = _keeping_builder(_builder.build_ufunc)


def listening(listener: event.Listener) -> AbstractContextManager[None]:
    return cast(AbstractContextManager[None], event.install_listener("numba:compile", listener))


def control_inlining(dispatcher: Dispatcher) -> None:
    """Numba inlines a dispatcher before typing, which is too early for it to be substituted."""
    if inline := getattr(dispatcher, "targetoptions", {}).get("inline"):
        _inline_options.setdefault(dispatcher, inline)


def declared_options(dispatcher: Dispatcher) -> dict[str, Any]:
    """A dispatcher's options, whether or not inlining is allowed at the moment."""
    inline = {"inline": _inline_options[dispatcher]} if dispatcher in _inline_options else {}
    return {**dispatcher.targetoptions, **inline}


@contextmanager
def inlining(*, is_allowed: bool) -> Iterator[None]:
    """Whether Numba may inline the dispatchers that were given to `control_inlining`."""

    def apply() -> None:
        for dispatcher, inline in _inline_options.items():
            dispatcher.targetoptions["inline"] = inline if _may_inline[-1] else "never"

    _may_inline.append(is_allowed)
    try:
        apply()
        yield
    finally:
        _may_inline.pop()
        apply()


@contextmanager
def ignoring(*categories: type[Warning]) -> Iterator[None]:
    with warnings.catch_warnings():
        for category in categories:
            warnings.simplefilter("ignore", category)
        yield


@contextmanager
def deferring_signals() -> Iterator[None]:
    """Python's handlers run only at safe points, or at the end. Hold the compiler's lock."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {int(n): each for n in _SIGNALS if is_main and callable(each := signal.getsignal(n))}
    if not handlers or any(isinstance(each, interrupts.Deferral) for each in handlers.values()):
        yield
        return
    deferral = interrupts.Deferral(handlers)

    def restore(number: int) -> None:
        if signal.getsignal(number) is deferral:  # or a handler or an import has set another
            signal.signal(number, handlers[number])

    with ExitStack() as scope:
        scope.callback(deferral.close)
        for number in handlers:
            scope.callback(restore, number)
            signal.signal(number, deferral)
        scope.enter_context(event.install_listener("numba:run_pass", deferral))
        yield


@contextmanager
def compiling() -> Iterator[None]:
    """Holds the compiler's lock, defers signals, and collects garbage less often meanwhile."""
    with global_compiler_lock, deferring_signals():
        thresholds = gc.get_threshold()
        if 0 < thresholds[0] < _ALLOCATIONS:
            gc.set_threshold(_ALLOCATIONS, *thresholds[1:])
        try:
            yield
        finally:
            gc.set_threshold(*thresholds)


@contextmanager
def tuned_vectoriser(width: int) -> Iterator[None]:
    """LLVM's options for a derivative. None changes a value."""
    # A test for overlap that is made once for a whole nest fails for any two rows of one array.
    wanted: dict[str, int] = {"hoist-runtime-checks": False}
    # `total += exp(x[i])` may then vectorise, and still add in order, as it does on AArch64. A
    # batch's vectors are better spent across its lanes.
    if platform.machine() == "x86_64" and width == 1:
        wanted["force-ordered-reductions"] = True
    found = {name: int(value) for name, value in _vectoriser_options().items() if name in wanted}
    # A vector that is wider than a batch takes in the primal, whose chain then waits on shuffles.
    if width in (2, 4) and _packs_freely():
        wanted["slp-max-vf"], found["slp-max-vf"] = width, 0
    try:
        for name in found:
            llvm.set_option("revertase", f"-{name}={wanted[name]:d}")
        yield
    finally:
        for name, value in found.items():
            llvm.set_option("revertase", f"-{name}={value:d}")


def _vectoriser_options() -> dict[str, bool]:
    """The present values, which llvmlite cannot read, from what LLVM makes of `_PROBE`.

    Empty if other options keep it from being vectorised, so that nothing is changed on a guess.
    """
    text = _vectorised(_PROBE)
    is_hoisted = "%found.conflict" in text  # whole ranges are compared, and not two rows' starts
    if not is_hoisted and "%diff.check" not in text:
        return {}
    return {"hoist-runtime-checks": is_hoisted, "force-ordered-reductions": "reduce.fadd" in text}


def _packs_freely() -> bool:
    """Whether no `slp-max-vf` keeps LLVM from copying 16 bytes as one vector."""
    copies = (
        f"%from{i} = getelementptr i8, ptr %x, i64 {i}\n"
        f"%to{i} = getelementptr i8, ptr %y, i64 {i}\n"
        f"%byte{i} = load i8, ptr %from{i}\nstore i8 %byte{i}, ptr %to{i}\n"
        for i in range(16)
    )
    probe = f"define void @probe(ptr noalias %x, ptr noalias %y) {{\n{''.join(copies)}ret void\n}}"
    return "<16 x i8>" in _vectorised(probe, packs=True)


def _vectorised(probe: str, *, packs: bool = False) -> str:
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    tuning = llvm.create_pipeline_tuning_options(1)
    tuning.loop_vectorization, tuning.loop_interleaving, tuning.loop_unrolling = True, False, False
    tuning.slp_vectorization = packs
    with llvm.parse_assembly(probe) as module, llvm.create_pass_builder(machine, tuning) as passes:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        run_manager(passes.getModulePassManager(), module, passes)
        return str(module)


# A sum that vectorises only in order, and a copy of rows that needs a test for overlap.
_PROBE = """
define double @probe(ptr %x, ptr %y) {
entry:
  br label %sum
sum:
  %k = phi i64 [0, %entry], [%k.next, %sum]
  %total = phi double [0.0, %entry], [%total.next, %sum]
  %at = getelementptr double, ptr %x, i64 %k
  %real = load double, ptr %at
  %term = fdiv double 1.0, %real
  %total.next = fadd double %total, %term
  %k.next = add i64 %k, 1
  %is_summed = icmp eq i64 %k.next, 1024
  br i1 %is_summed, label %row, label %sum
row:
  %i = phi i64 [0, %sum], [%i.next, %row.end]
  br label %column
column:
  %j = phi i64 [0, %row], [%j.next, %column]
  %from = getelementptr [2048 x i32], ptr %x, i64 %i, i64 %j
  %to = getelementptr [1024 x i32], ptr %y, i64 %i, i64 %j
  %item = load i32, ptr %from
  store i32 %item, ptr %to
  %j.next = add i64 %j, 1
  %is_row_done = icmp eq i64 %j.next, 1024
  br i1 %is_row_done, label %row.end, label %column
row.end:
  %i.next = add i64 %i, 1
  %is_done = icmp eq i64 %i.next, 1024
  br i1 %is_done, label %exit, label %row
exit:
  ret double %total.next
}
"""


def register_target(name: str, dispatcher_class: type, jit: Callable[..., object]) -> None:
    """It inherits from the CPU, so that every CPU `@overload` applies."""
    target = target_extension.target_registry[name] = type("_Target", (target_extension.CPU,), {})
    target_extension.dispatcher_registry[target] = dispatcher_class
    target_extension.jit_registry[target] = jit


def register_rewrite(stage: str, rewrite: type[rewrites.Rewrite]) -> None:
    rewrites.register_rewrite(stage)(rewrite)


def listen(listener: event.Listener) -> None:
    event.register("numba:compile", listener)


def declare_defined(library: Library, symbols: Iterable[str]) -> None:
    library.codegen._engine._defined_symbols.update(symbols)


def dynamic_classes() -> dict[str, type]:
    """The classes that are pickled by value, by the numbers that their pickles hold."""
    return cast(dict[str, type], cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID)


def load_library(name: str) -> None:
    llvm.load_library_permanently(name)


def in_forked_child(action: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def inherits_threads() -> bool:
    """Whether Numba's threading layer may have started in a process that this is a fork of."""
    return _inherited[-1]


def _has_threads() -> bool:
    return getattr(sys.modules.get("numba.np.ufunc.parallel"), "_is_initialized", False)


def _is_fork() -> bool:
    with suppress(OSError):
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        return bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    return False


_inherited = [_has_threads() and _is_fork()]  # which came first cannot be told any more
in_forked_child(lambda: _inherited.append(_has_threads()))
BaseRegistryLoader.new_registrations = interrupts.new_registrations
