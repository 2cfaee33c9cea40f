"""The test for library code, which its name and version identify without its being read."""

import functools
import random
import sys
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)

import numpy as np

from revertase.host.aliases import UserValue
from revertase.host.kernels import captured, home_of, package_of

# Every key holds their versions. The rest of the standard library may read files or the clock.
# PyTensor overloads some builtins, and reading those would lead through all of it and of SciPy.
# Numba loads rocket-fft in every process, and every key would take time to read it.
_PACKAGES = frozenset(
    """
    numba llvmlite numpy pytensor revertase revertase_passes rocket_fft
    abc builtins cmath collections _collections contextlib copy copyreg dataclasses enum functools
    _functools heapq _heapq inspect itertools logging math numbers operator _operator random _random
    re reprlib textwrap types typing warnings _warnings
    """.split()  # noqa: SIM905
)
_OF_SCIPY = ("scipy.fft.", "scipy.sparse.")  # whose names compiled code may call
_DESCRIPTORS = (
    ClassMethodDescriptorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    WrapperDescriptorType,
)
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


@functools.cache
def is_library(module: object) -> bool:
    return package_of(module) in _PACKAGES or f"{module}.".startswith(_OF_SCIPY)


def is_standard(module: object) -> bool:
    return package_of(module) in sys.stdlib_module_names


def has_users_code(value: object) -> bool:
    """Whether a value is a function from outside the libraries, or a library's wrapper of one."""
    functions = [value] if isinstance(value, FunctionType) else []
    for function in functions:  # grows meanwhile
        if not is_library(home_of(function)):
            return True
        held = captured(function).values() if function.__closure__ else ()
        functions += [v for v in held if isinstance(v, FunctionType) and v not in functions]
    return False


def library_name(value: UserValue) -> str | None:
    """The full name of a library's module, class or function. None for anything else."""
    if isinstance(value, ModuleType):
        return value.__name__ if is_library(value.__name__) else None
    if isinstance(value, _DESCRIPTORS):
        return f"descriptor {value.__name__}"
    if not callable(value):
        return None
    if isinstance(value, np.ufunc):
        short = value.__name__
        return f"numpy.{short}" if getattr(np, short, None) is value else None
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    if isinstance(value, BuiltinFunctionType | MethodType):
        owner = value.__self__
        if isinstance(owner, random.Random | np.random.RandomState):  # as `np.random.rand` is
            return f"{type(owner).__module__}.{name}"
        if isinstance(value, BuiltinFunctionType) and isinstance(owner, type):
            module = owner.__module__
        elif not isinstance(owner, ModuleType | None):
            return None
        return f"{module}.{name}" if is_library(module) else None
    if not isinstance(name, str) or not is_library(module) or has_users_code(value):
        return None
    is_fixed = isinstance(value, type) and value.__flags__ & _IMMUTABLE_TYPE
    found = sys.modules.get(str(module))
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}.{name}" if is_fixed or found is value else None
