"""A `@guvectorize` function as Python calls it: it broadcasts, converts, and makes its outputs.

In compiled code, Numba does only the first of those, and only to the outputs that it is given.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types
from numba.core import errors
from numba.extending import intrinsic, overload
from numba.np.numpy_support import as_dtype, from_dtype
from numba.np.ufunc.gufunc import GUFunc
from numba.np.ufunc.sigparse import parse_signature

from revertase.host.aliases import (
    Builder,
    CompileResult,
    IRValue,
    Jitted,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
    UserValue,
)
from revertase.host.generated_code import GeneratedCode

_WEAK = {types.int64: int, types.float64: float, types.complex128: complex}  # as Python's numbers


def apply_gufunc(gufunc: Jitted, operands: Jitted) -> Jitted:
    """`operands` are the inputs, and then for each output an array or None."""
    raise NotImplementedError("this is for compiled code")


@dataclass(frozen=True, eq=False)
class CoreCall:
    """The lowering of a call to one of a gufunc's kernels, with a tuple of its arguments."""

    gufunc: GUFunc
    kernel: CompileResult

    def __call__(
        self, context: TargetContext, builder: Builder, given: Signature, values: Sequence[IRValue]
    ) -> IRValue:
        signature = self.kernel.signature
        operands = [
            context.cast(builder, builder.extract_value(values[0], i), given.args[0][i], formal)
            for i, formal in enumerate(signature.args)
        ]
        context.add_linking_libs([self.kernel.library])
        context.call_internal(builder, self.kernel.fndesc, signature, operands)
        return context.get_dummy_value()


@overload(apply_gufunc, strict=False)
def _apply_gufunc(gufunc: NumbaType, operands: NumbaType) -> Callable[..., Any]:
    ufunc = gufunc.typing_key
    return _Writer(ufunc, _kernel_for(ufunc, operands)).function(operands)


def _kernel_for(ufunc: UserValue, operands: Sequence[NumbaType]) -> CompileResult:
    """That of the loop which NumPy chooses."""
    elements = [_element(each) for each in operands]
    if not ufunc._frozen and ufunc.is_dynamic:
        if types.none in elements:
            raise errors.TypingError(f"`{ufunc.__name__}` has no signatures, so needs its outputs")
        if ufunc.find_ewise_function(elements)[1] is None:
            ufunc._compile_for_argtys(elements)
        kernel = ufunc.find_ewise_function(elements)[1]
    else:
        strong = [None if each == types.none else as_dtype(each) for each in elements]
        weak = [_WEAK.get(types.unliteral(a), b) for a, b in zip(operands, strong, strict=True)]
        kernel = None
        for dtypes in (strong, weak):  # the last that fits
            with contextlib.suppress(TypeError):
                loop = ufunc.ufunc.resolve_dtypes(tuple(dtypes))
                kernel = ufunc.find_ewise_function([*map(from_dtype, loop)])[1]
    if kernel is None or kernel.objectmode:
        raise errors.TypingError(f"`{ufunc.__name__}` has no compiled loop for {tuple(operands)}")
    return kernel


def _element(numba_type: NumbaType) -> NumbaType:
    while isinstance(numba_type, types.Array | types.UniTuple | types.List):
        numba_type = numba_type.dtype
    return types.unliteral(numba_type)


def _dimensions(numba_type: NumbaType) -> int:
    count = 0
    while isinstance(numba_type, types.UniTuple | types.List):
        count, numba_type = count + 1, numba_type.dtype
    return count + int(getattr(numba_type, "ndim", 0))


