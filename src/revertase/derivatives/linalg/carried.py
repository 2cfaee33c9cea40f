"""Adjoints of products in single precision, for a kernel that repeats them and sums in double.

BLAS would round the shadow at every call. The passes' own accumulations keep what that takes.
"""

from itertools import product as pairs_of

from llvmlite import ir
from numba.core import cgutils

from revertase.derivatives.linalg.primitives import (
    BIT,
    POINTER,
    STATUS,
    WORD,
    Kind,
    Product,
    call_primitive,
)
from revertase.host.aliases import Builder, IRValue
from revertase.host.emission import add_to_shadow, call_external
from revertase_passes.ir.intrinsics import RULES_ARE_CARRIED
from revertase_passes.request import NO_SHADOW_MEMORY


def add_product(builder: Builder, kind: Kind, product: Product) -> None:
    if not isinstance(kind.real, ir.FloatType):
        return call_primitive(builder, kind.product, *product)
    m, n, k = (builder.icmp_signed("==", each, WORD(1)) for each in product[:3])
    is_asked = call_external(builder, RULES_ARE_CARRIED, BIT, attributes=("readnone", "nounwind"))
    with builder.if_else(is_asked) as (carried, plain):
        with carried, builder.if_else(builder.or_(builder.or_(m, n), k)) as (has_vector, otherwise):
            with has_vector:
                _add_elements(builder, kind, product)
            with otherwise:
                _add_through_copy(builder, kind, product)
        with plain:
            call_primitive(builder, kind.product, *product)


def _add_through_copy(builder: Builder, kind: Kind, product: Product) -> None:
    """A product of two matrices is left to BLAS, which is too much faster."""
    count = builder.mul(product.m, product.n)
    size = kind.bytes(builder, count)
    handle = call_external(builder, "NRT_MemInfo_alloc", POINTER, size)
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, handle)):
        builder.ret(STATUS(NO_SHADOW_MEMORY))
    data = call_external(builder, "NRT_MemInfo_data_fast", POINTER, handle)
    cgutils.memset(builder, data, size, 0)
    terms = builder.bitcast(data, kind.data)
    call_primitive(builder, kind.product, *product._replace(c=terms))
    with cgutils.for_range(builder, kind.reals(builder, count)) as loop:
        shadow, term = (builder.gep(each, [loop.index]) for each in (product.c, terms))
        add_to_shadow(builder, shadow, builder.load(term))
    call_external(builder, "NRT_decref", ir.VoidType(), handle)


def _add_elements(builder: Builder, kind: Kind, product: Product) -> None:
    m, n, k, a, a_is_transposed, b, b_is_transposed, c, _ = product
    parts = range(1 + kind.is_complex)

    def at(
        data: IRValue, index: tuple[IRValue, IRValue], shape: tuple[IRValue, IRValue], turn: IRValue
    ) -> list[IRValue]:
        by_rows = builder.add(builder.mul(index[0], shape[1]), index[1])
        by_columns = builder.add(builder.mul(index[1], shape[0]), index[0])
        first = kind.reals(builder, builder.select(turn, by_columns, by_rows))
        return [builder.gep(data, [builder.add(first, WORD(part))]) for part in parts]

    with cgutils.loop_nest(builder, [m, k, n], WORD) as (row, inner, column):
        left = at(a, (row, inner), (m, k), a_is_transposed)
        right = at(b, (inner, column), (k, n), b_is_transposed)
        target = at(c, (row, column), (m, n), cgutils.false_bit)
        for i, j in pairs_of(parts, parts):
            term = builder.fmul(builder.load(left[i], align=1), builder.load(right[j], align=1))
            add_to_shadow(builder, target[i ^ j], builder.fneg(term) if i & j else term)
