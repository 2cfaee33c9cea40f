"""The pickled form of a kernel or a derivative, with the custom rules that it relies on."""

import collections
import hashlib
import importlib
import inspect
import io
import pickle
import sys
from collections.abc import Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from numba.core import compiler, registry, serialize
from numba.core.compiler_lock import global_compiler_lock

from revertase.compile.cache.dependencies import Dependencies
from revertase.derivatives.rules.registry import adopt
from revertase.derivatives.rules.rule import RULES, Rule
from revertase.errors import RuleError
from revertase.functional.transform import Transform, transform_of
from revertase.host.aliases import Dispatcher, UserValue
from revertase.host.disk.libraries import library_name
from revertase.pickles import Reduction, rebuilds, reduction
from revertase.target.editing import Source
from revertase.target.lifting import ITSELF, kernel_for
from revertase.target.resolution import Following

Origin = tuple[object, ...]

_OPTIONS = "argnums", "has_aux", "is_bound", "width", "check_finite", "cache", "check_hazards"
_RULE_FIELDS = "function", "title", "names", "mutates", "vjp", "jvp", "implicit", "token"
_PUBLIC_MODULES = "revertase", "revertase.closures", "revertase.functional", "revertase.shadows"

_known: dict[str, Any] = {}  # so that unpickling again defines no rule, and compiles nothing


class WithRules:
    """Stands for a function in a pickle. Unpickling defines its rules, and gives it back."""

    def __init__(self, dispatcher: UserValue) -> None:
        self._dispatcher = dispatcher

    def __reduce__(self) -> Reduction:
        with global_compiler_lock:
            found = Dependencies(self._dispatcher)
            rules = [rule for rule in dict.fromkeys(found.rules) if rule.token]
            wanted = {_origin(rule.function) for rule in rules}
            origins = [_origin(f) for f in found.definitions if id(f) not in RULES]
            namesakes = collections.Counter(each for each in origins if each and each in wanted)
            stream = io.BytesIO()
            _Pickler(stream, protocol=4).dump((self._dispatcher, rules, dict(namesakes)))
            if not isinstance(self._dispatcher, registry.CPUDispatcher):  # its data may change
                return reduction("functional.plain_with_rules", stream.getvalue())
            identity = _identity(self._dispatcher), [rule.token for rule in rules]
            token = hashlib.sha256(repr(identity).encode()).hexdigest()
            _known.setdefault(token, self._dispatcher)
        return reduction("functional.with_rules", token, stream.getvalue())


def _identity(dispatcher: Dispatcher) -> list[object]:
    """Numba gives each dispatcher a number, by which it knows one that it has unpickled before."""
    identity: list[object] = []
    while transform := transform_of(dispatcher):
        identity += transform.operation, options_of(transform)
        dispatcher = transform.kernel
    return [*identity, dispatcher._uuid]


def options_of(transform: Transform) -> dict[str, object]:
    return {name: getattr(transform, name) for name in _OPTIONS}


class _Pickler(serialize.NumbaPickler):
    """One stream for all, so that a function and its rule stay together."""

    def reducer_override(self, value: UserValue) -> Any:
        if isinstance(value, Rule):
            fields = {name: getattr(value, name) for name in _RULE_FIELDS}
            return reduction("functional.rule", fields)
        if value is Following:
            return reduction("functional.following")
        if isinstance(value, FunctionType | type):  # a kernel's global, such as `autodiff`
            for module in (sys.modules[name] for name in _PUBLIC_MODULES if name in sys.modules):
                if value.__name__ in vars(module) and getattr(module, value.__name__) is value:
                    return getattr, (module, value.__name__)
        if isinstance(value, registry.CPUDispatcher) and (transform := transform_of(value)):
            operation = transform.operation.value
            return reduction(
                "functional.derivative", operation, transform.kernel, options_of(transform)
            )
        if type(value) is registry.CPUDispatcher:
            # Numba's own form would leave the pipeline behind, and hold bytecode of Numba's.
            pipeline = value._compiler.pipeline_class
            if isinstance(getattr(pipeline, "source", None), Source):
                if not pipeline.has_closure:
                    return reduction("functional.kernel", *_fields_of(pipeline.source, value))
                pipeline = compiler.Compiler  # a closure's is pickled only to name its class
            return reduction("functional.dispatcher", pipeline, value._reduce_states())
        return super().reducer_override(value)