class _Writer(GeneratedCode):
    """Operand `k` is `a{k}`. The outer loops have the lengths `n{d}` and the indices `i{d}`."""

    def __init__(self, ufunc: GUFunc, kernel: CompileResult) -> None:
        super().__init__({"__name__": __name__, "np": np})
        inputs, outputs = parse_signature(ufunc.gufunc_builder.signature)
        self._cores, self._inputs = [*inputs, *outputs], len(inputs)
        self._formals, self._name = kernel.signature.args, ufunc.__name__
        self._sizes: dict[str, str] = {}  # of the core dimensions

        def call(context: TypingContext, arguments: NumbaType) -> tuple[Signature, CoreCall]:
            return types.none(arguments), CoreCall(ufunc, kernel)

        self._call = self.constant(intrinsic(call))

    def function(self, operands: Sequence[NumbaType]) -> Callable[..., Any]:
        given = {k: each for k, each in enumerate(operands) if each != types.none}
        outer = {k: _dimensions(each) - len(self._cores[k]) for k, each in given.items()}
        if min(outer.values()) < 0:
            raise errors.TypingError(f"an operand of `{self._name}` has too few dimensions")
        depth = max(outer.values())
        for d in range(depth):
            self.add(f"n{d} = 1")
        for k, each in given.items():
            self._take(k, each, range(depth - outer[k], depth))
        results = [self._output(k, outer, depth) for k in range(self._inputs, len(operands))]
        for d in range(depth):
            self.add(f"{' ' * d}for i{d} in range(n{d}):")
        items = [self._item(k, each, outer.get(k, depth), depth) for k, each in enumerate(operands)]
        self.add(f"{' ' * depth}{self._call}(({', '.join(items)},))")
        for k in given:
            if k >= self._inputs:
                self.add(f"operands[{k}][...] = a{k}")
        self.add(f"return {', '.join(results)}")
        text = "\n    ".join(["def apply(gufunc, operands):", *self._lines])
        exec(compile(text, "<revertase gufunc>", "exec"), self._globals)
        function: Callable[..., Any] = self._globals.pop("apply")
        return function

    def _dtype(self, k: int) -> str:
        return self.constant(as_dtype(_element(self._formals[k])))

    def _is_copied(self, k: int, given: NumbaType) -> bool:
        """An output always is: it may overlap an input, and NumPy then works on a copy."""
        formal = self._formals[k]
        fits = getattr(formal, "layout", "A") == "A" or getattr(given, "layout", "C") == "C"
        return k >= self._inputs or not fits or _element(given) != _element(formal)

    def _refuse_if(self, condition: str) -> None:
        message = self.constant(f"the shapes of the operands of `{self._name}` do not match")
        self.add(f"if {condition}: raise ValueError({message})")

    def _take(self, k: int, given: NumbaType, loops: range) -> None:
        if isinstance(given, types.Number | types.Boolean):
            self.add(f"a{k} = operands[{k}]")
            return
        if getattr(self._formals[k], "layout", "A") == "F":
            raise errors.TypingError(f"`{self._name}` declares an array in Fortran order")
        converted = f".astype({self._dtype(k)})" * (_element(given) != _element(self._formals[k]))
        copied = ".copy()" * self._is_copied(k, given)
        self.add(f"a{k} = np.asarray(operands[{k}]){converted}{copied}")
        for axis, d in enumerate(loops):
            self.add(f"if n{d} == 1: n{d} = a{k}.shape[{axis}]")
            self._refuse_if(f"a{k}.shape[{axis}] != 1 and a{k}.shape[{axis}] != n{d}")
        for axis, dimension in enumerate(self._cores[k], len(loops)):
            size = f"a{k}.shape[{axis}]"
            if self._sizes.setdefault(dimension, size) != size:
                self._refuse_if(f"{size} != {self._sizes[dimension]}")

    def _output(self, k: int, outer: dict[int, int], depth: int) -> str:
        """What the call returns for it."""
        shape = [*(f"n{d}" for d in range(depth)), *(self._sizes[each] for each in self._cores[k])]
        if k not in outer:
            self.add(f"a{k} = np.zeros(({', '.join(shape or '1')},), {self._dtype(k)})")
            return f"a{k}" if shape else f"a{k}[0]"
        if outer[k] < depth:
            raise errors.TypingError(f"an output of `{self._name}` has too few dimensions")
        for d in range(depth):
            self._refuse_if(f"a{k}.shape[{d}] != n{d}")
        return f"operands[{k}]"

    def _item(self, k: int, given: NumbaType, outer: int, depth: int) -> str:
        """The kernel's argument. It may take a number as an array of one."""
        is_boxed = not self._cores[k] and isinstance(self._formals[k], types.Array)
        if isinstance(given, types.Number | types.Boolean):
            return f"np.full(1, a{k}, {self._dtype(k)})" if is_boxed else f"a{k}"
        loops = enumerate(range(depth - outer, depth))
        indices = [
            f"i{d}" if k >= self._inputs else f"i{d} * (a{k}.shape[{a}] != 1)" for a, d in loops
        ]
        if not indices:
            return f"a{k}" if self._cores[k] else f"a{k}.reshape(1){'' if is_boxed else '[0]'}"
        if is_boxed:
            indices[-1] += f" : {indices[-1]} + 1"
        return f"a{k}[{', '.join(indices)}]"
