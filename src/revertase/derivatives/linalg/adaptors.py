"""The derivatives of the primitives, with the signatures that `CustomRule` describes.

A null shadow is a constant operand: no product is taken for it, and nothing is saved for it. An
operand is copied to the tape only if it is overwritten later, or must be conjugated.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import cgutils

from revertase.derivatives.linalg.carried import add_product
from revertase.derivatives.linalg.primitives import (
    BYTE,
    EXTERNALS,
    KINDS,
    POINTER,
    STATUS,
    WORD,
    Action,
    Kind,
    Product,
    call_primitive,
    define,
)
from revertase.derivatives.rules.dependences import Union
from revertase.derivatives.rules.finite_marks import mark_in_place
from revertase.derivatives.rules.providers import PROVIDERS, Provider
from revertase.host.abi import FIRST_PARAMETER
from revertase.host.aliases import Builder, IRModule, IRType, IRValue
from revertase.host.emission import add_to_shadow, call_external
from revertase_passes.ir.intrinsics import TAPE_ALLOC
from revertase_passes.request import OUT_OF_MEMORY, Mode, Request
from revertase_passes.rules.finite import GIVEN, TAKEN

_ADD = BYTE(int(Action.ADD))
TAPE = POINTER, POINTER.as_pointer()  # what the first half of a split derivative takes last
_INTACT = *TAPE, WORD  # the same, for a rule that `asks_intact`

_Block = tuple[IRValue, ...]  # a shadow, which may be null, and factors of its number of reals
Mark = Callable[[Builder, Sequence[_Block], Sequence[_Block]], AbstractContextManager[None]]


def _with_derivatives(request: Request) -> Request:
    """Give each primitive that the request's module declares a derivative in its mode and width."""
    module, externals = llvm.parse_assembly(request.ir), dict(request.externals)
    declared = {function.name for function in module.functions if function.is_declaration}
    adaptors = ir.Module()
    adaptors.triple, adaptors.data_layout = module.triple, module.data_layout
    is_forward = request.mode is Mode.FORWARD
    mark = marking_for(request)
    for kind in KINDS:
        emitters: dict[str, Callable[[IRModule, str, Kind, int, Mark], None]] = {
            kind.product: _product_tangent if is_forward else _product_adjoint,
            kind.norm: _norm_tangent if is_forward else _norm_adjoint,
        }
        if request.finds_dependences:
            emitters = {kind.product: _product_sets, kind.norm: _norm_sets}
        for symbol in filter(declared.__contains__, emitters):
            name = f"{symbol}.{request.name}"  # the module may hold those of a lower order
            emitters[symbol](adaptors, name, kind, request.width, mark)
            external = EXTERNALS[symbol]
            assert external.rule is not None
            rule = replace(external.rule, derivative=name, refusal=None)
            externals[symbol] = replace(external, rule=rule)
    module.link_in(llvm.parse_assembly(str(adaptors)))
    return replace(request, ir=str(module), externals=externals)


def _product_tangent(module: IRModule, name: str, kind: Kind, width: int, mark: Mark) -> None:
    builder, primals, lanes, _ = begin(module, name, kind.product_parameters, width)
    product = Product(*primals)
    call_primitive(builder, kind.product, *product)
    for da, db, dc in lanes:
        blocks = _blocks(kind, product._replace(a=da, b=db, c=dc))
        with if_present(builder, dc), mark(builder, blocks, blocks[2:]):
            _clear_overwritten(builder, kind, product._replace(c=dc))
            with if_present(builder, da):
                call_primitive(builder, kind.product, *product._replace(a=da, c=dc, action=_ADD))
            with if_present(builder, db):
                call_primitive(builder, kind.product, *product._replace(b=db, c=dc, action=_ADD))
    builder.ret(STATUS(0))


