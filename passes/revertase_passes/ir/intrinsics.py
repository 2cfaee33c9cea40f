"""Our own intrinsics: what derivative IR says before the last lowering spells it out.

They keep a derivative differentiable and optimisable. A guarded product written as a `select`
would lose its own slope at zero, and a `+=` written as a load and a store would lose the fact that
accumulations commute.

| intrinsic                       | meaning                                                      |
| ------------------------------- | ------------------------------------------------------------ |
| `scale(d, s)`                   | `d * s`, but 0 if `d` is 0                                   |
| `product(a, b)`                 | `a * b`, but 0 if either is 0                                |
| `quotient(d, b)`                | `d / b`, but 0 if `d` is 0 or `b` is infinite                |
| `squared_sech(a, r)`            | `1 / cosh(a) ** 2`, given that `r` is `tanh(a)`              |
| `accumulate(p, x)`              | `*p += x`                                                    |
| `accumulate.carried(p, x)`      | the same, but rounding must not build up if it is repeated   |
| `accumulate.noted(p, x)`        | the same, for a hazard's sum, to which a repeat does no harm |
| `tape.alloc(tape, bytes)`       | fresh memory that lives until the tape closes, or null       |
| `tape.reuse(tape, bytes, k, c)` | zeros, or null; may be the block that cache `c` gave for `k` |
| `tape.table(base, offset, id)`  | `base + offset`, never reached from a table of another `id`  |
| `tape.mark(tape, mark)`         | notes in `MARK_SIZE` bytes how full the tape is              |
| `tape.rewind(tape, mark)`       | gives back all that the tape has taken or kept since         |

A front end may use two more, where code has the right value but not the right slope.

| intrinsic                             | meaning                                                |
| ------------------------------------- | ------------------------------------------------------ |
| `with_slope(x, model)`                | `x`, with the derivative of `model`                    |
| `refused.TYPE.OPERATION: CAUSE(x)`    | `x`; an error in those words if the result is active   |

Two more steer synthesis, which removes them: they would be false of the derivative itself.

| intrinsic                     | meaning                                                        |
| ----------------------------- | -------------------------------------------------------------- |
| `provisional_slope(x, model)` | as `with_slope`                                                |
| `accumulate.seed(p, x)`       | nothing, but `x` gets the adjoint of `*p`, as if added to that |

The functions named `revertase_tape_*`, `revertase_carries_*` and `revertase_sets_*` are the
runtime, which the front end provides.
"""

from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I1, I8, I32, I64, PTR, VOID, Type
from revertase_passes.ir.values import Function, Instruction, Module, Value, constant

PREFIX = "revertase."
GUARDED = ("scale", "product", "quotient")
SQUARED_SECH = "squared_sech"
MARKERS = ("with_slope", "refused")
REFUSED = "revertase.refused."
SPECIAL = "scipy.special."  # not ours: starts the symbols that `rules/special.py` is for
BESIDE_SPECIAL = f"{SPECIAL}beside."  # what those rules call that SciPy lacks
ACCUMULATE = "revertase.accumulate."
CARRIED = "revertase.accumulate.carried."
NOTED = "revertase.accumulate.noted."
RULES_ARE_CARRIED = "revertase_rules_are_carried"  # an `i1` that the `precision` pass gives
SEED = "revertase.accumulate.seed."
HAZARD = "revertase.hazard."  # see `lowering.hazard_reports`
PROVISIONAL = "provisional_slope"
SETS_UNION = "revertase_sets_union"  # see `synthesis.dependences`
TAPE_MARK = "revertase.tape.mark"
TAPE_REWIND = "revertase.tape.rewind"
TAPE_ALLOC = "revertase.tape.alloc"
TAPE_REUSE = "revertase.tape.reuse"
TAPE_TABLE = "revertase.tape.table"
TAPE_OPEN = "revertase_tape_open"
TAPE_GROW = "revertase_tape_grow"
TAPE_KEEP = "revertase_tape_keep"
TAPE_ADOPT = "revertase_tape_adopt"
TAPE_CLOSE = "revertase_tape_close"
TAPE_ENLARGE = "revertase_tape_enlarge"
TAPE_WINDOW = "revertase_tape_window"
TAPE_UNDO = "revertase_tape_put_back"

