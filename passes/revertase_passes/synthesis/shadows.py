"""Compute a shadow beside every pointer that needs one, by the same address arithmetic.

Afterwards every function also takes the shadows of its arguments, a failure cell and, in reverse
mode, the tape. Shadow memory is allocated zeroed and holds the shadows of stored pointers. No float
in it is touched: that is for tangent or adjoint synthesis.
"""

from collections.abc import Callable
from itertools import product

from revertase_passes.activity.restored_ranges import restored_ranges
from revertase_passes.activity.shadowed import Shadowed
from revertase_passes.analysis.adjoint_schedule import ZERO_SHADOW
from revertase_passes.analysis.aliases import Origin
from revertase_passes.analysis.calls import Call
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.graph import reverse_postorder
from revertase_passes.ir.locations import location_of_copy
from revertase_passes.ir.types import DOUBLE, FLOAT, I32, PTR, Type, array
from revertase_passes.ir.values import (
    INTEGER_ARITHMETIC,
    Argument,
    Constant,
    Function,
    Global,
    Instruction,
    Value,
    constant,
    i64,
    int_of,
    zero,
)
from revertase_passes.marks import checkpoints as marks
from revertase_passes.request import Mode
from revertase_passes.rules.rule import Rule
from revertase_passes.synthesis.checkpoint_tangents import (
    NAMING,
    spacing_of,
    take_tangents,
    track_tangents,
)
from revertase_passes.synthesis.frames import Frame
from revertase_passes.synthesis.shadow_allocation import ShadowAllocator, payload_function
from revertase_passes.synthesis.shadow_globals import ShadowGlobals
from revertase_passes.synthesis.untyped_memory import structure_ranges


