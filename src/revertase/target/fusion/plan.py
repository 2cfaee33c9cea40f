"""The plan for one block: which arrays are deferred, and why the others are stored.

An array is deferred if every use of it fuses, nothing may be written before the last of them, and
computing it at each costs less than storing it once.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field

from numba.core import ir as numba_ir
from numba.core.ir import Var

from revertase.host.aliases import NumbaType, TargetContext
from revertase.target.fusion import elements, statements
from revertase.target.fusion.effects import may_write
from revertase.target.fusion.inlining import Frame
from revertase.target.fusion.operations import type_of_array
from revertase.target.fusion.statements import Axes, Kind, Operation, Recogniser, Use
from revertase.target.record_owners import variables_read

_STORE = 12  # the cost of an element of a temporary and of its shadow, as `elements` counts
_LARGEST = 600  # the cost of one formula, past which a loop runs out of registers

_NEEDED = "a statement that does not fuse needs it in memory"
_OUTLIVES = "it is used after a branch, in a loop or by the caller"


@dataclass(eq=False)
class Array:
    """The value that one statement gives an array variable, whichever others then hold it."""

    type: NumbaType
    axes: Axes
    maker: Step | None = None  # if that is a view or a formula
    cost: int = 0  # with the operands that it alone uses
    uses: list[tuple[Step, Use]] = field(default_factory=list)
    mask: Array | None = None  # of `x[mask]`, and what is computed from that
    why_stored: str | None = None
    last_use: int = -1  # the position of the last step that reads its memory or needs its shape
    # For each time that its elements are computed: the step whose loop does, and the moves between.
    evaluations: set[tuple[Step, tuple[object, ...]]] = field(default_factory=set)
    is_repeated: bool = False
    is_written: bool = False

    @property
    def kind(self) -> Kind | None:
        return self.maker.operation.kind if self.maker and self.maker.operation else None

    @property
    def is_deferred(self) -> bool:
        return self.maker is not None and self.why_stored is None

    @property
    def base(self) -> Array:
        """What it is a view of."""
        array = self
        while array.maker and array.kind is Kind.VIEW:
            (array,) = array.maker.operands.values()
        return array


@dataclass(eq=False)
class Step:
    position: int
    frame: Frame
    statement: numba_ir.Stmt
    operation: Operation | None = None
    operands: dict[str, Array] = field(default_factory=dict)
    result: Array | None = None  # without an operation, it is an older array under a new name


def plan_block(context: TargetContext, block: Sequence[tuple[Frame, numba_ir.Stmt]]) -> list[Step]:
    """Some statements fuse only if later ones do. Each that cannot is barred from a new attempt."""
    barred: set[int] = set()
    while True:
        attempt = _Attempt(context, barred)
        for position, (frame, statement) in enumerate(block):
            attempt.add(Step(position, frame, statement))
        attempt.decide()
        if attempt.mistakes <= barred:
            return attempt.steps
        barred |= attempt.mistakes


class _Attempt:
    def __init__(self, context: TargetContext, barred: set[int]) -> None:
        self._context, self._barred = context, barred
        self.steps: list[Step] = []
        self.mistakes: set[int] = set()
        self._arrays: list[Array] = []
        self._held: dict[tuple[Frame, str], Array] = {}
        self._writes: list[int] = []
        self._updated: dict[Array, Step] = {}  # temporaries that an operator in place has used up

    def add(self, step: Step) -> None:
        self.steps.append(step)
        frame, statement = step.frame, step.statement
        if isinstance(statement, numba_ir.Del):
            self._held.pop((frame, statement.value), None)
            return
        source, target = _ends_of_copy(step)
        if source and target and (array := self._passed_on(*source, *target)):
            step.result = array
        elif self._is_put_back(step):
            step.operation = Operation(Kind.QUERY, lambda _: None, ())
        elif not self._recognise(step):
            read = [(frame, name) for name in variables_read(statement)]
            for key in [(source[0], source[1].name)] if source else read:
                if array := self._held.get(key):
                    array.why_stored = _OUTLIVES if source or statement.is_terminator else _NEEDED
            if may_write(frame, statement):
                self._writes.append(step.position)
        if isinstance(statement, numba_ir.Return) and frame.caller:
            self._held.pop((frame, statement.value.name), None)
        if target:
            self._held.pop((target[0], target[1].name), None)
            if step.result:
                self._held[target[0], target[1].name] = step.result

    def _passed_on(self, frame: Frame, source: Var, to: Frame, target: Var) -> Array | None:
        array_type = frame.typeof(source)
        is_same = type_of_array(to.typeof(target)) == array_type
        return self._array(frame, source) if is_same and statements.is_array(array_type) else None

    def _is_put_back(self, step: Step) -> bool:
        """Whether it is the second half of `a[i:] += b`, which assigns a view to itself."""
        frame, statement = step.frame, step.statement
        if not isinstance(statement, numba_ir.SetItem | numba_ir.StaticSetItem):
            return False
        view = self._held.get((frame, statement.value.name))
        if not (view and view.maker and view.kind is Kind.VIEW and view.maker.frame is frame):
            return False
        item, index = view.maker.statement.value, statements.index_of(statement)
        is_same_index = index and item.op != "getattr" and statements.index_of(item) == index
        whole, (base,) = (
            self._held.get((frame, statement.target.name)),
            view.maker.operands.values(),
        )
        return bool(is_same_index and frame.definition(index)) and whole is base

    def _array(self, frame: Frame, variable: Var) -> Array:
        if (frame, variable.name) not in self._held:
            array_type = type_of_array(frame.typeof(variable))
            self._arrays.append(Array(array_type, statements.declared_axes(frame, variable)))
            self._held[frame, variable.name] = self._arrays[-1]
        return self._held[frame, variable.name]

    def _recognise(self, step: Step) -> bool:
        frame, is_barred = step.frame, step.position in self._barred

        def is_temporary(variable: Var) -> bool:
            array = self._array(frame, variable)
            is_new = array.kind is Kind.FORMULA and array.is_deferred and not array.uses
            return is_new and not is_barred

        recogniser = Recogniser(
            self._context, frame, lambda x: self._array(frame, x).axes, is_temporary
        )
        operation = recogniser.operation(step.statement)
        if operation is None or (is_barred and operation.mask):
            return False
        operands = {each.name: self._array(frame, each) for each, _ in operation.reads}
        step.operation, step.operands = operation, operands
        for variable, use in operation.reads:
            operands[variable.name].uses.append((step, use))
        mask = self._mask_of(step, operation)
        is_update = assigns(step.statement, "inplace_binop")
        first = operands[operation.reads[0][0].name]
        if operation.kind is Kind.WRITE:
            self._writes.append(step.position)
            step.result = first if is_update else None
        elif operation.kind in (Kind.VIEW, Kind.FORMULA):
            step.result = Array(
                frame.typeof(step.statement.target), operation.axes, step, mask=mask
            )
            self._arrays.append(step.result)
            if is_update:
                self._updated[first] = step
        return True

    def _mask_of(self, step: Step, operation: Operation) -> Array | None:
        """Operands that were selected must all have one mask, and be used by what can take it."""
        arrays = [step.operands[each.name] for each, _ in operation.reads]
        mask: Array | None
        if operation.mask:
            mask, values = arrays[1], arrays[2:]
            if any(each.mask is not mask for each in values):
                self.mistakes.add(step.position)
            misfits = arrays[:2]
        else:
            mask = arrays[0].mask
            fits = operation.keeps_mask and all(each.mask is mask for each in arrays)
            misfits = [] if fits else arrays
        for each in misfits:
            self._bar_selections(each)
        return mask

    def _bar_selections(self, array: Array) -> None:
        """Those by its mask, if it has one."""
        for step, _ in array.mask.uses if array.mask else ():
            if step.operation and step.operation.mask:
                self.mistakes.add(step.position)

    def decide(self) -> None:
        for array in self._held.values():
            array.why_stored = array.why_stored or _OUTLIVES
        for array, step in self._updated.items():
            if array.why_stored or len(array.uses) > 1:
                self.mistakes.add(step.position)
        for array in self._arrays:
            _add_up_cost(array)
        for array in reversed(self._arrays):  # users first
            _gather_uses(array)
            if array.kind is Kind.FORMULA:
                array.why_stored = array.why_stored or self._obstacle(array)
            if array.why_stored:
                self._bar_selections(array)

    def _obstacle(self, array: Array) -> str | None:
        assert array.maker and array.maker.operation
        operation, count = array.maker.operation, len(array.evaluations)
        last = max((loop.position for loop, _ in array.evaluations), default=-1)
        following = self._writes[bisect_right(self._writes, array.maker.position) :][:1]
        if array.is_written:
            return "it is written, or indexed by an array"
        if operation.may_raise:
            return "its arithmetic may raise an exception"
        if following and following[0] < last:
            line = self.steps[following[0]].statement.loc.line
            return f"line {line} may write what it reads, before it is used"
        if array.is_repeated:
            return "a broadcast would compute its elements many times"
        if (count - 1) * array.cost > _STORE:
            return f"computing it {count} times would cost more"
        if operation.is_rolled and any(moves for _, moves in array.evaluations):
            return "it is rolled, and then sliced or moved again"
        return None


def assigns(statement: numba_ir.Stmt, op: str) -> bool:
    """Whether it assigns an expression of that kind."""
    value = statement.value if isinstance(statement, numba_ir.Assign) else None
    return isinstance(value, numba_ir.Expr) and value.op == op


def _ends_of_copy(step: Step) -> tuple[tuple[Frame, Var] | None, tuple[Frame, Var] | None]:
    """The variable that a step merely copies, if any, and the one that it assigns."""
    frame, statement = step.frame, step.statement
    if isinstance(statement, numba_ir.Return) and frame.caller and frame.call:
        return (frame, statement.value), (frame.caller, frame.call.target)
    if not isinstance(statement, numba_ir.Assign):
        return None, None
    value, target = statement.value, (frame, statement.target)
    if isinstance(value, numba_ir.Arg) and frame.caller:
        argument = frame.arguments[value.index]
        return (frame.caller, argument) if argument else None, target
    bound = statements.reducing_method(frame, value)
    source = value.value if assigns(statement, "cast") else bound or value
    return (frame, source) if isinstance(source, Var) else None, target


def _add_up_cost(array: Array) -> None:
    if array.maker and array.maker.operation:
        operands = array.maker.operands.values()
        own = (each.cost if _has_one_user(each) and each.maker else 0 for each in operands)
        array.cost = array.maker.operation.cost + sum(cost or elements.READ for cost in own)
        if array.cost > _LARGEST and array.kind is Kind.FORMULA:
            array.why_stored = array.why_stored or "one loop would be too long"
    if array.why_stored:
        array.cost = 0


def _has_one_user(array: Array) -> bool:
    return len({step for step, _ in array.uses}) == 1


def _gather_uses(array: Array) -> None:
    """From those of its users, which are decided. A view's uses are also those of its base."""
    if array.maker and not array.why_stored:
        array.last_use = array.maker.position
    for number, (step, use) in enumerate(array.uses):
        assert step.operation
        kind, user = step.operation.kind, step.result
        is_lazy = kind is Kind.VIEW or (kind is Kind.FORMULA and user and user.is_deferred)
        array.last_use = max(array.last_use, user.last_use if user and is_lazy else step.position)
        array.is_written |= use is Use.MEMORY
        array.is_repeated |= use is Use.REPEATED
        moves = ((step, number),) if use is Use.MOVED else ()
        if user and is_lazy:
            array.evaluations |= {(loop, later + moves) for loop, later in user.evaluations}
        elif kind is not Kind.QUERY:
            array.evaluations.add((step, moves))
        if user and kind is Kind.VIEW:
            array.is_written |= user.is_written
            array.is_repeated |= user.is_repeated
            array.why_stored = array.why_stored or user.why_stored


def verdict(step: Step) -> str | None:
    """What becomes of a new array, in words."""
    array = step.result
    if not array or array.maker is not step or array.kind is not Kind.FORMULA:
        return None
    if array.why_stored:
        return f"an array is stored, because {array.why_stored}"
    loops = sorted({loop for loop, _ in array.evaluations}, key=lambda each: each.position)
    if not loops:
        return "an array is never computed"
    lines = " and ".join(dict.fromkeys(f"line {each.statement.loc.line}" for each in loops))
    is_assigned = any(each.operation and each.operation.kind is Kind.WRITE for each in loops)
    unless = ", unless it reads what that overwrites" * is_assigned
    return f"an array takes no memory: it is computed in the loop of {lines}{unless}"
