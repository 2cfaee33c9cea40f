"""Functions that Python calls, which choose their code by argument types as a dispatcher does.

Their bodies are emitted as LLVM IR directly. Going through Numba's pipeline would take longer to
compile, and would leak a reference to every argument whenever the call raised.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import dispatcher, errors, funcdesc, registry
from numba.core.compiler_lock import global_compiler_lock
from numba.core.environment import Environment

from revertase.diagnostics.faults import reports_faults
from revertase.errors import ActivityError
from revertase.frontend import invocation, pullback
from revertase.frontend.binding import Call, check_annotations
from revertase.frontend.frozen import watch
from revertase.frontend.glue import GlueLibrary
from revertase.frontend.plan import Plan, facts_for
from revertase.frontend.structure import reachable_types
from revertase.frontend.target import default_flags
from revertase.frontend.tuple_types import TupleTypes
from revertase.frontend.versions import compile_version
from revertase.report import Report

Emitter = Callable[[Any, Any, Sequence[Any]], Any]  # context, builder, values -> a new reference

_numbers = itertools.count()


@reports_faults
def report_on(call: Call, values: Sequence[object]) -> Report:
    check_annotations(call)
    value_types = types_of(call, values)
    while True:
        try:
            report = compile_version(facts_for(call, value_types), explain=True).report
        except errors.ForceLiteralArg as wanted:
            value_types = with_literals(call, value_types, values, wanted)
        else:
            assert report is not None
            return report


def types_of(call: Call, values: Sequence[object]) -> tuple[Any, ...]:
    labels = [
        f"the shadow of argument `{name}`" if i else f"argument `{name}`"
        for name, count in zip(call.argument_names(), call.shadow_counts, strict=True)
        for i in range(1 + count)
    ]
    return tuple(map(_type_of, labels, values))


def with_literals(
    call: Call, value_types: Sequence[Any], values: Sequence[object], wanted: errors.ForceLiteralArg
) -> tuple[Any, ...]:
    """The types again, for a kernel that is compiled anew for each value of an argument."""
    starts = list(itertools.accumulate((1 + count for count in call.shadow_counts), initial=0))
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

    def typeof_pyval(self, val: object) -> Any:
        return self._tuple_types[val] if isinstance(val, tuple) else super().typeof_pyval(val)

    def _make_finalizer(self) -> Callable[[], None]:
        return lambda: None

    def _forget(self) -> None:
        self._retired += self._functions.values()  # one may be running
        self._functions.clear()
        self._clear()  # type: ignore[attr-defined]

    def _add(self, value_types: tuple[Any, ...], result: Any, emit: Emitter, nogil: bool) -> None:
        function = self._functions[value_types] = _compile(value_types, result, emit, nogil)
        self._insert([kind._code for kind in value_types], function, False)  # type: ignore[attr-defined]


class CallEntry(_Entry):
    """Takes the flat list of values for one call to `autodiff`."""

    def __init__(self, call: Call) -> None:
        check_annotations(call)
        super().__init__(len(call.kinds) + sum(call.shadow_counts))
        self._call = call
        self._literal_requests: dict[tuple[Any, ...], errors.ForceLiteralArg] = {}

    @reports_faults
    def _compile_for_args(self, *values: object) -> Any:
        self._compilation_chain_init_hook()  # type: ignore[attr-defined]
        value_types = types_of(self._call, values)
        with global_compiler_lock:
            while value_types not in self._functions:
                if (wanted := self._literal_requests.get(value_types)) is not None:
                    value_types = with_literals(self._call, value_types, values, wanted)
                    continue
                try:
                    self._add_plan(Plan(self._call, value_types))
                except errors.ForceLiteralArg as request:
                    self._literal_requests[value_types] = request
            return self._functions[value_types]

    def _add_plan(self, plan: Plan) -> None:
        def emit(context: Any, builder: Any, values: Sequence[Any]) -> Any:
            return invocation.emit_call(context, builder, plan, values, from_python=True)

        nogil = bool(self._call.kernel.targetoptions.get("nogil"))
        self._add(plan.facts.binding.value_types, invocation.return_type(plan), emit, nogil)
        watch(plan.facts.program, self._forget)


class PullbackEntry(_Entry):
    """Takes a split derivative's frame, and then one seed per lane or none at all."""

    def __init__(self, token: int, seed_count: int) -> None:
        super().__init__(1 + seed_count)
        self._plan = Plan.by_token[token]

    @reports_faults
    def _compile_for_args(self, handle: object, *seeds: object) -> Any:
        plan = self._plan
        seed_types = [_type_of("`seed`", seed) for seed in seeds]
        pullback.check_seeds(plan, seed_types)

        def emit(context: Any, builder: Any, values: Sequence[Any]) -> Any:
            typed = list(zip(seed_types, values[1:], strict=True))
            gradients = pullback.emit_pullback(context, builder, plan, values[0], typed)
            return invocation.without_function(context, builder, plan, gradients)

        value_types = (invocation.FRAME_HANDLE, *seed_types)
        with global_compiler_lock:
            if value_types not in self._functions:
                # It keeps the GIL, so that two threads cannot run one tape at once.
                self._add(value_types, invocation.gradients_type(plan), emit, nogil=False)
            return self._functions[value_types]


def _type_of(label: str, value: object) -> Any:
    try:
        kind = numba.typeof(value)
        for held in reachable_types(kind):
            element = held.dtype if isinstance(held, types.Array) else held
            if element in (types.float16, types.pyobject):
                raise NotImplementedError(f"it does not compute with {element}")
    except (ValueError, NotImplementedError, errors.NumbaError) as problem:
        reason = str(problem).strip().splitlines()[0].rstrip(".")
        raise ActivityError(
            f"{label} has type {type(value).__name__}, and Numba cannot take it: {reason}. "
            "Pass numbers, arrays of a native dtype, or tuples and typed containers of them."
        ) from None
    return kind


def _compile(value_types: tuple[Any, ...], result: Any, emit: Emitter, nogil: bool) -> Any:
    base = registry.cpu_target.target_context
    base.typing_context.refresh()
    base.refresh()
    name = f"autodiff{next(_numbers)}"
    names = tuple(f"value{i}" for i in range(len(value_types)))
    descriptor = funcdesc.FunctionDescriptor(
        True, __name__, name, name, None, None, result, None, names, (), argtypes=value_types
    )
    environment = Environment.from_fndesc(descriptor)
    context = base.subtarget(enable_nrt=True, environment=environment, fndesc=descriptor)
    library = GlueLibrary(context.codegen(), name)
    with default_flags(), context.push_code_library(library):
        module = library.create_ir_module(name)
        context.declare_env_global(module, descriptor.env_name)
        function = context.declare_function(module, descriptor)
        builder = ir.IRBuilder(function.append_basic_block("entry"))
        values = context.call_conv.decode_arguments(builder, value_types, function)
        returned = context.get_return_value(builder, result, emit(context, builder, values))
        context.call_conv.return_value(builder, returned)
        context.post_lowering(module, library)
        library.add_ir_module(module)
        context.create_cpython_wrapper(library, descriptor, environment, None, release_gil=nogil)
    return context.get_executable(library, descriptor, environment)
