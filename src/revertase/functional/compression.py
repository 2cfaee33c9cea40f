"""The entries of a pattern from few sweeps: columns that share no row share a lane, or the reverse.

An entry that the pattern lacks would be added to its neighbour, so a call may have to look for one.
One more lane with random weights clears most entries. For the rest, more lanes weight each line by
powers of two. Those change no rounding, so an entry scales exactly unless another line adds to it.
"""

import functools
from enum import Enum, auto
from typing import Any, Protocol

import numba
import numpy as np

from revertase.errors import ActivityError
from revertase.functional.codegen.jacobians import wrong_pattern_shape
from revertase.functional.colouring import Pattern, colour_rows, colour_symmetric
from revertase.functional.sparsity import Call
from revertase.functional.transform import WIDTH, Operation
from revertase.memory import Array

_WEIGHTS = np.array([sign / 2**power for power in range(8) for sign in (1, -1)], np.float32)


class Check(Enum):
    NONE = auto()  # the pattern is known to be complete
    QUICK = auto()  # by the random lane, and another run if that leaves a doubt
    EXACT = auto()  # by all the lanes in one run


class Scheme(Protocol):
    def entries(self, call: Call, check: Check) -> Array:
        """In the order of the pattern."""


def schemes_for(pattern: Pattern, is_symmetric: bool) -> list[Scheme]:
    """Best first. One is coloured only if need be."""
    first, second = sorted(
        (Compression(pattern, by_columns) for by_columns in (True, False)),
        key=lambda compression: _sweeps(compression.fewest_colours),
    )
    if is_symmetric:
        return [_Symmetric(pattern), second]
    if (long := _long_rows(pattern, _sweeps(first.fewest_colours))) is not None:
        return [_BothModes(pattern, long), first, second]
    if _sweeps(second.fewest_colours) < _sweeps(first.count):
        first, second = sorted((first, second), key=lambda found: _sweeps(found.count))
    return [first, second]


def _long_rows(pattern: Pattern, sweeps: int) -> Array | None:
    """Which rows to leave to reverse mode, if that saves enough to be worth compiling it."""
    lengths, best, most, bound = np.diff(pattern.indptr), None, sweeps // 2, WIDTH - 1
    while _sweeps(bound) < most:
        long = lengths > bound
        overlap = np.bincount(pattern.indices[np.repeat(long, lengths)]).max(initial=0)
        if (needed := _sweeps(lengths[~long].max(initial=0)) + _sweeps(overlap)) < most:
            best, most = long, needed
        bound = 2 * bound + 1
    return best


def _products(call: Call, by_columns: bool, seeds: Array, lanes: int, may_run_again: bool) -> Array:
    """A row for each seed."""
    matrix: Array = call.run(
        seeds,
        operation=Operation.COLUMN_PRODUCTS if by_columns else Operation.ROW_PRODUCTS,
        width=WIDTH // 2 if lanes <= WIDTH // 2 and may_run_again else WIDTH,
        may_run_again=may_run_again,
    )
    return matrix


def _unit_seeds(colours: Array, spare: int = 0) -> Array:
    seeds = np.zeros((colours.max(initial=-1) + 1 + spare, len(colours)), np.float32)
    seeds[colours, np.arange(len(colours))] = 1
    return seeds


class _Symmetric:
    """Of an entry and its mirror image, it reads the one whose column has the lower colour."""

    def __init__(self, pattern: Pattern) -> None:
        colours, (rows, columns) = colour_symmetric(pattern), pattern.tocoo().coords
        is_read = colours[columns] <= colours[rows]
        self._seeds = _unit_seeds(colours)
        places, lines = np.where(is_read, rows, columns), np.where(is_read, columns, rows)
        self._positions = colours[lines] * len(colours) + places

    def entries(self, call: Call, check: Check) -> Array:
        data: Array = _products(call, True, self._seeds, len(self._seeds), True).take(
            self._positions
        )
        return data


class _BothModes:
    def __init__(self, pattern: Pattern, long: Array) -> None:
        self._is_long = np.repeat(long, np.diff(pattern.indptr))
        self.parts = Compression(pattern, True, ~long), Compression(pattern, False, long)

    def entries(self, call: Call, check: Check) -> Array:
        """Two runs are too many for a kernel that needs the exact check."""
        check = Check.QUICK if check is Check.EXACT else check
        short, long = (part.entries(call, check) for part in self.parts)
        data = np.empty(len(self._is_long), short.dtype)
        data[~self._is_long], data[self._is_long] = short, long
        return data