def _product_sets(module: IRModule, name: str, kind: Kind, width: int, mark: Mark) -> None:
    """An element depends on a row of `a` and a column of `b`."""
    builder, primals, ((da, db, dc),), _ = begin(module, name, kind.product_parameters, width)
    product = Product(*primals)
    call_primitive(builder, kind.product, *product)
    m, n, k, one, select = product.m, product.n, product.k, WORD(1), builder.select
    a_steps = select(product.a_is_transposed, one, k), select(product.a_is_transposed, m, one)
    b_steps = select(product.b_is_transposed, k, one), select(product.b_is_transposed, one, n)

    def reals(data: IRValue, steps: Sequence[IRValue], *indices: IRValue) -> list[IRValue]:
        first = kind.reals(builder, builder.add(*map(builder.mul, steps, indices)))
        return [
            builder.gep(data, [builder.add(first, WORD(i))]) for i in range(1 + kind.is_complex)
        ]

    with if_present(builder, dc):
        _clear_overwritten(builder, kind, product._replace(c=dc))
        for shadow, steps, lines, across, c_steps in (
            (da, a_steps, m, n, (n, one)),
            (db, b_steps, n, m, (one, n)),
        ):
            with if_present(builder, shadow), cgutils.for_range(builder, lines) as line:
                union = Union(builder)
                with cgutils.for_range(builder, k) as inner:
                    for address in reals(shadow, steps, line.index, inner.index):
                        union.add(builder.load(address, align=1))
                with cgutils.for_range(builder, across) as other:
                    for address in reals(dc, c_steps, line.index, other.index):
                        union.add_to(address)
    builder.ret(STATUS(0))


def _norm_sets(module: IRModule, name: str, kind: Kind, width: int, mark: Mark) -> None:
    builder, (n, x, out), ((dx, dout),), _ = begin(module, name, kind.norm_parameters, width)
    call_primitive(builder, kind.norm, n, x, out)
    union = Union(builder)
    with if_present(builder, dx), cgutils.for_range(builder, kind.reals(builder, n)) as loop:
        union.add(builder.load(builder.gep(dx, [loop.index]), align=1))
    with if_present(builder, dout):
        builder.store(kind.real(0), dout)
        union.add_to(dout)
    builder.ret(STATUS(0))


def _product_adjoint(module: IRModule, name: str, kind: Kind, width: int, mark: Mark) -> None:
    builder, primals, lanes, tape = begin(module, name, kind.product_parameters, width, _INTACT)
    product = Product(*primals)
    m, n, k = product[:3]
    a = tape.save(kind, 0, product.a, builder.mul(m, k), lanes[0][1], conjugate=kind.is_complex)
    b = tape.save(kind, 1, product.b, builder.mul(k, n), lanes[0][0], conjugate=kind.is_complex)
    call_primitive(builder, kind.product, *product)

    builder, (primals, *lanes) = tape.cross(name, [product._replace(a=a, b=b), *lanes])
    product = Product(*primals)
    m, n, k, a, a_is_transposed, b, b_is_transposed, _, _ = product
    plain = cgutils.false_bit
    for da, db, dc in lanes:
        blocks = _blocks(kind, product._replace(a=da, b=db, c=dc))
        with if_present(builder, dc), mark(builder, blocks, blocks[:2]):
            with if_present(builder, da):
                update = Product(m, k, n, dc, plain, b, builder.not_(b_is_transposed), da, _ADD)
                add_product(builder, kind, _turned(builder, update, a_is_transposed))
            with if_present(builder, db):
                update = Product(k, n, m, a, builder.not_(a_is_transposed), dc, plain, db, _ADD)
                add_product(builder, kind, _turned(builder, update, b_is_transposed))
            _clear_overwritten(builder, kind, product._replace(c=dc))
    builder.ret(STATUS(0))


