"""The code around a derivative that has hazards. After the first calls it compares two words."""

from collections.abc import Callable, Mapping

from llvmlite import ir
from numba import types
from numba.core import cgutils

from revertase.call.frame import HANDLE, POINTER, WORD, Frame, Outcome, extract
from revertase.call.guards import reallocate
from revertase.call.hazards.probe import Compiler, given_parts, is_static, written_places
from revertase.call.hazards.verdicts import ALLOWANCE, FIRST_CALL, judge_call
from revertase.call.plan import Plan
from revertase.host.abi import PYTHON_ERROR
from revertase.host.aliases import Builder, IRValue, Proxy
from revertase.host.disk.anchors import load_address
from revertase.host.emission import Typed, own_variables
from revertase.host.layouts import family_of
from revertase.host.structure import reachable_types
from revertase.request.facts import OBJECTS
from revertase_passes.request import OVERFLOW_BIT

_LEAST_COST = ALLOWANCE // 1024  # of a call with backups
_BOXABLE = (
    *(types.Number, types.Boolean, types.Array, types.Record, types.UnicodeType, types.BaseTuple),
    *(types.NPDatetime, types.NPTimedelta, types.NumPyRandomGeneratorType),
)


def start_check(
    frame: Frame, values: Mapping[int, IRValue], compiler: Compiler
) -> Callable[[Outcome], None]:
    """Call it before the derivative runs, and what it returns on every path after that."""
    version = frame.plan.separate
    if version.watch is not None and not frame.is_nested:
        can_box = _can_box(frame.plan)
        if can_box or version.derivative.overflows:
            return Check(frame, values if can_box else None, compiler).finish
    return lambda _: None


def _ways(frame: Frame) -> IRValue:
    builder = frame.builder
    word = builder.ptrtoint(frame.get("exception", None), WORD)
    return builder.select(builder.trunc(word, cgutils.bool_t), word, WORD(0))


def _can_box(plan: Plan) -> bool:
    """Python must be able to take its arguments, and to have them as they were before the call."""
    version, facts = plan.separate, plan.facts
    if version.usage.written:
        return False
    held = (t for each in facts.binding.value_types for t in reachable_types(each))
    return all(
        isinstance(each, _BOXABLE)
        or is_static(each)
        or (family_of(each) and not isinstance(each, types.StructRef))
        for each in held
    ) and all(
        type(facts.arrays[place].part.type) is types.Array for place in version.written - {OBJECTS}
    )