class Compression:
    """`lines` is the pattern, transposed if need be so that its rows are what is coloured."""

    def __init__(self, pattern: Pattern, by_columns: bool, rows: Array | None = None) -> None:
        """With `rows`, a mask, it ignores the others."""
        if rows is not None:
            pattern = pattern.copy()
            pattern.data = np.repeat(rows, np.diff(pattern.indptr))
            pattern.eliminate_zeros()
        self._pattern, self._by_columns, self._rows = pattern, by_columns, rows
        self._lines = pattern.T.tocsr() if by_columns else pattern
        self.fewest_colours = int(np.bincount(self._lines.indices).max(initial=0))

    @functools.cached_property
    def _colours(self) -> Any:
        return colour_rows(self._lines)

    @functools.cached_property
    def count(self) -> int:
        return int(self._colours.max(initial=-1)) + 1

    @functools.cached_property
    def _seeds(self) -> Array:
        """A row for each colour, and the random one."""
        seeds = _unit_seeds(self._colours, spare=1)
        seeds[-1] = np.random.default_rng(0).uniform(1, 2, seeds.shape[1])
        return seeds if self._rows is None or self._by_columns else seeds * self._rows

    @functools.cached_property
    def _entries(self) -> tuple[Array, Array, Array]:
        """For each entry in the order of the pattern: its line, its place there, and its colour."""
        rows, columns = (each.astype(np.intp) for each in self._pattern.tocoo().coords)
        lines, places = (columns, rows) if self._by_columns else (rows, columns)
        return lines, places, self._colours[lines]

    @functools.cached_property
    def _positions(self) -> Array:
        """Of the entries among the products."""
        _, places, colours = self._entries
        positions: Array = colours * self._lines.shape[1] + places
        return positions

    def entries(self, call: Call, check: Check) -> Array:
        def multiply(seeds: Array) -> Array:
            lanes = self.count + (check is not Check.NONE)
            products = _products(call, self._by_columns, seeds, lanes, check is not Check.EXACT)
            if products.shape[1] != self._lines.shape[1]:
                raise wrong_pattern_shape()
            if self._rows is not None and self._by_columns:
                products[:, ~self._rows] = 0
            return products

        if check is Check.NONE:
            data: Array = multiply(self._seeds[:-1]).take(self._positions)
            return data
        lines, places, _ = self._entries
        if check is Check.QUICK:
            products = multiply(self._seeds)
            data = products.take(self._positions)
            precision = np.finfo(data.dtype).eps, _tolerance(data)
            doubted = _doubted(
                data, lines, places, self._seeds[-1], products[-1].copy(), *precision
            )
            if doubted.any():
                weighted = self._weighted(lines[doubted[places]])
                self._check(products[:-1], multiply(weighted), weighted, doubted)
        else:
            weighted = self._weighted(lines)
            products = multiply(np.concatenate([self._seeds[:-1], weighted]))
            data = products.take(self._positions)
            plain, scaled = np.split(products, [self.count])
            self._check(plain, scaled, weighted, np.ones(products.shape[1], bool))
        return data

    def _weighted(self, lines: Array) -> Array:
        """Rounds of a seed for each colour. Over them, each of `lines` has weights of its own."""
        chosen = np.flatnonzero(np.bincount(lines, minlength=len(self._colours)))
        chosen = chosen[np.argsort(self._colours[chosen], kind="stable")]
        colours = self._colours[chosen]
        numbers = np.arange(len(chosen)) - np.searchsorted(colours, colours)  # within a colour
        rounds: list[Array] = []
        weights = self._seeds[-1].copy()  # random for the others, lest two cancel
        while not rounds or numbers.any():
            numbers, digits = np.divmod(numbers, len(_WEIGHTS))
            weights[chosen] = _WEIGHTS[digits]
            rounds.append(self._seeds[:-1] * weights)
        return np.concatenate(rounds)

    def _check(self, plain: Array, scaled: Array, weighted: Array, doubted: Array) -> None:
        """`plain` has the product for each colour, and `scaled` that for each of `weighted`."""
        (lines, places, colours), limits = self._entries, np.finfo(plain.dtype)
        largest, is_wrong = np.zeros(len(doubted)), np.zeros(len(doubted), bool)
        with np.errstate(all="ignore"):
            np.maximum.at(largest, places, np.nan_to_num(abs(plain[colours, places]), posinf=0))
            for colour, product in enumerate(plain):  # one at a time, to save memory
                chosen = np.flatnonzero(colours == colour)
                at = places[chosen]
                # Where the pattern has nothing, rounding may leave a trace of the entries beside.
                allowed = 16 * limits.eps * largest
                allowed[at] = _tolerance(plain) * abs(product[at]) + limits.tiny
                rounds = zip(
                    scaled[colour :: self.count], weighted[colour :: self.count], strict=True
                )
                for found, weights in ((product, self._seeds[colour]), *rounds):
                    error = found.astype(np.float64)
                    error[at] -= product[at] * weights[lines[chosen]]
                    is_wrong |= abs(error) > allowed
        if len(missing := np.flatnonzero(is_wrong & doubted)):
            raise ActivityError(
                f"{'row' if self._by_columns else 'column'} {missing[0]} of the matrix has a "
                "nonzero entry that `sparsity` lacks. Add it. [bad-sparsity]"
            )


def _tolerance(data: Array) -> float:
    """The share of an entry that may have come from another."""
    return max(1e-13, 16 * float(np.finfo(data.dtype).eps))


@numba.njit
def _doubted(
    data: Array,
    lines: Array,
    places: Array,
    weights: Array,
    probe: Array,
    eps: float,
    tolerance: float,
) -> Array:
    """For each place, whether the random lane leaves room for an error in its smallest entry."""
    sums = np.zeros((len(probe), 3))  # what the lane should have, its scale, and that entry
    for i in range(len(data)):
        row, size = sums[places[i]], abs(data[i])
        row[0] += np.float64(data[i]) * weights[lines[i]]
        row[1] += size
        if size and (size < row[2] or not row[2]):
            row[2] = size
    doubted = np.empty(len(probe), np.bool_)
    for i in range(len(probe)):
        doubted[i] = not abs(probe[i] - sums[i, 0]) + eps * sums[i, 1] <= tolerance * sums[i, 2]
    return doubted


def _sweeps(colours: int) -> int:
    return colours // WIDTH + 1  # with the random lane
