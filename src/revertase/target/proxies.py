"""Proxies: what a kernel gets in place of a Python object, which Numba has no type for.

A proxy holds constants for the attributes that the code may read. To Numba it is a module.
Whatever else Python can do with the object fails to compile, and so cannot give another answer.
"""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NoReturn

from numba import types
from numba.core import errors, imputils
from numba.core.datamodel import models, register_default
from numba.core.typing import templates
from numba.extending import overload, typeof_impl

from revertase.host.aliases import (
    Builder,
    IRValue,
    Jitted,
    NumbaType,
    Signature,
    TargetContext,
    TypingContext,
)
from revertase.host.annotation_types import Builtin
from revertase.pickles import Reduction, rebuilds, reduction

CALL = "__call__"
IS_TRUE = "is true"  # among the contents, unless the object's class decides that


class ObjectProxy(ModuleType):
    __contents__: tuple[object, ...]  # its name, and then its attributes with theirs

    def __init__(self, name: str, contents: Mapping[str, object]) -> None:
        super().__init__(f"{name} object")
        vars(self).update(contents, __contents__=(name, *contents.items()))

    def __reduce__(self) -> Reduction:
        return reduction("target.proxy", *self.__contents__)

    def __repr__(self) -> str:
        return self.__name__


@dataclass(frozen=True)
class _Unusable:
    reason: str | None

    @property
    def _numba_type_(self) -> None:
        if self.reason:  # with no type, `hasattr` would be False
            raise errors.TypingError(self.reason)

    def __reduce__(self) -> Reduction:
        return reduction("target.unusable", self.reason)


@rebuilds("target.unusable")
@functools.cache
def unusable(reason: str | None) -> object:
    """An attribute that stops any code that reads it; with no reason, one that is absent."""
    return _Unusable(reason)


@rebuilds("target.proxy")
def _rebuild(name: str, *contents: tuple[str, object]) -> ObjectProxy:
    return ObjectProxy(name, dict(contents))


def is_proxy(value: object) -> bool:
    return isinstance(value, ObjectProxy | _Unusable)


def is_unusable(value: object) -> bool:
    return isinstance(value, _Unusable)


def refuse_comparison(*_: object, loc: object = None) -> NoReturn:
    raise errors.TypingError("compiled code can compare a Python object only with None", loc)


class _ProxyType(types.Module):
    def __init__(self, proxy: ObjectProxy) -> None:
        super().__init__(proxy)
        self.name = proxy.__name__


class _Call(Builtin):
    def __init__(self, proxy: NumbaType) -> None:
        self.proxy = proxy
        super().__init__(f"call({proxy})")

    @property
    def key(self) -> NumbaType:
        return self.proxy  # whose name is not unique

    def get_call_type(
        self, context: TypingContext, args: Sequence[NumbaType], kws: Mapping[str, NumbaType]
    ) -> Signature:
        signature = context.resolve_function_type(_kernel_type(context, self.proxy), args, kws)
        return signature and signature.replace(recvr=self.proxy)


def _kernel_type(context: TypingContext, numba_type: NumbaType) -> NumbaType:
    if CALL not in vars(numba_type.pymod):
        raise errors.TypingError(f"compiled code cannot call this {numba_type}")
    return context.resolve_value_type(vars(numba_type.pymod)[CALL])


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = _ProxyType

    def resolve___call__(self, numba_type: NumbaType) -> NumbaType:
        return _Call(numba_type)


@imputils.lower_builtin(_ProxyType, types.VarArg(types.Any))
def _lower_call(
    context: TargetContext, builder: Builder, signature: Signature, arguments: Sequence[IRValue]
) -> IRValue:
    kernel = _kernel_type(context.typing_context, signature.args[0])
    inner = signature.replace(args=signature.args[1:])
    return context.get_function(kernel, inner)(builder, arguments[1:])


@overload(bool, strict=False)
def _truth(value: NumbaType) -> Callable[[Jitted], bool] | None:
    is_true = isinstance(value, _ProxyType) and IS_TRUE in vars(value.pymod)
    return (lambda value: True) if is_true else None


typeof_impl.register(ObjectProxy)(lambda value, _: _ProxyType(value))
register_default(_ProxyType)(models.OpaqueModel)
imputils.lower_builtin(operator.is_, _ProxyType, _ProxyType)(refuse_comparison)
