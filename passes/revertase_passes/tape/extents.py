"""Extents: how large the array behind a pointer is, and how much of it a loop reaches.

A copy must never cost much more than the tape that it saves, though the array may be far larger
than what is read of it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import reduce
from operator import mul
from typing import NamedTuple

from revertase_passes.analysis.affine import Affine
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Access
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.analysis.program import Program
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.patterns import choices_of, is_undefined, operands_if
from revertase_passes.ir.values import Block, Instruction, Value, i64
from revertase_passes.marks.checkpoints import pool_key
from revertase_passes.tape.nests import guards_of

_BYTES_PER_ITERATION = 128  # that a copy may take, for each iteration of a loop that it stands for


class Reach(NamedTuple):
    """`size` bytes from `offset`, moved by anything from zero to each of `spans`."""

    offset: Affine
    size: Affine
    spans: tuple[Affine, ...]


def sources_of(pointer: Value, program: Program) -> list[Value]:
    """The pointers, or the handle, whose array it is the start of."""
    if isinstance(pointer, Instruction) and program.calls.kind(pointer) is Call.PAYLOAD:
        return pointer.operands[:1]
    return choices_of(pointer)


def size_factors(root: Value, program: Program) -> list[Value] | None:
    """Numbers whose product is the size in bytes of the array that starts at `root`, if known."""
    if isinstance(root, Instruction):
        if root.opcode == "alloca":
            return None if root.operands else [i64(root.element.size)]
        is_plain = program.calls.kind(root) is Call.ALLOCATE and not pool_key(root)
        return [program.calls.allocated_size(root)] if is_plain else None
    arguments = program.entry.arguments
    for argument, parameter in zip(arguments, program.request.parameters, strict=True):
        if argument is root and parameter.item_size and not parameter.strides:
            return [i64(parameter.item_size), *(arguments[each] for each in parameter.axes)]
    return [i64(0)] if is_undefined(root) else None


class Extents:
    def __init__(self, nests: Nests) -> None:
        self._program, self._code = nests.aliases.program, nests.code

    def roots(self, pointer: Value) -> list[Value]:
        """The allocations and arguments that it may be the start of."""
        reached = postorder([pointer], lambda each: sources_of(each, self._program))
        return [each for each in reached if not sources_of(each, self._program)]

    def is_known(self, pointer: Value) -> bool:
        return all(size_factors(each, self._program) for each in self.roots(pointer))

    def sizes(self, root: Value, at: Loop) -> list[Affine]:
        """What the size of an allocation or an argument may be, in bytes."""
        facts, (first, *others) = (
            self._code.at(at.header),
            size_factors(root, self._program) or [root],
        )
        rest = reduce(mul, map(facts.widened, others), Affine.number(1))
        choices = postorder([first], lambda each: operands_if(each, "phi"))
        return [facts.widened(each) * rest for each in choices if not operands_if(each, "phi")]

    def is_swept(self, pointer: Value, loop: Loop, *, each_iteration: bool) -> bool:
        """Whether `loop` does about as much work as a copy of the array is."""
        if isinstance(pointer, Instruction) and pointer.block is loop.header:
            made = self.roots(pointer.incoming(loop.latch)) if pointer.opcode == "phi" else []
            if made and all(map(loop.defines, made)):
                return True
        nests = [(Affine.number(1), loop), *self._nests_in(loop, each_iteration)]
        return all(
            any(all(_bounds(count, s) for s in self.sizes(root, at)) for count, at in nests)
            for root in self.roots(pointer)
        )

    def _nests_in(self, loop: Loop, each_iteration: bool) -> Iterator[tuple[Affine, Loop]]:
        """How often each loop's body is sure to run, if it runs at all."""
        code, pending = self._code, [([] if each_iteration else [loop], loop)]
        for nest, inner in pending:  # grows meanwhile
            count, facts = Affine.number(1), code.at(inner.header)
            for each in nest:
                count *= facts.of(each.trips or i64(1))
            yield count, inner
            for child in inner.children:
                guards = guards_of(child, inner, code.forest, code.dominators)
                if guards is not None and not any(code.varies(test, loop) for test, _ in guards):
                    pending.append(([*nest, child], child))

    def axes(self, pointer: Value, block: Block, loop: Loop) -> list[Loop]:
        """The loops from `block` out to `loop` with which an address may change."""
        code = self._code
        around, atoms = filter(loop.encloses, code.around(block)), code.at(block).of(pointer).atoms
        return [
            inner
            for inner in around
            if any(each is inner.counter or self._changes(each, inner) for each in atoms)
        ]

    def _changes(self, atom: Value, loop: Loop) -> bool:
        home = self._code.forest.loop_of(atom.block) if isinstance(atom, Instruction) else None
        return loop.defines(atom) and not (home and atom is home.counter)

    def reaches(self, pointer: Value, accesses: Iterable[Access], loop: Loop) -> list[Reach] | None:
        """Where past `pointer` they fall in all of `loop`, if that is known before it starts."""
        code, found = self._code, list[Reach]()
        for each in accesses:
            block = each.instruction.block
            if each.size is None or not loop.contains(block):
                return None
            facts, spans = code.at(block), []
            offset, size = facts.of(each.pointer), facts.widened(each.size)
            if offset.base is not pointer:
                return None
            for inner in filter(loop.encloses, code.around(block)):
                if inner.trips and (step := offset.coefficient(inner.counter)).terms:
                    spans.append(step * (facts.of(inner.trips) - 1))
                    offset = offset.without(inner.counter)
            found.append(reach := Reach(offset.without(pointer), size, tuple(spans)))
            if any(code.varies(a, loop) for form in (*reach[:2], *spans) for a in form.atoms):
                return None
        return list(dict.fromkeys(found))


def _bounds(count: Affine, size: Affine) -> bool:
    """Whether each term of `size` is at most a small multiple of one of `count`."""
    return all(
        any(
            Counter(atoms) <= Counter(others) and factor <= _BYTES_PER_ITERATION * times
            for others, times in count.terms.items()
        )
        for atoms, factor in size.terms.items()
        if factor > 0
    )
