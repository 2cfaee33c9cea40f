"""A kernel and everything that it calls, as one unoptimised LLVM module."""

import ctypes
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from numba.core import errors, registry
from numba.core.environment import lookup_environment
from numba.core.runtime import rtsys

from revertase.errors import RevertaseError
from revertase.host import patches
from revertase.host.aliases import Dispatcher, Library, NumbaType, ParsedModule
from revertase.host.kernels import as_dispatcher, copy_of
from revertase.host.structure import map_dispatchers, with_originals
from revertase.target.context import is_users, per_extraction, private_target, twin_of
from revertase.target.failures import explained, explanation_in
from revertase.target.raw_library import Compiled, RawLibrary


@dataclass(frozen=True)
class Program:
    """A module that exports only `entry`. Numba's runtime is declared, not defined."""

    ir: str
    entry: str
    argument_types: tuple[NumbaType, ...]
    return_type: NumbaType
    declarations: tuple[str, ...]  # the external functions
    functions: tuple[Compiled, ...]
    live_arrays: tuple[np.ndarray, ...]  # global arrays that the code reads in place
    seconds: float


_ONLY_HERE = (
    "  Numba itself compiles it, but a derivative needs another form of this step.\n"
    "  Fix: write the step with loops, or move it into a function with a rule. [python-code]"
)

_environments: dict[str, Any] = {}
_reusable: list[dict[tuple[Any, ...], Program]] = []


@contextmanager
def reusing_programs() -> Iterator[None]:
    """Within one compilation, no global changes. Hold the compiler's lock."""
    _reusable.append(_reusable[-1] if _reusable else {})
    try:
        yield
    finally:
        _reusable.pop()


def extract(function: object, argument_types: Sequence[NumbaType]) -> Program:
    """Lower `function` for one type per parameter, with defaults and `*args` already folded.

    Call this while Numba is typing or idle, never while it is lowering: the two targets share the
    keys of their overloads.
    """
    start = time.perf_counter()
    with private_target():
        programs, key = _reusable[-1] if _reusable else {}, (function, *argument_types)
        if key in programs:
            return programs[key]
        _reuse_wrapped(as_dispatcher(function).py_func, programs.values())
        twin = twin_of(as_dispatcher(function))
        signature = tuple(
            map_dispatchers(numba_type, twin_unless_one) for numba_type in argument_types
        )
        if signature not in twin.overloads:
            _compile(twin, signature)
        result = twin.overloads[signature]
        program = program_of(
            result.library,
            [result.fndesc.mangled_name],
            argument_types,
            result.signature.return_type,
        )
        programs[key] = replace(program, seconds=time.perf_counter() - start)
        return programs[key]


def _compile(twin: Dispatcher, signature: tuple[NumbaType, ...]) -> None:
    """Only a function that fails in Numba too gives Numba's own error."""
    try:
        twin.compile(signature)
    except errors.NumbaError as error:
        if isinstance(error, RevertaseError | errors.ForceLiteralArg):
            raise
        if explanation := explanation_in(error):
            raise explanation from error
        if is_users(twin.py_func) and _compiles_in_numba(twin.original, signature, error):
            raise explained(error, twin.py_func, [_ONLY_HERE]) from error
        raise


def _compiles_in_numba(
    kernel: Dispatcher, signature: tuple[NumbaType, ...], error: Exception
) -> bool:
    """It is tried only if a substitute may be at fault, since callers probe with wrong types."""
    if (theirs := tuple(map(with_originals, signature))) in kernel.overloads:
        return True
    if "revertase" not in str(error):
        return False
    try:
        with patches.ignoring(Warning):
            copy_of(kernel, {}).compile(theirs)
    except errors.NumbaError:
        return False
    return True


def _reuse_wrapped(function: FunctionType, programs: Iterable[Program]) -> None:
    """A function that we wrote around a kernel need not have that kernel lowered again."""
    for program in () if is_users(function) else programs:
        twin = program.functions[0].twin
        is_wrapped = any(twin.original is each for each in function.__globals__.values())
        if is_wrapped and is_users(twin.py_func):
            per_extraction(twin.original, lambda twin=twin: twin)  # type: ignore[misc]


def program_of(
    root: RawLibrary,
    exported: Sequence[str],
    argument_types: Sequence[NumbaType],
    return_type: NumbaType,
) -> Program:
    """A library and all that it calls. The first of the `exported` functions is the entry."""
    libraries = _libraries_of(root)
    module = _link(libraries, exported)
    raw = [library for library in libraries if isinstance(library, RawLibrary)]
    _define_environments(module)
    names = _give_python_names(module, raw)
    return Program(
        ir=str(module),
        entry=names.get(exported[0], exported[0]),
        argument_types=tuple(argument_types),
        return_type=return_type,
        declarations=tuple(f.name for f in module.functions if f.is_declaration),
        functions=tuple(library.compiled for library in raw if library.compiled),
        live_arrays=tuple(array for library in raw for array in library.live_arrays.values()),
        seconds=0.0,
    )


def _give_python_names(module: ParsedModule, libraries: list[RawLibrary]) -> dict[str, str]:
    """Replace the mangled names of the user's functions, so that dumps can be read."""
    renamed = {}
    for compiled in filter(None, (library.compiled for library in libraries)):
        if is_users(compiled.twin.py_func):
            mangled = compiled.result.fndesc.mangled_name
            function = module.get_function(mangled)
            function.name = f"py.{compiled.twin.py_func.__name__}"  # LLVM numbers any duplicates
            renamed[mangled] = function.name
    return renamed


def twin_unless_one(dispatcher: Dispatcher) -> Dispatcher:
    """Typing a call to a function argument compiles it, and that must happen to its twin."""
    return twin_of(dispatcher) if isinstance(dispatcher, registry.CPUDispatcher) else dispatcher


def _define_environments(module: ParsedModule) -> None:
    """Give the JIT the Python constants that the code needs in order to print or raise."""
    for variable in module.global_variables:
        name = variable.name
        if variable.is_declaration and name not in _environments:
            environment = lookup_environment(name)
            if environment is not None:
                _environments[name] = ctypes.py_object(environment)
                llvm.add_symbol(name, ctypes.addressof(_environments[name]))


def _libraries_of(root: Library) -> list[Any]:
    found = {root: None}
    pending = [root]
    while pending:
        caller = pending.pop()
        # A recursive call, perhaps to another overload, names its callee but does not link it.
        declared = (f.name for f in caller._final_module.functions if f.is_declaration)
        named = filter(None, map(RawLibrary.by_function.get, declared))
        for library in (*caller._linking_libraries, *named):
            if library not in found and library is not rtsys.library:
                found[library] = None
                if isinstance(library, RawLibrary):  # any other holds its callees already
                    pending.append(library)
    return list(found)


def _link(libraries: list[Library], exported: Sequence[str]) -> ParsedModule:
    module = libraries[0]._final_module.clone()
    defined = {function.name for function in module.functions if not function.is_declaration}
    for library in libraries[1:]:
        is_raw = isinstance(library, RawLibrary)
        part = (library._final_module if is_raw else library._get_module_for_linking()).clone()
        for function in part.functions:
            if not function.is_declaration and function.linkage.name == "external":
                if function.name in defined:  # a helper that each module emits for itself
                    function.linkage = "linkonce_odr"
                defined.add(function.name)
        module.link_in(part)
    for function in module.functions:
        if not function.is_declaration and function.name not in exported:
            function.linkage = "internal"
    module.verify()
    return module