class Check:
    """Make it before the derivative runs, and call `finish` on every path after that.

    Each place in compiled code has two words: the ways that need no check, and how many more bytes
    may be spent on backups of the arrays that the kernel writes. See `verdicts.judge_call`.
    """

    def __init__(
        self, frame: Frame, values: Mapping[int, IRValue] | None, compiler: Compiler
    ) -> None:
        """Without `values`, Python is only told of an overflow."""
        self._frame, self._values, self._compiler = frame, values, compiler
        builder, plan = frame.builder, frame.plan
        shape = ir.ArrayType(WORD, 2)
        name = builder.module.get_unique_name("hazard_state")
        self._state = cgutils.add_global_variable(builder.module, shape, name)
        self._state.linkage, self._state.initializer = "internal", shape([1, ALLOWANCE])
        self._backups: list[tuple[types.Array, Proxy]] = []
        self._is_intact = cgutils.alloca_once_value(builder, cgutils.true_bit)
        self._has_backups = cgutils.alloca_once_value(builder, cgutils.false_bit)
        slots = [] if values is None else written_places(plan)
        for array_type in (plan.array_types[place] for place, _ in slots):
            with builder.goto_entry_block():  # not zeroed, which every call would pay for
                slot = builder.alloca(frame.context.get_value_type(array_type))
            structure = frame.context.make_array(array_type)
            self._backups.append((array_type, structure(frame.context, builder, ref=slot)))
        if slots:
            self._back_up([frame.array(*each) for each in slots])

    def _word(self, index: int) -> IRValue:
        return cgutils.gep_inbounds(self._frame.builder, self._state, 0, index)

    def _back_up(self, arrays: list[Proxy]) -> None:
        frame, builder = self._frame, self._frame.builder
        allowance, outcome = builder.load(self._word(1)), Outcome(builder, frame.plan)
        builder.store(cgutils.false_bit, self._is_intact)
        with cgutils.if_unlikely(builder, builder.icmp_signed(">", allowance, WORD(0))):
            builder.store(cgutils.true_bit, self._has_backups)
            for (_, backup), array in zip(self._backups, arrays, strict=True):
                backup.meminfo = POINTER(None)
                with outcome.if_ok():
                    backup._setvalue(array._getvalue())
                    old, new, size = reallocate(frame, outcome, backup)
                    with outcome.if_ok():
                        cgutils.raw_memcpy(builder, new, old, size, 1)
                        builder.store(builder.sub(builder.load(self._word(1)), size), self._word(1))
            builder.store(
                builder.sub(builder.load(self._word(1)), WORD(_LEAST_COST)), self._word(1)
            )
            builder.store(outcome.is_ok(), self._is_intact)

    def finish(self, outcome: Outcome) -> None:
        frame, builder = self._frame, self._frame.builder
        watch = frame.plan.separate.watch
        assert watch is not None
        ways = _ways(frame)
        if watch.has_inner_solver:
            ways = builder.or_(ways, WORD(FIRST_CALL))
        if self._values is None:
            ways = builder.and_(ways, WORD(OVERFLOW_BIT))
        new = builder.and_(ways, builder.not_(builder.load(self._word(0))))
        is_due = builder.and_(outcome.is_ok(), cgutils.is_not_null(builder, new))
        with cgutils.if_unlikely(builder, is_due), own_variables(builder):
            outcome.fail_if(self._call_python(ways), PYTHON_ERROR)
        with cgutils.if_unlikely(builder, builder.load(self._has_backups)):
            for _, backup in self._backups:
                frame.context.nrt.decref(builder, HANDLE, backup.meminfo)

    def _call_python(self, ways: IRValue) -> IRValue:
        """Returns whether an exception is set."""
        frame, builder = self._frame, self._frame.builder
        python = frame.context.get_python_api(builder)
        given = [
            (part.type, extract(builder, self._values[position], part.path))
            for position, part in given_parts(frame.plan)
            if self._values is not None and not is_static(part.type)
        ]
        backups = [(array_type, backup._getvalue()) for array_type, backup in self._backups]
        words = [(types.intp, each) for each in (ways, builder.ptrtoint(self._state, WORD))]
        gil = python.gil_ensure()
        with builder.if_else(builder.load(self._is_intact)) as branches:
            for branch, typed in zip(branches, ([*words, *given, *backups], words), strict=True):
                with branch:
                    self._judge(typed)
        has_raised = cgutils.is_not_null(builder, python.err_occurred())
        python.gil_release(gil)
        return has_raised

    def _judge(self, arguments: list[Typed]) -> None:
        context, builder = self._frame.context, self._frame.builder
        python, objects = context.get_python_api(builder), []
        for numba_type, value in arguments:
            context.nrt.incref(builder, numba_type, value)  # boxing takes a reference
            objects.append(python.from_native_value(numba_type, value, _Anchors(builder)))
        with builder.if_then(cgutils.is_null(builder, python.err_occurred())):
            fixed = [
                load_address(builder, o) for o in (judge_call, self._frame.plan, self._compiler)
            ]
            python.decref(python.call_function_objargs(fixed[0], [*fixed[1:], *objects]))
        for each in objects:
            python.decref(each)


class _Anchors:
    """In place of the caller's environment, which a handler or a cached callee may not have."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def add_const(self, value: object) -> object:
        return value

    def read_const(self, value: object) -> IRValue:
        return load_address(self._builder, value)
