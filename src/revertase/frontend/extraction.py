"""A kernel and everything that it calls, as one unoptimised LLVM module."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from numba.core import registry, types
from numba.core.environment import lookup_environment
from numba.core.runtime import rtsys

from revertase.frontend.target import Compiled, RawLibrary, private_target, twin_of


@dataclass(frozen=True)
class Program:
    """Only `entry` is visible outside the module. Numba's runtime is declared, not defined."""

    ir: str
    entry: str
    argument_types: tuple[Any, ...]
    return_type: Any
    declarations: tuple[str, ...]  # the external functions
    functions: tuple[Compiled, ...]
    live_arrays: tuple[np.ndarray, ...]  # global arrays that the code reads in place
    environments: tuple[Any, ...]  # Python constants that the code needs in order to print or raise


_dispatchers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def as_dispatcher(function: Any) -> Any:
    """A CPU dispatcher as it is; for a plain function, one that nothing else uses."""
    if isinstance(function, registry.CPUDispatcher):
        return function
    if function not in _dispatchers:
        _dispatchers[function] = numba.njit(function)
    return _dispatchers[function]


def extract(function: Any, argument_types: Sequence[Any]) -> Program:
    """Lower `function` for one type per parameter, with defaults and `*args` already folded.

    Call this while Numba is typing or idle, never while it is lowering: the two targets share the
    keys of their overloads.
    """
    with private_target():
        twin = twin_of(as_dispatcher(function))
        signature = tuple(_with_twins(argument) for argument in argument_types)
        if signature not in twin.overloads:
            twin.compile(signature)
        result = twin.overloads[signature]
        libraries = _libraries_of(result.library)
        module = _link(libraries, result.fndesc.mangled_name)
        raw = [library for library in libraries if isinstance(library, RawLibrary)]
        environments = (lookup_environment(variable.name) for variable in module.global_variables)
        return Program(
            ir=str(module),
            entry=result.fndesc.mangled_name,
            argument_types=tuple(argument_types),
            return_type=result.signature.return_type,
            declarations=tuple(f.name for f in module.functions if f.is_declaration),
            functions=tuple(library.compiled for library in raw if library.compiled),
            live_arrays=tuple(array for library in raw for array in library.live_arrays.values()),
            environments=tuple(found for found in environments if found is not None),
        )


def _with_twins(argument: Any) -> Any:
    """Typing a call to a function argument compiles it, and that must happen to its twin."""
    if type(argument) is types.Dispatcher:
        return types.Dispatcher(twin_of(argument.dispatcher))
    return argument


def _libraries_of(root: Any) -> list[Any]:
    found = {root: None}
    pending = [root]
    while pending:
        for library in pending.pop()._linking_libraries:
            if library not in found and library is not rtsys.library:
                found[library] = None
                if isinstance(library, RawLibrary):  # any other holds its callees already
                    pending.append(library)
    return list(found)


def _link(libraries: list[Any], entry: str) -> Any:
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
        if not function.is_declaration and function.name != entry:
            function.linkage = "internal"
    module.verify()
    return module