def _fields_of(source: Source, kernel: Dispatcher) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """With the variables through which the kernel calls itself, which the fields leave out."""
    fields = {name: each for name, each in vars(source).items() if name != "callees"}
    own = []
    for table in ("globals", "frozen"):
        items = {k: v for k, v in fields[table].items() if k != "__builtins__"}
        own += [(table, k) for k, v in items.items() if v is kernel or v is ITSELF]
        fields[table] = {k: None if (table, k) in own else v for k, v in items.items()}
    return fields, own


@rebuilds("functional.kernel")
def _kernel(fields: dict[str, Any], own: list[tuple[str, str]]) -> Dispatcher:
    for table, name in own:
        fields[table][name] = ITSELF
    return kernel_for(Source(**fields))


@rebuilds("functional.following")
def _following() -> type:
    return Following


class Unpickler(pickle.Unpickler):
    def __init__(self, stream: bytes) -> None:
        super().__init__(io.BytesIO(stream))

    def find_class(self, module: str, name: str) -> Any:
        is_import = (module, name) == ("numba.cloudpickle.cloudpickle", "subimport")
        return _import if is_import else super().find_class(module, name)


def _import(name: str) -> ModuleType | None:
    """If a kernel uses the words `revertase` and `labels`, cloudpickle lists any such module."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        if not name.startswith("revertase."):
            raise
        return None


@rebuilds("functional.rule")
def _rule(fields: dict[str, Any]) -> Rule:
    return Rule(**fields)


@rebuilds("functional.dispatcher")
def with_pipeline(pipeline: type, states: dict[str, Any]) -> Dispatcher:
    if states["uuid"] in registry.CPUDispatcher._memo:
        return registry.CPUDispatcher._memo[states["uuid"]]
    made = registry.CPUDispatcher._rebuild(**states | {"sigs": [], "can_compile": True})
    made._compiler.pipeline_class = pipeline
    for signature in states["sigs"]:
        made.compile(signature)
    made._can_compile = states["can_compile"]
    return made


@rebuilds("functional.with_rules")
def _with_rules(token: str, stream: bytes) -> Dispatcher:
    return restore(token, Unpickler(stream))


@rebuilds("functional.plain_with_rules")
def _plain_with_rules(stream: bytes) -> FunctionType:
    function: FunctionType = _adopt_all(*Unpickler(stream).load())
    return function


def restore(token: str, stream: Unpickler) -> Any:
    """The stream holds a function, its rules, and a count of their namesakes that have none."""
    if token not in _known:
        loaded = stream.load()  # which may import, so not under the lock
        with global_compiler_lock:
            if token not in _known:
                _known[token] = _adopt_all(*loaded)
    return _known[token]


def _adopt_all(root: object, rules: Sequence[Rule], namesakes: Mapping[Any, int]) -> Any:
    with global_compiler_lock:
        while rules and _adopt_next(root, rules, collections.Counter(namesakes)):
            pass
    return root


def _adopt_next(root: object, rules: Sequence[Rule], namesakes: Mapping[Any, int]) -> bool:
    """Gives rules to the functions that are within reach so far. False if all had theirs.

    One that is reached through a module is that module's own, and not the copy that was pickled.
    """
    tokens = {rule.token for rule in rules}
    functions = [rule.function for rule in rules if library_name(rule.function)]
    functions += Dependencies(root).definitions
    pending = [f for f in functions if getattr(RULES.get(id(f)), "token", None) not in tokens]
    left = collections.Counter(namesakes)
    adoptions = []
    for function in pending:
        origin = _origin(function)
        if exact := [rule for rule in rules if rule.function is function]:
            adoptions.append((function, exact[0]))
        elif alike := [rule for rule in rules if origin and _origin(rule.function) == origin]:
            left[origin] -= 1
            if len(alike) == 1 and not namesakes[origin]:
                adoptions.append((function, alike[0]))
            elif left[origin] < 0:
                raise RuleError(
                    f"cannot unpickle a kernel that reaches several functions called "
                    f"`{alike[0].title}` through a module, as their rules differ.\n"
                    "  Fix: import them by name, with `from module import name`. [rule-target]"
                )
    for function, rule in adoptions:
        adopt(function, rule)
    return bool(adoptions)


def _origin(function: object) -> Origin | None:
    """Where a function was defined, which its copy in another process has in common with it."""
    inner = getattr(function, "_dispatcher", function)
    inner = getattr(inner, "py_func", inner)
    name = getattr(inner, "__qualname__", None) or getattr(inner, "__name__", None)
    line = inner.__code__.co_firstlineno if inspect.isfunction(inner) else None
    return name and (type(function).__name__, getattr(inner, "__module__", None), name, line)
