"""Two ways to run a derivative: through `autodiff`, and by calling its machine code directly.

The direct way lowers and prepares a kernel once for both modes, and compiles no checks of the
arguments, so it tries twice as many programs in the same time.

A route takes, by parameter, the values and a list of shadows with one per lane; a scalar is a 0-d
array. It updates both, and returns the result (or None) and in forward mode its tangents.
"""

import cmath
import copy
import ctypes
import functools
import math
import sys
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[1] / "passes"))  # for scripts, outside pytest

import given_data
import numba
import numpy as np
from canonical_form import violations
from dual_numbers import FUNCTIONS
from numba.typed import Dict, List

import revertase as rv
from revertase import differentiation
from revertase.arguments import binding, call_shapes
from revertase.call import entry
from revertase.compile import versions
from revertase.request import facts
from revertase.target import extraction
from revertase_passes import passes
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.request import OVERFLOW_BIT

GLOBALS = {
    **{name: getattr(math, name) for name in FUNCTIONS},
    **{name: getattr(numba, name) for name in ("njit", "prange", "int64", "float64", "objmode")},
    **{name: getattr(rv, name) for name in ("checkpoint", "checkpointed_range")},
    **{name: getattr(rv, name) for name in ("define_jvp", "define_vjp")},
    **{name: getattr(rv, name) for name in ("inactive", "stop_gradient")},
    **{"floor": math.floor, "fill": given_data.fill, "load": given_data.load},
    **{"np": np, "cmath": cmath, "List": List, "Dict": Dict},
}


def kernel_of(source, names=GLOBALS):
    scope = dict(names)
    exec(source, scope)
    return scope["kernel"]


class Public:
    def __init__(self, program):
        self.program, self.kernel = program, kernel_of(program.source)

    def arguments(self, mode, values, shadows):
        found = [] if self.program.is_result_active else [rv.Const]
        for name, activity in self.program.activities.items():
            value, lanes = values[name], shadows[name]
            if value.ndim == 0:
                value, lanes = value[()], [lane[()] for lane in lanes]
            if activity == "const":
                found.append(value)
            elif np.ndim(value) == 0 and not mode.is_forward:
                found.append(rv.Active(value))
            elif len(lanes) > 1:
                found.append(rv.BatchDuplicated(value, tuple(lanes)))
            else:
                kind = rv.Duplicated if activity == "active" else rv.DuplicatedNoNeed
                found.append(kind(value, *lanes))
        return found

    def __call__(self, mode, values, shadows):
        derivative = rv.autodiff(mode, self.kernel, *self.arguments(mode, values, shadows))
        result = None
        if mode is rv.ReverseSplit:
            derivative, result = _pull_back_twice(derivative, values, shadows), derivative.primal
        elif mode.returns_primal:
            derivative, result = derivative
        if mode.is_forward:
            return result, derivative
        for name, gradient in zip(self.program.activities, derivative, strict=True):
            if gradient is not None:
                gradients = np.broadcast_to(gradient, len(shadows[name]))
                for lane, each in zip(shadows[name], gradients, strict=True):
                    lane[()] = each
        return result, None


def _pull_back_twice(tape, values, shadows):
    """With the arguments overwritten meanwhile."""
    arrays = [*values.values(), *(lane for lanes in shadows.values() for lane in lanes)]
    saved = [array.copy() for array in arrays]
    for array in values.values():
        array[...] = 0 if array.dtype.kind == "i" else np.nan
    tape.pullback()
    for array, contents in zip(arrays, saved, strict=True):
        array[...] = contents
    return tape.pullback()


class Direct(Public):
    """Follows the calling convention in `revertase_passes.request`."""

    def __init__(self, program):
        super().__init__(program)
        self._extract = functools.cache(functools.partial(extraction.extract, self.kernel))
        self._prepare, self._prepared = passes.preparation.prepare, None
        self._versions = {}

    def _prepare_once(self, *arguments):
        if self._prepared:
            return parse_module(self._prepared)
        module = self._prepare(*arguments)
        self._prepared = print_module(module)
        return module

    def _compile(self, mode, arguments):
        shape, flat = differentiation.take_apart(mode, self.kernel, arguments)
        call = call_shapes.describe(shape)
        bound = binding.bind(call, entry.types_of(call, flat))
        extracted = self._extract(tuple(bound.signature))
        found, self._dtype = facts.gather_facts(bound, extracted), str(extracted.return_type)
        with (
            mock.patch.object(passes.preparation, "prepare", self._prepare_once),
            mock.patch.dict(passes.PASSES, shadows=_shadows_if_canonical),
        ):
            return versions.compile_version(found), call.width

    def __call__(self, mode, values, shadows):
        if mode not in self._versions:
            self._versions[mode] = self._compile(mode, self.arguments(mode, values, shadows))
        version, width = self._versions[mode]
        before = copy.deepcopy((values, shadows)) if version.derivative.overflows else ()
        result, exception = np.zeros(1, self._dtype), np.zeros(1)
        results = np.full((width, 1), float(not mode.is_forward), self._dtype)
        arguments = [_address(result), _address(exception)]
        for value in values.values():
            arguments += _flattened(value)
        private = []
        for lane in range(width):
            arguments += [_address(results[lane]), _address(exception)]
            for place, (name, value) in enumerate(values.items()):  # the arrays come first
                shadow = shadows[name][lane] if self.program.activities[name] != "const" else None
                if value.ndim and place in version.private:
                    private.append(shadow := _zeros_laid_out_like(value))
                if value.ndim:
                    arguments += [_address(None), _address(None), _address(shadow)]
                elif mode.is_forward:
                    arguments += _flattened(np.zeros_like(value) if shadow is None else shadow)
                else:
                    arguments.append(_address(shadow))
        run = ctypes.CFUNCTYPE(ctypes.c_int32, *map(type, arguments))(version.address)
        status = run(*arguments)
        assert status == 0, f"{mode} returned status {status}"
        if exception.view(np.int64)[0] & OVERFLOW_BIT:  # only `autodiff` can check such a call
            super().__call__(mode, *before)
        return result[0] if mode.returns_primal else None, results[:, 0]


def _shadows_if_canonical(unit, shadows=passes.PASSES["shadows"]):
    """Synthesis relies on the canonical form, which a pass can break without changing a value."""
    for function in unit.aliases.program.functions:
        assert violations(function) == []
    return shadows(unit)


def _zeros_laid_out_like(array):
    if array.flags.forc:
        return np.zeros_like(array)
    return np.zeros(2 * len(array), array.dtype)[::2]


def _address(array):
    return ctypes.c_void_p(None if array is None else array.ctypes.data)


def _flattened(value):
    if value.ndim == 0:
        return [np.ctypeslib.as_ctypes_type(value.dtype)(value)]
    sizes, steps = (value.size, value.itemsize), (*value.shape, *value.strides)
    words = ctypes.c_ssize_t
    return [_address(None), _address(None), *map(words, sizes), _address(value), *map(words, steps)]
