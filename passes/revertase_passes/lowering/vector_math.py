"""Tell LLVM's vectoriser which math calls have vector versions that they may use.

A vector version rounds otherwise than the scalar one, which Numba calls. So a call whose last bits
may decide something is marked as exact, and stays scalar. The mark is the fast-math flag `arcp`,
which means nothing on these calls and, unlike metadata or attributes, follows every copy.
"""

import re
from collections.abc import Container, Mapping

from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.loops import LoopForest
from revertase_passes.analysis.sensitivity import exact_values
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import PURE
from revertase_passes.ir.types import I32, PTR, array, vector
from revertase_passes.ir.values import (
    CallDetails,
    Constant,
    Function,
    Instruction,
    Module,
    Value,
    Variable,
    constant,
    literal,
    zero,
)
from revertase_passes.prepare.inlining import is_kept_apart
from revertase_passes.request import VectorFunction
from revertase_passes.utils.cfg_edits import add_loop_property

_MANY_CALLS = 3
_KEPT = "llvm.compiler.used"
_MARK = "arcp"
_REST_OF_FAST = ("reassoc", "nnan", "ninf", "nsz", "contract", "afn")
_SYMBOL = re.compile(r"_ZGV[a-z]N(\d+)v+_(\w+)")  # the elements, and the scalar function


def calls_to(module: Module, names: Container[str]) -> list[Instruction]:
    return [each for each in module.instructions() if (each.callee_name or "") in names]


def mark_exact_calls(aliases: Aliases, calls: list[Instruction]) -> None:
    """Those outside the program, such as a custom rule's, are all exact.

    But a function that is kept apart there has only an inner derivative's, with its own marks.
    """
    exact, program = exact_values(aliases), aliases.program
    apart = {b for fn in program.module.definitions() if is_kept_apart(fn) for b in fn.blocks}
    for call in calls:
        if call.block in program.owner:
            _set_mark(call, call in exact)
        elif call.block not in apart:
            _set_mark(call, True)


def invert_marks(module: Module, names: Container[str]) -> None:
    """For before and after LLVM runs: of two calls that it merges, it keeps the common flags."""
    for call in calls_to(module, names):
        _set_mark(call, not is_exact(call))


def is_exact(call: Instruction) -> bool:
    return _MARK in call.flags or "fast" in call.flags


def _set_mark(call: Instruction, is_marked: bool) -> None:
    others = _REST_OF_FAST if "fast" in call.flags else [f for f in call.flags if f != _MARK]
    call.flags = (*others, _MARK) if is_marked else tuple(others)


def offer_vector_math(module: Module, versions: Mapping[str, tuple[VectorFunction, ...]]) -> None:
    declared: dict[Function, None] = {}
    for call in module.instructions():
        name = call.callee_name or ""
        if (offered := versions.get(name)) and not is_exact(call):
            arity, variants = len(call.operands), []
            for each in offered:
                type = vector(call.type, each.lanes)
                declared[module.declare(each.symbol, type, [type] * arity, PURE)] = None
                variants.append(f"_ZGV_LLVM_N{each.lanes}{'v' * arity}_{name}({each.symbol})")
            call.call = CallDetails(
                attributes=f'"vector-function-abi-variant"="{",".join(variants)}"'
            )
    if declared:  # or they are deleted before the vectoriser runs
        _fold_remainders(module)
        type, names = array(PTR, len(declared)), ", ".join(f"ptr @{each.name}" for each in declared)
        content = Constant(type, f"[{names}]", symbols=tuple(declared))
        module.variables[_KEPT] = Variable(
            _KEPT, type, content, linkage="appending", suffix=', section "llvm.metadata"'
        )


def _fold_remainders(module: Module) -> None:
    """A remainder makes a vector call for each element, so one masked iteration is cheaper.

    Masks would slow a loop that adds in order, or that spends little of its time in calls.
    """
    for loop in (each for fn in module.definitions() for each in LoopForest(fn).loops):
        calls = (each.call for each in loop.own_instructions() if each.call)
        is_heavy = sum("_ZGV" in each.attributes for each in calls) >= _MANY_CALLS
        if is_heavy and not loop.children and not any(e.type.is_float for e in loop.header.phis):
            hint = '!{!"llvm.loop.vectorize.predicate.enable", i1 true}'
            add_loop_property(module, [block.terminator for block in loop.latches], hint)


def has_vector_calls(ir: str) -> bool:
    return bool(re.search(r"call [^@\n]*@_ZGV", ir))


def unify_vector_math(module: Module) -> None:
    """Where the vectoriser has used a function, every call that it might have uses one routine.

    Equal inputs then give equal results, in a loop's vector body and its remainder alike.
    """
    calls = [each for each in module.instructions() if isinstance(each.callee, Function)]
    used = [found for each in calls if (found := _SYMBOL.fullmatch(each.callee_name or ""))]
    widest = {each[2]: each[0] for each in sorted(used, key=lambda each: int(each[1]))}
    for call in calls:
        found = _SYMBOL.search(f"{call.callee_name} {call.call.attributes if call.call else ''}")
        if found and widest.get(found[2], call.callee_name) != call.callee_name:
            _call_in_place(call, module.functions[widest[found[2]]])


def _call_in_place(call: Instruction, wide: Function) -> None:
    """`wide` takes more elements than `call` has, so the last is repeated."""
    builder, first = Builder.before(call), constant(I32, 0)
    is_scalar = call.type.is_float
    own = vector(call.type, 1) if is_scalar else call.type

    def resized(value: Value, count: int) -> list[Value]:
        indices = ", ".join(f"i32 {min(i, own.count - 1)}" for i in range(count))
        return [value, value, literal(vector(I32, count), f"<{indices}>")]

    def widened(value: Value) -> Value:
        if is_scalar:
            value = builder.emit(Instruction("insertelement", own, (zero(own), value, first)))
        operands = resized(value, wide.result.count)
        return builder.emit(Instruction("shufflevector", wide.result, operands))

    result = builder.call(wide, [widened(each) for each in call.operands])
    call.opcode = "extractelement" if is_scalar else "shufflevector"
    call.operands = [result, first] if is_scalar else resized(result, own.count)
    call.callee, call.call, call.flags, call.metadata = None, None, (), {}
