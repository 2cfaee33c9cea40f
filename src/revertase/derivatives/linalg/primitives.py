"""The two BLAS operations that the passes see. Their derivatives call only these two again.

After the result and exception pointers, which they ignore, they take contiguous row-major data:

    product(m, n, k, a, a_is_transposed, b, b_is_transposed, c, action)   c[m, n] = a[m, k] b[k, n]
    norm(n, x, out)                                                       out[0] = |x[n]|

A complex number is a pair of reals.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from revertase.host.aliases import Builder, IRModule, IRType, IRValue
from revertase.host.emission import call_external
from revertase_passes.request import CustomRule, External, Role

STATUS, WORD, BIT, BYTE = ir.IntType(32), ir.IntType(64), ir.IntType(1), ir.IntType(8)
POINTER = cgutils.voidptr_t


class Action(IntEnum):
    """What a product does to `c`. The last two name the matrix, to select Numba's routine."""

    ADD = 0
    SET = 1
    SET_MATRIX_VECTOR = 2
    SET_VECTOR_MATRIX = 3


class Product(NamedTuple):
    m: IRValue
    n: IRValue
    k: IRValue
    a: IRValue
    a_is_transposed: IRValue
    b: IRValue
    b_is_transposed: IRValue
    c: IRValue
    action: IRValue


@dataclass(frozen=True)
class Kind:
    """An element type of BLAS."""

    letter: str  # as in the names of BLAS routines

    @property
    def is_complex(self) -> bool:
        return self.letter in "cz"

    @property
    def real(self) -> IRType:
        return ir.FloatType() if self.letter in "sc" else ir.DoubleType()

    @property
    def data(self) -> IRType:
        return self.real.as_pointer()

    @property
    def product(self) -> str:
        return f"blas.product.{self.letter}"

    @property
    def norm(self) -> str:
        return f"blas.norm.{self.letter}"

    @property
    def product_parameters(self) -> list[IRType]:
        data = self.data
        return [POINTER, POINTER, WORD, WORD, WORD, data, BIT, data, BIT, data, BYTE]

    @property
    def norm_parameters(self) -> list[IRType]:
        return [POINTER, POINTER, WORD, self.data, self.data]

    def reals(self, builder: Builder, count: IRValue) -> IRValue:
        return builder.mul(count, WORD(2)) if self.is_complex else count

    def bytes(self, builder: Builder, count: IRValue) -> IRValue:
        return builder.mul(self.reals(builder, count), WORD(4 if self.letter in "sc" else 8))


KINDS = tuple(map(Kind, "sdcz"))


def _external(
    title: str, kind: Kind, reads: tuple[int, ...], output: int, *, is_smooth: bool
) -> External:
    updates = ((output, str(kind.real)),)
    refusal = "BLAS has no derivative in this context [internal-error]"
    rule = CustomRule(title, (), reads, updates, asks_intact=True, refusal=refusal, is_linear=True)
    reals = 0 if is_smooth else 1 + kind.is_complex
    size = (4 if kind.letter in "sc" else 8) * (1 + kind.is_complex)
    matrices = ((5, 2, 4, size), (7, 4, 3, size)) if is_smooth else ()  # a[m, k] and b[k, n]
    rule = replace(rule, is_smooth=is_smooth, norm_reals=reals, matrices=matrices)
    return External(Role.CUSTOM, rule=rule)


# What they read and write. `adaptors` puts a derivative in place of the refusal.
EXTERNALS = {
    **{kind.product: _external("np.dot", kind, (5, 7), 9, is_smooth=True) for kind in KINDS},
    **{kind.norm: _external("np.linalg.norm", kind, (3,), 4, is_smooth=False) for kind in KINDS},
}


def call_primitive(builder: Builder, name: str, *arguments: IRValue) -> None:
    """A call that passes on any status but zero, since its derivative may need memory."""
    status = call_external(builder, name, STATUS, POINTER(None), POINTER(None), *arguments)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, status)):
        builder.ret(status)


def define(module: IRModule, name: str, parameters: list[IRType]) -> tuple[Builder, list[IRValue]]:
    """A builder at the start of a new function that returns a status, and its parameters."""
    function = ir.Function(module, ir.FunctionType(STATUS, parameters), name)
    return ir.IRBuilder(function.append_basic_block("entry")), list(function.args)
