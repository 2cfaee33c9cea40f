"""Any callable as a Python function, which is all that the walk knows how to lift.

A method is its function, with a *receiver*. Anything else gets a *forwarder*: a generated closure
that captures the callable and its bound arguments. For `partial(f, a, k=b)` that is, in outline:

    def partial(x, k=b): return f(a, x, k)
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from numba.core import dispatcher, registry
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from revertase.errors import ActivityError
from revertase.host.aliases import Dispatcher, UserValue
from revertase.host.kernels import package_of
from revertase.target import foreign
from revertase.target.captures import DATA
from revertase.target.gufuncs import apply_gufunc
from revertase.target.lifting import is_closure_class
from revertase.target.liveness import is_plain, is_typed, overload_signature
from revertase.target.parallel_ufuncs import serial_ufunc
from revertase.target.substitutes import is_replaced

_Parameter = inspect.Parameter
_NAMED, _REST = _Parameter.POSITIONAL_OR_KEYWORD, _Parameter.VAR_POSITIONAL
_ALWAYS_CALLABLE = FunctionType, MethodType, functools.partial
_ANY = [_Parameter("args", _REST)]


class OfFunction:
    """A callable, such as `grad(f)`, whose kernel is made from that of `function`.

    It is no `ABC`, for which `isinstance` would add a third to the cost of a small call.
    """

    function: Any  # of which `is_resolved` holds
    options: Hashable  # all else that its kernel depends on
    takes_default: bool  # it may need the value of a default, which is then a constant

    def __call__(self, /, *args: UserValue, **kwargs: UserValue) -> Any:
        raise NotImplementedError

    def kernel_over(self, kernel: Dispatcher) -> Dispatcher:
        raise NotImplementedError

    def closure_class_over(self, lifted: Dispatcher) -> Any:
        """Its one field is the closure of `function`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Body:
    """A callable as Python runs it, whatever rule or overload it has."""

    value: UserValue


@dataclass(frozen=True)
class Verbatim:
    """A callable that is left to Numba."""

    value: UserValue


class Forwarding(NamedTuple):
    """`forwarder(f)` serves every `f` of one shape, and raises `TypeError` for any other."""

    forwarder: Callable[[UserValue], FunctionType]
    fallback: tuple[str, str] | None = None  # see `Source`


def is_python_callable(f: object) -> bool:
    """Whether Python can call it, but it is neither a kernel, nor a class, nor for a GPU."""
    if isinstance(f, _ALWAYS_CALLABLE):
        return True
    if isinstance(f, dispatcher._DispatcherBase | type) or is_closure_class(type(f)):
        return False
    is_for_gpu = type(f).__name__ in ("CUDADispatcher", "_LaunchConfiguration")
    return not is_for_gpu and (callable(f) or foreign.address_of(f) is not None)


def as_method(f: UserValue) -> MethodType | None:
    """For a bound method or a callable object whose code is a plain function with a receiver."""
    if not isinstance(f, MethodType):
        call = inspect.getattr_static(type(f), "__call__", None)
        if isinstance(f, type) or not isinstance(call, FunctionType) or is_typed(f):
            return None
        f = MethodType(call, f)
    return f if is_plain(f.__func__) and f.__func__.__code__.co_argcount else None


def is_followed(f: object) -> bool:
    """Whether a plain function that calls it needs our help to, other than for a plain function."""
    if isinstance(f, MethodType | BuiltinMethodType):
        is_known = _is_of_data(f) or (isinstance(f, MethodType) and not is_typed(f))
        return is_known and not is_replaced(f)
    return isinstance(f, functools.partial | GUFunc) and not is_replaced(f)


def is_bound(f: object) -> bool:
    """Whether it holds data of its own, as a method, a `partial` and a callable object do."""
    return bool((isinstance(f, MethodType | functools.partial) and not is_typed(f)) or as_method(f))


