"""`@vectorize` and `@guvectorize`: Numba's loops, around a kernel that is lowered again.

The kernel that Numba has is optimised already, which keeps its values but not its slopes, and has
its callees inlined whether or not they have rules.
"""

from typing import Any

from numba.np import npyimpl
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from revertase.derivatives.library.bodies import compile_body
from revertase.errors import NotDifferentiableError
from revertase.host.aliases import Builder, CompileResult, Dispatcher, Signature, TargetContext
from revertase.runtime.intrinsics import Lowering, lowering
from revertase.target.gufuncs import CoreCall
from revertase.target.substitutes import substitute_calls

_NOT_FOR_JIT = ("target", "writable_args")


def _twin_kernel(source: Dispatcher, theirs: CompileResult) -> CompileResult:
    """The private target's counterpart of `theirs`, a kernel of the ufunc's dispatcher."""
    if theirs.objectmode:
        raise NotDifferentiableError(
            f"the ufunc `{source.py_func.__qualname__}` runs in the interpreter.\n  Fix: compile "
            "it with nopython=True, or give it a rule with `revertase.define_jvp`. [not-compiled]"
        )
    options = {k: v for k, v in source.targetoptions.items() if k not in _NOT_FOR_JIT}

    def compile_afresh() -> CompileResult:
        fresh = type(source)(source.py_func, source.locals, source.targetoptions)
        return fresh.compile(theirs.signature)

    return compile_body(
        source.py_func,
        theirs.signature,
        {**options, "locals": source.locals, "error_model": "numpy"},
        (theirs.library, theirs.fndesc.mangled_name),
        compile_afresh,
    )


def _lowering_of(ufunc: DUFunc | GUFunc) -> Lowering:
    numbas_kernel: Any = ufunc._lower_me.kernel

    class Kernel(numbas_kernel):
        def __init__(self, context: TargetContext, builder: Builder, outer_sig: Signature) -> None:
            super().__init__(context, builder, outer_sig)
            self.cres: Any = _twin_kernel(ufunc._dispatcher, self.cres)
            context.add_linking_libs([self.cres.library])

    loop = npyimpl.numpy_gufunc_kernel if isinstance(ufunc, GUFunc) else npyimpl.numpy_ufunc_kernel
    return lowering(lambda call: loop(*call, ufunc, Kernel))


def _core_call(call: CoreCall) -> Lowering:
    return CoreCall(call.gufunc, _twin_kernel(call.gufunc._dispatcher, call.kernel))


substitute_calls(CoreCall, _core_call)
substitute_calls(DUFunc, _lowering_of)
substitute_calls(GUFunc, _lowering_of)
