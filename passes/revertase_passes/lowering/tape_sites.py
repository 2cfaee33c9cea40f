"""Tell the tape runtime which lines of the user's source each request is for.

A *site* is a global that holds the runtime's counters, and then a description as JSON. Afterwards

    tape.alloc.atN(tape, bytes, site, start, site, ...)   with N further parts, each from its start
    tape.reuse.at(tape, bytes, key, cache, site)
    revertase_tape_keep_at(tape, handle, site)

A function that is called from several lines cannot know which loop it serves, and nor can a custom
rule. Their requests name no site, and the caller leaves that of the call in the tape.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from revertase_passes.analysis.program import callees
from revertase_passes.errors import Location
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.locations import LOCATION, location_of
from revertase_passes.ir.patterns import users_among
from revertase_passes.ir.spelling import escape
from revertase_passes.ir.types import I8, I64, array, struct
from revertase_passes.ir.values import (
    Argument,
    Constant,
    Function,
    Instruction,
    Module,
    Value,
    Variable,
    i64,
    int_of,
)
from revertase_passes.marks.checkpoints import TAKING_TAPE

ALLOC_AT = f"{intrinsics.TAPE_ALLOC}.at"
REUSE_AT = f"{intrinsics.TAPE_REUSE}.at"
_KEEP_AT = f"{intrinsics.TAPE_KEEP}_at"
_REQUESTS = (intrinsics.TAPE_ALLOC, intrinsics.TAPE_REUSE, intrinsics.TAPE_KEEP)

_COUNTERS = array(I64, 5)
_DEFAULT_SITE = 96  # its offset in the runtime's tape
_UNKNOWN = Location("<unknown>", 0, "<unknown>")

Chain = tuple[tuple[str, int, str], ...]  # a line, and then the calls that led to it


@dataclass(frozen=True)
class Site:
    weights: tuple[tuple[Chain, int], ...] = ()  # how its bytes divide between lines

    def text(self) -> str:
        return json.dumps(self.weights, separators=(",", ":"))

    @classmethod
    def parse(cls, text: bytes) -> Site:
        weights = json.loads(text) if text else ()
        chains = tuple((tuple(map(tuple, chain)), weight) for chain, weight in weights)
        return cls(chains)

    def divide(self, size: int, libraries: tuple[str, ...]) -> Iterator[tuple[Location, int]]:
        """Whole shares, which add up to `size`. A line under `libraries` counts as its caller."""
        weights = self.weights or (((), 1),)
        rest = sum(weight for _, weight in weights)
        for chain, weight in weights:
            location = None
            for file, line, function in reversed(chain):
                if location is None or not file.startswith(libraries):
                    location = Location(file, line, function, location)
            share = size * weight // rest
            size, rest = size - share, rest - weight
            yield location or _UNKNOWN, share


def name_sites(module: Module, rules: Collection[str] = ()) -> None:
    """`rules` names the functions that custom rules bring."""
    if any(name in module.functions for name in _REQUESTS):
        _Namer(module, rules).run()


def make_dispensable(module: Module, builder: Builder, tape: Value, payer: Instruction) -> None:
    """Charge a new tape's requests to a line. The call can do without them, so the runtime keeps
    no record of refusing one, which it knows by the space that starts the site's description.
    """
    text = " " + Site(((_chain(module, payer), 1),)).text()
    builder.store(_new_site(module, text), builder.offset(tape, i64(_DEFAULT_SITE)))


def _new_site(module: Module, text: str, number: int = 0) -> Variable:
    content = struct((_COUNTERS, letters := array(I8, len(text) + 1)))
    value = f'{{ {_COUNTERS} zeroinitializer, {letters} c"{escape(text)}\\00" }}'
    name = module.unused_name(f"tape.site.{number}")
    module.variables[name] = Variable(name, content, Constant(content, value), suffix=", align 8")
    return module.variables[name]


class _Namer:
    def __init__(self, module: Module, rules: Collection[str]) -> None:
        self._module, self._rules = module, rules
        self._variables: dict[Site, Variable] = {}
        self._calls: dict[Function, list[Instruction]] = {
            function: [each for each in function.instructions() if each.opcode == "call"]
            for function in module.definitions()
        }

    def run(self) -> None:
        callees_first = callees(self._calls)
        contexts = self._contexts(callees_first[::-1])
        tapes: dict[Value | None, int] = {}  # where a function with no context takes its tape
        tapes |= {each: 0 for name, each in self._module.functions.items() if name in TAKING_TAPE}
        for function in callees_first:
            users = [c for c in self._calls[function] if c.callee_name in _REQUESTS]
            users += [call for call in self._calls[function] if call.callee in tapes]
            if function not in contexts:
                for call in users:
                    if isinstance(tape := call.operands[tapes.get(call.callee, 0)], Argument):
                        tapes[function] = function.arguments.index(tape)
            elif users:
                lines = _Lines(self._module, function, contexts[function])
                for call in users:
                    self._name(call, lines, tapes.get(call.callee))

    def _contexts(self, callers_first: list[Function]) -> dict[Function, Chain]:
        """The calls that lead to each function that is reached in only one way."""
        contexts: dict[Function, Chain] = {}
        ways: dict[Value | None, set[Chain | None]] = defaultdict(set)
        for function in callers_first:
            way, *others = ways[function] or {()}
            context = None if others or function.name in self._rules else way
            if context is not None:
                contexts[function] = context
            for call in self._calls[function]:
                if call.callee in self._calls:
                    chain = None if context is None else _chain(self._module, call) + context
                    ways[call.callee].add(chain)
        return contexts

    def _name(self, call: Instruction, lines: _Lines, tape_position: int | None) -> None:
        if tape_position is not None:
            builder = Builder.before(call)
            address = builder.offset(call.operands[tape_position], i64(_DEFAULT_SITE))
            builder.store(self._variable(lines.site_of(call)), address)
            return
        (_, first), *parts = lines.parts_of(call)
        call.operands += [self._variable(first)]
        call.operands += [each for start, site in parts for each in (start, self._variable(site))]
        names = dict(zip(_REQUESTS, (f"{ALLOC_AT}{len(parts)}", REUSE_AT, _KEEP_AT), strict=True))
        old = call.callee
        assert isinstance(old, Function)
        types = [operand.type for operand in call.operands]
        call.callee = self._module.declare(names[old.name], old.result, types, old.attributes)
        call.call = None

    def _variable(self, site: Site) -> Variable:
        if site not in self._variables:
            self._variables[site] = _new_site(self._module, site.text(), len(self._variables))
        return self._variables[site]


class _Lines:
    """The lines that a function's requests serve: for a table, those whose values it holds."""

    def __init__(self, module: Module, function: Function, context: Chain) -> None:
        self._module, self._context = module, context
        self._users = users_among(function.instructions())
        self._nearest: dict[Instruction, Instruction] = {}  # the last with a location
        located = [each for each in function.instructions() if LOCATION in each.metadata]
        last = located[0] if located else None
        for each in function.instructions():
            last = each if LOCATION in each.metadata else last
            self._nearest[each] = last or each

    def site_of(self, call: Instruction) -> Site:
        return Site(((self._line_of(call), 1),))

    def parts_of(self, call: Instruction) -> list[tuple[Value, Site]]:
        """Where each part of a request starts, and its site."""
        if call.callee_name != intrinsics.TAPE_ALLOC:
            return [(i64(0), self.site_of(call))]
        tables = [each for each in self._users[call] if each.callee_name == intrinsics.TAPE_TABLE]
        tables.sort(key=lambda table: int_of(table.operands[2]) or 0)
        if not tables:
            is_row = any(_is_link(each, call) for each in self._users[call])
            stored = self._stored_in([call]) if is_row else ()
            return [(i64(0), Site(stored) if stored else self.site_of(call))]
        starts = [table.operands[1] for table in tables]
        before = set(call.block.instructions[: call.block.instructions.index(call)])
        if any(isinstance(start, Instruction) and start not in before for start in starts):
            return [(i64(0), Site(self._stored_in(tables)))]  # LLVM has moved them
        return [(each.operands[1], Site(self._stored_in([each]))) for each in tables]

    def _stored_in(self, blocks: list[Instruction]) -> tuple[tuple[Chain, int], ...]:
        def derived(address: Instruction) -> list[Instruction]:
            return [each for each in self._users[address] if each.opcode == "getelementptr"]

        weights: Counter[Chain] = Counter()
        for address in postorder(blocks, derived):
            for store in self._users[address]:
                is_into = store.opcode == "store" and store.operands[1] is address
                if is_into and not _is_link(store, address):
                    value = store.operands[0]
                    made = value if isinstance(value, Instruction) else store
                    weights[self._line_of(made)] += value.type.size
        return tuple(weights.items())

    def _line_of(self, instruction: Instruction) -> Chain:
        """Its own, or else that of what it converts or keeps, or of what uses it, or any nearby.

        A phi's own is the head of its loop, which says less than the line that uses it.
        """
        own = [] if instruction.opcode == "phi" else [instruction, *instruction.operands[-1:]]
        if instruction.callee_name == intrinsics.TAPE_KEEP:
            own.reverse()
        for each in (*own, *self._users[instruction], self._nearest[instruction]):
            if isinstance(each, Instruction) and (chain := _chain(self._module, each)):
                return chain + self._context
        return self._context


def _is_link(store: Instruction, row: Value) -> bool:
    """Whether it stores in `row` the row of the iteration before."""
    if store.opcode != "store" or store.operands[1] is not row:
        return False
    return isinstance(previous := store.operands[0], Instruction) and row in previous.operands


def _chain(module: Module, instruction: Instruction) -> Chain:
    location = location_of(module, instruction)
    links = location.chain() if location else []
    return tuple((each.file, each.line, each.function) for each in links)
