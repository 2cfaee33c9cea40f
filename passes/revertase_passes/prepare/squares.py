"""Give the square of a root, a norm or a modulus the slopes of the polynomial that it is.

At zero the chain rule multiplies the root's infinite slope by nothing, and loses the product. The
values stay as they are: only `with_slope` sees the polynomial.
"""

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import reverse_postorder
from revertase_passes.ir.intrinsics import with_slope
from revertase_passes.ir.patterns import choices_of
from revertase_passes.ir.types import I64, PTR, Type
from revertase_passes.ir.values import (
    Argument,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    number_of,
    zero,
)
from revertase_passes.request import Request
from revertase_passes.rules.lookup import math_name

_COUNT, _DATA, _OUT = 2, 3, 4  # among the operands of a norm: see `CustomRule.norm_reals`


def model_squares(module: Module, request: Request) -> bool:
    """Returns whether there was one."""
    return any([_Squares(module, request, each).model() for each in module.definitions()])  # noqa: C419


class _Squares:
    def __init__(self, module: Module, request: Request, function: Function) -> None:
        self._module, self._request, self._function = module, request, function
        self._norms: dict[Value, Instruction | None] = {}  # by the address of the result
        self._roots: dict[Value, Instruction | None] = {}  # and the root that each is made from
        self._multiples: dict[Value, tuple[Value, Value]] = {}  # a root, and the operand with it
        self._squares: dict[Value, Value] = {}

    def model(self) -> bool:
        found = []
        for block in reverse_postorder(self._function):
            for each in block.instructions:
                if each.type.is_float or each.callee:
                    found += [each] * self._visit(each)
        models: dict[Value, Value] = {each: self._model(each) for each in found}
        for each in self._function.instructions() if models else ():
            each.operands = [v if models.get(v, each) is each else models[v] for v in each.operands]
        return bool(models)

    def _root_of(self, value: Value) -> Value | None:
        return value if value in self._roots else self._multiples.get(value, (None,))[0]

    def _visit(self, each: Instruction) -> bool:
        """Returns whether it is a square."""
        name, operands = math_name(each, self._request.aliases), each.operands
        # That of a norm is right to first order as it is.
        has_next_order = not self._request.is_last_order
        if (
            name == "sqrt"
            or (name == "pow" and number_of(operands[1]) == 0.5)
            or (has_next_order and (name == "hypot" or self._norm_read_by(each)))
        ):
            self._roots[each] = None
        elif self._reals_of_norm(each):
            self._norms[operands[_OUT]] = None if operands[_OUT] in self._norms else each
        elif name in ("fabs", "fpext", "fptrunc", "phi", "select"):
            sources = [v for v in choices_of(each) or operands if number_of(v) is None]
            if len(sources) == 1 and isinstance(root := sources[0], Instruction):
                self._roots |= {each: root} if root in self._roots else {}
        elif name in ("pow", "powi") and self._root_of(operands[0]):
            power = number_of(operands[1]) or 0
            return power > 0 and power % 2 == 0
        elif name in ("fmul", "fdiv", "fneg"):
            factors = [v for v in operands[: 1 + (name == "fmul")] if self._root_of(v)]
            if len(factors) == 2 and self._root_of(factors[0]) is self._root_of(factors[1]):
                return True
            if factors and operands.count(factors[0]) == 1:
                self._multiples[each] = self._root_of(factors[0]) or each, factors[0]
        return False

    def _reals_of_norm(self, call: Instruction) -> int:
        external = self._request.externals.get(call.callee_name or "")
        return external.rule.norm_reals if external and external.rule else 0

    def _norm_read_by(self, load: Instruction) -> Instruction | None:
        call = self._norms.get(load.operands[0]) if load.opcode == "load" else None
        return call if call and self._is_only_written_by(call) else None

    def _is_only_written_by(self, norm: Instruction) -> bool:
        out = norm.operands[_OUT]
        users = (each for each in self._function.instructions() if out in each.operands)
        return all(
            each is norm or each.opcode == "load" or number_of(each.operands[0]) == 0
            for each in users  # Numba clears each variable first
        )

    def _model(self, square: Instruction) -> Instruction:
        left, right = square.operands
        root = self._root_of(left)
        assert isinstance(root, Instruction)
        model, builder = self._square_of(root), Builder.after(square)
        builder.metadata = square.metadata
        for factor in (left, left if square.callee else right):
            while isinstance(factor, Instruction) and factor is not root:
                inner = self._multiples[factor][1]
                model, factor = builder.emit(factor.copy({inner: model})), inner
        if square.callee and (power := number_of(right) or 0) != 2:
            model = builder.emit(square.copy({left: model, right: constant(right.type, power / 2)}))
        return with_slope(self._module, builder, square, model)

    def _square_of(self, root: Instruction) -> Value:
        chain = [root]
        while chain[-1] not in self._squares and (source := self._roots[chain[-1]]):
            chain.append(source)
        for each in reversed(chain):
            if each not in self._squares:
                self._squares[each] = self._make_square(each)
        return self._squares[root]

    def _make_square(self, root: Instruction) -> Value:
        name, source = math_name(root, self._request.aliases), self._roots[root]
        if source and name == "fabs":
            return self._squares[source]
        if source:
            numbers = {v: n for v in choices_of(root) if (n := number_of(v)) is not None}
            squares = {
                v: constant(v.type, n * n if abs(n) < 1e19 else n) for v, n in numbers.items()
            }
            copy = root.copy({**squares, source: self._squares[source]})
            return Builder.before(root).emit(copy)
        if name in ("sqrt", "pow"):
            return root.operands[0]
        norm = self._norms[root.operands[0]] if name == "load" else None
        builder = Builder.after(norm or root)
        builder.metadata = root.metadata
        value = builder.load(root.type, norm.operands[_OUT]) if norm else root
        is_zero = builder.fcmp("oeq", value, zero(root.type))  # elsewhere the sum may overflow
        if norm:
            count = builder.mul(norm.operands[_COUNT], i64(self._reals_of_norm(norm)))
            wanted = builder.select(is_zero, count, i64(0)), norm.operands[_DATA]
            total = builder.call(_sum_of_squares(self._module, root.type), wanted)
        else:
            left, right = (builder.binary("fmul", each, each) for each in root.operands)
            total = builder.binary("fadd", left, right)
            # From the fourth order on, even a discarded `hypot(0, 0)` would give NaN.
            first = builder.select(is_zero, constant(root.type, 1), root.operands[0])
            value = builder.emit(root.copy({root.operands[0]: first}))
        return builder.select(is_zero, total, builder.binary("fmul", value, value))


def _sum_of_squares(module: Module, type: Type) -> Function:
    count, data = Argument(I64, "count"), Argument(PTR, "data")
    function = module.define("revertase.sum_of_squares", type, (count, data))
    start, loop, end = (Builder(function.add_block(name)) for name in ("entry", "loop", "end"))
    start.branch(start.icmp("sgt", count, i64(0)), loop.block, end.block)
    index = loop.phi(I64, "index", (i64(0), start.block))
    before = loop.phi(type, "total", (zero(type), start.block))
    item = loop.load(type, loop.element(type, data, index))
    total = loop.binary("fadd", before, loop.binary("fmul", item, item))
    following = loop.add(index, i64(1), flags=("nuw", "nsw"))
    index.add_incoming(following, loop.block)
    before.add_incoming(total, loop.block)
    loop.branch(loop.icmp("eq", following, count), end.block, loop.block)
    end.ret(end.phi(type, "sum", (zero(type), start.block), (total, loop.block)))
    return function
