"""Keep what rounding takes from an element of a shadow that is added to many times.

The shadow always holds the rounded sum, so nothing else need know. The finer sum waits in the
runtime's entry for that address, and is believed only if it rounds to what the shadow holds. Each
call of the derivative has entries of its own, which it hands down and frees when it returns.
"""

from collections import defaultdict
from functools import partial

from revertase_passes.analysis.affine import AffineForms, Monomial
from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.program import callees, defined_callee
from revertase_passes.ir.attributes import without
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.intrinsics import (
    ACCUMULATE,
    CARRIED,
    CARRIES,
    CARRIES_SIZE,
    accumulator,
    clear,
    is_accumulation,
    is_carried,
)
from revertase_passes.ir.types import DOUBLE, FLOAT, I1, I32, I64, PTR, Type, array
from revertase_passes.ir.values import (
    Argument,
    Block,
    Function,
    Instruction,
    Module,
    Value,
    constant,
    i64,
    zero,
)
from revertase_passes.lowering.unit_strides import may_be_stretched, may_stretch
from revertase_passes.request import NO_SHADOW_MEMORY
from revertase_passes.rules.expressions import widened
from revertase_passes.utils.rewriter import rewrite

_ENTRY, _CLOSE = f"{CARRIES}_entry", f"{CARRIES}_close"
_NO_LONGER_TRUE = {"memory", "nofree", "nosync"}
_LAST = ("chunk", "chunks", "plan")  # parameters that a launch passes after all others


def has_carried_sums(module: Module) -> bool:
    return any(map(is_carried, module.instructions()))


def mark_carried(module: Module, types: frozenset[Type]) -> None:
    """Ask it of every accumulation of these types. A higher order learns them from that."""
    for each in list(module.instructions()) if types else ():
        if is_accumulation(each) and each.operands[1].type in types:
            each.callee = accumulator(module, each.operands[1].type, CARRIED)


def drop_needless_carries(aliases: Aliases) -> None:
    """Make plain the carried accumulations that meet each element only a few times."""
    program, repeated = aliases.program, repeated_sums(aliases)
    for each in filter(is_carried, program.live):
        if each not in repeated:
            make_plain(program.module, each)


def make_plain(module: Module, call: Instruction) -> None:
    call.callee = accumulator(module, call.operands[1].type, ACCUMULATE)


def keep_carries(aliases: Aliases) -> None:
    """A sum that has moved out of its loop may need none after all."""
    program, repeated = aliases.program, repeated_sums(aliases)
    module = program.module
    stores = _hand_down(module, {program.owner[each.block] for each in repeated})

    def carry(store: Value, builder: Builder, each: Instruction) -> Value | None:
        if each not in repeated:
            return None
        made = builder.block.instructions
        start = len(made)
        last = add_carried(module, Builder(builder.block), store, *each.operands)
        for access in (i for i in made[start:] if i.opcode in ("load", "store")):
            access.metadata = dict(each.metadata)
        return last

    for function, store in stores.items():
        rewrite(function, partial(carry, store))


def _hand_down(module: Module, users: set[Function]) -> dict[Function, Value]:
    """The call's carries, in `users` and in all that lead to them."""
    stores: dict[Function, Value] = {}
    for function in module.definitions():
        if not users.isdisjoint(callees([function])):
            function.attributes = without(function.attributes, _NO_LONGER_TRUE)
            stores[function] = (
                Argument(PTR, CARRIES) if function.linkage else _own(module, function)
            )
    for function, store in stores.items():
        if isinstance(store, Argument):
            position = len(function.arguments) - sum(a.name in _LAST for a in function.arguments)
            function.arguments.insert(position, store)
            for caller, given in stores.items():
                for call in (each for each in caller.instructions() if each.callee is function):
                    call.operands.insert(position, given)
                    call.call = None
    return stores


