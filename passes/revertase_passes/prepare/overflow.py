"""Signed overflow in hashes and congruential generators, which must go as it does in the kernel.

Numba tells LLVM that signed arithmetic never overflows. Mostly it wraps all the same, but LLVM may
conclude that `h * 31` has the sign of `h`, and carry that as far as it unrolls the loop. So a loop
that tests the sign of a hash is unrolled as the kernel's is, for its processor. Then the promise
is withdrawn, and no later optimisation draws a conclusion that Numba's did not.

Three things cannot be followed, so the derivative fails if they happen:
- a square overflows, whose range LLVM bounds in ways that depend on every pass;
- two instructions disagree that LLVM took to agree, such as `or disjoint` and `add`;
- a tested sign changes in an outer loop, whose unrolling depends on the vector code inside it.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import isqrt

from revertase_passes.analysis.call_chains import locate
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.program import Program, Worklist
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder, strong_components
from revertase_passes.ir.patterns import operands_if, users_among
from revertase_passes.ir.types import I32, VOID
from revertase_passes.ir.values import (
    INTEGER_ARITHMETIC,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    int_of,
    zero,
)
from revertase_passes.prepare.optimise import reoptimise
from revertase_passes.request import FAIL, OVERFLOWED, Processor
from revertase_passes.utils.cfg_edits import add_loop_property

_HUGE = 2**32  # no index or count moves by so much
_CARRIERS = INTEGER_ARITHMETIC | {"phi", "select", "freeze", "sext", "zext", "trunc"}
_PROMISES = ("nsw", "nuw", "disjoint", "nneg", "samesign")  # LLVM infers the rest from the first
_MEMORY = Value(VOID, "memory")
_SIGN, _ALL = 1 << 63, (1 << 64) - 1


def settle_overflow(module: Module, entry: str, processor: Processor) -> Module | None:
    """`module` is prepared, and is used up. None if it has no hash, and so stays as it is."""
    hashes = {fn: found for fn in module.definitions() if (found := _hashes(fn))}
    if not hashes:
        return None
    loops = {
        loop: _tests_sign(loop, hashes.get(fn, set()))
        for fn in module.definitions()
        for loop in LoopForest(fn).loops
    }
    if any(loops.values()):
        for loop in (each for each, tests_sign in loops.items() if not tests_sign):
            latches = [block.terminator for block in loop.latches]
            add_loop_property(module, latches, '!{!"llvm.loop.unroll.disable"}')
        module = reoptimise(module, entry, processor=processor)
        for each in module.instructions():
            each.metadata.pop("llvm.loop", None)
    for fn in module.definitions():
        if found := _hashes(fn):
            _add_checks(module, fn, found)
        for each in fn.instructions() if found else ():
            if not found.isdisjoint((each, *each.operands)):
                each.flags = tuple(flag for flag in each.flags if flag not in _PROMISES)
    return module


def has_hashes(module: Module) -> bool:
    return any(map(_hashes, module.definitions()))


def checked_lines(program: Program) -> tuple[str, ...]:
    checks = (each for each in program.live if each.calls(FAIL))
    return tuple(dict.fromkeys(str(at) for each in checks if (at := locate(program, each))))


def _add_checks(module: Module, fn: Function, hashes: set[Instruction]) -> None:
    demanded = _demanded_bits(fn, hashes)
    for each in [each for each in fn.instructions() if not hashes.isdisjoint(each.operands)]:
        if {"nneg", "samesign", "disjoint"}.isdisjoint(each.flags):
            is_square = each.opcode == "mul" and each.operands[0] is each.operands[1]
            if not (is_square and "nsw" in each.flags and demanded[each] & _SIGN):
                continue
        builder = Builder.before(each, each.metadata)
        _fail_if(module, builder, _is_broken(builder, each))
    for loop in (each for each in LoopForest(fn).loops if each.children):
        for phi in filter(_tested_in(loop).__contains__, loop.header.phis):
            for latch in loop.latches if phi in hashes else ():
                step = phi.incoming(latch)
                if isinstance(step, Instruction) and _keeps_sign(step, phi):
                    builder = Builder.before(latch.terminator, step.metadata)
                    _fail_if(module, builder, _is_negative(builder, phi, step))


def _fail_if(module: Module, builder: Builder, condition: Value) -> None:
    fail = module.declare(FAIL, VOID, (I32,), "nounwind memory(inaccessiblemem: readwrite)")
    builder.call(fail, (builder.select(condition, constant(I32, OVERFLOWED), zero(I32)),))


def _keeps_sign(step: Instruction, phi: Instruction) -> bool:
    """Whether LLVM may take the one's sign for the other's, across a product."""
    chain = postorder(list[Value]([step]), _sign_sources)
    return phi in chain and any(operands_if(v, "mul") or operands_if(v, "shl") for v in chain)


def _sign_sources(value: Value) -> list[Value]:
    if isinstance(value, Instruction) and value.opcode in ("mul", "shl") and "nsw" in value.flags:
        return value.operands[:1] if (int_of(value.operands[1]) or 0) > 0 else []
    return operands_if(value, "xor")


def _is_broken(builder: Builder, promising: Instruction) -> Value:
    first, *_ = operands = promising.operands
    if "disjoint" in promising.flags:
        return builder.icmp("ne", builder.binary("and", first, operands[1]), zero(first.type))
    if promising.opcode == "mul":
        root = isqrt(1 << first.type.bits - 1)
        moved = builder.add(first, constant(first.type, root))
        return builder.icmp("ugt", moved, constant(first.type, 2 * root))
    return _is_negative(builder, *operands)


def _is_negative(builder: Builder, first: Value, second: Value | None = None) -> Value:
    """Of two values, whether just one is."""
    signs = builder.binary("xor", first, second) if second else first
    return builder.icmp("slt", signs, zero(first.type))


def _demanded_bits(fn: Function, hashes: set[Instruction]) -> dict[Value, int]:
    """For each hash, a mask of the bits that reach anything but other hashes and memory."""
    demanded: dict[Value, int] = defaultdict(int)
    work = Worklist(each for each in fn.instructions() if each.opcode != "store")
    for user in work:
        bits = _bits_used(user, demanded[user]) if user in hashes else _ALL
        for each in user.operands:
            if isinstance(each, Instruction) and each in hashes and bits & ~demanded[each]:
                demanded[each] |= bits
                work.add([each])
    return demanded


def _bits_used(user: Instruction, demanded: int) -> int:
    """The bits of its operands on which the `demanded` bits of its result depend."""
    opcode, number = user.opcode, int_of(user.operands[-1])
    if opcode in ("phi", "select", "freeze", "or", "xor", "zext", "trunc", "and"):
        mask = number if opcode == "and" and number is not None else _ALL
        return demanded & mask & ((1 << user.type.bits) - 1)
    if opcode in ("add", "sub", "mul", "shl"):
        return (1 << demanded.bit_length()) - 1
    if opcode in ("lshr", "ashr") and number is not None and 0 <= number < 64:
        moved = demanded << number
        return moved & _ALL | _SIGN * (moved > _ALL)
    return _ALL if demanded else 0


def _hashes(fn: Function) -> set[Instruction]:
    """The integers that come of a huge constant, or of a product that feeds on itself."""
    promising = [each for each in fn.instructions() if "nsw" in each.flags]
    roots: list[Value] = [each for each in promising if any(map(_is_huge, each.operands))]
    products = {each: None for each in promising if each.opcode in ("mul", "shl")}
    if not roots and not products:
        return set()
    users = users_among(fn.instructions())
    loads = [each for each in fn.instructions() if each.opcode == "load" and each.type.is_int]

    def carriers(value: Value) -> list[Value]:
        return [each for each in users[value] if each.opcode in _CARRIERS and each.type.bits > 1]

    def onward(value: Value) -> Iterator[Value]:
        yield from loads if value is _MEMORY else carriers(value)
        if any(each.opcode == "store" for each in users[value]):
            yield _MEMORY

    for cycle in strong_components(list[Value](products), onward):
        roots += (each for each in cycle if each in products and len(cycle) > 1)
    return {each for each in postorder(roots, carriers) if isinstance(each, Instruction)}


def _is_huge(value: Value) -> bool:
    return abs(int_of(value) or 0) >= _HUGE


def _tests_sign(loop: Loop, hashes: set[Instruction]) -> bool:
    """Whether it carries a hash and compares one, and has no loop inside it."""
    if loop.children or hashes.isdisjoint(loop.header.phis):
        return False
    return not hashes.isdisjoint(_tested_in(loop))


def _tested_in(loop: Loop) -> set[Value]:
    """The integers whose signs it tests. LLVM spells some tests as shifts."""
    return {
        operand
        for block in loop.blocks
        for each in block.instructions
        if each.predicate.startswith("s")
        or (each.opcode in ("lshr", "ashr") and int_of(each.operands[1]) == each.type.bits - 1)
        for operand in each.operands
    }
