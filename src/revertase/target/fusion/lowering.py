"""The lowering of a block by its plan. Every statement that does not fuse is left to Numba."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from numba.core import errors
from numba.core import ir as numba_ir
from numba.core.ir import Var
from numba.core.unsafe import eh

from revertase.host.aliases import IRValue, Lowerer, NumbaType
from revertase.target.fusion.inlining import Frame, body_of, flattened
from revertase.target.fusion.lazy import Lazy, Load, in_memory
from revertase.target.fusion.operations import Site
from revertase.target.fusion.plan import Array, Step, assigns, plan_block, verdict
from revertase.target.fusion.statements import Kind
from revertase.target.inlined_lines import mark_inlined_lines
from revertase.target.probing import is_probing
from revertase.target.raw_library import RawLibrary
from revertase_passes.errors import Location
from revertase_passes.notes import Remark

_UNKNOWN = "it has a `@vectorize` function, or an operand that is no plain array or number"


def lower_block(numbas: Callable[..., None], lowerer: Lowerer, block: numba_ir.Block) -> None:
    """The wrapper of Numba's `lower_block`."""
    if not isinstance(lowerer.library, RawLibrary):
        return numbas(lowerer, block)
    if lowerer.context.enable_debuginfo and block is lowerer.blocks[lowerer.firstblk]:
        mark_inlined_lines(lowerer.func_ir)
    root, obstacle = Frame(body_of(lowerer), lowerer), _obstacle(lowerer, block)
    if obstacle:
        steps = [Step(position, root, each) for position, each in enumerate(block.body)]
    else:
        steps = plan_block(lowerer.context, flattened(root, block))
    is_users = lowerer.context.enable_debuginfo
    lowerer.library.remarks += _remarks(steps, obstacle or _UNKNOWN) if is_users else ()
    if {step.operation.kind for step in steps if step.operation} <= {Kind.VIEW, Kind.QUERY}:
        return numbas(lowerer, block)
    lowerer.library.inlinable = root.body if is_users else None
    lowerer.pre_block(block)
    _Block(lowerer).lower(steps)
    lowerer.post_block(block)
    return None


def _obstacle(lowerer: Lowerer, block: numba_ir.Block) -> str | None:
    values = (each.value for each in block.find_insts(numba_ir.Assign))
    if any(isinstance(x, numba_ir.Global) and x.value is eh.exception_check for x in values):
        return "it is in a `try`"
    if lowerer.context.enable_boundscheck and not is_probing():  # which must have the same slopes
        return "bounds are checked"
    if lowerer.generator_info:
        return "it is in a generator"
    return None if lowerer.context.enable_nrt else "there is no runtime"


def _remarks(steps: Sequence[Step], why_unfused: str) -> Iterator[Remark]:
    for step in steps:
        is_left = not step.operation and assigns(step.statement, "arrayexpr")
        if (
            text := f"an array is left to Numba, because {why_unfused}"
            if is_left
            else verdict(step)
        ):
            place, name = step.statement.loc, step.frame.body.descriptor.qualname
            yield Remark(
                Location(os.path.abspath(place.filename), place.line, name), "fusion", text
            )


class _Block:
    def __init__(self, lowerer: Lowerer) -> None:
        self._context, self._builder = lowerer.context, lowerer.builder
        self._lazy: dict[Array, Lazy] = {}
        self._releases: dict[int, list[tuple[NumbaType, IRValue]]] = defaultdict(list)

    def lower(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.frame.lowerer is None:
                step.frame.enter()
            lowerer, place = step.frame.lowerer, step.statement.loc
            lowerer.loc, error = place, partial(errors.LoweringError, loc=place)
            with errors.new_error_context(  # type: ignore[attr-defined]
                'lowering "{inst}" at {loc}', inst=step.statement, loc=place, errcls_=error
            ):
                if step.operation:
                    lowerer.debuginfo.mark_location(self._builder, place.line)
                    self._operate(step)
                elif not (step.result and step.result.is_deferred):
                    self._leave_to_numba(step)
                for each in self._releases.pop(step.position, ()):
                    lowerer.decref(*each)

    def _leave_to_numba(self, step: Step) -> None:
        """But for what crosses into a function that is inlined, or out of it."""
        frame, statement = step.frame, step.statement
        if frame.caller and frame.call and isinstance(statement, numba_ir.Return):
            outer, target = frame.caller.lowerer, frame.call.target
            outer.debuginfo.mark_location(self._builder, frame.call.loc.line)
            outer.storevar(
                frame.lowerer._cast_var(statement.value, outer.typeof(target.name)), target.name
            )
            return
        value = statement.value if isinstance(statement, numba_ir.Assign) else None
        if (
            frame.caller
            and isinstance(value, numba_ir.Arg)
            and (given := frame.arguments[value.index])
        ):
            wanted = frame.body.descriptor.argtypes[value.index]
            frame.lowerer.fnargs[value.index] = frame.caller.lowerer._cast_var(given, wanted)
        frame.lowerer.lower_inst(statement)

    def _operate(self, step: Step) -> None:
        assert step.operation
        kind, result, lowerer = step.operation.kind, step.result, step.frame.lowerer
        is_stored = result is not None and not result.is_deferred
        is_used = result is not None and result.last_use >= 0
        site = Site(
            self._context,
            self._builder,
            lowerer,
            array=partial(self._read, step),
            is_in_memory=lambda x: (
                x.name not in step.operands or not step.operands[x.name].base.is_deferred
            ),
            release_later=lambda *each: self._releases[
                step.position if is_stored or not result else result.last_use
            ].append(each),
        )
        if kind is Kind.VIEW:
            if result and is_used:
                self._lazy[result] = step.operation.emit(site)
            if is_stored:
                lowerer.lower_inst(step.statement)
            return
        made = step.operation.emit(site)
        if kind is Kind.WRITE:
            if result and is_stored:  # an operator in place gives its first operand
                made = lowerer.loadvar(step.statement.value.lhs.name)
                lowerer.incref(result.type, made)
                lowerer.storevar(made, step.statement.target.name)
        elif result and not is_stored:
            self._lazy[result] = site.as_if_stored(made)
        elif made is not None:
            made = site.stored(made, result.type)[0] if result else made
            lowerer.storevar(made, step.statement.target.name)

    def _read(self, step: Step, variable: Var) -> Lazy:
        """An array in memory is kept alive while it is needed, whatever becomes of its variable."""
        array, lowerer = step.operands[variable.name], step.frame.lowerer
        if array not in self._lazy:
            value = lowerer.loadvar(variable.name)
            self._lazy[array] = in_memory(
                self._context, self._builder, array.type, value, array.axes
            )
            if array.last_use > step.position:
                lowerer.incref(array.type, value)
                self._releases[array.last_use].append((array.type, value))
        lazy = self._lazy[array]
        if isinstance(lazy.term, Load):
            return replace(lazy, term=replace(lazy.term, line=self._builder.debug_metadata))
        return lazy
