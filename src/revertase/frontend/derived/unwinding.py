"""A compiler whose functions release their variables when they raise, as Numba's own do not.

Otherwise a gradient would leak its shadows whenever its kernel raised.
"""

# mypy: disallow-subclassing-any=False, disallow-untyped-decorators=False

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba.core import callconv, compiler, compiler_machinery, lowering, typed_passes

from revertase.frontend.derived.screening import add_python_entry

_SUCCESS = (callconv.RETCODE_OK.constant, callconv.RETCODE_NONE.constant)


class _Lower(lowering.Lower):
    _disable_sroa_like_opt = True  # so each variable has a slot, which is null unless it is live

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        if divert := getattr(self.library, "divert", None):
            add_python_entry(self, release_gil, divert)
        else:
            super().create_cpython_wrapper(release_gil)

    def lower_normal_function(self, description: Any) -> None:
        super().lower_normal_function(description)
        raising = [block for block in self.function.blocks if _raises(block.terminator)]
        if not raising:
            return
        for each in (each for block in self.function.blocks for each in block.instructions):
            # With this mark, Numba's pruning of reference counts takes the path to release nothing.
            each.metadata.pop("numba_exception_output", None)
        self.builder.position_at_end(self.function.append_basic_block("unwind"))
        unwind, status = self.builder.block, self.builder.phi(callconv.errcode_t)
        for name, slot in self.varmap.items():
            self.decref(self.typeof(name), self.builder.load(slot))
        self.builder.ret(status)
        for block in raising:
            status.add_incoming(block.terminator.return_value, block)
            block.instructions.pop()
            block.terminator = None
            ir.IRBuilder(block).branch(unwind)


def _raises(terminator: Any) -> bool:
    """A status that is not a constant is a callee's, and is being passed on."""
    is_return = isinstance(terminator, ir.Ret)
    return is_return and getattr(terminator.return_value, "constant", None) not in _SUCCESS


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "revertase_unwinding_lowering"
    lowering_class = _Lower


class UnwindingCompiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_Lowering if each is typed_passes.NativeLowering else each, description)
            for each, description in manager.passes
        ]
        manager.finalize()
        return [manager]