class Shadows:
    """Running the pass is making one of these."""

    def __init__(self, shadowed: Shadowed, carried: frozenset[Type] = frozenset()) -> None:
        self.carried = carried
        self.shadowed = shadowed
        self.activity = shadowed.activity
        self.program = program = shadowed.program
        self.width = program.request.width
        self.is_forward = program.request.mode is Mode.FORWARD
        self.frames = {each: Frame(program.module, each) for each in program.functions}
        self.primal_of: dict[Value, Value] = {}
        self.rules: dict[Instruction, Rule] = {}  # that the reverse sweep prefers to the usual ones
        self._lanes: dict[Value, list[Value]] = {}
        self._payloads: dict[Value, list[Value]] = {}  # of the shadows of pooled allocations
        self._globals = ShadowGlobals(program.module, self.width)
        self._spacing = spacing_of(program) if marks.TAKE in program.module.functions else 1
        self._refuse_scrambled_addresses()
        self.shadowed_positions = {
            function: [i for i, each in enumerate(function.arguments) if shadowed.has_shadow(each)]
            for function in program.functions
        }
        for function in program.functions:
            self._extend_signature(function)
        for function in program.functions:
            self._mirror_function(self.frames[function])

    def of(self, value: Value) -> list[Value]:
        """One shadow per lane. A pointer that has none gives null, and an integer itself."""
        if value in self._lanes:
            return self._lanes[value]
        if isinstance(value, Global | Constant) and self.shadowed.has_shadow(value):
            return self._globals.of(value)
        is_plain = isinstance(value, Constant) and not self.activity.aliases.places(value)
        return [value if is_plain or value.type.is_int else zero(value.type)] * self.width

    def sum_type(self, value: Value) -> Type:
        """The type in which the adjoint of an active value is summed."""
        type = self.activity.values[value]
        return DOUBLE if type is FLOAT and FLOAT in self.carried else type

    def output_type(self, function: Function, argument: Argument) -> Type:
        """The type in which a reverse sweep gives the adjoint of an active argument."""
        is_entry = function is self.program.entry
        return self.activity.values[argument] if is_entry else self.sum_type(argument)

    def blocks(self, pointer: Value) -> tuple[list[Value], int]:
        """The blocks that shadow the one at `pointer`, and how many times its size each is."""
        if self.shadowed.interleaved_type(pointer):
            return self.of(pointer)[:1], self.width
        return self._payloads.get(pointer) or self.of(pointer), 1

    def companions(
        self, call: Instruction, tangents: Callable[[Value], list[Value]] | None
    ) -> list[Value]:
        """What a custom rule's derivative takes after the primal arguments, lane after lane."""
        lanes = [
            tangents(each) if tangents and each.type.is_float else self.of(each)
            for each in call.operands
            if each.type.is_pointer or (tangents and each.type.is_float)
        ]
        return [each[lane] for lane in range(self.width) for each in lanes]

    def hidden_arguments(self, frame: Frame) -> list[Argument]:
        return [frame.failure] if self.is_forward else [frame.failure, frame.tape]

    def _refuse_scrambled_addresses(self) -> None:
        """The shadow of `p + n` is `shadow(p) + n`, but that of `p & -16` is anyone's guess."""
        places = self.activity.aliases.places
        scrambling = INTEGER_ARITHMETIC - {"add", "sub"}
        scrambled = {o for i in self.program.live if i.opcode in scrambling for o in places(i)}
        for each in self.program.live:
            if each.opcode == "inttoptr" and self.shadowed.objects & scrambled & set(places(each)):
                cause = "it is computed from the bits of an address of active data [address-bits]"
                raise self.activity.refuse(each, "this pointer", cause)

    def _extend_signature(self, function: Function) -> None:
        for position in self.shadowed_positions[function]:
            primal = function.arguments[position]
            lanes = [Argument(primal.type, f"{primal.name}.shadow") for _ in range(self.width)]
            self._lanes[primal] = list(lanes)
            self.primal_of.update(dict.fromkeys(lanes, primal))
            function.arguments += lanes
        function.arguments += self.hidden_arguments(self.frames[function])

    def _mirror_function(self, frame: Frame) -> None:
        allocate, phis = ShadowAllocator(frame, self.shadowed), []
        for block in reverse_postorder(frame.function):
            originals, block.instructions = block.instructions, []
            for instruction in originals:
                builder = Builder(block, metadata=location_of_copy(instruction))
                if ZERO_SHADOW in instruction.metadata:
                    self._show_zero(builder, instruction)
                    continue
                block.append(instruction)
                if instruction.opcode == "call":
                    self._mirror_call(allocate, builder, instruction)
                elif instruction.opcode == "store":
                    self._mirror_store(builder, instruction)
                elif not self.shadowed.has_shadow(instruction):
                    continue
                elif instruction.opcode == "alloca":
                    self._lanes[instruction] = allocate.slot(builder, instruction)
                else:
                    self._lanes[instruction] = self._repeat(builder, instruction)
                    phis += [instruction] * (instruction.opcode == "phi")
        for phi in phis:  # their operands along back edges have shadows only now
            for lane, shadow in enumerate(self._lanes[phi]):
                assert isinstance(shadow, Instruction)
                shadow.operands = [self.of(operand)[lane] for operand in phi.operands]

    def _show_zero(self, builder: Builder, fill: Instruction) -> None:
        pointer, _, size = fill.operands[:3]
        blocks, factor = self.blocks(pointer)
        for each in blocks if self.shadowed.has_shadow(pointer) else ():
            whole = builder.mul(size, constant(size.type, factor))
            intrinsics.clear(self.program.module, builder, each, whole)

    def _repeat(self, builder: Builder, primal: Instruction) -> list[Value]:
        """The same instruction on the shadows of its pointers, once per lane."""
        is_derived = primal.opcode in ("getelementptr", "call")  # from its first operand alone
        is_interleaved = is_derived and self.shadowed.interleaved_type(primal)
        lanes: list[Value] = []
        for lane in range(1 if is_interleaved else self.width):
            shadow = primal.copy()
            shadow.name, shadow.metadata, shadow.call = f"{primal.name}.shadow", {}, None
            for position, operand in enumerate(primal.operands[: 1 if is_derived else None]):
                shadow.operands[position] = self.of(operand)[lane]
            if is_interleaved and primal.opcode == "getelementptr":
                shadow.element = array(primal.element, self.width)
            self.primal_of[shadow] = primal
            lanes.append(builder.emit(shadow))
        return self._spread(builder, primal, lanes) if is_interleaved else lanes

    def _spread(self, builder: Builder, primal: Value, lanes: list[Value]) -> list[Value]:
        """In interleaved memory, the other lanes follow the first."""
        type = self.shadowed.interleaved_type(primal)
        return (
            [builder.element(type, lanes[0], i64(k)) for k in range(self.width)] if type else lanes
        )

    def _mirror_store(self, builder: Builder, store: Instruction) -> None:
        value, address = store.operands
        if store in self.activity.effects or not (value.type.is_int or value.type.is_pointer):
            return
        if self.shadowed.is_structure(address):
            for stored, shadow in zip(self.of(value), self.of(address), strict=True):
                builder.store(stored, shadow, store.align)

    def _mirror_call(self, allocate: ShadowAllocator, builder: Builder, call: Instruction) -> None:
        kind, shadowed, frame = self.program.calls.kind(call), self.shadowed, allocate.frame
        is_of_tape = (
            kind in (Call.TAPE_ALLOC, Call.TAPE_KEEP) or call.callee_name in marks.TAKING_TAPE
        )
        if is_of_tape and call.operands[0] is zero(PTR) and not self.is_forward:
            allocate.with_tape(call)
        elif call.calls(intrinsics.TAPE_MARK, intrinsics.TAPE_REWIND) and not self.is_forward:
            call.operands[0] = frame.tape  # those of an earlier derivative are gone
        if self.is_forward and (call.callee_name in NAMING or marks.pool_key(call)):
            self._mirror_checkpoint(frame, builder, call)
        elif call.callee_name in (marks.TRACK, marks.TRACK_HANDLE):
            self._track_structure(allocate, builder, call)
        elif isinstance(call.callee, Function) and call.callee in self.frames:
            for position in self.shadowed_positions[call.callee]:
                call.operands += self.of(call.operands[position])
            call.operands += self.hidden_arguments(frame)
            frame.derived_call(call)
        elif kind in (Call.COPY, Call.FILL) and shadowed.is_structure(call.operands[0]):
            self._mirror_structure(builder, call)
        elif kind in (Call.RETAIN, Call.RELEASE) and shadowed.is_counted(call.operands[0]):
            self._mirror_count(frame, builder, call, kind is Call.RELEASE)
        elif kind is Call.TAPE_KEEP and shadowed.is_counted(call.operands[1]):
            assert isinstance(call.callee, Function)
            for lane in self.of(call.operands[1]):
                frame.allocation(builder.call(call.callee, (call.operands[0], lane)))
        elif kind is Call.RESHAPE and shadowed.has_shadow(call.operands[0]):
            name = self.program.calls.external(call).shadow or call.callee_name or ""
            reshape = frame.module.declare(name, I32, [each.type for each in call.operands])
            for lane in self.of(call.operands[0]):
                frame.allocation(builder.call(reshape, (lane, *call.operands[1:])))
        elif not shadowed.has_shadow(call):
            return
        elif kind is Call.CREATE:
            self._lanes[call] = [
                frame.allocation(builder.emit(call.copy())) for _ in range(self.width)
            ]
        elif marks.pool_key(call):
            self._lanes[call] = allocate.pooled(builder, call)
            self._payloads[call] = self._payloads_of(builder, call)
        elif kind is Call.ALLOCATE:
            self._lanes[call] = allocate.heap(builder, call)
        elif kind is Call.TAPE_ALLOC:
            self._lanes[call] = allocate.tape_block(builder, call)
        elif kind is Call.PAYLOAD and not shadowed.is_counted(call.operands[0]):
            self._lanes[call] = self._spread(builder, call, self.of(call.operands[0]))
        elif kind in (Call.PAYLOAD, Call.TAPE_TABLE):
            self._lanes[call] = self._repeat(builder, call)

    def _mirror_checkpoint(self, frame: Frame, builder: Builder, call: Instruction) -> None:
        if not marks.pool_key(call):
            block = call.operands[NAMING[call.callee_name or ""]]
            if self.shadowed.has_shadow(block):
                track_tangents(frame, builder, call, *self.blocks(block))
        elif self.shadowed.has_shadow(call):
            self._lanes[call] = take_tangents(frame, builder, call, self.width, self._spacing)
            for payload in (
                self._payloads_of(builder, call) if call.callee_name == marks.TAKE else ()
            ):
                intrinsics.clear(frame.module, builder, payload, call.operands[4])

    def _payloads_of(self, builder: Builder, handle: Value) -> list[Value]:
        if not self.shadowed.is_counted(handle):
            return self.of(handle)
        return [builder.call(payload_function(self.program), (lane,)) for lane in self.of(handle)]

    def _track_structure(
        self, allocate: ShadowAllocator, builder: Builder, call: Instruction
    ) -> None:
        """A snapshot of pointers must hold their shadows too."""
        table, tag, pointer, size = call.operands[1:5]
        is_handle, blocks = (
            call.callee_name == marks.TRACK_HANDLE,
            self.activity.aliases.places(pointer),
        )
        parts = (
            [part for each in blocks for part in each.parts.values()] if is_handle else [*blocks]
        )
        if self.shadowed.objects.isdisjoint(parts):
            return
        ranges = restored_ranges(self.activity, call, parts, int_of(size) or 0)
        lanes = self._payloads_of(builder, pointer) if is_handle and ranges else self.of(pointer)
        for lane, (start, length) in product(lanes, ranges):
            where = (
                builder.offset(lane, i64(start)),
                length,
                marks.key(marks.FOLLOWER),
                0,
                zero(PTR),
            )
            allocate.with_tape(
                marks.call_runtime(self.program.module, builder, marks.TRACK, table, tag, *where)
            )

    def _mirror_count(
        self, frame: Frame, builder: Builder, call: Instruction, is_release: bool
    ) -> None:
        places = self.activity.aliases.places(call.operands[0])
        if is_release and not self.is_forward and any(o.origin is Origin.REGION for o in places):
            # The caller's structure may be letting go of a shadow that the reverse sweep writes.
            # If keeping fails, it must not be between the release and the store that follows it.
            before = Builder(builder.block, len(builder.block.instructions) - 1, builder.metadata)
            for lane in self.of(call.operands[0]):
                frame.keep(before, lane)
        self._repeat(builder, call)

    def _mirror_structure(self, builder: Builder, call: Instruction) -> None:
        """Repeat a copy or fill on the pointers and integers of the shadow."""
        target, source = call.operands[:2]
        is_copy = source.type.is_pointer
        from_shadow = is_copy and self.shadowed.is_structure(source)
        sources = self.of(source) if from_shadow else [source] * self.width
        assert isinstance(call.callee, Function)
        for start, size in structure_ranges(call, self.shadowed):
            for to, origin in zip(self.of(target), sources, strict=True):
                origin = builder.offset(origin, i64(start)) if is_copy else origin
                arguments = (builder.offset(to, i64(start)), origin, size, *call.operands[3:])
                builder.call(call.callee, arguments)
