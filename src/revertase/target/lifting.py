"""Closures as values: a named tuple of what is captured, which compiled code can call.

Numba freezes captured values. So each closure's code gets a *lifted* kernel, which takes the tuple
as an extra first argument and reads its free variables from there. The tuple's class knows that
kernel. Being a named tuple, a closure can be passed, annotated and shadowed like any other.
"""

import collections
import dis
import functools
import inspect
import itertools
from collections.abc import Mapping, Sequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
from numba import types
from numba.core import compiler, imputils, registry
from numba.core.typing import templates

from revertase.errors import NotDifferentiableError
from revertase.host.aliases import (
    Builder,
    Dispatcher,
    IRValue,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
)
from revertase.host.annotation_types import Builtin
from revertase.host.invalidation import Change, clear_on
from revertase.host.kernels import LOAD_GLOBAL, codes_within, names_used
from revertase.target import checkpoint_marks
from revertase.target.captures import tuple_leaves
from revertase.target.editing import Editing, Source
from revertase.target.global_reads import Snapshot, is_library_code
from revertase.target.proxies import ObjectProxy, unusable
from revertase.target.reads import names_in, without_keywords

ITSELF = object()  # the frozen value of the variable through which a closure calls itself

_PART = "__revertase_part__"

_classes: dict[tuple[Any, ...], Any] = {}
clear_on(Change.RULE, _classes.clear)
_numbers = itertools.count()
# By key, with the constants whose addresses are in that. A kernel that is made again keeps its own.
_kernel_numbers: dict[tuple[Any, ...], tuple[int, object]] = {}


def closure_class(source: Source) -> Any:
    """One class, and so one compilation, for all closures that differ only in lifted values."""
    key, constants = _key(source)
    if key not in _classes:
        # The name is unique because Numba's dispatchers tell named tuples apart by it.
        name = f"Closure{next(_numbers)}"
        kernel = _lifted_kernel(source)
        fields = [each.replace(".", "_").rstrip("=") for each in source.lifted]
        made = cast(Any, collections.namedtuple(name, fields, rename=True))
        made._kernel = staticmethod(kernel)
        cells = enumerate(source.code.co_freevars)
        made._cells = tuple(i for i, cell in cells if cell not in source.frozen)  # by field
        held = tuple_leaves(tuple(source.frozen.values()))
        made._captures_code = any(callable(each) and not isinstance(each, type) for each in held)
        made._is_from_python = source.is_from_python
        made._read_early = {source.lifted.index(each): each for each in source.read_early}
        made._constants = constants  # the key holds their addresses
        _classes[key] = made
    return _classes[key]


def kernel_for(source: Source) -> Dispatcher:
    """One dispatcher for all functions that have this code and these constants, and lift none."""
    key, constants = _key(source)
    if (key, None) not in _classes:
        kernel = _classes[key, None] = _compilable(_function_of(source), source, has_closure=False)
        kernel._number = _kernel_numbers.setdefault(key, (len(_kernel_numbers), constants))[0]
    return _classes[key, None]


def part_of(module: ModuleType, attributes: Mapping[str, object], has_rest: bool) -> ModuleType:
    """A module of constants, which is told from another by them."""
    part = ModuleType(module.__name__)
    vars(part).update(attributes, **{_PART: (module if has_rest else None, *attributes)})
    if has_rest:
        vars(part).setdefault("__getattr__", functools.partial(getattr, module))
    return part


def _key(source: Source) -> tuple[tuple[Any, ...], object]:
    """With the constants whose addresses are in it."""
    code = source.code
    names = [name for each in codes_within(code) for name in names_used(each, LOAD_GLOBAL)]
    values: list[Any] = [
        tuple(source.frozen.items()),
        tuple((name, source.globals[name]) for name in names if name in source.globals),
        source.constants,
        source.defaults,
        tuple((source.keyword_defaults or {}).items()),
    ]
    constants: list[object] = []
    opened = set()
    for value in values:  # grows meanwhile
        if isinstance(value, tuple):
            constants += type(value), len(value)
            values += value
        elif isinstance(value, registry.CPUDispatcher) and hasattr(value, "_number"):
            constants += type(value), value._number
        elif transform := isinstance(value, registry.CPUDispatcher) and vars(value).get(
            "transform"
        ):
            values.append((type(value), *vars(transform).values()))  # `grad` of one, perhaps
        elif isinstance(value, ObjectProxy):
            constants.append(ObjectProxy)
            values.append(value.__contents__)
        elif isinstance(value, ModuleType) and not is_library_code(value) and value not in opened:
            opened.add(value)
            whole, *read = vars(value).get(_PART) or (value, *names_in(code))
            constants += value.__name__, whole
            values.append(tuple((each, vars(value)[each]) for each in read if each in vars(value)))
        else:
            constants.append(value)
    settings = repr(source.options), source.declared, source.others, source.is_checkpointed
    is_reordered = source.is_callee and code.co_kwonlyargcount > 0
    manner = source.receiver, source.fallback, source.is_plain, source.read_early, is_reordered
    place = code.co_filename, source.qualname, source.globals.get("__name__")
    return (code, place, settings, manner, Snapshot(tuple(constants)).contents), constants


