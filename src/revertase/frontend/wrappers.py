"""Compiles a function that Python can call, whose body is emitted as LLVM IR directly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import funcdesc, registry
from numba.core.environment import Environment

from revertase.frontend.cache.portable import PortableLibrary
from revertase.frontend.glue import optimise_lightly
from revertase.frontend.target import default_flags

Emitter = Callable[[Any, Any, Sequence[Any]], Any]  # context, builder, values -> a new reference


@dataclass(frozen=True)
class Wrapper:
    library: PortableLibrary
    descriptor: Any
    environment: Any

    def function(self) -> Any:
        context = registry.cpu_target.target_context
        return context.get_executable(self.library, self.descriptor, self.environment)


class _WrapperLibrary(PortableLibrary):
    def optimise(self) -> None:
        optimise_lightly(self)

    def exports(self, name: str) -> bool:
        return name.startswith("_ZN7cpython")


def compile_wrapper(
    value_types: tuple[Any, ...], result: Any, emit: Emitter, *, nogil: bool
) -> Wrapper:
    base = registry.cpu_target.target_context
    base.typing_context.refresh()
    base.refresh()
    library = _WrapperLibrary("autodiff")
    name, unique = library.name, f"autodiff{library.tag}"
    names = tuple(f"value{i}" for i in range(len(value_types)))
    descriptor = funcdesc.FunctionDescriptor(
        *(True, __name__, f"{unique}.{name}", unique, None, None, result, None, names, ()),
        argtypes=value_types,
    )
    environment = Environment.from_fndesc(descriptor)
    context = base.subtarget(enable_nrt=True, environment=environment, fndesc=descriptor)
    with default_flags(), context.push_code_library(library):
        module = library.create_ir_module(name)
        context.declare_env_global(module, descriptor.env_name)
        function = context.declare_function(module, descriptor)
        builder = ir.IRBuilder(function.append_basic_block("entry"))
        values = context.call_conv.decode_arguments(builder, value_types, function)
        returned = context.get_return_value(builder, result, emit(context, builder, values))
        context.call_conv.return_value(builder, returned)
        context.post_lowering(module, library)
        library.add_ir_module(module)
        context.create_cpython_wrapper(library, descriptor, environment, None, release_gil=nogil)
    library.finalize()
    return Wrapper(library, descriptor, environment)
