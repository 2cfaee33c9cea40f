"""Numba's failures to compile a plain function, as errors of ours that show a way in."""

import collections
import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from numba.core import errors, ir, registry
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from revertase.errors import CompilationError, RevertaseError
from revertase.host.aliases import UserValue
from revertase.host.disk.libraries import is_library, is_standard
from revertase.host.kernels import captured, home_of, package_of
from revertase.host.source_lines import describe_chain, in_users_code
from revertase.target.reads import names_in
from revertase_passes.errors import Location

KERNELS = registry.CPUDispatcher, DUFunc, GUFunc
_OF_NUMBA = errors.NumbaError, errors.UnsupportedBytecodeError, NotImplementedError
# Our modules that only hand a compilation on to Numba.
_RELAYS = frozenset(
    f"revertase.{each}"
    for each in ("target.failures", "target.editing", "target.context", "target.deep_calls")
)
_MOST_KERNELS, _MOST_SIGNATURES, _MOST_VISITS = 8, 3, 2000
_PLACE = re.compile(r'File "(.+?)", line (\d+)|Raised from (\S+) \((\d+)[:)]')
_NOISE = re.compile(r"\x1b\[[\d;]*m|Failed in \w+ mode pipeline \(step: .*\)| at 0x[0-9a-f]+")
_FIX = (
    "  Fix: keep this line out of `f`, or differentiate the kernels themselves:\n"
    "  revertase.kernel_calls(f, *args) gives each call to one, with its arguments. [python-code]"
)


class _Failure(NamedTuple):
    cause: str
    links: list[Location]  # the line, and then the calls that led to it
    advice: list[str]

    def as_error(self) -> CompilationError:
        return CompilationError("\n".join([*self.lines(), *self.advice]))

    def is_behind(self, text: str) -> bool:
        return all(line.strip() in text for line in self.lines())

    def lines(self) -> list[str]:
        location = in_users_code(Location.joined(self.links))
        name = (location or self.links[-1]).function
        return [f"Numba cannot compile `{name}`: {self.cause}", *describe_chain(location)]


# Numba hands a callee's failure on only as text, by which it is found here.
_recent: collections.deque[_Failure] = collections.deque(maxlen=16)


@contextmanager
def explaining(function: FunctionType, callees: Sequence[Callable[[], object]]) -> Iterator[None]:
    """Around the compilation of a plain function. Hold the compiler's lock."""
    try:
        yield
    except Exception as error:
        if not _is_about_the_code(error):
            raise
        advice = [*_kernels_beneath(function, [each() for each in callees]), _FIX]
        raise explained(error, function, advice) from error


def _is_about_the_code(error: Exception) -> bool:
    """On code that it was not made for, Numba also trips over its own assertions."""
    if isinstance(error, RevertaseError | errors.ForceLiteralArg | MemoryError | Warning):
        return isinstance(error, CompilationError)
    frames = traceback.walk_tb(error.__traceback__)
    homes = {str(frame.f_globals.get("__name__")) for frame, _ in frames} - _RELAYS
    is_numbas = not any(_is_users(each) or package_of(each) == "revertase" for each in homes)
    return isinstance(error, _OF_NUMBA) or is_numbas


def explained(error: Exception, function: FunctionType, advice: list[str]) -> CompilationError:
    text, code = _NOISE.sub("", str(error)), function.__code__
    places = [(a or c, int(b or d)) for a, b, c, d in _PLACE.findall(text)]
    if loc := getattr(error, "loc", None) or (not places and _place_of_work(error)):
        places.append((loc.filename, loc.line))
    own = {line for _, _, line in code.co_lines() if line}
    lines = range(code.co_firstlineno, max(own, default=0) + 1)
    line = next((n for _, n in reversed(places) if n in lines), code.co_firstlineno)
    here = Location(code.co_filename, line, _name(function))
    inner = _behind(text)
    cause, links = (inner.cause, [*inner.links, here]) if inner else (_cause(error, text), [here])
    failure = _Failure(cause, links, advice)
    _recent.appendleft(failure)
    return failure.as_error()


