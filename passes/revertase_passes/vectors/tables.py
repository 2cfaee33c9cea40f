"""Start each table of an interleaved tape block at the same offset for all elements.

The scalar loop packs a block's tables, so where they start depends on the lengths of inner loops.
If those vary, one element's table would lie across another's, with other types and uniform cells.
"""

from revertase_passes.analysis.loops import LoopForest
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I64
from revertase_passes.ir.values import Function, i64, int_of
from revertase_passes.vectors.divergence import LARGEST, Divergence
from revertase_passes.vectors.storage import Storage
from revertase_passes.vectors.unfit import UnfitError


def space_tables(fn: Function, storage: Storage) -> None:
    """For each site that runs once in an iteration, give every table room for the largest block.

    An offset may then be used where its definition does not dominate, and is undefined there only
    if the block is.
    """
    (loop,) = LoopForest(fn).roots
    calls = [i for b in loop.blocks for i in b.instructions if i.calls(intrinsics.TAPE_TABLE)]
    for site in (each for each in storage.sites if each.block in loop.own_blocks):
        made = storage.places(site).keys()
        tables = [each for each in calls if not made.isdisjoint(storage.places(each.operands[0]))]
        is_alone = all(storage.places(each.operands[0]).keys() == made for each in tables)
        is_alone &= all(made.isdisjoint(storage.places(a.pointer)) for a in storage.accesses)
        if not is_alone or not any(loop.defines(each.operands[1]) for each in tables):
            continue
        builder, numbers = Builder.before(site), [int_of(each.operands[2]) or 0 for each in tables]
        largest = builder.call(Function(LARGEST, I64, ()), site.operands[1:])
        distance = builder.binary("and", builder.add(largest, i64(7)), i64(-8), "distance")
        site.operands[1] = builder.mul(distance, i64(max(numbers) + 1))
        for table, number in zip(tables, numbers, strict=True):
            table.operands[1] = builder.mul(distance, i64(number))


def refuse_uneven_tables(storage: Storage, divergence: Divergence) -> None:
    for site in filter(storage.is_interleaved, storage.sites):
        has_several = any(len(each.parts) > 1 for each in storage.places(site))
        if has_several and site.operands[1] in divergence.varying:
            raise UnfitError("a loop within an inner loop has a different length each time")
