"""Find the arguments' memory, by following the paths that the request gives."""

from collections.abc import Mapping, Sequence

from revertase_passes.analysis.program import Program
from revertase_passes.checkpoints.tags import region_tag
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I64, PTR, VOID, Type, array
from revertase_passes.ir.values import Block, Function, Module, Value, i64, zero
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.marks import checkpoints as marks
from revertase_passes.marks import restarts
from revertase_passes.marks.checkpoints import BLOCKS, PERMANENT, Use, call_runtime
from revertase_passes.request import PAYLOAD, Extent, Path, Request, Role
from revertase_passes.utils.outlining import take_as_arguments


def track_arguments(program: Program, start: Builder, uses: Mapping[int, Use]) -> None:
    """`start` is at the start of the entry. `uses` has the most that any loop does with a tag."""
    assert program.request.replay is not None
    module = program.module
    function = module.define("revertase.checkpoint.arguments", VOID)
    block = function.add_block("entry")
    for extent in program.request.replay.extents:
        tag = region_tag(extent.region, extent.is_constant)
        if tag in uses:
            walk = Walk(module, program.request, function, block, program.entry.arguments)
            if extent.handle:
                handle = walk.word(extent.handle, PTR)
                keep = intrinsics.tape_function(module, intrinsics.TAPE_KEEP)
                walk.builder.call(keep, (zero(PTR), handle))
            if uses[tag] > Use.KEPT:
                data, size, *axes = walk.block_of(extent)
                where = data, size, marks.key(PERMANENT), *axes
                call_runtime(module, walk.builder, marks.TRACK, BLOCKS, tag, *where)
            block = walk.finish()
    Builder(block).ret()
    start.call(function, take_as_arguments(function))
    canonicalise(function)


class Walk:
    """Code at the end of `block`. A field that was never assigned is null, and then it is left."""

    def __init__(
        self,
        module: Module,
        request: Request,
        function: Function,
        block: Block,
        parameters: Sequence[Value],
    ) -> None:
        self._module, self._request = module, request
        self._function, self._parameters = function, parameters
        self.builder, self._end = Builder(block), function.add_block("followed")

    def finish(self) -> Block:
        self.builder.jump(self._end)
        return self._end

    def block_of(self, extent: Extent) -> list[Value]:
        """The data, the size of an item, the number of axes, and their pairs."""
        data, size = self.word(extent.data, PTR), i64(extent.size)
        words = [self.word(path, I64) for axis in extent.axes for path in axis]
        if extent.owner:
            owner, data = self.word(extent.owner, PTR), self.builder.cast("inttoptr", data, PTR)
            measure = restarts.GENERATOR_SIZE, owner, data
            return [
                data,
                restarts.call_runtime(self._module, self.builder, *measure),
                i64(0),
                zero(PTR),
            ]
        pairs = Builder(self._function.entry, 0).alloca(array(I64, len(words)), "axes")
        for index, word in enumerate(words):
            self.builder.store(word, self.builder.element(I64, pairs, i64(index)))
        return [data, size, i64(len(extent.axes)), pairs]

    def present(self, pointer: Value) -> Value:
        onward = self._function.add_block("follow")
        self.builder.branch(self.builder.icmp("eq", pointer, zero(PTR)), self._end, onward)
        self.builder = Builder(onward)
        return pointer

    def word(self, path: Path, type: Type) -> Value:
        value = self._parameters[path[0]]
        for position, offset in enumerate(path[1:], 2):
            self.present(value)
            if offset == PAYLOAD:
                roles = self._request.externals.items()
                name = next(name for name, each in roles if each.role is Role.PAYLOAD)
                value = self.builder.call(self._module.declare(name, PTR, (PTR,)), (value,))
            else:
                address = self.builder.offset(value, i64(offset))
                value = self.builder.load(type if position == len(path) else PTR, address)
        return value
