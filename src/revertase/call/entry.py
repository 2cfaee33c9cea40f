"""Functions that Python calls, which choose their code by argument types as a dispatcher does.

Their bodies are emitted as LLVM IR directly. Going through Numba's pipeline would take longer to
compile, and would leak a reference to every argument whenever the call raised.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.core import dispatcher, errors, registry

from revertase.arguments import sparse
from revertase.arguments.binding import Call, check_annotations
from revertase.call import invocation, pullback
from revertase.call.plan import Plan, facts_for, plan_for
from revertase.call.restarts import latest_choice
from revertase.call.wrappers import Wrapper, check_types, compile_wrapper
from revertase.compile.cache.entries import entry_for, fetch
from revertase.compile.diagnostics.faults import reports_faults
from revertase.compile.versions import compile_version
from revertase.host.aliases import Builder, IRValue, NumbaType, TargetContext
from revertase.host.patches import compiling
from revertase.host.tuple_types import TupleTypes
from revertase.report import Report
from revertase.target.frozen import watch


@reports_faults
def report_on(call: Call, values: Sequence[object]) -> Report:
    check_annotations(call)
    values = sparse.converted(call, values)
    value_types = types_of(call, values)
    while True:
        try:
            with compiling():
                facts = facts_for(call, value_types)
                report = compile_version(facts, (), latest_choice(call), explain=True).report
        except errors.ForceLiteralArg as wanted:
            value_types = with_literals(call, value_types, values, wanted)
        else:
            assert report is not None
            return report


def types_of(call: Call, values: Sequence[object]) -> tuple[NumbaType, ...]:
    return check_types(_labels(call), *values)


def _labels(call: Call) -> list[str]:
    return [
        f"the shadow of argument `{name}`" if i else f"argument `{name}`"
        for name, count in zip(call.argument_names(), call.shadow_counts, strict=True)
        for i in range(1 + count)
    ]


def with_literals(
    call: Call,
    value_types: Sequence[NumbaType],
    values: Sequence[object],
    wanted: errors.ForceLiteralArg,
) -> tuple[NumbaType, ...]:
    """The types again, for a kernel that is compiled anew for each value of an argument."""
    starts = call.starts
    literal = list(value_types)
    for position in (starts[i] for i in wanted.requested_args if i < len(call.kinds)):
        literal[position] = types.maybe_literal(values[position]) or literal[position]
    if literal == list(value_types):
        raise wanted
    return tuple(literal)


class _Entry(dispatcher._DispatcherBase):
    _fold_args = False

    def __init__(self, arity: int) -> None:
        def autodiff() -> None:
            """What profilers see."""

        super().__init__(arity, autodiff, inspect.signature(autodiff), False, True)
        self.typingctx = registry.cpu_target.typing_context
        self._functions: dict[tuple[Any, ...], Any] = {}
        self._retired: list[Any] = []
        self._tuple_types = TupleTypes(super().typeof_pyval)

    def typeof_pyval(self, val: object) -> NumbaType:
        return self._tuple_types[val] if isinstance(val, tuple) else super().typeof_pyval(val)

    def _make_finalizer(self) -> Callable[[], None]:
        return lambda: None

    def _retire(self) -> None:
        self._retired += self._functions.values()  # one may be running
        self._functions.clear()
        self._clear()  # type: ignore[attr-defined]

    def _add(self, value_types: tuple[NumbaType, ...], wrapper: Wrapper) -> None:
        function = self._functions[value_types] = wrapper.function()
        self._insert([numba_type._code for numba_type in value_types], function, False)  # type: ignore[attr-defined]


class CallEntry(_Entry):
    """Takes the flat list of values for one call to `autodiff`."""

    def __init__(self, call: Call, is_cached: bool) -> None:
        check_annotations(call)
        super().__init__(len(call.kinds) + sum(call.shadow_counts))
        self._call, self._is_cached = call, is_cached
        self._literal_requests: dict[tuple[Any, ...], errors.ForceLiteralArg] = {}

    @reports_faults
    def _compile_for_args(self, *values: object) -> Any:
        self._compilation_chain_init_hook()  # type: ignore[attr-defined]
        if sparse.holds_sparse(values):
            return lambda *given: self(*sparse.converted(self._call, given))
        value_types = types_of(self._call, values)
        with compiling():
            while value_types not in self._functions:
                if (wanted := self._literal_requests.get(value_types)) is not None:
                    value_types = with_literals(self._call, value_types, values, wanted)
                    continue
                call = self._call
                entry = entry_for(call.kernel, call, value_types) if self._is_cached else None
                made = fetch(entry, functools.partial(self._compile, value_types), self._retire)
                if isinstance(made, Wrapper):
                    self._add(value_types, made)
                else:
                    self._literal_requests[value_types] = errors.ForceLiteralArg(made)
            return self._functions[value_types]

    def _compile(self, value_types: tuple[NumbaType, ...]) -> Wrapper | frozenset[int]:
        """Or the arguments for whose values the kernel is compiled, if those are not given."""
        try:
            # The plan has no entry of its own, since it is stored with the wrapper.
            plan = plan_for(self._call, value_types, is_nested=False, cache=False)
        except errors.ForceLiteralArg as request:
            return frozenset(request.requested_args)

        def emit(context: TargetContext, builder: Builder, values: Sequence[IRValue]) -> IRValue:
            return invocation.emit_call(context, builder, plan, values, from_python=True)

        watch(plan.facts.program, self._retire)
        result = invocation.return_type(plan)
        return compile_wrapper(plan, value_types, _labels(self._call), result, emit)


class PullbackEntry(_Entry):
    """Takes a split derivative's frame, and then one seed per lane or none at all."""

    def __init__(self, token: int, seed_count: int) -> None:
        super().__init__(1 + seed_count)
        self._plan = Plan.by_token[token]

    @reports_faults
    def _compile_for_args(self, handle: object, *seeds: object) -> Any:
        plan = self._plan
        labels = ["the tape", *["`seed`"] * len(seeds)]
        seed_types = check_types(labels[1:], *seeds)
        pullback.check_seeds(plan, seed_types)

        def emit(context: TargetContext, builder: Builder, values: Sequence[IRValue]) -> IRValue:
            typed = list(zip(seed_types, values[1:], strict=True))
            gradients = pullback.emit_pullback(context, builder, plan, values[0], typed)
            return invocation.without_function(context, builder, plan, gradients)

        value_types = (invocation.FRAME_HANDLE, *seed_types)
        with compiling():
            if value_types not in self._functions:
                result = invocation.gradients_type(plan)
                make = functools.partial(compile_wrapper, plan, value_types, labels, result, emit)
                self._add(value_types, fetch(plan.related(plan.tag, value_types), make))
            return self._functions[value_types]
