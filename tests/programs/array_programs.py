"""Random kernels in NumPy's style, which fusion must leave the same as Numba's, to the bit.

    python tests/programs/array_programs.py FIRST COUNT

The oracle is Numba's own code, since NumPy differs from it where arrays overlap: its values, its
exceptions and what it has written by then, and central differences of those.
"""

import math
import random
import sys
import traceback
from dataclasses import dataclass

import numpy as np
from numba import njit

import revertase as rv

# An extent is "r" rows, 1, or a number k <= 0 for `n + k`. At run time, `f` and `h` may have
# extents of 1, or wrong ones.
SHAPES = {"a": (0,), "b": (0,), "g": (0,), "m": ("r", 0), "k": ("r", 0), "v": ("r",)}
SIZES = (
    (7, 3),
    (19, 4),
    (3, 1),
    (1, 2),
    (0, 3),
    (2, 0),
    (5, 5),
    (4, 2),
    (6, 3),
    (9, 2),
    (3, 19),
    (2, 3),
)
CUTS = {-1: ("1:", ":-1", "-1:0:-1", "1:n"), -2: ("2:", ":-2", "1:-1", "1:n - 1", "-2:0:-1")}
CALLEES = """
@njit
def blend(p, q, c=0.5):
    d = p - q
    return d * d * c + q

@njit
def twice(p, q):
    return blend(q, p) - blend(p, q, c=2.0)

@njit
def same(p):
    return p

@njit
def bump(p, c):
    p *= 0.75
    return p * c

@njit
def energy(p):
    return (p * p).sum() / (1 + p.size)
"""