def shape_of(f: UserValue) -> tuple[Any, ...]:
    """Equal for the callables that one reader is likely to serve."""
    if type(f) is FunctionType:
        return (f.__code__,)
    shape: list[object] = []
    if isinstance(f, Body):
        shape.append(Body)
        f = f.value
    while isinstance(f, functools.partial | MethodType):
        if isinstance(f, MethodType):
            shape.append(type(f.__self__))
            f = f.__func__
        else:
            shape.append((len(f.args), *f.keywords))
            f = f.func
    is_numbas = isinstance(f, registry.CPUDispatcher | DUFunc | GUFunc)
    return *shape, f.__code__ if isinstance(f, FunctionType) else id(f) if is_numbas else type(f)


def name_of(f: UserValue) -> str:
    while isinstance(f, functools.partial):
        f = f.func
    names = (getattr(f, each, None) for each in ("__qualname__", "__name__"))
    return next((each for each in names if isinstance(each, str)), type(f).__qualname__)


def parameters_of(f: UserValue) -> list[inspect.Parameter]:
    """Those of its kernel."""
    if isinstance(f, FunctionType) and not overload_signature(f):
        return _own_parameters(f)
    if method := as_method(f):
        return _own_parameters(method.__func__)[1:]
    if isinstance(f, registry.CPUDispatcher | OfFunction):
        return _declared(f)
    return _own_parameters(forwarding(f).forwarder(f))


def described(f: UserValue) -> Any:
    """Something with the names, the docstring and the signature of a function."""
    if isinstance(f, registry.CPUDispatcher | FunctionType | OfFunction):
        return getattr(f, "py_func", f)
    function: Any = forwarder_to(f)
    function.__doc__, function.__signature__ = f.__doc__, inspect.Signature(parameters_of(f))
    return function


def _own_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    return [each for each in parameters if each.kind is not each.VAR_KEYWORD]


def _declared(f: UserValue) -> list[inspect.Parameter]:
    return list(inspect.signature(described(f)).parameters.values())


def forwarding(f: UserValue, *, is_body: bool = False) -> Forwarding:
    """With `is_body`, a rule for `f` itself is passed over."""
    if is_body or not is_replaced(f):
        if isinstance(f, functools.partial):
            return _of_partial(f, lambda f: (f.func, f.args, f.keywords))
        if isinstance(f, MethodType | BuiltinMethodType) and _is_of_data(f):
            return _of_attribute(f)
        if isinstance(f, MethodType) and not is_typed(f):
            return _of_partial(f, lambda f: (f.__func__, (f.__self__,), {}))
        if isinstance(f, GUFunc):
            return _of_gufunc(f)
    if other := stand_in(f):
        forwarder = forwarding(other).forwarder
        return Forwarding(lambda f: forwarder(stand_in(f)))
    if isinstance(f, np.ufunc) and not is_typed(f) and not is_replaced(f):
        raise ActivityError(
            f"`f` is the ufunc `{f.__name__}`, which has only machine code.\n"
            '  Fix: if it has `target="parallel"`, run `from revertase import grad` before it is '
            "defined; for one of SciPy's, give its C pointer a rule. [not-a-kernel]"
        )
    return _of_numbas(f)


def forwarder_to(f: UserValue) -> FunctionType:
    """A plain function that captures `f` as it is, and calls it."""
    return _of_partial(f, lambda f: (f, (), {})).forwarder(f)


def stand_in(f: UserValue) -> Any:
    """For a parallel ufunc, or one of `scipy.special`, one that Numba can call; or else None."""
    if not isinstance(f, np.ufunc) or is_replaced(f):
        return None
    if serial := serial_ufunc(f):
        return serial
    name = f.__name__
    if getattr(sys.modules.get("scipy.special"), name, None) is not f or is_typed(f):
        return None
    return getattr(importlib.import_module("revertase.special"), name, None)


