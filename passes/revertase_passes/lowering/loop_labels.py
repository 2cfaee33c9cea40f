"""Label the innermost loops of a derivative, and find what LLVM's optimiser has made of them.

A label is a property in `!llvm.loop`, which LLVM keeps on every copy of a loop and does not read.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from revertase_passes.analysis.loops import Loop, LoopForest
from revertase_passes.analysis.notes import Remark
from revertase_passes.errors import Location
from revertase_passes.ir.locations import location_of
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.spelling import nodes_named_in
from revertase_passes.ir.values import Instruction, Module

_LABEL = re.compile(r'!\{!"revertase\.loop", i32 (\d+)\}')


@dataclass(frozen=True)
class Vectors:
    """What the widest copy of a loop computes with. One lane means that it is scalar."""

    lanes: int
    bits: int


def label_loops(module: Module) -> list[Remark]:
    """For each line of each innermost loop that handles floats, a remark that names the sweep."""
    remarks, count = [], 0
    for function in module.definitions():
        sweep = "reverse" if ".reverse" in function.name else "forward"
        for loop in LoopForest(function).loops:
            if not loop.children and (lines := _lines_of(module, loop)):
                _add_label(module, loop, count)
                remarks += [Remark(line, "loop", sweep, count) for line in lines]
                count += 1
    return remarks


def measure_loops(ir: str) -> Mapping[int, Vectors]:
    """By label. A loop that LLVM has unrolled, deleted or turned into a call has no entry."""
    module, found = parse_module(ir), dict[int, Vectors]()
    for function in module.definitions():
        for loop in LoopForest(function).loops:
            types = [value.type for each in _float_work(loop) for value in (each, *each.operands)]
            vectors = [t for t in types if t.kind == "vector" and t.elements[0].is_float]
            sizes = [(t.count, t.elements[0].bits) for t in vectors]
            widest = Vectors(*max(sizes, default=(1, 0)))
            for label in _labels_of(module, loop):
                found[label] = max(found.get(label, widest), widest, key=lambda v: v.lanes)
    return found


def _float_work(loop: Loop) -> Iterator[Instruction]:
    for block in loop.own_blocks:
        for each in block.instructions:
            types = (value.type for value in (each, *each.operands))
            scalars = (t.elements[0] if t.kind == "vector" else t for t in types)
            if each.opcode != "phi" and any(t.is_float for t in scalars):
                yield each


def _lines_of(module: Module, loop: Loop) -> list[Location]:
    return list(dict.fromkeys(filter(None, (location_of(module, i) for i in _float_work(loop)))))


def _add_label(module: Module, loop: Loop, number: int) -> None:
    label = module.add_metadata(f'!{{!"revertase.loop", i32 {number}}}')
    branches = [latch.terminator for latch in loop.latches]
    others = nodes_named_in(module.metadata.get(branches[0].metadata.get("llvm.loop", ""), ""))[1:]
    node = module.add_metadata("")
    module.metadata[node] = f"distinct !{{{', '.join([node, *others, label])}}}"
    for branch in branches:
        branch.metadata["llvm.loop"] = node


def _labels_of(module: Module, loop: Loop) -> Iterator[int]:
    for latch in loop.latches:
        properties = module.metadata.get(latch.terminator.metadata.get("llvm.loop", ""), "")
        for node in nodes_named_in(properties):
            if match := _LABEL.fullmatch(module.metadata[node]):
                yield int(match[1])
