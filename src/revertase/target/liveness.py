"""Which of the values that a function reads may be live, and which functions may be lifted."""

import functools
import inspect
from enum import Enum, IntFlag, auto
from types import FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np
from numba.core import entrypoints, registry, target_extension
from numba.core.typing import templates

from revertase.errors import NotDifferentiableError
from revertase.host.aliases import Dispatcher
from revertase.host.disk.libraries import is_library, is_standard
from revertase.host.invalidation import Compilation, after_compiling
from revertase.host.kernels import home_of
from revertase.host.sparse_matrices import is_sparse
from revertase.target import integers
from revertase.target.captures import DATA, python_function
from revertase.target.frozen import check_globals
from revertase.target.global_reads import Scalar, is_copied
from revertase.target.readers import ReaderSource, forget_readers
from revertase.target.substitutes import is_replaced

_overloads: dict[FunctionType, list[Any]] = {}  # the templates of each, which Numba keeps too
_registered = [0]  # how much of Numba's registry those cover


class Live(IntFlag):
    """Which data is live. A plain function's other data is a constant, and is checked as one."""

    NOTHING = 0
    CAPTURED = auto()  # `captured_values`, also of `@njit` closures
    READ = auto()  # all that plain functions read by name
    DEFAULTS = auto()  # those of the outermost function
    IN_PLACE = auto()  # the arrays that an `@njit` closure captures and Numba does not copy


BARE, CONST = Live.READ | Live.DEFAULTS, Live.READ | Live.DEFAULTS | Live.CAPTURED


def is_live(value: object, live: Live) -> bool:
    if live & Live.CAPTURED:
        return isinstance(value, DATA)
    if live == Live.IN_PLACE:
        return is_read_in_place(value)
    return bool(live) and is_passable(value)


def is_live_integer(f: FunctionType, name: str, value: object, live: Live) -> bool:
    return Live.READ in live and integers.may_be_live(f, name, value)


def is_passable(value: object) -> bool:
    """Whether it is data that Numba takes as an argument for what it is."""
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject and not isinstance(value, np.ma.MaskedArray)
    return isinstance(value, DATA) and not isinstance(value, list)


def is_read_in_place(value: object) -> bool:
    return isinstance(value, np.ndarray) and is_passable(value) and not is_copied(value)


def fits_in_tuple(value: object) -> bool:
    """Whether a tuple that holds it can be an argument."""
    is_bound = isinstance(value, MethodType | functools.partial) and not is_replaced(value)
    return (
        is_passable(value)
        or is_sparse(value)
        or isinstance(value, Scalar | Enum)
        or is_plain(value)
        or is_bound
    )


def is_same_array(new: np.ndarray, old: np.ndarray) -> bool:
    is_alike = (new.dtype, new.shape) == (old.dtype, old.shape) and is_copied(new)
    return is_alike and new.flags.fnc == old.flags.fnc and new.tobytes("A") == old.tobytes("A")


def has_users_body(value: object) -> bool:
    """Whether it is a Python function of the user's, with no rule."""
    if not isinstance(value, FunctionType) or is_replaced(value):
        return False
    return not is_library(home_of(value)) and not is_standard(home_of(value))


def is_plain(value: Any) -> bool:
    """Whether, besides, compiled code that calls it would run the body that Python does."""
    if not has_users_body(value):
        return False
    entrypoints.init_all()
    return not is_overloaded(value)


def is_registered(function: FunctionType) -> bool:
    """Whether Numba can call it, by an overload of any kind."""
    return bool(_templates_of(function))


def is_overloaded(function: FunctionType) -> bool:
    """Other than by `register_jitable`."""
    for template in _templates_of(function):
        origin = getattr(template, "_overload_func", None)
        if not getattr(origin, "__qualname__", "").startswith("register_jitable."):
            return True
    return False


def require_same_overload(source: ReaderSource, function: FunctionType, name: str) -> None:
    """A reader's test of `is_overloaded`, which for most functions makes no call."""
    if is_overloaded(function):
        source.require(f"{{}}({name})", is_overloaded)
        return
    condition = f"len({{}}) == {{}}[0] and {name} not in {{}} or not {{}}({name})"
    source.require(
        condition, templates.builtin_registry.globals, _registered, _overloads, is_overloaded
    )


def overload_signature(function: FunctionType) -> list[inspect.Parameter] | None:
    """The parameters of its `@overload`, if it has one."""
    typers = [getattr(each, "_overload_func", None) for each in _templates_of(function)]
    if not is_overloaded(function) or typers[-1] is None:
        return None
    found = inspect.signature(typers[-1]).parameters.values()
    return [each for each in found if each.kind is not each.VAR_KEYWORD]


def is_typed(value: object) -> bool:
    """Whether compiled code can name it, as it is."""
    context = registry.cpu_target.typing_context
    with target_extension.target_override("cpu"):
        entrypoints.init_all()
        if callable(value) and not isinstance(value, registry.CPUDispatcher):
            context.refresh()
        try:
            return context.resolve_value_type(value) is not None
        except Exception:  # it may be neither hashable nor comparable, or make up attributes
            return False


def jitable_options(function: FunctionType) -> dict[str, Any]:
    found = _templates_of(function)
    return {k: v for each in found for k, v in getattr(each, "_jit_options", {}).items()}


def settings_of(dispatcher: Dispatcher) -> tuple[dict[str, Any], Any]:
    """A dispatcher's options, and its declared signature."""
    check_globals(dispatcher)
    after_compiling(dispatcher.py_func.__code__, _is_not_lifted, forget_readers)
    declared = () if dispatcher._can_compile else dispatcher.nopython_signatures
    if len(declared) > 1:
        _refuse(dispatcher, "declares several signatures", "declare one, or none")
    options = {
        **dispatcher.targetoptions,
        "locals": dict(dispatcher.locals),
        "pipeline_class": dispatcher._compiler.pipeline_class,
    }
    return options, declared[0] if declared else None


def _is_not_lifted(done: Compilation) -> bool:
    """Numba may have read other globals. If it has not, the closure gets the same class again."""
    return not hasattr(done.dispatcher._compiler.pipeline_class, "source")


def refuse_cycle(f: object) -> NoReturn:
    _refuse(f, "is called by a closure that it captures", "make the two one function")


def _refuse(f: object, problem: str, fix: str) -> NoReturn:
    function = python_function(f)
    code = function.__code__
    raise NotDifferentiableError(
        f"what `{function.__qualname__}` ({code.co_filename}:{code.co_firstlineno}) captures "
        f"cannot be made live, because it {problem}.\n  Fix: {fix}; or pass `f` "
        "bare. [closure-capture]"
    )


def _templates_of(function: FunctionType) -> list[Any]:
    known = templates.builtin_registry.globals
    if _registered[0] < len(known):
        for each, numba_type in (new := known[_registered[0] :]):
            if isinstance(each, FunctionType):
                _overloads.setdefault(each, []).extend(getattr(numba_type, "templates", [None]))
        _registered[0] += len(new)
    return _overloads.get(function, [])
