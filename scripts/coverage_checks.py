"""Compares both modes with finite differences of Numba's own code, for many expressions at once.

Compiling is the cost, so a kernel holds a whole group, which is split only if it fails to compile.
"""

from __future__ import annotations

import cmath
import math
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from coverage_entries import ENTRIES, Entry, Status
from numba import njit, types
from numba.extending import overload

from revertase import Duplicated, Forward, NotDifferentiableError, Reverse, autodiff

_POINT = np.concatenate(
    [
        [0.62, 0.37, 0.81, 0.23],
        [2.1, 0.33, 0.58, 0.12, 2.7, 0.45, 0.74, 0.29, 3.4],
        [0.43, 0.66, 0.78, -0.31, -0.27, 0.52],
    ]
)
_PREAMBLE = """
def kernel(point, out, rng):
    x, y, w, u = point[0], point[1], complex(point[13], point[14]), complex(point[15], point[16])
"""
_ARRAYS = """
    v, m, z = point[:4], point[4:13].reshape(3, 3), point[13:].view(np.complex128)
    i = np.array((2, 0, 2, 1))
    np.random.seed(1)
    random.seed(1)
"""
_DRAWS = 200_000
_GROUP = 8  # expressions; elementwise ones are small, and come in groups four times as large


def digest(value: Any) -> float:
    """A sum of all the numbers in `value`, with unequal weights."""
    raise NotImplementedError


@overload(digest)
def _compile_digest(value):
    if isinstance(value, types.Complex):
        return lambda value: value.real + 0.6 * value.imag
    if isinstance(value, types.Number | types.Boolean):
        return lambda value: 1.0 * value
    if isinstance(value, types.BaseTuple):
        if len(value) == 0:
            return lambda value: 0.0
        return lambda value: digest(value[0]) + 0.7 * digest(value[1:])
    return _digest_array if isinstance(value, types.Array) else _digest_list


def _digest_array(value):
    total = 0.0
    for position, item in enumerate(value.flat):
        total += math.cos(position) * digest(item)
    return total


def _digest_list(value):
    total = 0.0
    for position, item in enumerate(value):
        total += math.cos(position) * digest(item)
    return total


def _kernel(expressions: Sequence[str], like: Entry) -> Any:
    lines = [_PREAMBLE, "" if like.is_elementwise else _ARRAYS]
    for slot, text in enumerate(expressions):
        if like.is_statistical:
            lines += [f"    out[{slot}] = 0.0", f"    for _ in range({_DRAWS}):"]
            lines.append(f"        out[{slot}] += math.tanh({text}) ** 2 / {_DRAWS}")
        else:
            *statements, expression = text.split("; ")
            lines += [
                f"    {line}" for line in (*statements, f"out[{slot}] = digest({expression})")
            ]
    names = {"np": np, "math": math, "cmath": cmath, "random": random, "__name__": __name__}
    names["digest"] = digest
    exec("\n".join(lines), names)
    return njit(names["kernel"])


def _differences(kernel: Any, count: int, moved: int, step: float) -> np.ndarray:
    def at(point: np.ndarray) -> np.ndarray:
        kernel(point, out := np.zeros(count), np.random.default_rng(1))
        return out

    shifts = step * np.eye(_POINT.size)[:moved]
    return np.array([at(_POINT + shift) - at(_POINT - shift) for shift in shifts]).T / (2 * step)


def _jacobian(mode: Any, kernel: Any, count: int, moved: int, dtype: type) -> np.ndarray:
    rows = []
    for index in range(moved if mode is Forward else count):
        d_point, d_out = np.zeros(_POINT.size, dtype), np.zeros(count)
        (d_point if mode is Forward else d_out)[index] = 1
        point, out = Duplicated(_POINT.astype(dtype), d_point), Duplicated(np.zeros(count), d_out)
        autodiff(mode, kernel, point, out, np.random.default_rng(1))
        rows.append(d_out if mode is Forward else d_point[:moved])
    return np.array(rows).T if mode is Forward else np.array(rows)


def _compare(names: Sequence[str]) -> list[str]:
    owners = [(name, text) for name in names for text in ENTRIES[name].expressions]
    like = ENTRIES[names[0]]
    kernel = _kernel([text for _, text in owners], like)
    moved, step = (2, 0.1) if like.is_statistical else (_POINT.size, 1e-6)
    expected = _differences(kernel, len(owners), moved, step)
    coarse = _differences(kernel, len(owners), moved, 1e-3) if _rounds(names) else expected
    failures = []
    for dtype in (np.float64, np.float32) if like.is_elementwise else (np.float64,):
        for mode in (Forward, Reverse):
            found = _jacobian(mode, kernel, len(owners), moved, dtype)
            for slot, (name, text) in enumerate(owners):
                wanted = (coarse if _rounds([name]) else expected)[slot]
                tolerance = 1e-4 if dtype is np.float32 or _rounds([name]) else 1e-6
                tolerance = 0.02 if like.is_statistical else tolerance
                if not np.allclose(found[slot], wanted, rtol=tolerance, atol=tolerance):
                    where = f"{mode} mode, {dtype.__name__}"
                    failures.append(f"{name}: `{text}` in {where}: {found[slot]}, not {wanted}")
    for slot, (name, text) in enumerate(owners):
        if (abs(expected[slot]).max() > 1e-6) != (ENTRIES[name].status is Status.DIFFERENTIABLE):
            failures.append(f"{name}: `{text}` contradicts the status, with {expected[slot]}")
    return failures


def _rounds(names: Sequence[str]) -> bool:
    """Whether one of these gives single precision, which a small step would not move."""
    return not {"np.float32", "np.complex64"}.isdisjoint(names)


def _check_group(names: Sequence[str]) -> list[str]:
    try:
        return _compare(names)
    except Exception as error:
        if len(names) == 1:
            return [f"{names[0]}: {type(error).__name__}: {error}"]
    half = len(names) // 2
    return _check_group(names[:half]) + _check_group(names[half:])


def _check_refusal(name: str) -> list[str]:
    text = str(ENTRIES[name].refused)
    kernel, failures = _kernel([text], Entry(Status.REFUSED, ())), []
    for mode in (Forward, Reverse):
        try:
            _jacobian(mode, kernel, 1, 1, np.float64)
            failures.append(f"{name}: `{text}` is not refused in {mode} mode")
        except NotDifferentiableError:
            pass
    return failures


def _groups(names: Sequence[str]) -> Iterator[list[str]]:
    """Runs of functions that are checked in the same way."""
    open_groups: dict[tuple[bool, bool], list[str]] = {}
    for name in (name for name in names if ENTRIES[name].expressions):
        entry = ENTRIES[name]
        way = entry.is_elementwise, entry.is_statistical
        group = open_groups.setdefault(way, [])
        group.append(name)
        size = sum(len(ENTRIES[each].expressions) for each in group)
        if size >= _GROUP * (4 if entry.is_elementwise else 1):
            yield open_groups.pop(way)
    yield from open_groups.values()


def check(
    names: Sequence[str], report: Callable[[Sequence[str], list[str]], None] = lambda *_: None
) -> list[str]:
    """What is wrong with the entries for `names`. `report` hears of each group and its failures."""
    failures: list[str] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Numba's advice on layouts, and deprecations
        for group in _groups(names):
            report(group, found := _check_group(group))
            failures += found
        for name in (name for name in names if ENTRIES[name].refused):
            report([name], found := _check_refusal(name))
            failures += found
    return failures