def explanation_in(error: Exception) -> CompilationError | None:
    """That of a plain function, which a function that we wrote around it has failed to call."""
    inner = _behind(_NOISE.sub("", str(error)))
    return inner.as_error() if inner else None


def _behind(text: str) -> _Failure | None:
    found = [each for each in _recent if each.is_behind(text)]
    return max(found, key=lambda each: len(each.links), default=None)


def _place_of_work(error: Exception) -> Any:
    """The statement that Numba was reading, typing or lowering when it tripped."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        for each in (frame.f_locals.get("loc"), getattr(frame.f_locals.get("self"), "loc", None)):
            if isinstance(each, ir.Loc):
                return each
    return None


def _cause(error: Exception, text: str) -> str:
    """Numba's first sentence, and the reasons that its implementations gave."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if call := re.search(r"No implementation of function .*\s+>>> (.*)", text):
        reasons = re.findall(r"raised a specific error:\s+\w+: *(\S.*)", text)
        reasons = [each for each in reasons if not each.startswith("No implementation")]
        return "; ".join([f"it has no `{call[1]}`", *list(dict.fromkeys(reasons))[:2]])
    if not isinstance(error, _OF_NUMBA) or not lines:
        return ": ".join([f"it fails with {type(error).__name__}", *lines[:1]])
    if made := re.search(r"Untyped global name '(.*)': .* of <class 'numpy.ufunc'>", text):
        return (
            f'the ufunc `{made[1]}` has only machine code. If it has `target="parallel"`, run '
            "`from revertase import grad` before it is defined"
        )
    if made := re.search(r"Untyped global name '(.*)': .* of <class '(type|abc.ABCMeta)'>", text):
        return f"`{made[1]}` is a Python class, and compiled code cannot make an object of it"
    return re.sub(r"\.? Raised from .*", "", lines[0])


def _kernels_beneath(root: FunctionType, callees: list[object]) -> list[str]:
    """Those that Python code leads to by name, nearest first."""
    pending: list[tuple[UserValue, list[str]]] = [(each, []) for each in (*callees, root)]
    seen: set[int] = set()
    found: list[str] = []
    for value, names in pending:  # grows meanwhile
        if id(value) in seen or len(seen) > _MOST_VISITS:
            continue
        seen.add(id(value))
        is_dispatcher = isinstance(value, registry.CPUDispatcher)
        if source := is_dispatcher and getattr(value._compiler.pipeline_class, "source", None):
            pending += [(each, []) for each in (*(ref() for ref in source.callees), value.py_func)]
        elif isinstance(value, KERNELS):
            found += _described(value)
        elif isinstance(value, FunctionType) and (value is root or _is_users(home_of(value))):
            names = names_in(value.__code__)
            held = [*captured(value).values(), *map(value.__globals__.get, names)]
            pending += [(each, names) for each in held]
        elif isinstance(value, ModuleType | type):
            home = value.__module__ if isinstance(value, type) else value.__name__
            held = [inspect.getattr_static(value, each, None) for each in names if _is_users(home)]
            pending += [(each, names) for each in held]
    if len(found := list(dict.fromkeys(found))) > _MOST_KERNELS:
        found[_MOST_KERNELS:] = [f"      and {len(found) - _MOST_KERNELS} more"]
    return ["  The compiled kernels beneath it are:", *found] if found else []


def _name(function: FunctionType) -> str:
    return function.__qualname__.rpartition("<locals>.")[2]


def _is_users(module: str) -> bool:
    return not is_library(module) and not is_standard(module)


def _described(kernel: UserValue) -> list[str]:
    inner: Any = getattr(kernel, "_dispatcher", kernel)
    function = inner.py_func
    if not _is_users(home_of(function)):
        return []
    code, parameters = function.__code__, ", ".join(inspect.signature(function).parameters)
    compiled = [each.signature for each in inner.overloads.values()][:_MOST_SIGNATURES]
    signatures = "".join(
        f"\n          ({', '.join(map(str, each.args))}) -> {each.return_type}" for each in compiled
    )
    place = f"{code.co_filename}:{code.co_firstlineno}"
    return [f"      {_name(function)}({parameters}), at {place}{signatures}"]
