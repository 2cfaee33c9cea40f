"""The derivative of a plain function, which is of that function as Python would run it now."""

import dataclasses
import functools
import inspect
import re
from typing import Any

from numba import types

from revertase.functional import pickling
from revertase.functional.codegen.callables import callable_tuple
from revertase.functional.dispatch.dispatcher import derive
from revertase.functional.transform import Operation, Transform
from revertase.host.aliases import Dispatcher, NumbaType, UserValue
from revertase.pickles import Reduction, rebuilds, reduction
from revertase.target.callables import OfFunction, name_of, parameters_of, shape_of
from revertase.target.liveness import BARE, Live
from revertase.target.readers import BY_CODE, Reader
from revertase.target.resolution import frozen, resolve
from revertase.target.substitutes import substitute_instances


class Derivative(OfFunction):
    """What `grad` and its relatives return for a plain function. Compiled code freezes it."""

    def __init__(self, function: UserValue, transform: Transform) -> None:
        """`transform` has no kernel."""
        self.function, self.transform = function, transform
        inner = function.options if isinstance(function, OfFunction) else shape_of(function)
        self.options = *vars(transform).values(), inner
        self._read: Reader = _nothing  # the latest, which spares a look-up

    def __call__(self, /, *args: UserValue, **kwargs: UserValue) -> Any:
        if (found := self._read(self)) is None:
            found = resolve(self)
            self._read = BY_CODE.get((BARE, self.options), _nothing)
        derived, closure = found
        if closure is None:
            return derived(*args, **kwargs)
        try:
            return derived(closure, *args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and not error.__traceback__.tb_next:
                _leave_closure_out(error)
            raise

    @property
    def takes_default(self) -> bool:  # type: ignore[override]
        function, argnums = self.function, self.transform.argnums
        while isinstance(function, OfFunction):
            function = function.function
        parameters = parameters_of(function)
        required = sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
        return bool(max(argnums if isinstance(argnums, tuple) else [argnums]) >= required)

    @property
    def _numba_type_(self) -> NumbaType:
        return types.Dispatcher(frozen(self))

    @property
    def _revertase_cache(self) -> bool:
        return self.transform.cache

    def kernel_over(self, kernel: Dispatcher) -> Dispatcher:
        return derive(dataclasses.replace(self.transform, kernel=kernel))

    def closure_class_over(self, lifted: Dispatcher) -> Any:
        return closure_class_of(dataclasses.replace(self.transform, kernel=lifted, is_bound=True))

    @property
    def __name__(self) -> str:
        return f"{self.transform.operation}({name_of(self.function)})"

    def __getattr__(self, name: str) -> Any:
        if name != "__qualname__":  # which a class cannot define for its instances
            raise AttributeError(name)
        return self.__name__

    @property
    def __signature__(self) -> inspect.Signature:
        derived, closure = resolve(self, Live.READ)
        parameters = list(inspect.signature(derived.py_func).parameters.values())
        return inspect.Signature(parameters[closure is not None :])

    def __reduce__(self) -> Reduction:
        transform = self.transform
        function = self.function
        carried = function if isinstance(function, OfFunction) else pickling.WithRules(function)
        options = pickling.options_of(transform)
        return reduction("functional.live", transform.operation.value, carried, options)

    def __deepcopy__(self, memo: object) -> "Derivative":
        return self  # as for any function

    def __repr__(self) -> str:
        return f"<{self.__name__}>"


def _leave_closure_out(error: TypeError) -> None:
    """Of Numba's count of the arguments, as the caller did not pass it."""
    if re.match("(not enough|too many) arguments: expected", message := str(error)):
        error.args = (re.sub(r"\d+", lambda count: str(int(count[0]) - 1), message),)


def _nothing(_: object) -> None:
    return None


substitute_instances(Derivative, frozen)


@rebuilds("functional.live")
def _from_fields(operation: str, function: UserValue, options: dict[str, Any]) -> Derivative:
    return Derivative(function, Transform(Operation(operation), None, **options))


def applied(derivative: Any, args: tuple[object, ...]) -> tuple[Transform, tuple[object, ...]]:
    """What a call to the result of `grad` or a relative runs now, and with which arguments."""
    if not isinstance(derivative, Derivative):
        return derivative.transform, args
    derived, closure = resolve(derivative)
    return derived.transform, args if closure is None else (closure, *args)


@functools.cache
def closure_class_of(transform: Transform) -> Any:
    """For a bound transform: its instances hold the closure, and are called as the derivative."""
    return callable_tuple(derive(transform), 1)
