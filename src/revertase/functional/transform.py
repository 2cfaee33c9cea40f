"""`Transform`: what a derived function computes, and the parameters that it takes."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from revertase.errors import ActivityError
from revertase.host.aliases import Dispatcher

Argnums = int | tuple[int, ...]

WIDTH = 8  # lanes in one sweep of a Jacobian


class Operation(StrEnum):
    GRAD = "grad"
    VALUE_AND_GRAD = "value_and_grad"
    JACOBIAN = "jacobian"
    HESSIAN = "hessian"
    HVP = "hvp"
    JVP = "jvp"
    VJP = "vjp"
    MATRIX = "jacobian_matrix"  # not cut into blocks, and by reverse sweeps if possible
    COLUMN_PRODUCTS = "column_products"  # `seeds @ J.T`, by forward sweeps
    ROW_PRODUCTS = "row_products"  # `seeds @ J`, by reverse sweeps

    @property
    def has_lanes(self) -> bool:
        return self not in (self.GRAD, self.VALUE_AND_GRAD, self.HVP, self.JVP, self.VJP)

    @property
    def to_fix_an_argument(self) -> str:
        """How its caller asks for no derivative in one."""
        if self is self.JVP:
            return "give it None as its tangent"
        if self in (self.HVP, self.VJP):
            return "pass it through revertase.stop_gradient"
        return "leave it out of `argnums`"


@dataclass(frozen=True)
class Transform:
    """A transformation, such as `grad`, with its kernel and options: all but the arguments."""

    operation: Operation
    kernel: Dispatcher  # for the CPU
    argnums: Argnums = 0
    has_aux: bool = False
    is_bound: bool = False  # the kernel is a closure's, and takes that closure first
    width: int = WIDTH
    check_finite: bool = False
    cache: bool = False
    check_hazards: bool = True
    keeps_integers: bool = False  # those that stand for floats have been converted already
    may_run_again: bool = False  # for one result, so a kernel with outside state is refused
    of_gradient: bool = False  # the products are with the Hessian
    finds_dependences: bool = False  # for `COLUMN_PRODUCTS`, whose seeds are then a trace's state

    def __post_init__(self) -> None:
        numbers = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        if not numbers or any(type(number) is not int for number in numbers):
            raise ActivityError(
                f"`argnums` is {self.argnums!r}. Pass an integer, or a tuple of them. [bad-argnums]"
            )

    @property
    def name(self) -> str:
        return f"{self.operation}({self.kernel.py_func.__qualname__})"

    def parameters(self) -> list[inspect.Parameter]:
        if self.operation is Operation.JVP:
            return [_named("f"), _named("primals"), _named("tangents")]
        if self.operation is Operation.VJP:
            return [_named("f"), inspect.Parameter("primals", inspect.Parameter.VAR_POSITIONAL)]
        own = list(inspect.signature(self.kernel.py_func).parameters.values())
        extra = "v" if self.operation is Operation.HVP else "seeds"
        while any(parameter.name == extra for parameter in own):
            extra += "_"
        if self.operation in (Operation.COLUMN_PRODUCTS, Operation.ROW_PRODUCTS):
            return [_named(extra), *own]
        head = own[: 1 + self.is_bound]
        if self.operation is Operation.HVP and all(p.kind is not p.VAR_POSITIONAL for p in head):
            return [*(_named(p.name) for p in head), _named(extra), *own[len(head) :]]
        return own

    def positions(self, passed: int, total: int) -> tuple[int, ...]:
        """`argnums` as indices among the kernel's arguments, of which the rest are defaults."""
        numbers = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        found = tuple(n + self.is_bound if n >= 0 else n + passed for n in numbers)
        if not all(self.is_bound <= position < total for position in found):
            raise ActivityError(
                f"`{self.name}` has argnums={self.argnums}, but was called with "
                f"{passed - self.is_bound} argument(s). Count the arguments from 0. [bad-argnums]"
            )
        if len(set(found)) < len(found):
            raise ActivityError(f"argnums={self.argnums} names an argument twice. [bad-argnums]")
        return found


Derive = Callable[[Transform], Dispatcher]  # `dispatcher.derive`, for the stages that it calls


def transform_of(kernel: Dispatcher) -> Transform | None:
    """What a derived function computes. None for any other function."""
    return getattr(kernel.py_func, "_revertase_transform", None)


def _named(name: str) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
