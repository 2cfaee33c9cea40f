"""A dispatcher whose code is written anew for each set of argument types."""

from __future__ import annotations

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import compiler, errors, registry

from revertase.call.screening import is_screened
from revertase.compile.cache.entries import CarriesRules
from revertase.compile.diagnostics.faults import reports_faults
from revertase.compile.diagnostics.refusals import without_annotations
from revertase.errors import NotDifferentiableError
from revertase.functional import pickling
from revertase.functional.codegen.assembly import bodies, compilable
from revertase.functional.codegen.integers import to_screen
from revertase.functional.conversion.choices import prepared
from revertase.functional.dispatch import routes
from revertase.functional.dispatch.storage import DerivedCache, DerivedLibrary
from revertase.functional.dispatch.unwinding import UnwindingCompiler
from revertase.functional.source import parts_of
from revertase.functional.specialisation.operands import holds_integers
from revertase.functional.specialisation.typed_transform import (
    TypedTransform,
    match_arguments,
    specialise,
)
from revertase.functional.specialisation.value_types import type_of
from revertase.functional.transform import Operation, Transform
from revertase.host.aliases import CompileResult, Dispatcher, NumbaType, Signature
from revertase.host.invalidation import Change, clear_on, on_recompilation
from revertase.host.patches import compiling
from revertase.host.progress import showing
from revertase.host.sparse_matrices import SciPyType
from revertase.host.stack import FEW_VALUES, builtin_with_room, with_room
from revertase.host.structure import Part, leaves, nodes
from revertase.pickles import Reduction, rebuilds
from revertase.target.context import RawContext
from revertase.target.extraction import reusing_programs

_derived: dict[Transform, Derived] = {}