def _own(module: Module, entry: Function) -> Value:
    builder = Builder(entry.entry, 0)
    store = builder.alloca(array(I64, CARRIES_SIZE // I64.size), "carries")
    clear(module, builder, store, i64(CARRIES_SIZE))
    close = module.declare(_CLOSE, I1, (PTR,), "nounwind")
    for end in (block.terminator for block in entry.blocks if block.terminator.opcode == "ret"):
        builder = Builder.before(end)
        has_failed, (status,) = builder.call(close, (store,)), end.operands
        end.operands = [builder.select(has_failed, constant(I32, NO_SHADOW_MEMORY), status)]
    return store


def repeated_sums(aliases: Aliases) -> dict[Instruction, list[Block]]:
    """The carried accumulations that may meet an element any number of times before it is read.

    Each has the blocks that lead to the loop that repeats it, or none if a caller does.
    """
    program = aliases.program
    forests = {each: LoopForest(each) for each in program.functions}
    in_loops = (c for c in program.live if forests[program.owner[c.block]].loop_of(c.block))
    often = set(callees([*filter(None, map(defined_callee, in_loops)), *program.recursive]))
    cleared: dict[Loop | None, set[Object]] = defaultdict(set)  # by the loop's own instructions
    for each in program.live:
        if each.opcode == "store" or program.calls.kind(each) is Call.FILL:
            (pointer,) = program.calls.written_operands(each)
            loop = forests[program.owner[each.block]].loop_of(each.block)
            while loop:
                cleared[loop].update(aliases.places(pointer))
                loop = loop.parent
    found, forms = dict[Instruction, list[Block]](), AffineForms()
    stretches = may_stretch(program.module)
    for call in filter(is_carried, program.live):
        function, places = program.owner[call.block], aliases.places(call.operands[0])
        nest, loop = list[Loop](), forests[function].loop_of(call.block)
        while loop and not (places and cleared[loop].issuperset(places) and nest):
            nest.append(loop)
            loop = loop.parent
        if function in often and not loop:
            found[call] = []
        elif not _moves_on(call.operands[0], nest, forms, stretches):
            found[call] = nest[-1].entering
    return found


def _moves_on(pointer: Value, nest: list[Loop], forms: AffineForms, stretches: bool) -> bool:
    """Whether each of these loops, innermost first, moves `pointer` along an axis of its own."""
    form, axes = forms.of(pointer), set[frozenset[Monomial]]()
    varying = {atom for atom in form.atoms if nest and nest[-1].defines(atom)}
    for loop in nest:
        counters = [phi for phi in loop.header.phis if phi in varying]
        if len(counters) != 1 or len(loop.latches) != 1:
            return False
        (counter,) = counters
        step = forms.of(counter.incoming(loop.latch)) - forms.of(counter)
        stride = form.coefficient(counter) * step
        if any(loop.defines(a) or (stretches and may_be_stretched(a)) for a in stride.atoms):
            return False
        axes.add(frozenset(stride.terms))
    return len(varying) == len(axes) == len(nest)


def add_carried(
    module: Module, builder: Builder, store: Value, address: Value, amount: Value
) -> Value:
    entry = builder.call(module.declare(_ENTRY, PTR, (PTR, PTR), "nounwind"), (store, address))
    held, kept = builder.load(amount.type, address, align=1), builder.load(DOUBLE, entry)
    is_current = builder.fcmp("oeq", builder.cast("fptrunc", kept, amount.type), held)
    if amount.type is FLOAT:
        before = builder.select(is_current, kept, builder.cast("fpext", held, DOUBLE))
        total: Value = builder.binary("fadd", before, widened(builder, amount))
    else:  # the entry is the sum as it was stored, and then its carry
        cell = builder.offset(entry, i64(DOUBLE.size))
        carry: Value = builder.load(DOUBLE, cell)
        is_small = builder.fcmp("oeq", builder.binary("fadd", held, carry), held)
        carry = builder.select(builder.binary("and", is_current, is_small), carry, zero(DOUBLE))
        rough, lost = _two_sum(builder, held, amount)
        total, carry = _two_sum(builder, rough, builder.binary("fadd", lost, carry))
        total = builder.select(builder.fcmp("ord", total, total), total, rough)  # it is infinite
        builder.store(carry, cell)
    builder.store(total, entry)
    return builder.store(builder.cast("fptrunc", total, amount.type), address, align=1)


def _two_sum(builder: Builder, a: Value, b: Value) -> tuple[Value, Value]:
    """Knuth's: the rounded sum, and exactly what it lacks."""
    total = builder.binary("fadd", a, b)
    of_b = builder.binary("fsub", total, a)
    of_a = builder.binary("fsub", total, of_b)
    errors = builder.binary("fsub", a, of_a), builder.binary("fsub", b, of_b)
    return total, builder.binary("fadd", *errors)