def _turned(builder: Builder, product: Product, c_is_transposed: IRValue) -> Product:
    """The transpose of `a b` is `b^T a^T`."""
    m, n, k, a, a_is_transposed, b, b_is_transposed, c, action = product
    other = n, m, k, b, builder.not_(b_is_transposed), a, builder.not_(a_is_transposed), c, action
    pairs = zip(other, product, strict=True)
    return Product(*(x if x is y else builder.select(c_is_transposed, x, y) for x, y in pairs))


def _clear_overwritten(builder: Builder, kind: Kind, product: Product) -> None:
    with builder.if_then(builder.icmp_signed("!=", product.action, _ADD)):
        size = kind.bytes(builder, builder.mul(product.m, product.n))
        cgutils.memset(builder, product.c, size, 0)


def _norm_tangent(module: IRModule, name: str, kind: Kind, width: int, mark: Mark) -> None:
    builder, (n, x, out), lanes, _ = begin(module, name, kind.norm_parameters, width)
    call_primitive(builder, kind.norm, n, x, out)
    norm = builder.load(out)
    for dx, dout in lanes:
        taken = dx, n, _reals_per_number(kind)
        with if_present(builder, dout), mark(builder, [taken], [(dout,)]):
            total = cgutils.alloca_once_value(builder, kind.real(0))
            with _slopes(builder, kind, n, x, dx, norm) as (slope, shadow):
                term = builder.fmul(slope, builder.load(shadow, align=1))
                builder.store(builder.fadd(builder.load(total), term, flags=["reassoc"]), total)
            builder.store(builder.load(total), dout)
    builder.ret(STATUS(0))


def _norm_adjoint(module: IRModule, name: str, kind: Kind, width: int, mark: Mark) -> None:
    builder, (n, x, out), lanes, tape = begin(module, name, kind.norm_parameters, width, _INTACT)
    saved = tape.save(kind, 0, x, n, lanes[0][0], conjugate=False)
    call_primitive(builder, kind.norm, n, x, out)

    builder, ((n, x, norm), *lanes) = tape.cross(name, [(n, saved, builder.load(out)), *lanes])
    for dx, dout in lanes:
        given = dx, n, _reals_per_number(kind)
        with if_present(builder, dout), mark(builder, [given, (dout,)], [given]):
            seed = builder.load(dout)
            builder.store(kind.real(0), dout)
            with _slopes(builder, kind, n, x, dx, norm) as (slope, shadow):
                add_to_shadow(builder, shadow, builder.fmul(slope, seed))
    builder.ret(STATUS(0))


@contextmanager
def _slopes(
    builder: Builder, kind: Kind, n: IRValue, x: IRValue, dx: IRValue, norm: IRValue
) -> Iterator[tuple[IRValue, IRValue]]:
    """A loop over each real's slope and shadow. It is empty at 0, where the derivative is 0."""
    with (
        if_present(builder, dx),
        builder.if_then(builder.fcmp_unordered("!=", norm, kind.real(0))),
        cgutils.for_range(builder, kind.reals(builder, n)) as loop,
    ):
        value = builder.load(builder.gep(x, [loop.index]), align=1)
        yield builder.fdiv(value, norm), builder.gep(dx, [loop.index])


def _reals_per_number(kind: Kind) -> IRValue:
    return WORD(1 + kind.is_complex)


def _blocks(kind: Kind, product: Product) -> list[_Block]:
    m, n, k, reals = product.m, product.n, product.k, _reals_per_number(kind)
    return [(product.a, m, k, reals), (product.b, k, n, reals), (product.c, m, n, reals)]


def marking_for(request: Request) -> Mark:
    return _marking if request.check_finite else _not_marking


@contextmanager
def _marking(builder: Builder, taken: Sequence[_Block], given: Sequence[_Block]) -> Iterator[None]:
    """For `check_finite`: marks the shadows that the code within takes, and those that it gives."""

    def mark(blocks: Sequence[_Block], origin: int) -> None:
        for shadow, *factors in blocks:
            count = functools.reduce(builder.mul, factors, WORD(1))
            with if_present(builder, shadow), cgutils.for_range(builder, count) as loop:
                mark_in_place(builder, builder.gep(shadow, [loop.index]), origin)

    mark(taken, TAKEN)
    yield
    mark(given, GIVEN)


