"""Store or recompute: how each value that the reverse sweep needs gets there.

A value outside all loops is simply kept. Inside loops, the values that cannot be recomputed are
separated from those that are needed by a minimum cut, weighted by size and loop depth. What is cut
goes on the tape, and everything after it is recomputed. So a linear kernel has no tape.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Argument, Instruction, Value
from revertase_passes.tape.min_cut import UNCUTTABLE, cheapest_cut
from revertase_passes.tape.nests import Nest
from revertase_passes.tape.repeatable import Repeatable
from revertase_passes.tape.retention import retained_by
from revertase_passes.tape.reverse_cfg import ReverseCFG
from revertase_passes.tape.variation import Variation

_TRIPS_ASSUMED = 8
_DEEPEST_WEIGHED = 6
_ADDRESSING = ("getelementptr", "add", "sub", "mul", "shl")


class Need(NamedTuple):
    purpose: str  # reads on into `user`: "the adjoint of"
    user: Instruction


class Reason(NamedTuple):
    need: Need
    obstacle: str


@dataclass(frozen=True)
class TapePlan:
    kept: tuple[Value, ...]  # once per call
    taped: Mapping[Instruction, Reason]  # once per iteration of the loop that defines it
    nests: Mapping[Instruction, Nest]  # how those in counted loops are indexed
    recomputed: tuple[Instruction, ...]
    retained: tuple[Instruction, ...]  # allocations and releases of what the reverse sweep reads


def plan_tape(
    needs: Mapping[Value, Need],
    reverse_cfg: ReverseCFG,
    repeatable: Repeatable,
    reread: Iterable[tuple[Instruction, Value]],
) -> TapePlan:
    """`reread` are the calls whose own reverse sweeps read through a pointer again."""
    forest, obstacles = (
        reverse_cfg.forest,
        repeatable.obstacles(reverse_cfg.forest, reverse_cfg.dominators),
    )
    counters = {loop.counter for loop in forest.loops}

    def depth(value: Value) -> int:
        if not isinstance(value, Instruction) or value in counters:
            return 0
        return forest.depth_of(value.block)

    def inputs(value: Value) -> list[Value]:
        if value in obstacles or not isinstance(value, Instruction):
            return []
        return [operand for operand in value.operands if depth(operand)]

    sinks = [value for value in needs if depth(value)]
    cone = postorder(sinks, inputs)
    sources = [value for value in cone if value in obstacles]
    variation = Variation(reverse_cfg, repeatable)
    cost: dict[Value, int] = {
        v: v.type.size * _TRIPS_ASSUMED ** min(variation.dimensions(v), _DEEPEST_WEIGHED)
        for v in cone
        if isinstance(v, Instruction)
    }
    cost |= dict.fromkeys(filter(repeatable.must_repeat, cone), UNCUTTABLE)
    edges = [(operand, value) for value in cone for operand in inputs(value)]
    cut = cheapest_cut(cost, edges, sources, sinks) if sources else set()

    inherited: dict[Value, str] = {}
    for value in cone:  # operands first
        causes = (inherited[operand] for operand in inputs(value) if operand in inherited)
        if cause := obstacles.get(value) or next(causes, None):
            inherited[value] = cause

    kept: list[Value] = []
    taped: dict[Instruction, Reason] = {}
    recomputed: list[Instruction] = []
    wanted = dict(needs)
    pending = list(wanted)
    for value in pending:  # grows meanwhile
        if value in counters or not isinstance(value, Instruction | Argument):
            continue
        is_pinned = repeatable.must_repeat(value)
        is_open = depth(value) or is_pinned or _is_evident_again(value, repeatable)
        if not is_open or not isinstance(value, Instruction):
            kept.append(value)
        elif value in obstacles:
            taped[value] = Reason(wanted[value], obstacles[value])
        elif value in cut and not is_pinned:
            taped[value] = Reason(wanted[value], f"is made from a value that {inherited[value]}")
        else:
            recomputed.append(value)
            for operand in value.operands:
                if operand not in wanted:
                    wanted[operand] = wanted[value]
                    pending.append(operand)
    loads = (v for v in recomputed if v.opcode == "load" and not repeatable.is_shadow(v))
    retained = retained_by(
        [*reread, *((v, v.operands[0]) for v in loads)], repeatable.aliases, reverse_cfg
    )
    nests = {value: nest for value in taped if (nest := variation.nest(value))}
    return TapePlan(tuple(kept), taped, nests, tuple(recomputed), tuple(retained))


def _is_evident_again(value: Value, repeatable: Repeatable) -> bool:
    """Whether this is an address in an iteration that is reversed at once. If it were kept, it
    would come to the reverse sweep through a phi, and no later analysis could tell where it points.
    """
    if not isinstance(value, Instruction) or value.opcode not in _ADDRESSING:
        return False
    program = repeatable.aliases.program
    return program.owner.get(value.block) in program.reversed_at_once
