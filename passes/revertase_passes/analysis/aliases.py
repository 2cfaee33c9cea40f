"""Alias analysis: the objects that each pointer may point into, and where in them.

An object stands for a region of the caller's, a global, or everything that one instruction
allocates. The analysis is inclusion-based and field-sensitive, and ignores the order of
instructions and the difference between calls of one function. An integer made from a pointer
points where the pointer did. What foreign code returns points into the one `unknown` object.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from enum import Enum
from itertools import pairwise

from revertase_passes.analysis.affine import AffineForms
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.program import Program, Worklist, defined_callee
from revertase_passes.analysis.spans import ANYWHERE, START, Cells, Span, address_step, length_of
from revertase_passes.disjoint_sets import DisjointSet
from revertase_passes.ir.values import (
    INTEGER_ARITHMETIC,
    Argument,
    Constant,
    Function,
    Global,
    Instruction,
    Value,
    Variable,
    int_of,
)
from revertase_passes.marks import views
from revertase_passes.marks.checkpoints import pool_key
from revertase_passes.request import LIVE_GLOBAL, Parameter, Region

_POINTER_SIZE = 8
_PAYLOAD = -1  # the key of a handle's payload among its parts
_FORWARDING = frozenset({"phi", "select", "freeze", "bitcast", "addrspacecast", "ptrtoint"})
_PACKING = ("insertvalue", "extractvalue", "insertelement", "extractelement", "shufflevector")


class Origin(Enum):
    REGION = "argument"
    OPAQUE = "opaque argument"
    STACK = "stack"
    HANDLE = "handle"
    HEAP = "heap"
    TAPE = "tape"
    RETURNED = "result"  # of a function with a custom rule; it may be any other memory too
    GLOBAL = "global"
    UNKNOWN = "unknown"


class Object:
    __slots__ = ("number", "origin", "parts", "pointers", "prefix", "region", "site", "whole")

    def __init__(self, number: int, origin: Origin, site: Value | None, prefix: int) -> None:
        self.number = number
        self.origin = origin
        self.site = site  # the instruction, argument or global that it comes from
        self.region: Region | None = None
        self.pointers: Cells[tuple[Object, Span]] = Cells(prefix)
        self.prefix = prefix
        self.parts: dict[int, Object] = {}  # a handle's payload, or the tables of a tape block
        self.whole: Object | None = None  # the object that this is a part of

    @property
    def is_foreign(self) -> bool:
        """Whether this may be the very memory that some other object stands for."""
        return self.origin in (Origin.UNKNOWN, Origin.OPAQUE, Origin.RETURNED)

    @property
    def is_live_global(self) -> bool:
        return isinstance(self.site, Variable) and self.site.name.startswith(LIVE_GLOBAL)

    @property
    def is_read_only(self) -> bool:
        """Whether it is a global that the entry cannot write."""
        return self.is_live_global or (isinstance(self.site, Variable) and self.site.is_constant)

    @property
    def held(self) -> list[Object]:
        """What the pointers in it may point into."""
        return [target for _, _, (target, _) in self.pointers]

    def __repr__(self) -> str:
        name = self.region.name if self.region else self.site.name if self.site else ""
        return f"{self.origin.value} {name}#{self.number}"


Places = Mapping[Object, Span]
_NOWHERE: Places = {}


def reachable(roots: Iterable[Object]) -> list[Object]:
    """`roots`, and every object that can be reached from them."""
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for holder in found:  # grows meanwhile
        for target in [*holder.held, *holder.parts.values()]:
            if target not in seen:
                seen.add(target)
                found.append(target)
    return found


def _any_element(target: Object) -> Span:
    """Pointers that share a region need not point to the same element of it."""
    return Span(0, target.region.stride) if target.region and target.region.stride else ANYWHERE


class Aliases:
    def __init__(
        self, program: Program, parameters: Iterable[Parameter], regions: Iterable[Region]
    ) -> None:
        self.program = program
        self.objects: list[Object] = []
        self.escaped: dict[Object, Instruction] = {}  # objects that foreign code sees, and where
        self.returned: dict[Instruction, list[Object]] = {}  # by each call with a custom rule
        self._places: dict[Value, dict[Object, Span]] = {}
        self._forms = AffineForms()
        self._by_site: dict[Value, Object] = {}
        self._pools: dict[tuple[Value, ...], Instruction] = {}  # one site stands for each
        self._work = Worklist(program.instructions)
        self.regions = self._describe(list(regions), None)
        self.unknown = self._new(Origin.UNKNOWN, None)
        self._bind_parameters(list(parameters))
        for value in program.users:  # so that no later question makes a new object
            self.places(value)
        for instruction in self._work:
            self._visit(instruction)
        self.outliving = set(reachable(self.regions))  # what the caller can reach afterwards
        reshapes = (i for i in program.instructions if program.calls.kind(i) is Call.RESHAPE)
        containers = (each for call in reshapes for each in self.places(call.operands[0]))
        self.movable = {payload for each in containers for payload in each.parts.values()}

    def places(self, value: Value) -> Places:
        """Empty for a null pointer and for what is no pointer."""
        known = self._places.get(value)
        if known is not None:
            return known
        if isinstance(value, Global):
            return {self._global(value): START}
        if isinstance(value, Constant):
            if value.symbols:
                return {self._global(symbol): ANYWHERE for symbol in value.symbols}
            if value.text.startswith("inttoptr"):
                return {self.unknown: ANYWHERE}
        return _NOWHERE

    def classes(self) -> dict[Object, Object]:
        """A representative for each object, shared by objects that one pointer may point into."""
        classes = DisjointSet(self.objects)
        for places in self._places.values():
            for first, second in pairwise(places):
                classes.merge(first, second)
        return {each: classes[each] for each in self.objects}

    def _new(self, origin: Origin, site: Value | None, prefix: int = 0) -> Object:
        self.objects.append(Object(len(self.objects), origin, site, prefix))
        return self.objects[-1]

    def _at(self, site: Value, origin: Origin) -> Object:
        if site not in self._by_site:
            self._by_site[site] = self._new(origin, site)
        return self._by_site[site]

    def _global(self, symbol: Global) -> Object:
        return self._at(symbol, Origin.GLOBAL)

    def _part(self, whole: Object, key: int, prefix: int = 0) -> Object:
        if key not in whole.parts:
            if whole.origin not in (Origin.HANDLE, Origin.TAPE):
                return self.unknown
            origin = Origin.HEAP if whole.origin is Origin.HANDLE else Origin.TAPE
            whole.parts[key] = self._new(origin, whole.site, prefix)
            whole.parts[key].whole = whole
            self._work.notify(whole)
        return whole.parts[key]

    def _bind_parameters(self, parameters: list[Parameter]) -> None:
        sharers = Counter(parameter.region for parameter in parameters)
        sharers.update(to for each in self.regions if each.region for _, to in each.region.pointers)
        for argument, parameter in zip(self.program.entry.arguments, parameters, strict=True):
            if parameter.region is not None:
                target = self.regions[parameter.region]
                span = _any_element(target) if sharers[parameter.region] > 1 else START
                self._places[argument] = {target: span}
            elif argument.type.is_pointer:
                self._places[argument] = {self._at(argument, Origin.OPAQUE): START}

    def _describe(self, regions: list[Region], call: Instruction | None) -> list[Object]:
        """Objects for the caller's regions, or for those that `call` returns."""
        origin = Origin.RETURNED if call else Origin.REGION
        objects = [self._new(origin, call, region.prefix) for region in regions]
        for each, region in zip(objects, regions, strict=True):
            each.region = None if call else region
        for each, region in zip(objects, regions, strict=True):
            for offset, index in region.pointers:
                target = objects[index]
                span = _any_element(target) if regions[index].stride else START
                each.pointers.add(START.moved(offset, region.stride), _POINTER_SIZE, (target, span))
            if region.payload is not None:
                each.parts[_PAYLOAD] = objects[region.payload]
                objects[region.payload].whole = each
        return objects

    def _include(self, value: Value, places: Iterable[tuple[Object, Span]]) -> None:
        known, changed = self._places.get(value, {}), False
        for target, span in list(places):
            before = known.get(target)
            known[target] = span if before is None else before.join(span)
            changed |= known[target] != before
        if changed:
            self._places[value] = known
            self._work.add(self.program.users.get(value, ()))

    def _visit(self, instruction: Instruction) -> None:
        opcode, operands = instruction.opcode, instruction.operands
        if opcode == "call":
            self._visit_call(instruction)
        elif opcode == "store":
            if stored := self.places(operands[0]):
                self._store(operands[1], operands[0].type.size, stored, instruction)
        elif instruction.type.is_float or 0 < instruction.type.bits < 64:
            return
        elif opcode == "getelementptr":
            step = address_step(instruction, self._forms)
            moved = ((o, span.moved(*step)) for o, span in self.places(operands[0]).items())
            self._include(instruction, moved)
        elif opcode == "load":
            self._load(instruction)
        elif opcode == "alloca":
            self._include(instruction, [(self._at(instruction, Origin.STACK), START)])
        elif opcode in _FORWARDING or opcode in _PACKING:
            for operand in operands:
                self._include(instruction, self.places(operand).items())
        elif opcode == "inttoptr":
            self._include(instruction, (self.places(operands[0]) or self._foreign()).items())
        elif opcode in INTEGER_ARITHMETIC:
            carriers = [places for operand in operands if (places := self.places(operand))]
            if not (opcode == "sub" and len(carriers) == 2):  # a distance points nowhere
                self._include(instruction, ((o, ANYWHERE) for each in carriers for o in each))
        elif opcode == "ret" and operands:
            for call in self.program.callers[self.program.owner[instruction.block]]:
                self._include(call, self.places(operands[0]).items())
        elif opcode in ("atomicrmw", "cmpxchg"):
            self._escape(instruction, operands)

    def _foreign(self) -> Places:
        return {self.unknown: ANYWHERE}

    def _load(self, load: Instruction) -> None:
        for holder, span in list(self.places(load.operands[0]).items()):
            self._work.watch(holder, load)
            cells = holder.pointers.overlapping(span, load.type.size)
            self._include(load, (cell[2] for cell in cells))
            if load.type.is_pointer:
                self._include(load, self._undeclared(holder, bool(cells)).items())

    def _undeclared(self, holder: Object, is_declared: bool) -> Places:
        """Where pointers that the program did not store in `holder` may point."""
        if isinstance(holder.site, Variable):
            content = holder.site.initialiser
            return (holder.site.is_constant and content and self.places(content)) or self._foreign()
        if holder.region:
            is_foreign = not is_declared and not holder.region.is_result
        else:
            is_foreign = holder.origin in (Origin.OPAQUE, Origin.UNKNOWN)
        return self._foreign() if is_foreign or holder in self.escaped else _NOWHERE

    def _store(self, address: Value, size: int, stored: Places, at: Instruction) -> None:
        for holder, span in self.places(address).items():
            for place in stored.items():
                self._hold(holder, span, size, place, at)

    def _hold(
        self, holder: Object, span: Span, size: int, place: tuple[Object, Span], at: Instruction
    ) -> None:
        if holder is self.unknown:
            self._work.watch(place[0], at)
            self._escape_objects(at, [place[0]])
        elif holder.pointers.add(span, size, place):
            self._work.notify(holder)

    def _copy(self, copy: Instruction) -> None:
        size = length_of(copy.operands[2])
        for source, start in list(self.places(copy.operands[1]).items()):
            self._work.watch(source, copy)
            cells = source.pointers.overlapping(start, size)
            if isinstance(source.site, Variable) and source.site.initialiser:
                held = self.places(source.site.initialiser).items()
                cells += [(ANYWHERE, _POINTER_SIZE, place) for place in held]
            for target, end in self.places(copy.operands[0]).items():
                for span, width, place in cells:
                    self._hold(target, span.copied(start, end, size), width, place, copy)

    def _escape(self, at: Instruction, values: Iterable[Value]) -> None:
        self._escape_objects(at, [each for value in values for each in self.places(value)])

    def _escape_objects(self, at: Instruction, roots: list[Object]) -> None:
        if at.block in self.program.raising:
            return
        for each in reachable(roots):
            self._work.watch(each, at)
            if each not in self.escaped:
                self.escaped[each] = at
                self._work.notify(each)

    def _visit_call(self, call: Instruction) -> None:
        kind, operands = self.program.calls.kind(call), call.operands
        if kind is Call.DEFINED:
            callee = defined_callee(call)
            if callee in self.program.callers:
                assert isinstance(callee, Function)
                self._bind(callee.arguments, operands)
        elif kind is Call.COPY:
            self._copy(call)
        elif kind is Call.CUSTOM:
            self._return_from(call)
        elif kind in (Call.ALLOCATE, Call.CREATE):
            pool = pool_key(call)
            handle = self._at(self._pools.setdefault(pool, call) if pool else call, Origin.HANDLE)
            self._part(handle, _PAYLOAD, self.program.calls.external(call).prefix)
            self._include(call, [(handle, START)])
        elif kind in (Call.TAPE_OPEN, Call.TAPE_ALLOC):
            self._include(call, [(self._at(call, Origin.TAPE), START)])
        elif kind in (Call.PAYLOAD, Call.TAPE_TABLE):
            key = _PAYLOAD if kind is Call.PAYLOAD else int_of(operands[2]) or 0
            self._include(call, [(self._part(o, key), START) for o in self.places(operands[0])])
        elif call.calls(views.DATA):
            self._visit_view(call)
        elif kind in (Call.UNKNOWN, Call.INERT):
            if kind is Call.UNKNOWN:
                self._escape(call, operands)
            if call.type.is_pointer or call.type.is_aggregate:
                self._include(call, self._foreign().items())

    def _visit_view(self, call: Instruction) -> None:
        for operand in call.operands[1:3]:  # its form is not yet chosen
            self._include(call, self.places(operand).items())

    def _return_from(self, call: Instruction) -> None:
        if call not in self.returned:
            regions = list(self.program.calls.custom_rule(call).result)
            self.returned[call] = self._describe(regions, call)
        for result in self.returned[call][:1]:  # it is copied to the first argument
            for holder, start in self.places(call.operands[0]).items():
                for span, size, place in result.pointers:
                    self._hold(holder, start.moved(*span), size, place, call)

    def _bind(self, arguments: list[Argument], operands: list[Value]) -> None:
        for argument, operand in zip(arguments, operands, strict=False):
            self._include(argument, self.places(operand).items())