class Derived(registry.CPUDispatcher, CarriesRules):
    """What `grad` and its relatives return."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform
        options = {"nogil": bool(transform.kernel.targetoptions.get("nogil"))}
        super().__init__(_declaration(transform), {}, options, _Pipeline)
        # Only now, so that a value which Numba fails to type still reaches `_compile_for_args`.
        self.targetoptions["nopython"] = True
        self._retired: list[Any] = []  # code that may be running, or linked into a caller
        self._entries: dict[tuple[NumbaType, ...], Callable[..., Any]] = {}  # for Python to call
        self._lent: list[object] = []  # every entry, as Numba's table only borrows them
        if transform.cache:
            self._cache = DerivedCache(transform, on_recompilation)

    def compile(self, signature: Signature) -> Any:
        with compiling(), showing(self.transform.name):
            try:
                return super().compile(signature)
            except errors.ForceLiteralArg as request:
                if isinstance(self._cache, DerivedCache):
                    self._cache.save_literal_request(signature, request)
                fold = self._compiler.fold_argument_types
                raise request.bind_fold_arguments(lambda *call: fold(*call)[1]) from None

    def _compile_for_args(self, *args: object, **keywords: object) -> Any:
        """Numba calls what this returns, whenever it has no code for the types of `args`."""
        is_literal = any(isinstance(each, types.Literal) for each in args)
        if is_literal or not _converts_arguments(self.transform):
            return super()._compile_for_args(*args)
        self._compilation_chain_init_hook()  # loads the extensions that type users' classes
        return prepared(self.transform, args, derive)

    def typeof_pyval(self, value: object) -> Any:
        """Numba keeps the answers for arrays and what holds them, so those must be its own."""
        is_kept = isinstance(value, np.ndarray | tuple | list | set)
        return super().typeof_pyval(value) if is_kept else type_of(value)

    def entry_point(self, args: Sequence[object], signature: tuple[NumbaType, ...]) -> Any:
        """What runs folded arguments of these types, which need no more converting."""
        if signature not in self._entries and routes.is_interpreted(self.transform, signature):
            try:
                with compiling(), showing(self.transform.name):
                    self._entries[signature] = routes.in_python(self.transform, signature, derive)
            except errors.ForceLiteralArg:  # which only Numba's own dispatch can answer
                if self.transform.operation is Operation.VJP:
                    raise
        return self._entries.get(signature) or with_room(super()._compile_for_args(*args))

    def add_overload(self, result: CompileResult) -> None:
        signature = tuple(result.signature.args)
        self._entries[signature] = entry = _for_python(result)
        self._lent.append(entry)
        if _is_told_by_type(self.transform, signature):
            super().add_overload(result._replace(entry_point=entry))
        self.overloads[signature] = result

    def retire(self) -> None:
        self._retired += self.overloads.values()
        self._reset_overloads()
        self._entries.clear()

    def get_overload(self, arguments: Sequence[NumbaType]) -> Any:
        """A caller may have been typed just before its callee was retired."""
        results = reversed([*self._retired, *self.overloads.values()])
        return next(r.entry_point for r in results if r.signature.args == tuple(arguments))

    def __reduce__(self) -> Reduction:
        return pickling.WithRules(self).__reduce__()

    def without_rules(self) -> Reduction:
        return derive, (self.transform,)

    def __repr__(self) -> str:
        return f"<{self.transform.name}>"


def derive(transform: Transform) -> Derived:
    """Equal transforms share a dispatcher, so `grad(f)(x)` in a loop compiles once."""
    found = _derived.get(transform)
    return _derived.setdefault(transform, Derived(transform)) if found is None else found


@rebuilds("functional.derivative")
def _from_fields(operation: str, kernel: Dispatcher, options: dict[str, Any]) -> Derived:
    return derive(Transform(Operation(operation), kernel, **options))


def _for_python(result: CompileResult) -> Any:
    """Many arrays, each with a shadow, would overflow a small stack."""
    count = sum(len(leaves(Part("", numba_type))) for numba_type in result.signature.args)
    return builtin_with_room(result.entry_point) if 2 * count > FEW_VALUES else result.entry_point


def _converts_arguments(transform: Transform) -> bool:
    """From Python, `vjp` does not go through its dispatcher."""
    return transform.operation is not Operation.VJP


def _is_told_by_type(transform: Transform, numba_types: Sequence[NumbaType]) -> bool:
    """Whether Numba's dispatcher may choose this code by itself, with no look at the values.

    It types a list by its first item. A tangent of integers may or may not ask for a derivative.
    """
    if not _converts_arguments(transform):
        return True
    if any(isinstance(p.type, SciPyType) for t in numba_types for p in nodes(Part("", t))):
        return False  # a compiled caller's code, which gives a tuple where Python gets a matrix
    if transform.operation in (Operation.JVP, Operation.HVP):
        values, _, tangents, _ = match_arguments(transform, numba_types)
        for position, tangent in tangents.items():
            given = {part.path: part.type for part in parts_of(tangent.type)}
            for part in parts_of(values[position].type):
                is_array = holds_integers(part.type) and not isinstance(part.type, types.Integer)
                if is_array and given.get(part.path) != types.none:
                    return False
    parts = [part.type for numba_type in numba_types for part in parts_of(numba_type)]
    return all(is_screened(part) for part in parts if isinstance(part, types.List))


def _convert_and_run(transform: Transform, *args: object) -> Any:
    return derive(transform)._compile_for_args(*args)(*args)


def _retire_all() -> None:
    for derived in list(_derived.values()):  # `derive` adds to it without the lock
        derived.retire()


clear_on(Change.RULE | Change.RECOMPILATION, _retire_all)


def _declaration(transform: Transform) -> Any:
    """A function that has the right parameters. Numba folds keywords and defaults by it."""
    parameters = transform.parameters()
    named = [p for p in parameters if p.kind is not p.VAR_POSITIONAL]
    defaults: list[Any] = []
    for parameter in named:  # keyword-only ones too, which Numba takes by position anyway
        defaults = [] if parameter.default is parameter.empty else [*defaults, parameter.default]

    def declared(*args: object) -> None:
        raise TypeError("a derived function has only compiled code. Call it directly.")

    function: Any = declared
    first_default = len(named) - len(defaults)
    function.__signature__ = inspect.Signature(
        [
            inspect.Parameter(
                p.name,
                p.POSITIONAL_OR_KEYWORD,
                default=p.default if i >= first_default else p.empty,
            )
            for i, p in enumerate(named)
        ]
        + [p for p in parameters if p.kind is p.VAR_POSITIONAL]
    )
    function.__defaults__ = tuple(defaults)
    function.__name__ = function.__qualname__ = transform.name
    function._revertase_transform = transform  # see `transform_of`
    return function


class _Pipeline(compiler.CompilerBase):
    @reports_faults
    @reusing_programs()
    def compile_extra(self, declaration: Any) -> Any:
        state = self.state
        is_nested = isinstance(state.targetctx, RawContext)
        # An outer derivative multiplies the lanes, and with them the time to compile.
        transform = declaration._revertase_transform
        if is_nested:
            transform = dataclasses.replace(transform, width=1)
        # The kernel's own calls to `autodiff` keep their words. For these, it is our gradient.
        is_second = transform.operation in (Operation.HESSIAN, Operation.HVP)
        typed = None if is_second else specialise(transform, state.args, derive)
        try:
            typed = typed or specialise(transform, state.args, derive)
            return self._first_body(typed, transform, is_nested)
        except NotDifferentiableError as refusal:
            without_annotations(refusal, transform.operation.to_fix_an_argument)
            raise

    def _first_body(self, typed: TypedTransform, transform: Transform, is_nested: bool) -> Any:
        """The first that is not refused."""
        state = self.state
        contexts = state.typingctx, state.targetctx
        settings = state.args, state.return_type, state.flags, state.locals
        refusals = []
        for body in bodies(typed, is_nested, derive):
            try:
                function = compilable(typed, body, state.args, is_nested)
                if is_nested:
                    return compiler.compile_extra(*contexts, function, *settings)
                library = DerivedLibrary(transform.operation)
                if _converts_arguments(transform):
                    library.divert = functools.partial(_convert_and_run, transform)
                    library.integers = to_screen(typed)
                function.__qualname__ = f"derived{library.tag}.{function.__name__}"
                return compiler.compile_extra(
                    *contexts, function, *settings, library, UnwindingCompiler
                )
            except NotDifferentiableError as refusal:
                refusals.append(refusal)
        raise refusals[0]