class Writer:
    def __init__(self, number):
        self.random = random.Random(number)
        self.shapes, self.lines, self.indent = dict(SHAPES), [], "    "
        self.is_exact = self.random.random() < 0.8  # `sin` may run in vectors
        self.wave = "+" if self.is_exact else "np.sin"

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def emit(self, line):
        self.lines.append(self.indent + line)

    def shape(self):
        return self.pick((0,), (0,), (-1,), (-2,), ("r", 0), ("r", 0), ("r", -1), (0, "r"), ("r",))

    def view(self, shape):
        """Of a variable, and the later ones more often."""
        found = []
        for name, own in self.shapes.items():
            for text, whole in ((name, own), (f"{name}.T", own[::-1]))[: len(own)]:
                pairs = list(zip(whole, shape, strict=False))
                if len(whole) == len(shape) and all(_fits(*pair) for pair in pairs):
                    index = ", ".join(self.cut(*pair) for pair in pairs)
                    is_whole = not index.strip(":, ") and self.random.random() < 0.8
                    found += [text if is_whole else f"{text}[{index}]"] * (1 + 3 * (name[0] == "t"))
        return self.random.choice(found)

    def cut(self, extent, wanted):
        return (
            self.pick(":", ":", ":", "::-1")
            if extent == wanted
            else self.pick(*CUTS[wanted - extent])
        )

    def partner(self, shape, depth):
        """Something that broadcasts to `shape`, or fails to."""
        options = ["s", "0.5", "2", *[lambda: self.array(shape, depth)] * 5]
        if shape[-1] == 0:
            options += ["f", "(i * s)", "(f * s)", "(i // 2 * 0.25)"]
        if len(shape) == 2:
            options.append(lambda: self.array(shape[1:], depth))
            options.append(lambda: f"{self.array(shape[:1], depth)}[:, None]")
            options += ["h"] * (shape == ("r", 0))
        return self.pick(*options)

    def array(self, shape, depth=2):
        if depth <= 0 or self.random.random() < 0.15:
            return self.view(shape)

        def own(shape=shape):
            return self.array(shape, depth - 1)

        def other():
            return self.partner(shape, depth - 1)

        options = [
            lambda: f"({own()} {self.pick('+', '-', '*')} {other()})",
            lambda: f"({other()} {self.pick('+', '-', '*')} {own()})",
            lambda: f"({other()} / (1.5 + {own()} ** 2))",
            lambda: f"np.sqrt(1.0 + {own()} ** {self.pick(2, 2, 4)})",
            lambda: f"{self.pick('-', 'np.abs', 'np.square', self.wave)}({own()})",
            lambda: f"np.{self.pick('maximum', 'minimum')}({own()}, {other()})",
            lambda: f"np.where({own()} > 0.1, {self.pick(own, 's')}, {other()})",
            lambda: f"{self.pick('blend', 'twice')}({own()}, {other()})",
            lambda: f"same({own()})",
        ]
        if shape[-1] == -1:
            options += [lambda: f"np.diff(np.ascontiguousarray({own((*shape[:-1], 0))}))"]
        if shape == (-1,):
            options += [lambda: f"np.diff({own((0,))} * s)", lambda: f"({own((0,))} * 2)[1:]"]
        if len(shape) == 1:
            options.append(lambda: f"np.roll({own()}, {self.pick(1, -1, 2, -3, 'n + 1')})")
        if shape == (0,):
            options.append(lambda: f"{own()}[{self.pick('i', '-1 - i', 'i[::-1]')}]")
            options.append(lambda: f"{own(('r', 0))}.sum(axis=0)")
            options.append(lambda: f"np.sum({own((0, 'r'))}, {self.pick(1, -1)})")
        if shape == ("r",):
            options += [lambda: f"np.sum({own(('r', self.pick(0, -1)))}, axis=1)"] * 2
        if len(shape) == 2:
            options.append(lambda: f"np.outer({own(shape[:1])}, {own(shape[1:])})")
        return self.pick(*options)

    def define(self):
        shape, name = self.shape(), f"t{len(self.lines)}"
        self.emit(f"{name} = {self.array(shape)}")
        self.shapes[name] = shape
        if self.random.random() < 0.25:
            self.update(name, shape)

    def update(self, target=None, shape=None):
        """Numba checks no shape here, so the operand has the right one."""
        shape = shape or self.shape()
        target = target or self.view(shape)
        given = self.pick("s", *[lambda: self.array(shape, self.pick(0, 1, 2))] * 4)
        if target.endswith(".T"):
            target += "[:]"
        self.emit(f"{target} {self.pick('+=', '-=', '*=')} {given}")

    def assign(self):
        shape = self.shape()
        target = self.view(shape)
        self.emit(
            f"{target}{'[:]' * (target[-1] != ']')} = {self.partner(shape, self.pick(0, 1, 2))}"
        )

    def rows(self):
        self.emit("if r > 1:")
        first, second = (self.pick("m[0, {}]", "m[-1, {}]", "k[1, {}]", "m[1][{}]") for _ in "12")
        given = second.format(self.pick(*CUTS[-2])) + self.pick("", " * s", " + a[2:]")
        self.emit(f"    {first.format(self.pick(*CUTS[-2]))} {self.pick('=', '=', '+=')} {given}")

    def masked(self):
        mask, name = f"c{len(self.lines)}", self.view((0,))
        self.emit(f"{mask} = {self.array((0,), 1)} > 0.1")
        if self.random.random() < 0.2:
            self.pick(self.assign, self.update)
        chosen = f"{self.array((0,), 1)}[{mask}]"
        self.emit(
            self.pick(
                f"total += {chosen}.sum()",
                f"total += np.sum({chosen} * {name}[{mask}])",
                f"total += np.sum({chosen}) / (1 + len({name}[{mask}]))",
                f"total += ({chosen} * s).mean() if {mask}.any() else 0.0",
                f"total += np.nan_to_num({chosen}.mean())",
                f"total += np.roll({chosen}, 1)[:1].sum()",
                f"{name}[{mask}] = s",
                f"{name}[{name} < 0.1] = 0.25",
                f"{name}[{mask}] = {chosen} * 0.5",
                f"{name}[{mask}] *= {self.pick('s', chosen)}",
            )
        )

    def reduce(self):
        given = self.array(self.shape())
        self.emit(
            "total += "
            + self.pick(
                f"np.sum({given})",
                f"({given}).sum()",
                f"np.nan_to_num(np.mean({given}))",
                f"energy({given})",
                f"({given} > 0.1).sum() * s",
                f"np.sum({given} * bump({self.view((0,))}, s).sum())",
            )
        )

    def loop(self):
        self.emit("for _ in range(2):")
        shapes, self.indent = dict(self.shapes), self.indent + "    "
        for _ in range(2):
            self.pick(self.define, self.assign, self.update, self.reduce)
        self.shapes, self.indent = shapes, self.indent[4:]

    def source(self):
        for _ in range(self.pick(2, 3, 4)):
            statements = (self.assign, self.update, self.masked, self.reduce)
            self.pick(*[self.define] * 6, *statements * 2, self.rows, self.loop)
        self.reduce()
        header = ["@njit", "def kernel(a, b, g, m, k, v, f, h, i, s):"]
        start = ["    total, n, r = 0.0, len(a), len(v)"]
        return "\n".join([CALLEES, *header, *start, *self.lines, "    return total"])


def _fits(extent, wanted):
    return extent == wanted or ("r" not in (extent, wanted) and wanted < extent)