def kernel_of(numba_type: NumbaType) -> Dispatcher:
    """The lifted kernel, given a closure's Numba type; otherwise None."""
    is_closure = isinstance(numba_type, types.BaseNamedTuple) and is_closure_class(
        numba_type.instance_class
    )
    return numba_type.instance_class._kernel if is_closure else None


def is_from_python(numba_type: NumbaType) -> bool:
    """Whether it is the closure of what a function reads in Python, which no user passes."""
    return getattr(getattr(numba_type, "instance_class", None), "_is_from_python", None) is True


def is_closure_class(value: object) -> bool:
    return isinstance(value, type) and value.__module__ == __name__ and hasattr(value, "_kernel")


def _lifted_kernel(source: Source) -> Dispatcher:
    code = source.code
    _check_no_rebinding(code, code, set(source.lifted))
    function = _function_of(source)
    parameters = list(inspect.signature(function).parameters.values())
    name = "f"
    while name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
        name += "_"
    kind = min([inspect.Parameter.POSITIONAL_OR_KEYWORD, *(p.kind for p in parameters)])
    function.__signature__ = inspect.Signature([inspect.Parameter(name, kind), *parameters])
    return _compilable(function, source, has_closure=True)


def _function_of(source: Source) -> Any:
    code = without_keywords(source.code)
    cells = tuple(CellType(source.frozen.get(name)) for name in code.co_freevars)
    function: Any = FunctionType(code, source.globals, None, source.defaults, cells)
    function.__kwdefaults__ = source.keyword_defaults
    function.__qualname__ = source.qualname or function.__qualname__
    if source.is_checkpointed:
        checkpoint_marks.mark(function)
    own = inspect.signature(function).parameters.values()
    parameters = [p for p in own if p.kind is not p.VAR_KEYWORD and p.name != source.receiver]
    if source.is_callee and all(p.kind is not p.VAR_POSITIONAL for p in parameters):
        parameters = _by_position(parameters)
        function.__defaults__ = tuple(p.default for p in parameters if p.default is not p.empty)
    if parameters != list(own):
        function.__signature__ = inspect.Signature(parameters)
    return function


def _by_position(parameters: Sequence[inspect.Parameter]) -> list[inspect.Parameter]:
    """Compiled code can neither name a keyword-only parameter, nor leave it out."""
    made: list[inspect.Parameter] = []
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY:
            is_late = each.default is each.empty and made and made[-1].default is not each.empty
            default = unusable(f"`{each.name}` is missing") if is_late else each.default
            each = each.replace(kind=each.POSITIONAL_OR_KEYWORD, default=default)
        made.append(each)
    return made


def _compilable(function: FunctionType, source: Source, *, has_closure: bool) -> Dispatcher:
    options = {name: each for name, each in source.options.items() if name != "nopython"}
    if has_closure or source.folded:
        options.pop("inline", None)  # inlining reads the bytecode, and would skip the pipeline
    if has_closure and source.declared is not None:
        names = list(inspect.signature(function).parameters)[1:]
        declared = zip(names, source.declared.args, strict=True)
        options["locals"] = {**dict(declared), **options.get("locals", {})}
    bases = Editing, options.get("pipeline_class", compiler.Compiler)
    options["pipeline_class"] = type(
        "Lifting", bases, {"source": source, "has_closure": has_closure}
    )
    kernel = numba.njit(function, **options)
    for cell in function.__closure__ or ():
        if cell.cell_contents is ITSELF:
            cell.cell_contents = kernel
    namespace = function.__globals__
    namespace.update({name: kernel for name, value in namespace.items() if value is ITSELF})
    return kernel


def _check_no_rebinding(root: CodeType, code: CodeType, names: set[str]) -> None:
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            _check_no_rebinding(root, value, names.intersection(value.co_freevars))
        elif instruction.opname in ("STORE_DEREF", "DELETE_DEREF") and value in names:
            raise NotDifferentiableError(
                f"`{root.co_name}` ({root.co_filename}:{root.co_firstlineno}) assigns to the "
                f"nonlocal `{value}`, and its caller would not see that.\n"
                "  Fix: return the new value, or keep it in an array. [closure-capture]"
            )


class _ClosureCall(Builtin):
    def __init__(self, closure: NumbaType) -> None:
        self.closure = closure
        super().__init__(f"call({closure})")

    def get_call_type(
        self, context: TypingContext, args: Sequence[NumbaType], kws: Mapping[str, NumbaType]
    ) -> Signature:
        kernel = context.resolve_value_type(kernel_of(self.closure))
        signature = context.resolve_function_type(kernel, (self.closure, *args), kws)
        return signature and signature.as_method()


@templates.infer_getattr
class _CallableTuples(templates.AttributeTemplate):
    key = types.BaseNamedTuple

    def resolve___call__(self, numba_type: NumbaType) -> NumbaType:
        return _ClosureCall(numba_type) if kernel_of(numba_type) is not None else None


@imputils.lower_builtin(types.NamedTuple, types.VarArg(types.Any))
@imputils.lower_builtin(types.NamedUniTuple, types.VarArg(types.Any))
def _call(
    context: TargetContext, builder: Builder, signature: Signature, arguments: Sequence[IRValue]
) -> IRValue:
    kernel = context.typing_context.resolve_value_type(kernel_of(signature.args[0]))
    return context.get_function(kernel, signature)(builder, arguments)
