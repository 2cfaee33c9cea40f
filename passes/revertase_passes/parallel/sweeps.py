"""The two versions of a chunk's reverse sweep. Each takes the task's plan as its last parameter.

In both, an accumulation goes to its footprint's shadow or, shifted, to the task's own copy. In the
atomic version a flag also makes it atomic, and makes reading and clearing an adjoint one exchange:
if two iterations stored the same value in one element, only one of them may take its adjoint.
"""

from revertase_passes.analysis.nests.accesses import sole_access
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import accumulate, is_accumulation, is_carried, mangle
from revertase_passes.ir.types import I64, PTR, VOID, Type
from revertase_passes.ir.values import Argument, Function, Instruction, Module, Value, i64, zero
from revertase_passes.marks.parallel import Plan, Use
from revertase_passes.parallel.copies import SweepCopy
from revertase_passes.parallel.footprints import Footprints


def make_plain_sweep(module: Module, footprints: Footprints) -> Function:
    copy = SweepCopy(module, footprints, "plan")
    _shift_accumulations(copy, footprints)
    return copy.top


def make_atomic_sweep(module: Module, footprints: Footprints) -> Function | None:
    """None if there is nothing to make atomic, or LLVM has parted a read from its clearing.

    Nor can a sum and its carry be updated in one atomic step.
    """
    exchanges = _exchanges(footprints)
    if exchanges is None or not footprints.all or any(map(is_carried, footprints.numbers)):
        return None
    copy = SweepCopy(module, footprints, "atomic")
    _shift_accumulations(copy, footprints)
    clears = set(exchanges.values())
    for function in copy.functions:
        for block in function.blocks:
            block.instructions = [
                i for i in block.instructions if copy.originals.get(i) not in clears
            ]
        for each in list(function.instructions()):
            original = copy.originals.get(each)
            number = footprints.numbers.get(exchanges.get(original, original)) if original else None
            if number is not None and (original in exchanges or is_accumulation(each)):
                is_exchange = original in exchanges
                type = each.type if is_exchange else each.operands[1].type
                each.operands.append(_planned(function, number, Plan.IS_ATOMIC))
                each.callee, each.call = _operation(module, type, is_exchange), None
                each.opcode, each.align, each.metadata = "call", 0, {}
    return copy.top


def _planned(function: Function, footprint: int, field: Plan) -> Instruction:
    builder = Builder(function.entry, 0)
    address = builder.element(I64, function.arguments[-1], i64(footprint * len(Plan) + field))
    return builder.load(I64, address, field.name.lower())


def _shift_accumulations(copy: SweepCopy, footprints: Footprints) -> None:
    """Each address is shifted where it is made, so that one which was invariant still is."""
    for function in copy.functions:
        shifts: dict[int, Instruction] = {}
        shifted: dict[tuple[Value, int], Value] = {}
        for each in list(function.instructions()):
            number = footprints.numbers.get(copy.originals[each])
            if number is None or footprints.all[number].use is not Use.ADD:
                continue
            pointer, _ = key = each.operands[0], number
            if number not in shifts:
                shifts[number] = _planned(function, number, Plan.SHIFT)
            if key not in shifted:
                made = pointer if isinstance(pointer, Instruction) else shifts[number]
                shifted[key] = Builder.after(made).offset(pointer, shifts[number])
            each.operands[0], each.call = shifted[key], None


def _exchanges(footprints: Footprints) -> dict[Instruction, Instruction] | None:
    """The store that clears what each load has just read, for those that have one."""
    found: dict[Instruction, Instruction] = {}
    for block in (each for function in footprints.functions for each in function.blocks):
        waiting: dict[Value, Instruction] = {}
        for each in filter(footprints.numbers.__contains__, block.instructions):
            pointer = sole_access(each).pointer
            if each.opcode == "load":
                waiting[pointer] = each
            elif each.opcode != "store":
                waiting.clear()
            elif (load := waiting.pop(pointer, None)) and load.type is each.operands[0].type:
                found[load] = each
    paired = {*found, *found.values()}
    alone = [
        footprints.all[number]
        for each, number in footprints.numbers.items()
        if each not in paired and not is_accumulation(each)
    ]
    read, cleared = ({f.base for f in alone if f.use is use} for use in (Use.READ, Use.WRITE))
    return found if read.isdisjoint(cleared) else None


def _operation(module: Module, type: Type, is_exchange: bool) -> Function:
    """`take(address, is_atomic)` or `add(address, amount, is_atomic)`."""
    name = f"revertase_{'take' if is_exchange else 'add'}_{mangle(type)}"
    if name in module.functions:
        return module.functions[name]
    address, flag = Argument(PTR, "address"), Argument(I64, "is.atomic")
    amounts = [] if is_exchange else [Argument(type, "amount")]
    result = type if is_exchange else VOID
    function = module.define(name, result, (address, *amounts, flag), "alwaysinline")
    entry, atomic, plain = (Builder(function.add_block(n)) for n in ("entry", "atomic", "plain"))
    entry.branch(entry.icmp("ne", flag, i64(0)), atomic.block, plain.block)
    operands = (address, zero(type) if is_exchange else amounts[0])
    operation = "xchg" if is_exchange else "fadd"
    old = Instruction("atomicrmw", type, operands, predicate=operation, suffix="monotonic")
    atomic.emit(old)
    atomic.ret(old if is_exchange else None)
    if is_exchange:
        old = plain.load(type, address, align=1)
        plain.store(zero(type), address, align=1)
    else:
        accumulate(module, plain, address, amounts[0])
    plain.ret(old if is_exchange else None)
    return function
