"""Store or recompute for whole steps: whether an iteration had better keep only its start.

A long loop's tape leaves the cache, and each byte of it is then written to memory and read back.
A step that runs again just before its reversal has a tape that stays in the cache.
"""

from math import prod

from revertase_passes.activity.activity import Activity
from revertase_passes.analysis.calls import Call
from revertase_passes.analysis.loops import Loop
from revertase_passes.analysis.nests.accesses import Effect
from revertase_passes.analysis.nests.iterations import Nests
from revertase_passes.ir.types import I64
from revertase_passes.ir.values import FLOAT_ARITHMETIC, Instruction, Value, int_of
from revertase_passes.tape.extents import Extents
from revertase_passes.tape.forecast import Forecast
from revertase_passes.tape.reruns import Rerun
from revertase_passes.tape.stand_ins import StandIns

# Times are in units of one operation on an element of a SIMD vector, about 10 ps.
_BYTE_KEPT = 8
_FRESH = 2  # how much dearer a byte is in a temporary, whose pages the system must provide
_ACCESS = 4  # in the cache
_DIVISION, _MATH_CALL, _ALLOCATION = 10, 50, 6000
_SCALAR = 6  # how much longer a loop takes that cannot have vectors
_LENGTH = 1000  # of whatever is not constant
_LEAST_GAIN = 2  # a tape must shrink by this factor


class StepCosts:
    """Estimates for one iteration of a loop."""

    def __init__(self, activity: Activity, nests: Nests, loop: Loop, forecast: Forecast) -> None:
        self._activity, self._calls = activity, activity.program.calls
        self._code, self._extents, self._loop = nests.code, Extents(nests), loop
        self._values = self._bytes_taped(forecast.taped)
        self._temporaries = self._bytes_kept_alive(forecast.reread)

    def may_pay(self) -> bool:
        return self._values + self._temporaries >= _LENGTH

    def pays(self, rerun: Rerun, stand_ins: StandIns) -> bool:
        roots = map(self._extents.roots, stand_ins.changing)
        copied = sum(max(map(self._bytes_in, each)) for each in roots)
        unseen = (a for each in rerun.unseen for a in rerun.accesses[each] if a.size)
        outputs = (a for a in unseen if a.effect is not Effect.READ and self._is_older(a.pointer))
        written = max((8 * self._runs(each.instruction) for each in outputs), default=0)
        if self._values + self._temporaries < _LEAST_GAIN * max(copied, written):
            return False
        saved = self._values + _FRESH * self._temporaries - copied
        own = (each for each in rerun.own if each in rerun.needed)
        return saved * _BYTE_KEPT > sum(map(self._time, own))

    def _bytes_taped(self, taped: list[Instruction]) -> int:
        """Loads of one array side by side mostly lead to one value on the tape."""
        places = self._activity.aliases.places
        values = {
            (each.block, *(places(each.operands[0]) if each.opcode == "load" else [each])): each
            for each in taped
        }
        return sum(each.type.size * self._distinct(each) for each in values.values())

    def _bytes_kept_alive(self, reread: list[Instruction]) -> int:
        places, arrays = self._activity.aliases.places, dict[Value, int]()
        for each in reread:
            pointers = self._calls.custom_inputs(each) if each.callee else each.operands
            sites = (o.site for p in pointers for o in places(p) if o.site)
            for site in filter(self._loop.defines, sites):
                whole = self._bytes_in(site)  # which one flat loop may read
                size = whole if each.callee else each.type.size
                arrays[site] = max(size * self._distinct(each), whole, arrays.get(site, 0))
        return sum(arrays.values())

    def _bytes_in(self, root: Value) -> int:
        terms = (t for size in self._extents.sizes(root, self._loop) for t in size.terms.items())
        return max((factor * _LENGTH ** len(atoms) for atoms, factor in terms), default=0)

    def _is_older(self, pointer: Value) -> bool:
        places = self._activity.aliases.places(pointer)
        return not any(each.site and self._loop.defines(each.site) for each in places)

    def _runs(self, instruction: Instruction) -> int:
        return self._iterations(self._code.around(instruction.block))

    def _distinct(self, each: Instruction) -> int:
        """How many values it has. A table holds an element once, however often that is loaded."""
        if each.opcode != "load":
            return self._runs(each)
        return self._iterations(self._extents.axes(each.operands[0], each.block, self._loop))

    def _iterations(self, loops: list[Loop]) -> int:
        inner = (each for each in loops if each.depth > self._loop.depth)
        return prod((each.trips and int_of(each.trips)) or _LENGTH for each in inner)

    def _items(self, call: Instruction) -> int:
        """How many a call of BLAS multiplies."""
        lengths = (int_of(each) or _LENGTH for each in call.operands if each.type is I64)
        return prod(lengths)

    def _time(self, each: Instruction) -> int:
        kind, rule = self._calls.kind(each), self._calls.rule(each)
        if kind is Call.CUSTOM:
            return _ACCESS * self._items(each) * self._runs(each)
        if kind in (Call.COPY, Call.FILL):
            length = (int_of(each.operands[2]) or 8 * _LENGTH) // 8
            return 2 * _ACCESS * length * self._runs(each)
        if kind is Call.ALLOCATE:
            return _ALLOCATION * self._runs(each)
        if each.opcode in ("load", "store"):
            time = _ACCESS
        elif each.opcode == "fdiv":
            time = _DIVISION
        else:
            time = _MATH_CALL if rule and not rule.cheap else int(each.opcode in FLOAT_ARITHMETIC)
        inner = self._code.forest.loop_of(each.block)
        assert inner is not None
        is_scalar = inner.children or any(phi.type.is_float for phi in inner.header.phis)
        return time * self._runs(each) * (_SCALAR if is_scalar else 1)