@dataclass(frozen=True)
class Program:
    source: str
    is_exact: bool
    is_forward: bool
    single: type  # the dtype of `g`
    layout: str  # of `m`
    step: int  # of `a` and `b`
    distance: int | None  # from `a` to `b` in memory, if they overlap

    def arguments(self, state, n, r, case):
        """Views of new memory, and a function that gives the state that they hold by then."""
        sizes = [2 * self.step * n + 2, n, r * n, r * n, r, n + 1, r * n + r + n + 1, 1]
        line, g, m, k, v, f, h, s = np.split(state[: sum(sizes)], np.cumsum(sizes)[:-1])
        owners = [
            line.copy(),
            g.astype(self.single),
            m.copy(),
            k.copy(),
            v.copy(),
            f.copy(),
            h.copy(),
        ]
        line, g, m, k, v, f, h = owners
        start = self.step * n + 1 if self.distance is None else self.distance
        a, b = (line[each :: self.step][:n] for each in (0, start))
        rows, columns = ((r, n), (1, n), (r, 1), (1, 1))[case % 4]
        length = (n, 1, n + (n > 3))[case % 3]
        arrays = [a, b, g, m.reshape((r, n), order=self.layout), k.reshape(r, n), v, f[:length]]
        arrays += [h[: rows * columns].reshape(rows, columns), np.arange(n) * 3 % max(n, 1)]
        return [*arrays, s[0]], lambda: np.concatenate(owners)


def numbered_program(number):
    writer = Writer(number)
    return Program(
        source=writer.source(),
        is_exact=writer.is_exact,
        is_forward=number % 4 == 3,
        single=writer.random.choice([np.float64, np.float64, np.float32]),
        layout=writer.pick("C", "C", "F"),
        step=writer.pick(1, 1, 1, 2),
        distance=writer.pick(None, None, None, None, 0, 1),
    )


def _outcome(call):
    try:
        return call(), None
    except ValueError as error:
        return None, str(error).partition("\nFile")[0]  # which Numba gets wrong


def check(program):
    """Returns how many derivatives were compared. Kinks and overflow spoil the rest."""
    scope = {"np": np, "njit": njit}
    exec(program.source, scope)
    kernel, rng, compared = scope["kernel"], np.random.default_rng(0), 0
    for case, (n, r) in enumerate(SIZES):
        # Numba takes a short array for contiguous, and would compile again.
        if (program.step > 1 and n < 2) or (program.layout == "F" and min(n, r) < 2):
            continue
        if program.distance is None or n > 3:
            compared += _check_case(program, kernel, rng, (n, r, case))
    return compared


def _check_case(program, kernel, rng, size):
    def run(state):
        arguments, final = program.arguments(state, *size)
        return *_outcome(lambda: kernel(*arguments)), final()

    state, way, seed = rng.uniform(-1, 1, (3, 1000))
    value, problem, expected = run(state)
    (arguments, final), weights = program.arguments(state, *size), seed[: len(expected)]
    shadows, slopes = program.arguments(way if program.is_forward else seed, *size)
    marked = [*map(rv.Duplicated, arguments[:-2], shadows), rv.Const(arguments[-2])]
    if program.is_forward:
        mode, last = rv.ForwardWithPrimal, rv.Duplicated(arguments[-1], shadows[-1])
    else:
        mode, last = rv.ReverseWithPrimal, rv.Active(arguments[-1])
    result, message = _outcome(lambda: rv.autodiff(mode, kernel, *marked, last))
    assert message == problem, (size, message, problem)
    is_single = program.single is np.float32
    found, wanted = (
        np.append(*x) for x in ((final(), result[1] if result else 0), (expected, value or 0))
    )
    if program.is_exact:
        np.testing.assert_array_equal(found, wanted, err_msg=str(size))
    else:
        np.testing.assert_allclose(
            found, wanted, *[1e-4 if is_single else 1e-9] * 2, err_msg=str(size)
        )
    if problem:
        return 0
    if program.is_forward:
        slope = result[0] + slopes() @ weights
    else:
        slope = slopes() @ way[: len(expected)] + result[0][-1] * way[len(expected)]

    def difference(step):
        (high, _, after), (low, _, before) = run(state + step * way), run(state - step * way)
        return (high - low + (after - before) @ weights) / (2 * step)

    step, tolerance = (3e-4, 1e-2) if is_single else (1e-6, 1e-6)
    near, far = difference(step), difference(step * math.pi)
    scale = 1 + abs(near) + abs(value)
    if not abs(near - far) < 0.1 * tolerance * scale:
        return 0
    assert abs(slope - near) < tolerance * scale, (size, slope, near)
    return 1


def main(first, count):
    failed = compared = 0
    for number in range(first, first + count):
        program = numbered_program(number)
        try:
            compared += check(program)
        except Exception:
            failed += 1
            print(
                number, program.source.removeprefix(CALLEES), traceback.format_exc(-4), flush=True
            )
    print(f"{count} programs, {compared} derivatives compared, {failed} programs failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
