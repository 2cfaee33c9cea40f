"""Emit, before a loop, the tests on which the independence of its iterations rests."""

from collections.abc import Mapping, Sequence
from functools import reduce

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.conditions import Condition
from revertase_passes.analysis.nests.facts import Code
from revertase_passes.analysis.nests.iterations import Independence, Sharing
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.types import I1, I8, I64, PTR, Type, integer
from revertase_passes.ir.values import Argument, Function, Instruction, Module, Value, constant, i64

_IS_ZEROS = "revertase_is_zeros"


class FormEmitter:
    """Emits forms and conditions whose atoms are at hand. `rank` orders the atoms."""

    def __init__(self, builder: Builder, rank: Mapping[Value, int], tested_in: Type = I64) -> None:
        self.builder, self._rank, self._tested_in = builder, rank, tested_in
        self._words: dict[Value, Value] = {}
        self._tests: dict[Affine, Value] = {}

    def holds(self, condition: Condition | Affine) -> Value:
        """An `i1`. Tested in a wider type, a form also fails if it overflows a word."""
        builder, type = self.builder, self._tested_in
        if isinstance(condition, Affine):
            if condition not in self._tests:
                total = self.number(condition, type)
                self._tests[condition] = builder.icmp("ult", total, constant(type, 2**63))
            return self._tests[condition]
        parts = list(map(self.holds, condition.parts)) or [constant(I1, not condition.is_any)]
        return reduce(lambda a, b: builder.binary("or" if condition.is_any else "and", a, b), parts)

    def number(self, form: Affine, type: Type = I64) -> Value:
        builder = self.builder
        total: Value = constant(type, 0)
        for monomial, factor in form.terms.items():
            atoms = sorted(monomial, key=lambda atom: self._rank.get(atom, -1))
            self._words |= {each: self._word(each) for each in atoms if each not in self._words}
            words = (builder.cast("sext", self._words[each], type) for each in atoms)
            total = builder.add(total, reduce(builder.mul, [*words, constant(type, factor)]))
        return total

    def _word(self, atom: Value) -> Value:
        widening = "ptrtoint" if atom.type.is_pointer else "zext" if atom.type is I1 else "sext"
        return self.builder.cast(widening, atom, I64)


class RunTimeTests(FormEmitter):
    """Emits at the end of the loop's preheader. It adds no block, so the analysis stays true.

    A test may hold any integer of the user's, such as a limit of `sys.maxsize`, so it is wide.
    """

    def __init__(self, module: Module, code: Code, loop: Loop) -> None:
        super().__init__(Builder.before_terminator(loop.preheader), code.position, integer(128))
        self._module, self._code, self._loop = module, code, loop
        self._hoisted: dict[Value, Value] = {}

    def passes(self, found: Independence) -> Value:
        """An `i1`: whether every condition holds, and each cleared object starts as zeros."""
        builder, passed = self.builder, self.holds(found.condition)
        for use in found.uses.values():
            if use.sharing is Sharing.CLEARED and use.extent:
                length = builder.select(passed, self.number(use.extent.length), i64(0))
                arguments = self.address(use.extent.start), length
                is_clear = builder.call(_is_zeros(self._module), arguments)
                passed = builder.binary("and", passed, is_clear)
        return passed

    def address(self, form: Affine) -> Value:
        base = form.base
        assert base is not None
        return self.builder.offset(self._before(base), self.number(form.without(base)))

    def _word(self, atom: Value) -> Value:
        """What only a skipped inner loop would have used may be poison."""
        word = super()._word(self._before(atom))
        return self.builder.emit(Instruction("freeze", I64, [word], atom.name))

    def _before(self, value: Value) -> Value:
        hoisted = self._hoisted

        def inputs(each: Value) -> Sequence[Value]:
            is_inside = self._loop.defines(each) and each not in hoisted
            return self._code.inputs(each) if is_inside and isinstance(each, Instruction) else ()

        for each in postorder([value], inputs):
            if (parts := inputs(each)) and isinstance(each, Instruction):
                copy = Instruction("select", each.type, parts) if each.opcode == "phi" else each
                hoisted[each] = self.builder.emit(copy.copy(hoisted))
        return hoisted.get(value, value)


def _is_zeros(module: Module) -> Function:
    """`i1 (ptr start, i64 bytes)`."""
    if _IS_ZEROS in module.functions:
        return module.functions[_IS_ZEROS]
    start, size = Argument(PTR, "start"), Argument(I64, "size")
    attributes = "noinline nounwind willreturn memory(argmem: read)"
    function = Function(_IS_ZEROS, I1, [start, size], linkage="internal", attributes=attributes)
    entry, test, step, done = (Builder(function.add_block()) for _ in range(4))
    entry.jump(test.block)
    at = test.phi(I64, "at", (i64(0), entry.block))
    bits = test.phi(I8, "bits", (constant(I8, 0), entry.block))
    test.branch(test.icmp("slt", at, size), step.block, done.block)
    bits.add_incoming(step.binary("or", bits, step.load(I8, step.offset(start, at))), step.block)
    at.add_incoming(step.add(at, i64(1)), step.block)
    step.jump(test.block)
    done.ret(done.icmp("eq", bits, constant(I8, 0)))
    return module.add(function)