def _is_of_data(method: UserValue) -> bool:
    """Whether it is Numba's own method of an array, a typed container or a `jitclass`."""
    is_numbas = package_of(getattr(method, "__globals__", {}).get("__name__")) == "numba"
    is_data = isinstance(method.__self__, DATA) and not isinstance(method.__self__, list)
    return is_data and (is_numbas or isinstance(method, BuiltinMethodType))


def _of_attribute(method: UserValue) -> Forwarding:
    name, wrapped = method.__name__, getattr(method, "__wrapped__", None)
    parameters = _own_parameters(wrapped)[1:] if isinstance(wrapped, FunctionType) else _ANY
    owner = _fresh("self", parameters)
    make = _maker(method, parameters, [owner], f"return {owner}.{name}({_passed(parameters)})")

    def forwarder(f: UserValue) -> FunctionType:
        if f.__name__ != name or not _is_of_data(f):
            raise TypeError
        return make({owner: f.__self__}, {})

    return Forwarding(forwarder)


def _of_gufunc(gufunc: GUFunc) -> Forwarding:
    inputs = _own_parameters(gufunc.gufunc_builder.py_func)[: gufunc.nin]
    names = ["out"] if gufunc.nout == 1 else [f"out{i}" for i in range(gufunc.nout)]
    parameters = [_Parameter(each.name, _NAMED) for each in inputs]
    parameters += [_Parameter(_fresh(name, inputs), _NAMED, default=None) for name in names]
    apply, own = _fresh("apply", parameters), _fresh("gufunc", parameters)
    body = f"return {apply}({own}, ({_passed(parameters)},))"
    make = _maker(gufunc, parameters, [apply, own], body)
    return Forwarding(lambda f: make({apply: apply_gufunc, own: Verbatim(f)}, {}))


def _of_numbas(f: UserValue) -> Forwarding:
    """For what compiled code calls by itself. Python's body serves types that an overload lacks."""
    parameters = _ANY
    if isinstance(f, DUFunc):
        parameters = [_Parameter(p.name, _NAMED) for p in _own_parameters(f._dispatcher.py_func)]
        parameters.append(_Parameter(_fresh("out", parameters), _REST))
    elif foreign.address_of(f) is not None:
        count = len(foreign.signature_of(f).args)
        parameters = [_Parameter(f"arg{i}", _NAMED) for i in range(count)]
    elif isinstance(f, FunctionType):
        parameters = _own_parameters(f)
        if all(each.kind is _REST for each in parameters):  # a stub that says nothing
            parameters = overload_signature(f) or parameters
    elif method := as_method(f):  # with a rule
        parameters = _own_parameters(method.__func__)[1:]
    own, body = _fresh("function", parameters), _fresh("body", parameters)
    call = f"return {own}({_passed(parameters)})"
    if not isinstance(f, FunctionType):
        make = _maker(f, parameters, [own], call)
        return Forwarding(lambda f: make({own: Verbatim(f)}, {}))
    make = _maker(f, parameters, [own, body], f"if False: {body}\n        {call}")
    return Forwarding(lambda f: make({own: Verbatim(f), body: Body(f)}, {}), fallback=(own, body))


_Parts = tuple[UserValue, Sequence[object], Mapping[str, object]]


