"""The only place where the passes call LLVM. Text goes in and text comes out.

LLVM's optimiser asks the processor what instructions cost, and the operating system which library
calls a loop may become. Here it sees one reference target, so that what is differentiated, refused
or taped is the same everywhere; `prepare.overflow` is the exception. A module keeps its own triple
and data layout, for the JIT that tunes the finished derivative to the host.

Each call has an LLVM context of its own, so it shares no types or constants with Numba or another
thread, and frees them all when it ends. llvmlite takes its own lock around every C call.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from functools import cache

import llvmlite.binding as ll

from revertase_passes.errors import InvalidIRError
from revertase_passes.request import Processor

# With no operating system, no call becomes `exp10`, `bcmp` or Darwin's `memset_pattern16`.
# Its data layout places the fields of a struct as every 64-bit host does, and as `ir.types` does.
_NO_SYSTEM = "unknown-unknown-elf"
_REFERENCE_ARCHITECTURE, _REFERENCE = "x86_64", Processor("x86-64")


def host_machine() -> ll.TargetMachine:
    """A new machine for any processor of the host's architecture. Its taker owns it."""
    ll.initialize_native_target()
    ll.initialize_native_asmprinter()
    return ll.Target.from_triple(ll.get_process_triple()).create_target_machine(opt=3, jit=True)


@cache
def _target(architecture: str) -> ll.Target:
    ll.initialize_all_targets()  # llvmlite has the reference on Arm too
    return ll.Target.from_triple(f"{architecture}-{_NO_SYSTEM}")


def _machine(processor: Processor | None) -> ll.TargetMachine:
    architecture = ll.get_process_triple().split("-")[0] if processor else _REFERENCE_ARCHITECTURE
    name, features = astuple(processor or _REFERENCE)
    return _target(architecture).create_target_machine(name, features, opt=3, codemodel="large")


@contextmanager
def _verified(ir: str) -> Iterator[ll.ModuleRef]:
    """The module that `ir` spells. LLVM's passes may crash the process on an invalid one."""
    with ExitStack() as stack:
        context = stack.enter_context(ll.create_context())
        try:
            module = stack.enter_context(ll.parse_assembly(ir, context))
            module.verify()
        except RuntimeError as error:
            raise InvalidIRError(f"LLVM rejects the module: {str(error).strip()}") from None
        yield module


@contextmanager
def _pass_builder(
    module: ll.ModuleRef, level: int, vectorise: bool = False, processor: Processor | None = None
) -> Iterator[ll.PassBuilder]:
    """A builder for the reference target, which `module` is for meanwhile.

    It serves one run: a run leaves it holding callbacks into that run's stack frame.
    """
    triple, layout = module.triple, module.data_layout
    machine = _machine(processor)
    with machine, ll.create_pipeline_tuning_options(level) as tuning:
        tuning.loop_vectorization = tuning.slp_vectorization = vectorise
        tuning.loop_unrolling, tuning.loop_interleaving = vectorise or bool(processor), vectorise
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        with ll.create_pass_builder(machine, tuning) as builder:
            yield builder
    with host_machine() as host:
        module.triple = host.triple if triple in ("", "unknown-unknown-unknown") else triple
        module.data_layout = layout or str(host.target_data)


def run_manager(
    manager: ll.ModulePassManager, module: ll.ModuleRef, builder: ll.PassBuilder
) -> None:
    """Run it once, and free it."""
    try:
        manager.run(module, builder)
    finally:
        # `close` would leak it: the class inherits an empty `_dispose` ahead of the real one.
        ll.newpassmanagers.NewPassManager._dispose(manager)
        manager.detach()


def verify(ir: str) -> None:
    """Raise `InvalidIRError` unless LLVM accepts `ir`."""
    with _verified(ir):
        pass


def link(modules: Sequence[str]) -> str:
    """One module with all that these define."""
    with ll.create_context() as context, ll.parse_assembly(modules[0], context) as whole:
        for text in modules[1:]:
            other = ll.parse_assembly(text, context)
            for function in other.functions:  # or one that nothing has called yet would be dropped
                if function.linkage == ll.Linkage.linkonce_odr:
                    function.linkage = ll.Linkage.weak_odr
            whole.link_in(other)
        return str(whole)


def promote_allocas(ir: str) -> str:
    """Break up allocas and drop dead code, which about halves raw IR and rewrites no arithmetic."""
    with _verified(ir) as module:
        with _pass_builder(module, 0) as builder:
            manager = ll.create_new_module_pass_manager()
            manager.add_sroa_pass()
            manager.add_dead_code_elimination_pass()
            run_manager(manager, module, builder)
        return str(module)


def optimise(
    ir: str, level: int, *, vectorise: bool = False, processor: Processor | None = None
) -> str:
    """Run LLVM's pipeline at `level`, 0 to 3, and then prune paired reference counts.

    Without `vectorise`, loops are neither vectorised nor unrolled, except that with a `processor`
    they are unrolled as for that.
    """
    with _verified(ir) as module:
        with _pass_builder(module, level, vectorise, processor) as builder:
            manager = builder.getModulePassManager()
            manager.add_refprune_pass()
            run_manager(manager, module, builder)
        return str(module)
