"""What a derivative could save if its accesses were private, and what it does in one launch."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.aliases import Object
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import sole_access
from revertase_passes.analysis.overwrites import Overwrites, written_objects
from revertase_passes.gpu import nvvm, restoring, sharing
from revertase_passes.gpu.contract import Choices
from revertase_passes.gpu.cooperation import Cooperation
from revertase_passes.gpu.privacy import Privacy
from revertase_passes.gpu.recomputation import find_maps, loops_with_tapes
from revertase_passes.gpu.short_loops import shorten
from revertase_passes.ir.graph import reverse_postorder
from revertase_passes.ir.intrinsics import is_accumulation
from revertase_passes.ir.values import Block, Function, Instruction, Value
from revertase_passes.request import Mode

_BULK = (Call.COPY, Call.FILL)
_Phases = frozenset[Instruction | None]  # the barriers that may be the last one met, or None


class Strategy:
    """Making one makes its claims. `follow` then edits the function, given those that hold."""

    def __init__(
        self, activity: Activity, cooperation: Cooperation, privacy: Privacy, token: Value
    ) -> None:
        self._activity, self._cooperation, self._privacy = activity, cooperation, privacy
        self._aliases, self._program, self._token = activity.aliases, activity.program, token
        self._accesses: dict[Object, list[Instruction]] = defaultdict(list)
        self._claims: dict[Instruction, list[int]] = {}
        self._tiles: list[tuple[list[Instruction], list[Instruction]]] = []  # stores and loads
        self._maps: dict[Block, list[int]] = {}
        self._short: dict[Loop, int] = {}
        self._sums = list(filter(is_accumulation, self._program.live))
        if self._program.request.mode is not Mode.FORWARD:
            self._claim_accesses()
            self._short = {loop: privacy.claim_short(loop) for loop in loops_with_tapes(activity)}
            if not (cooperation.may_diverge or cooperation.signals):
                self._claim_savings()
        privacy.close()

    def follow(self, choices: Choices, is_kernel: bool) -> list[Block]:
        """Returns the headers of the loops whose iterations may be reversed at once."""
        module, aliases, holding = self._program.module, self._aliases, choices.holding
        shared = {i: None for i, claims in self._claims.items() if not holding.issuperset(claims)}
        written = written_objects(aliases)
        summed = {target for each in self._sums for target in self._objects(each)}
        contested = (
            each
            for each in filter(self._activity.is_active, self._claims)
            if not (written if each in shared else summed).isdisjoint(self._objects(each))
        )
        self._cooperation.refuse_handovers(contested, aliases)
        for each in [*shared, *self._sums]:
            if self._shared_objects(each) or not self._objects(each):
                if is_kernel:
                    sharing.mark(module, each, self._space(each, choices.spills))
                elif each.opcode != "store":  # what a call stores to is its caller's own
                    sharing.mark(module, each, sharing.ANYWHERE)
        for stores, rereads in self._tiles:
            if all(holding.issuperset(self._claims[store]) for store in stores):
                restoring.restore(module, stores, rereads, self._token)
        short = [loop for loop, claim in self._short.items() if claim in holding]
        shorten(module, self._program.entry, short)
        return [header for header, claims in self._maps.items() if holding.issuperset(claims)]

    def _space(self, access: Instruction, spills: bool) -> str:
        """Where an access and its shadows are."""
        aliases, cooperation, targets = self._aliases, self._cooperation, self._objects(access)
        if any(cooperation.is_local(each, aliases) for each in targets):
            return sharing.ANYWHERE
        if targets and all(cooperation.is_shared_array(each, aliases) for each in targets):
            return sharing.EITHER if spills else sharing.SHARED
        is_passed = targets and all(cooperation.is_argument(each, aliases) for each in targets)
        return sharing.GLOBAL if is_passed else sharing.EITHER

    def _objects(self, access: Instruction) -> list[Object]:
        return list(self._aliases.places(sole_access(access).pointer))

    def _shared_objects(self, access: Instruction) -> list[Object]:
        token = self._aliases.places(self._token)
        found = (each for each in self._objects(access) if each not in token)
        return [each for each in found if not self._cooperation.is_local(each, self._aliases)]

    def _claim_accesses(self) -> None:
        """The adjoint of a load meets those of other loads, and of stores of the same value."""
        activity, cooperation = self._activity, self._cooperation
        for each in self._program.live:
            if each.opcode == "store" or (each.opcode == "load" and each in activity.values):
                for target in self._shared_objects(each):
                    self._accesses[target].append(each)
            elif each in activity.effects and self._program.calls.kind(each) in _BULK:
                self._refuse_bulk(each)
        phases = _phases(self._program.entry)
        for target, accesses in self._accesses.items():
            in_block = cooperation.is_shared_array(target, self._aliases)
            is_phased = in_block and not cooperation.may_diverge
            made: dict[tuple[bool, _Phases], int] = {}
            for each in accesses if in_block else filter(activity.is_active, accesses):
                own = phases[each] if is_phased else frozenset()
                key = is_load, _ = each.opcode == "load", own
                if key not in made:
                    rivals = [
                        other
                        for other in accesses
                        if (is_load or other.opcode == "store")
                        and not (is_phased and own.isdisjoint(phases[other]))
                    ]
                    made[key] = self._privacy.claim(rivals, in_block)
                self._claims.setdefault(each, []).append(made[key])

    def _refuse_bulk(self, call: Instruction) -> None:
        places = (each for value in call.operands for each in self._aliases.places(value))
        if not all(self._cooperation.is_local(each, self._aliases) for each in places):
            cause = "threads may share these bytes\n  Fix: copy float by float [gpu-sharing]"
            raise self._activity.refuse(call, "this copy of memory", cause)

    def _claim_savings(self) -> None:
        activity, aliases = self._activity, self._aliases
        overwrites = Overwrites(aliases)
        for region in sorted(self._cooperation.shared_regions):
            tile = aliases.regions[region]
            writes = [i for i in self._program.live if tile in self._written_by(i)]
            is_plain = all(i.opcode == "store" and self._objects(i) == [tile] for i in writes)
            rereads = restoring.rereads_of(tile, activity, overwrites)
            if rereads and is_plain and tile not in aliases.escaped:
                self._tiles.append((writes, rereads))
        for loop in find_maps(activity):
            if all(map(_are_plain, loop.accesses)):
                self._maps[loop.header] = [
                    self._privacy.claim(accesses, False, loop.counter) for accesses in loop.accesses
                ]

    def _written_by(self, instruction: Instruction) -> Iterable[Object]:
        pointers = self._program.calls.written_operands(instruction)
        return (each for pointer in pointers for each in self._aliases.places(pointer))


def _are_plain(accesses: Sequence[Instruction]) -> bool:
    return all(each.opcode in ("load", "store") for each in accesses)


def _phases(function: Function) -> dict[Instruction, _Phases]:
    """Two threads can be at two instructions at once only if these have a phase in common."""
    entering: dict[Block, _Phases] = defaultdict(frozenset, {function.entry: frozenset([None])})
    found: dict[Instruction, _Phases] = {}
    changed, order = True, reverse_postorder(function)
    while changed:
        changed = False
        for block in order:
            current = entering[block]
            for each in block.instructions:
                found[each] = current = frozenset([each]) if each.calls(nvvm.BARRIER) else current
            for successor in block.successors:
                changed |= not current <= entering[successor]
                entering[successor] |= current
    return found