def _of_partial(f: UserValue, parts: Callable[[UserValue], _Parts]) -> Forwarding:
    inner, args, keywords = parts(f)
    theirs, count, keys = parameters_of(inner), len(args), tuple(keywords)
    positional = [p for p in theirs if p.kind in (_Parameter.POSITIONAL_ONLY, _NAMED)]
    left = [p for p in theirs if p not in positional[:count]]
    names = [p.name for p in left if p.kind is not _REST]
    has_rest = any(p.kind is _REST for p in left)
    extra = [key for key in keys if key not in names]
    are_taken = has_rest and all(map(str.isidentifier, extra))
    if (count > len(positional) or extra) and not are_taken:
        raise ActivityError(
            f"the arguments that are bound to `{name_of(f)}` do not fit its parameters, which are "
            f"{inspect.Signature(theirs)}.\n  Fix: bind each parameter once at most. [arg-count]"
        )
    if extra:  # Numba has no keywords beside a `*`, so a library's function gets one argument
        left = [p for p in left if p.kind is not _REST] or [_Parameter(_fresh("x", theirs), _NAMED)]
    parameters = [p.replace(default=None) if p.name in keys else p for p in left]
    has_defaults = any(p.default is not p.empty and p.name not in keys for p in left)
    own, *bound = (_fresh(f"bound{i}", [*parameters]) for i in range(1 + count + len(extra)))
    passed = [*bound[:count], *filter(None, [_passed(parameters)])]
    passed += [f"{key}={name}" for key, name in zip(extra, bound[count:], strict=True)]
    make = _maker(f, parameters, [own, *bound], f"return {own}({', '.join(passed)})")

    def forwarder(f: UserValue) -> FunctionType:
        inner, args, keywords = parts(f)
        if len(args) != count or tuple(keywords) != keys:
            raise TypeError
        values = inner, *args, *(keywords[key] for key in extra)
        defaults = {**_defaults_of(inner), **keywords} if has_defaults else keywords
        return make(dict(zip([own, *bound], values, strict=True)), defaults)

    return Forwarding(forwarder)


def _defaults_of(f: UserValue) -> Mapping[str, object]:
    """As they are now. Functions that share their code need not share these."""
    function = f.__func__ if isinstance(f, MethodType) else f
    function = function.py_func if isinstance(function, registry.CPUDispatcher) else function
    if not isinstance(function, FunctionType):
        return {p.name: p.default for p in parameters_of(f) if p.default is not p.empty}
    names = reversed(function.__code__.co_varnames[: function.__code__.co_argcount])
    positional = zip(names, reversed(function.__defaults__ or ()), strict=False)
    return dict(positional, **(function.__kwdefaults__ or {}))


def _fresh(name: str, parameters: Sequence[inspect.Parameter]) -> str:
    while any(each.name == name for each in parameters):
        name += "_"
    return name


def _passed(parameters: Sequence[inspect.Parameter]) -> str:
    """All by position, as Numba takes them."""
    return ", ".join("*" * (each.kind is _REST) + each.name for each in parameters)


def _maker(
    f: UserValue, parameters: Sequence[inspect.Parameter], captured: Sequence[str], body: str
) -> Callable[[Mapping[str, object], Mapping[str, object]], FunctionType]:
    """It makes a forwarder from the values to capture, and the defaults to replace."""
    named = [each for each in parameters if each.kind is not _REST]
    if len(named) < len(parameters) and parameters[-1].kind is not _REST:
        raise ActivityError(
            f"`{name_of(f)}` has keywords after a `*` parameter, which Numba cannot pass.\n"
            "  Fix: call its kernels from a function of your own. [not-a-kernel]"
        )
    # A required one that follows a default can be given only by name, so it may move.
    named.sort(key=lambda each: each.default is not each.empty)
    defaults = [(each.name, each.default) for each in named if each.default is not each.empty]
    ordered = [*named, *(each for each in parameters if each.kind is _REST)]
    text = f"def outer({', '.join(captured)}):\n    def inner({_passed(ordered)}):\n        {body}"
    code, namespace = _code(text, name_of(f)), _NAMESPACE

    def make(values: Mapping[str, object], given: Mapping[str, object]) -> FunctionType:
        cells = tuple([CellType(values[name]) for name in code.co_freevars])
        own = tuple([given.get(name, default) for name, default in defaults])
        return FunctionType(code, namespace, None, own or None, cells)

    return make


# With no `__name__`, a forwarder counts as the user's code, whose twins last for one extraction.
_NAMESPACE: dict[str, Any] = {}


@functools.lru_cache(1024)
def _code(text: str, name: str) -> CodeType:
    code = compile(text, "<revertase forwarder>", "exec")
    for _ in ("outer", "inner"):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code.replace(co_name=name.rpartition(".")[2], co_qualname=name)
