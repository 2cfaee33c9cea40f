"""The slow path: exact alias checks, a derivative for the overlap, and temporary shadows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from revertase.arguments.arrangement import Arrangement, arrange
from revertase.arguments.binding import Leaf
from revertase.arguments.overlap import Groups, Operand, check_overlap
from revertase.call.container_survey import Survey
from revertase.call.working_shadows import WorkingShadows
from revertase.compile.versions import Version
from revertase.derivatives.callbacks import named_by_callbacks, read_refusal
from revertase.errors import ActivityError, NotDifferentiableError
from revertase.host.abi import CONTAINER_WORDS, WORD
from revertase.host.layouts import layouts_within
from revertase.host.raw_memory import write
from revertase.memory import Array, overlap
from revertase.request.facts import Facts, Usage
from revertase_passes.request import Derivative


class Callbacks(NamedTuple):
    """What a call must check of the memory that the kernel's callbacks are not given."""

    named: Sequence[Array] = ()  # see `named_by_callbacks`
    exposed: Collection[int] = ()  # the places to which the kernel may write active data
    may_refill: bool = False  # a container that has a derivative; the passes watch the arrays

    @classmethod
    def of(cls, facts: Facts, derivative: Derivative) -> "Callbacks":
        if derivative.exposed is None:
            return cls()
        exposed = facts.regions().among(facts.places(), derivative.exposed)
        may_refill = any(root.leaf.is_active for root in facts.access_paths.roots)
        return cls(named_by_callbacks(facts.program) if exposed else (), exposed, may_refill)

    def refuse_reads(self, operands: Sequence[Operand], survey: Survey) -> None:
        held = [
            operand
            for visit in survey.visits
            for _, _, operand in visit.arrays
            if any(each.place in self.exposed for each in visit.path.arrays) and operand.is_written
        ]
        for operand in (*(each for each in operands if each.place in self.exposed), *held):
            if any(overlap(operand.primal, array) for array in self.named):
                raise read_refusal(operand.name)


def never_plain(facts: Facts, usage: Usage) -> list[Leaf]:
    """The container arguments that send every call down the slow path."""
    found = list(facts.access_paths.recursive)
    for path in facts.access_paths.all:
        leaf, is_rearranged = path.leaf, path.place in usage.rearranged
        if leaf.is_active and is_rearranged and usage.is_forward:
            _check_rearranged_in_place(leaf)
        elif (leaf.is_active and (is_rearranged or usage.is_split)) or path.place in usage.private:
            found.append(leaf)
    return list({id(leaf): leaf for leaf in found}.values())


def settle(
    facts: Facts,
    operands: Sequence[Operand],
    containers: int,
    from_python: bool,
    version_for: Callable[[Groups], Version],
    callbacks: Callbacks,
) -> tuple[Version, Arrangement]:
    """`containers` is the address of their slots in the frame, where working shadows are put."""
    access_paths, width = facts.access_paths, facts.binding.call.width
    size = CONTAINER_WORDS * WORD
    slots = [
        [containers + (i * (1 + width) + lane) * size for lane in range(1 + width)]
        for i in range(len(access_paths.roots))
    ]
    values = [
        s if r.leaf.is_active else s[:1] for r, s in zip(access_paths.roots, slots, strict=True)
    ]

    # A write through one name for a container may reach more once it is known to have two.
    groups: Groups = ()
    while True:
        version = version_for(groups)
        survey = Survey(access_paths, values, version.usage, groups, from_python)
        if (wider := access_paths.merged([*groups, *survey.shared_places()])) == groups:
            break
        groups = wider
    for operand in operands:
        operand.is_written = operand.place in version.written
    callbacks.refuse_reads(operands, survey)
    everything = [*operands, *survey.operands]
    overlaps = check_overlap(everything, facts.program.live_arrays)
    places = [[member.place for member in group] for group in overlaps.groups]
    version = version_for(access_paths.merged([*groups, *places]))
    usage, private = version.usage, version.private | version.usage.private
    summed_apart = {each.alone for each in overlaps.shared}
    arrangement = arrange(overlaps.groups, summed_apart, private, width, usage.is_forward)
    if callbacks.may_refill:
        arrangement.watched = [(*each, each[1].tobytes()) for each in _unwritten(survey, usage)]
    if survey.visits:
        working = arrangement.containers = WorkingShadows(survey, usage, width)
        for root, lanes in zip(survey.roots, slots, strict=True):
            for slot, copy in zip(
                lanes[1:], working.copies.get(root, ()) if root else (), strict=False
            ):
                write(slot, *copy.words)
    return version, arrangement


def _unwritten(survey: Survey, usage: Usage) -> Iterator[tuple[str, Array]]:
    """The floats in containers that have a derivative, and that only a callback could change."""
    yield from ((o.name, o.primal) for o in survey.operands if o.shadows and not o.is_written)
    for visit in survey.visits:
        if visit.shadows and visit.path.place not in usage.written:
            yield from ((visit.name, column) for column in visit.primal.floats())


def _check_rearranged_in_place(leaf: Leaf) -> None:
    """In forward mode the user's shadow itself follows the argument, so it must be able to."""
    name, numba_type = leaf.part.name, leaf.part.type
    if any(layout.foreign for layout in layouts_within(numba_type)):
        raise NotDifferentiableError(
            f"the kernel may rearrange argument `{name}`, which holds a set or another object that "
            "its shadow cannot follow.\n  Fix: pass that object separately. [no-shadow]"
        )
    for lane in range(len(leaf.argument.shadows)):
        given = leaf.shadow_part(lane).type
        if given != numba_type:
            raise ActivityError(
                f"the kernel may rearrange argument `{name}`, so forward mode needs a shadow of "
                f"its very type, {numba_type}, and not {given}. "
                f"Fill in one from make_zero({name}). [bad-container]"
            )
