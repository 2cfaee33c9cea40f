"""The accesses of a reverse sweep that other chunks may make too, grouped by their base address."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from revertase_passes.analysis.aliases import Aliases, Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.nests.accesses import sole_access
from revertase_passes.analysis.program import callees
from revertase_passes.ir.intrinsics import TAPE_MARK, TAPE_REWIND
from revertase_passes.ir.patterns import base_of
from revertase_passes.ir.types import I8, Type
from revertase_passes.ir.values import Function, Instruction, Value, zero
from revertase_passes.marks.parallel import Use
from revertase_passes.marks.restarts import PAUSE, RESUME
from revertase_passes.parallel.bodies import hidden, private_objects, rule_sweeps

_HARMLESS = (Call.MATH, Call.PURE, Call.TAPE_TABLE, Call.DEFINED, Call.PAYLOAD)
_HARMLESS_NAMES = ("llvm.", PAUSE, RESUME)  # a thread pauses no journal but its own
# What a rerun does with its thread tape and its temporaries.
_COUNTING = (Call.ALLOCATE, Call.RETAIN, Call.RELEASE, Call.TAPE_ALLOC, Call.TAPE_KEEP)


class SerialError(Exception):
    """Something must run serially. The message says why."""


@dataclass(frozen=True)
class Footprint:
    base: Value
    use: Use
    type: Type
    group: int


class Footprints:
    """`functions` are the sweep and its callees but for rules, which touch only private memory.

    `outputs` are the parameters through which it gives adjoints of floats, with their types.
    `rerun` is what it does with memory of its own, if it runs iterations of the body again.
    """

    def __init__(self, aliases: Aliases, body: Function, reverse: Function) -> None:
        self._aliases, self._calls = aliases, aliases.program.calls
        self.rules = rule_sweeps(aliases.program.module, aliases.program.request)
        self.reverse = reverse
        self.functions = callees([reverse], self.rules)
        self.outputs = outputs_of(reverse)
        self.all: list[Footprint] = []
        self.numbers: dict[Instruction, int] = {}  # where in `all` each access belongs
        self.rerun: set[Instruction] = set()
        self._classes = aliases.classes()
        self._private = private_objects(aliases, body, reverse)
        self._cells = {o for a in hidden(reverse, "failure") for o in aliases.places(a)}
        self._private |= {o for a in self.outputs for o in aliases.places(a)}
        unsure = [each for each in aliases.objects if each.is_foreign or each in aliases.escaped]
        self._foreign = {self._classes[each] for each in unsure}

        instructions = [each for function in self.functions for each in function.instructions()]
        writes = list(self._writes(instructions))
        self._written = {self._group(pointer) for _, pointer in writes}
        for each, pointer in writes:
            self._add(each, pointer)
        for each in filter(self.reads_adjoint, instructions):
            self._add(each, each.operands[0])

    def reads_adjoint(self, each: Instruction) -> bool:
        """Whether this may load a float that the sweep writes."""
        is_float = each.opcode == "load" and each.type.is_float
        return is_float and self._group(each.operands[0]) in self._written

    def reads_own_writes(self, each: Instruction) -> bool:
        return each.opcode == "load" and self._group(each.operands[0]) in self._written

    def is_failure(self, pointer: Value) -> bool:
        places = self._aliases.places(pointer)
        return bool(places) and self._cells.issuperset(places)

    def names(self, footprint: Footprint) -> list[str]:
        """The user's names for what it may be the shadow of."""
        regions = (each.region for each in self._aliases.places(footprint.base))
        return [
            f"`{each.name.removeprefix('shadow of ')}`" if each else "local arrays"
            for each in regions
        ]

    def _writes(self, instructions: Sequence[Instruction]) -> Iterator[tuple[Instruction, Value]]:
        for each in instructions:
            kind, name = self._calls.kind(each), each.callee_name or ""
            if each.opcode == "store" or kind in (Call.ACCUMULATE, Call.FILL):
                pointer = sole_access(each).pointer
                if not self.is_failure(pointer):
                    yield each, pointer
            elif kind in _COUNTING or each.calls(TAPE_MARK, TAPE_REWIND) or self._is_own(each):
                self.rerun.add(each)
            elif kind is Call.COPY and self._is_private(each.operands[0]):
                yield each, each.operands[0]
            elif kind is Call.PAYLOAD and self._aliases.movable.intersection(
                self._aliases.places(each)
            ):
                raise SerialError("it uses a container that may grow")
            elif self._calls.written_operands(each) and not self._is_private_math(each):
                raise SerialError("it calls code whose writes are unknown")
            elif kind and kind not in _HARMLESS and not name.startswith(_HARMLESS_NAMES):
                raise SerialError("it runs part of the kernel again")

    def _is_private(self, pointer: Value) -> bool:
        places = self._aliases.places(pointer)
        return bool(places) and self._private.issuperset(places)

    def _is_own(self, each: Instruction) -> bool:
        """Whether this gives the payload of something that the sweep allocates."""
        is_payload = self._calls.kind(each) is Call.PAYLOAD
        sites = (o.site for o in self._aliases.places(each) if is_payload)
        owner = self._aliases.program.owner
        return any(isinstance(i, Instruction) and owner[i.block] in self.functions for i in sites)

    def _is_private_math(self, each: Instruction) -> bool:
        places = [o for p in self._calls.written_operands(each) for o in self._aliases.places(p)]
        return self._calls.kind(each) is Call.MATH and self._private.issuperset(places)

    def _group(self, pointer: Value) -> int:
        """Memory that foreign code has seen may be any other such memory."""
        places = self._aliases.places(pointer)
        leader = self._classes[next(iter(places))] if places else None
        return -1 if leader is None or leader in self._foreign else leader.number

    def _add(self, each: Instruction, pointer: Value) -> None:
        places: Sequence[Object] = list(self._aliases.places(pointer))
        kind = self._calls.kind(each)
        data = each if each.opcode == "load" else each.operands[kind is not None]
        is_clear = kind is not Call.ACCUMULATE and data is zero(data.type)
        if kind is Call.COPY and not self._is_private(data) and self._group(data) in self._written:
            raise SerialError("it copies a shadow that other iterations may reach")
        if self._is_private(pointer):
            return
        if not data.type.is_float and not is_clear:
            raise SerialError("it stores something other than an adjoint")
        use = Use.READ if data is each else Use.WRITE
        is_shared = places and not any(o in self._private or o.is_foreign for o in places)
        if kind is Call.ACCUMULATE and is_shared:
            use = Use.ADD
        elif use is Use.WRITE and kind is not Call.ACCUMULATE and not is_clear:
            raise SerialError("it updates a shadow otherwise than by adding to it")
        type = I8 if kind is Call.FILL else data.type
        footprint = Footprint(base_of(pointer), use, type, self._group(pointer))
        if footprint not in self.all:
            self.all.append(footprint)
        self.numbers[each] = self.all.index(footprint)


def outputs_of(reverse: Function) -> dict[Value, Type]:
    others = {*hidden(reverse, "record"), *hidden(reverse, "failure")}
    outputs: dict[Value, Type] = {}
    for each in reverse.instructions():
        for position, operand in enumerate(each.operands):
            if operand in reverse.arguments and operand not in others:
                if each.opcode != "store" or position != 1 or not each.operands[0].type.is_float:
                    raise SerialError("its reverse sweep has a parameter that threads cannot share")
                outputs[operand] = each.operands[0].type
    return outputs
