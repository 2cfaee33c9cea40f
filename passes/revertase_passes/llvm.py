"""The only place where the passes call LLVM. Text goes in and text comes out.

Each call has an LLVM context of its own, so it shares no types or constants with Numba or another
thread, and frees them all when it ends. llvmlite takes its own lock around every C call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as ll

from revertase_passes.errors import InvalidIRError


@cache
def _host() -> tuple[Any, str, str]:
    ll.initialize_native_target()
    ll.initialize_native_asmprinter()
    try:
        features = ll.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return ll.Target.from_triple(ll.get_process_triple()), ll.get_host_cpu_name(), features


def host_machine() -> Any:
    """A new `TargetMachine` for this processor. The caller, or a JIT that is given it, owns it."""
    target, cpu, features = _host()
    return target.create_target_machine(cpu=cpu, features=features, opt=3, jit=True)


@contextmanager
def _verified(ir: str) -> Iterator[Any]:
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
def _pass_builder(module: Any, level: int, vectorise: bool) -> Iterator[Any]:
    """A builder for one run: a run leaves it holding callbacks into that run's stack frame."""
    with host_machine() as machine, ll.create_pipeline_tuning_options(level) as tuning:
        if module.triple in ("", "unknown-unknown-unknown"):
            module.triple = machine.triple
        module.data_layout = module.data_layout or str(machine.target_data)
        tuning.loop_vectorization = tuning.slp_vectorization = vectorise
        tuning.loop_unrolling = tuning.loop_interleaving = vectorise
        with ll.create_pass_builder(machine, tuning) as builder:
            yield builder


def _run(manager: Any, module: Any, builder: Any) -> None:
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
    with _verified(ir) as module, _pass_builder(module, 0, False) as builder:
        manager = ll.create_new_module_pass_manager()
        manager.add_sroa_pass()
        manager.add_dead_code_elimination_pass()
        _run(manager, module, builder)
        return str(module)


def optimise(ir: str, level: int, *, vectorise: bool = False) -> str:
    """Run LLVM's pipeline at `level`, 0 to 3, and then prune paired reference counts.

    Without `vectorise`, loops are neither vectorised nor unrolled.
    """
    with _verified(ir) as module, _pass_builder(module, level, vectorise) as builder:
        manager = builder.getModulePassManager()
        manager.add_refprune_pass()
        _run(manager, module, builder)
        return str(module)
