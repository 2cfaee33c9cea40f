"""Functions and dispatchers: which of them may be differentiated, their parts, and copies."""

import dis
import functools
from collections.abc import Callable, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any

import numba
from numba.core import caching, config, registry
from numba.core.ccallback import CFunc

from revertase.errors import ActivityError, NotDifferentiableError
from revertase.host.aliases import Dispatcher, Jitted

LOAD_GLOBAL, IMPORT_NAME = dis.opmap["LOAD_GLOBAL"], dis.opmap["IMPORT_NAME"]


def require_jit() -> None:
    if config.DISABLE_JIT:
        raise NotDifferentiableError(
            "revertase differentiates compiled code, and NUMBA_DISABLE_JIT is set.\n"
            "  Fix: unset it. [not-compiled]"
        )


def as_dispatcher(function: object) -> Dispatcher:
    """A CPU dispatcher as it is; for a plain function, a new one. See also `frozen`."""
    require_jit()
    if isinstance(function, FunctionType):
        return numba.njit(function)
    if type(function).__name__ == "CUDADispatcher":
        raise ActivityError(
            "`f` is for a GPU. Use autodiff and grad from revertase.cuda, and give the checks "
            "kernel[blocks, threads]. [bad-launch]"
        )
    if not isinstance(function, registry.CPUDispatcher):
        raise ActivityError(
            f"`f` has type {type(function).__name__}. Pass a function, a method or another "
            "callable that is not a class. [not-a-kernel]"
        )
    if function.targetoptions.get("forceobj"):
        raise NotDifferentiableError(
            f"`{function.py_func.__qualname__}` runs in the interpreter, with forceobj=True.\n"
            "  Fix: compile it with @njit. [not-compiled]"
        )
    return function


@functools.cache
def as_callee(function: CFunc) -> Dispatcher:
    """A dispatcher that calls a `cfunc`, whose own type has a signature but not its identity."""

    def call(*args: Jitted) -> Jitted:
        return function(*args)

    return numba.njit(call)


def is_cached(function: object, asked: bool | None = None) -> bool:
    """Whether its derivatives go to the disk: as `asked`, or else as its own code does."""
    if asked is not None:
        return bool(asked)
    if isinstance(function, registry.CPUDispatcher):
        return not isinstance(function._cache, caching.NullCache)
    return getattr(function, "_revertase_cache", None) is True  # of a plain function's derivative


def _apply(f: Jitted, *args: Jitted) -> Jitted:
    """The kernel for a callable that compiled code holds, such as `math.sin` or an `@overload`."""
    return f(*args)


apply: Dispatcher = numba.njit(_apply)


def package_of(module: object) -> str:
    """The top-level package in a module's name, which may be None."""
    return str(module).partition(".")[0]


def home_of(function: Callable[..., object]) -> str:
    """The name of its module. Not `__module__`, which a wrapper copies from what it wraps."""
    return str(function.__globals__.get("__name__"))


def filled_cells(function: FunctionType) -> dict[str, CellType]:
    """The cells of the free variables that have been assigned."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if cell != CellType()}  # which reads no contents


def captured(function: FunctionType) -> dict[str, object]:
    return {name: cell.cell_contents for name, cell in filled_cells(function).items()}


def codes_within(root: CodeType) -> list[CodeType]:
    codes = [root]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return codes


def names_used(code: CodeType, operation: int) -> list[str]:
    """The names for `LOAD_GLOBAL` or `IMPORT_NAME`. `dis` would take longer than a cache hit."""
    found, high, raw = [], 0, code.co_code
    for opcode, low in zip(raw[::2], raw[1::2], strict=True):
        if opcode == operation:
            found.append(code.co_names[(high | low) >> (opcode == LOAD_GLOBAL)])
        high = (high | low) << 8 if opcode == dis.EXTENDED_ARG else 0
    return found


def copy_of(
    f: Dispatcher | FunctionType,
    values: Mapping[str, object],
    namespace: dict[str, Any] | None = None,
    **default_options: object,
) -> Any:
    """A copy with new cells for the free variables in `values`, and those that hold `f` itself."""
    function = f if isinstance(f, FunctionType) else f.py_func
    old = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    own = [name for name, value in captured(function).items() if value is f]
    cells = {**old, **{name: CellType(values.get(name)) for name in (*values, *own)}}
    copy: Any = FunctionType(
        function.__code__,
        function.__globals__ if namespace is None else namespace,
        function.__name__,
        function.__defaults__,
        tuple(cells.values()),
    )
    copy.__qualname__, copy.__kwdefaults__ = function.__qualname__, function.__kwdefaults__
    if "__signature__" in vars(function):  # by which Numba finds a kernel's arguments
        vars(copy)["__signature__"] = vars(function)["__signature__"]
    if not isinstance(f, FunctionType):
        options = {**default_options, **f.targetoptions}
        copy = type(f)(copy, f.locals, options, f._compiler.pipeline_class)
    for name in own:
        cells[name].cell_contents = copy
    return copy