REUSE_ENTRIES, REUSE_ENTRY_SIZE = 8, 24  # a cache holds (key, size, block), and starts zeroed
MARK_SIZE = 32
CARRIES, CARRIES_SIZE = "revertase_carries", 516 * 8

PURE = "nounwind speculatable willreturn memory(none)"
_THROUGH_ARGUMENTS = "nounwind willreturn memory(argmem: readwrite)"

_TAPE_FUNCTIONS: dict[str, tuple[Type, tuple[Type, ...], str]] = {
    TAPE_ALLOC: (PTR, (PTR, I64), _THROUGH_ARGUMENTS),
    TAPE_REUSE: (PTR, (PTR, I64, PTR, PTR), _THROUGH_ARGUMENTS),
    TAPE_TABLE: (PTR, (PTR, I64, I32), PURE),
    TAPE_MARK: (VOID, (PTR, PTR), _THROUGH_ARGUMENTS),
    TAPE_REWIND: (VOID, (PTR, PTR), "nounwind"),
    TAPE_OPEN: (PTR, (), "nounwind"),
    TAPE_GROW: (PTR, (PTR, I64), "cold nounwind"),
    TAPE_KEEP: (I32, (PTR, PTR), "nounwind"),
    TAPE_ADOPT: (I32, (PTR, PTR), "nounwind"),
    TAPE_CLOSE: (VOID, (PTR,), "nounwind"),
    TAPE_ENLARGE: (PTR, (PTR, I64, PTR, I64), "cold nounwind"),
    TAPE_WINDOW: (PTR, (PTR, PTR, PTR, I64, I64, I64), "cold nounwind"),
    TAPE_UNDO: (VOID, (PTR, I64), "cold nounwind"),
}


def mangle(type: Type) -> str:
    """How LLVM spells `type` in the name of an overloaded intrinsic."""
    if type.kind == "vector":
        return f"v{type.count}{mangle(type.elements[0])}"
    return f"{'f' if type.is_float else 'i'}{type.bits}"


def tape_function(module: Module, name: str) -> Function:
    return module.declare(name, *_TAPE_FUNCTIONS[name])


def guarded_function(module: Module, name: str, type: Type) -> Function:
    return module.declare(f"{PREFIX}{name}.{mangle(type)}", type, (type, type), PURE)


def with_slope(module: Module, builder: Builder, value: Value, model: Value) -> Instruction:
    return builder.call(guarded_function(module, "with_slope", value.type), (value, model))


def guard_of(instruction: Instruction) -> str | None:
    """Which of the guarded operations this is, if any."""
    name = instruction.callee_name or ""
    return next((each for each in GUARDED if name.startswith(f"{PREFIX}{each}.")), None)


def is_accumulation(instruction: Instruction) -> bool:
    return instruction.calls(ACCUMULATE)


def is_carried(instruction: Instruction) -> bool:
    return instruction.calls(CARRIED)


def accumulator(module: Module, type: Type, prefix: str) -> Function:
    return module.declare(prefix + mangle(type), VOID, (PTR, type), _THROUGH_ARGUMENTS)


def accumulate(
    module: Module, builder: Builder, address: Value, amount: Value, prefix: str = ACCUMULATE
) -> Instruction:
    return builder.call(accumulator(module, amount.type, prefix), (address, amount))


def clear(module: Module, builder: Builder, address: Value, size: Value) -> Instruction:
    """Set `size` bytes to zero."""
    name = f"llvm.memset.p0.{mangle(size.type)}"
    memset = module.declare(name, VOID, (PTR, I8, size.type, I1))
    return builder.call(memset, (address, constant(I8, 0), size, constant(I1, 0)))


def move(module: Module, builder: Builder, to: Value, source: Value, size: Value) -> Instruction:
    """Copy `size` bytes; the two ranges may overlap."""
    name = f"llvm.memmove.p0.p0.{mangle(size.type)}"
    memmove = module.declare(name, VOID, (PTR, PTR, size.type, I1))
    return builder.call(memmove, (to, source, size, constant(I1, 0)))