def _not_marking(*_: object) -> AbstractContextManager[None]:
    return nullcontext()


class _Tape:
    """The last parameters of the first half of a split derivative."""

    def __init__(self, builder: Builder, parameters: Sequence[IRValue]) -> None:
        self._builder = builder
        self._tape, self._record_out, self._intact = [*parameters, WORD(0)][:3]

    def save(
        self, kind: Kind, bit: int, data: IRValue, count: IRValue, user: IRValue, conjugate: bool
    ) -> IRValue:
        """Where the reverse sweep finds `data`, which it reads only if `user` is not null."""
        builder = self._builder
        saved = cgutils.alloca_once_value(builder, data)
        is_copied = cgutils.is_not_null(builder, user)
        if not conjugate:
            is_intact = builder.and_(self._intact, WORD(1 << bit))
            is_copied = builder.and_(is_copied, cgutils.is_null(builder, is_intact))
        with builder.if_then(is_copied):
            size = kind.bytes(builder, count)
            copy = builder.bitcast(self.allocate(size), kind.data)
            cgutils.raw_memcpy(builder, copy, data, size, 1)
            if conjugate:
                with cgutils.for_range(builder, count) as loop:
                    index = builder.add(builder.mul(loop.index, WORD(2)), WORD(1))
                    imaginary = builder.gep(copy, [index])
                    builder.store(builder.fneg(builder.load(imaginary)), imaginary)
            builder.store(copy, saved)
        return builder.load(saved)

    def cross(
        self, name: str, groups: Sequence[Sequence[IRValue]]
    ) -> tuple[Builder, list[list[IRValue]]]:
        """End this half and begin the reverse one. Gives its builder, and the groups there."""
        builder, values = self._builder, [value for group in groups for value in group]
        record_type = ir.LiteralStructType([value.type for value in values]).as_pointer()
        record = self.allocate(WORD(8 * len(values)))  # no field is larger
        for index, value in enumerate(values):
            field = cgutils.gep_inbounds(builder, builder.bitcast(record, record_type), 0, index)
            builder.store(value, field)
        builder.store(record, self._record_out)
        builder.ret(STATUS(0))

        builder, (record, _) = define(builder.module, f"{name}.reverse", [record_type, POINTER])
        with builder.if_then(cgutils.is_null(builder, record)):
            builder.ret(STATUS(0))
        fields = (cgutils.gep_inbounds(builder, record, 0, i) for i in range(len(values)))
        return builder, [[builder.load(next(fields)) for _ in group] for group in groups]

    def allocate(self, size: IRValue) -> IRValue:
        builder = self._builder
        memory = call_external(builder, TAPE_ALLOC, POINTER, self._tape, size)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, memory)):
            builder.ret(STATUS(OUT_OF_MEMORY))
        return memory


def begin(
    module: IRModule, name: str, parameters: list[IRType], width: int, last: Sequence[IRType] = ()
) -> tuple[Builder, list[IRValue], list[list[IRValue]], Any]:
    """A builder, the operands, each lane's shadows of them, and the tape if there is one."""
    pointers = [each for each in parameters if each.is_pointer]
    builder, values = define(module, name, [*parameters, *pointers * width, *last])
    starts = (len(parameters) + lane * len(pointers) for lane in range(width))
    lanes = [values[start + FIRST_PARAMETER : start + len(pointers)] for start in starts]
    return (
        builder,
        values[FIRST_PARAMETER : len(parameters)],
        lanes,
        _Tape(builder, values[-len(last) :]) if last else None,
    )


def if_present(builder: Builder, shadow: IRValue) -> Any:
    return builder.if_then(cgutils.is_not_null(builder, shadow))


PROVIDERS.append(Provider(EXTERNALS, _with_derivatives, finds_dependences=True))
