"""A private Numba target that lowers a kernel and all its callees again, without optimising.

The code that Numba keeps for a dispatcher is already vectorised, or is only an object file. So
each dispatcher gets a *twin* here: the same Python function and options, compiled to raw LLVM IR
and never run. The user's dispatchers and `numba.config` are left alone.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import (
    base,
    cgutils,
    compiler,
    cpu,
    decorators,
    dispatcher,
    errors,
    registry,
    targetconfig,
    typing,
)
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.np.ufunc.dufunc import DUFunc

from revertase.host import patches
from revertase.host.aliases import (
    Builder,
    CompileResult,
    Descriptor,
    Dispatcher,
    IRFunction,
    IRModule,
    IRValue,
    Library,
    Lowering,
    NumbaType,
    Signature,
    UserValue,
)
from revertase.host.invalidation import Change, clear_on
from revertase.host.kernels import home_of, package_of
from revertase.target import probing
from revertase.target.checkpoint_marks import with_checkpoint
from revertase.target.deep_calls import CallChain
from revertase.target.exceptions import RawConvention
from revertase.target.fusion.lowering import lower_block
from revertase.target.parfors import marking_parfors
from revertase.target.raw_library import (
    FROZEN_BYTES,
    Compiled,
    LinesOnly,
    RawCodegen,
    RawLibrary,
    array_in_place,
)
from revertase.target.record_owners import keep_owners_of_records
from revertase.target.records import copy_records_whole
from revertase.target.scratch import PrivateRuntime, copy_to_counted
from revertase.target.size_limits import check_source
from revertase.target.substitutes import loops_for, lowering_for, value_for
from revertase.target.switch import TARGET, TargetSwitch, compile_on_cpu

T = TypeVar("T")

# Numba gives the user those that apply, when it compiles the same function.
_IGNORED_WARNINGS = (
    errors.NumbaDebugInfoWarning,  # source in no file
    errors.NumbaExperimentalFeatureWarning,
    errors.NumbaPerformanceWarning,
    errors.NumbaParallelSafetyWarning,
)


class RawContext(cpu.CPUContext):
    DIBuilder = LinesOnly

    def init(self) -> None:
        super().init()
        self._internal_codegen = RawCodegen(TARGET)

    def load_additional_registries(self) -> None:
        # The first context to get here builds Numba's one runtime, which needs the real JIT.
        rtsys.initialize(registry.cpu_target.target_context)
        super().load_additional_registries()

    @functools.cached_property
    def nrt(self) -> PrivateRuntime:
        return PrivateRuntime(self, self.enable_nrt)

    @property
    def call_conv(self) -> RawConvention:
        return RawConvention(self)

    def get_preferred_array_alignment(self, ty: NumbaType) -> int:
        return 64  # a cache line, which Numba's 32 would have every other AVX-512 access straddle

    def get_executable(self, library: Library, fndesc: Descriptor, env: object) -> object:
        return object()  # Numba uses it only as a key

    def post_lowering(self, mod: IRModule, library: Library) -> None:
        copy_records_whole(mod)
        super().post_lowering(mod, library)

    def declare_env_global(self, module: IRModule, envname: str) -> IRValue:
        # Only a declaration, so that no optimiser can take it for null. Extraction defines it.
        if envname not in module.globals:
            ir.GlobalVariable(module, cgutils.voidptr_t, envname)
        return module.globals[envname]

    def get_function(self, fn: UserValue, sig: Signature, _firstcall: bool = True) -> Lowering:
        # Methods of a jitclass are typed through their CPU dispatchers.
        if type(fn) is types.Dispatcher and not isinstance(fn.dispatcher, Twin):
            twin = twin_of(fn.dispatcher)
            twin.get_call_template(sig.args, {})
            fn = types.Dispatcher(twin)
        key = fn.get_impl_key(sig) if isinstance(fn, types.Callable) else fn
        if lowering := lowering_for(key, sig):
            return base._wrap_impl(lowering, self, sig)
        found = super().get_function(fn, sig, _firstcall)
        return with_checkpoint(fn, found) if _firstcall else found

    def get_constant_generic(self, builder: Builder, ty: NumbaType, val: object) -> IRValue:
        key = "pointer" if isinstance(ty, types.ExternalFunctionPointer) else "constant"
        lowering = lowering_for(key, ty) or cpu.CPUContext.get_constant_generic
        return lowering(self, builder, ty, val)

    def declare_external_function(self, module: IRModule, fndesc: Descriptor) -> IRFunction:
        return lowering_for("symbol", fndesc)(self, module, fndesc)

    def cast(self, builder: Builder, val: IRValue, fromty: NumbaType, toty: NumbaType) -> IRValue:
        lowering = lowering_for("cast", (fromty, toty)) or cpu.CPUContext.cast
        return lowering(self, builder, val, fromty, toty)

    def get_ufunc_info(self, ufunc_key: object) -> dict[str, Any]:
        return loops_for(ufunc_key, super().get_ufunc_info(ufunc_key))

    def make_constant_array(self, builder: Builder, typ: NumbaType, ary: np.ndarray) -> IRValue:
        if typ.layout in "CF" and ary.nbytes <= FROZEN_BYTES:
            return super().make_constant_array(builder, typ, ary)
        return array_in_place(self, builder, typ, ary)


class _TypingContext(typing.Context):
    def resolve_value_type(self, val: object) -> NumbaType:
        if not isinstance(val, registry.CPUDispatcher):
            val = value_for(val)
        if isinstance(val, registry.CPUDispatcher):
            val = twin_of(val)
        return super().resolve_value_type(val)

    def _get_global_type(self, gv: object) -> NumbaType:
        # `@vectorize` functions and jitclass constructors register with the CPU target only.
        if isinstance(gv, DUFunc) and super()._get_global_type(gv) is None:
            gv._install_type(self)
        found = super()._get_global_type(gv)
        return registry.cpu_target.typing_context._get_global_type(gv) if found is None else found


class _Descriptor(registry.CPUTarget):
    @functools.cached_property
    def _toplevel_typing_context(self) -> _TypingContext:
        return _TypingContext()

    @functools.cached_property
    def _toplevel_target_context(self) -> RawContext:
        return RawContext(self.typing_context, TARGET)


class Twin(dispatcher.Dispatcher):
    """A dispatcher of the private target. `original` is None for the body of an `@overload`."""

    targetdescr = _Descriptor(TARGET)

    def __init__(self, *args: UserValue, **kwargs: UserValue) -> None:
        super().__init__(*args, **kwargs)
        self.original: Any = None
        _all_twins.add(self)
        self._compiler._customize_flags = self._with_line_numbers  # type: ignore[attr-defined]

    def _with_line_numbers(self, flags: compiler.Flags) -> compiler.Flags:
        # Library code takes the line of its call when it is inlined, which is what users want.
        flags.debuginfo = flags.dbg_directives_only = is_users(self.py_func)
        flags.dbg_optnone = flags.dbg_extend_lifetimes = False
        return flags

    def compile(self, sig: Signature) -> Any:
        if not _user_twins:  # Numba's own typing may reach an overload's twin
            with global_compiler_lock, patches.wrapping(patches.Hook.SLICE_COPY, copy_to_counted):
                return self._compile_now(sig)
        return per_extraction(CallChain, CallChain).compile(self, sig, self._compile_now)

    def _compile_now(self, sig: Signature) -> Any:
        """Numba's parallel passes take less than its serial ones do, substitutes included."""
        try:
            return super().compile(sig)
        except errors.NumbaError as problem:
            is_request = isinstance(problem, errors.ForceLiteralArg)
            if is_request or not self.targetoptions.get("parallel"):
                raise
            self.targetoptions["parallel"] = False
            self._compiler._failed_cache.clear()  # type: ignore[attr-defined]
            compiled = super().compile(sig)
            message = (
                f"`{self.py_func.__qualname__}` is differentiated serially, because it does not "
                f"compile with parallel=True:\n{problem}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return compiled

    def add_overload(self, cres: CompileResult) -> None:
        self.overloads[tuple(cres.signature.args)] = cres
        cres.library.compiled = Compiled(self, cres)
        RawLibrary.by_function[cres.fndesc.mangled_name] = cres.library

    def _make_finalizer(self) -> Callable[[], None]:
        return lambda: None


def is_users(function: Callable[..., object]) -> bool:
    return package_of(home_of(function)) not in ("numba", "revertase")


def private_jit(*args: UserValue, **options: UserValue) -> Any:
    ours = {
        "nopython": True,
        "cache": False,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "_target": TARGET,
    }
    if isinstance(options.get("parallel"), dict):  # which compiling would empty
        ours["parallel"] = cpu.ParallelOptions(dict(options["parallel"]))
    return decorators.jit(*args, **{**options, **ours})


patches.register_target(TARGET, Twin, private_jit)
keep_owners_of_records(RawContext)

# Twins of user code last for one extraction, so that none outlives the globals that it read.
_user_twins: list[dict[Any, Any]] = []
_library_twins: dict[Any, Twin] = {}
_all_twins: WeakSet[Twin] = WeakSet()


def twin_of(original: Dispatcher) -> Twin:
    """The twin of a CPU dispatcher. Call it inside `private_target()`."""
    source: Any = value_for(original)
    twins: dict[Any, Twin] = _user_twins[-1] if is_users(source.py_func) else _library_twins
    if original not in twins:
        check_source(source.py_func)
        pipeline = source._compiler.pipeline_class
        is_probed = probing.is_probing() and twins is not _library_twins
        options = source.targetoptions | (probing.OPTIONS if is_probed else {})
        make = private_jit(locals=source.locals, pipeline_class=pipeline, **options)
        twins[original] = make(source.py_func)
        twins[original].original = original
    twin = twins[original]
    if twin._can_compile and not source._can_compile and not twin.is_compiling:  # type: ignore[attr-defined]
        # This resumes, if `CallChain` broke it off.
        for signature in source.nopython_signatures:
            twin.compile(signature)
        twin.disable_compile()
    return twin


def per_extraction(key: object, make: Callable[[], T]) -> T:
    """`make()`, once for each key until the present extraction ends."""
    if key not in _user_twins[-1]:
        _user_twins[-1][key] = make()
    made: T = _user_twins[-1][key]
    return made


def _clear_overloads(*, of_numba: bool) -> None:
    """The twin of an `@overload` outlives an extraction, and is compiled again when next used."""
    for twin in list(_all_twins):
        is_numbas = home_of(twin.py_func).startswith("numba.")
        if twin.original is None and is_numbas == of_numba:
            twin.overloads.clear()


clear_on(Change.SUBSTITUTE | Change.RECOMPILATION, _library_twins.clear)
clear_on(Change.SUBSTITUTE, functools.partial(_clear_overloads, of_numba=False))
clear_on(Change.LIBRARY_SUBSTITUTE, functools.partial(_clear_overloads, of_numba=True))


@contextmanager
def default_flags() -> Iterator[None]:
    """Compile as if called from Python: inherit no `fastmath` from a function being compiled."""
    flags = compiler.Flags()
    flags.nrt = True
    with targetconfig.ConfigStack().enter(flags):
        yield


@contextmanager
def private_target() -> Iterator[None]:
    """The scope in which twins are made and compiled. Scopes may nest."""
    with ExitStack() as scope:
        scope.enter_context(global_compiler_lock)
        scope.enter_context(patches.deferring_signals())
        scope.enter_context(default_flags())
        if not _user_twins:  # two listeners would undo their overrides in the wrong order
            scope.enter_context(patches.listening(TargetSwitch(Twin)))
            scope.enter_context(patches.wrapping(patches.Hook.UFUNC_KERNEL, compile_on_cpu))
            scope.enter_context(patches.wrapping(patches.Hook.SLICE_COPY, copy_to_counted))
            scope.enter_context(patches.wrapping(patches.Hook.LOWER_BLOCK, lower_block))
            scope.enter_context(marking_parfors(RawContext))
        scope.enter_context(patches.ignoring(*_IGNORED_WARNINGS))
        _user_twins.append({})
        scope.callback(_user_twins.pop)
        yield
