"""Random expressions. Every array has `n >= 5` elements a side, and every counter is in `range(n)`.

Each choice lists its simplest option first, which is where Hypothesis shrinks to.
"""

from dataclasses import dataclass

from hypothesis import strategies as st


@dataclass(frozen=True)
class Counter:
    name: str
    has_successor: bool = False  # is never the last index


class Expressions:
    def __init__(self, draw, features):
        self.draw, self.features = draw, features
        self.counters = []
        self.scalars = ["s", "t", "a"]  # those that may be read
        self.arrays = ["x", "y", "x", "w", *["p", "q"] * ("views" in features)]

    def pick(self, *options):
        """One of the options. Functions are called, so that only the chosen one draws."""
        chosen = self.draw(st.sampled_from(options))
        return chosen() if callable(chosen) else chosen

    def chance(self, percent):
        return self.draw(st.integers(0, 99)) >= 100 - percent

    def given(self, feature, *options):
        return options if feature in self.features else ()

    def counter(self):
        """Mostly the innermost."""
        return self.pick(*self.counters[-1:] * 3, *self.counters[-3:]) if self.counters else None

    def index(self):
        counter = self.counter()
        if counter is None:
            return self.pick("0", "2", "-1", "n - 2")
        i = counter.name
        if not self.chance(45):
            return i
        # The index of a `prange` is unsigned, and Numba's own `x[-i]` then misses the array.
        negated = f"0 - {i}" if "parallel" in self.features else f"-{i}"
        return self.pick(
            f"{i} - 1",
            f"{i} + 1" if counter.has_successor else f"{i} - 2",
            f"{i} + 1" if counter.has_successor else "1",
            f"n - 1 - {i}",
            lambda: self.pick("0", negated, f"-1 - {i}", f"{i} - n", f"{i} // 2"),
            lambda: f"{i} - {self.counter().name}",
            lambda: f"({i} + {self.counter().name}) % n",
            *self.given("integers", f"order[{i}]", f"order[{i}] - 3", "k % n", "k % n"),
        )

    def array(self):
        return self.pick(*self.arrays)

    def element(self):
        """A place that holds a real number."""
        return self.pick(
            *[lambda: f"{self.array()}[{self.index()}]"] * 3,
            *self.given("matrix", *[lambda: f"m[{self.index()}, {self.index()}]"] * 2),
            *self.given("single", *[lambda: f"g[{self.index()}]"] * 2),
        )

    def atom(self):
        return self.pick(
            *[self.element] * 5,
            *[lambda: self.pick(*self.scalars)] * 2,
            "0.7",
            *self.given("single", "b"),
            *self.given("integers", lambda: f"(0.1 * ({self.index()}))"),
            *self.given("complex", *[self.part_of_complex] * 3),
            *self.given("list", *[lambda: f"items[({self.index()}) % len(items)]"] * 2),
            *self.given("tuple", "pair[0]", "pair[1]"),
            *self.given("tuple", lambda: f"(s, t, 0.4)[({self.index()}) % 3]"),
            *self.given("dict", *[lambda: f"table.get({self.index()}, 0.3)"] * 2),
            *self.given("rows", *[lambda: f"rows[({self.index()}) % len(rows)][1]"] * 2),
        )

    def value(self, depth=2):
        if depth == 0:
            return self.atom()

        def filled(template):
            first = self.value(depth - 1)
            second = self.value(self.pick(*range(depth))) if "{1}" in template else ""
            test = self.condition() if "{2}" in template else ""
            return template.format(first, second, test)

        return filled(
            self.pick(
                *["{0} * {1}", "({0} + {1})", "({0} - 0.5 * {1})", "{0} * {1}", "{0}"],
                *["sin({0})", "cos({0}) * {1}", "exp(-({0}) ** 2)", "exp(0.3 * {0})", "tanh({0})"],
                *["log(1.2 + ({0}) ** 2)", "{0} / (2.0 + cos({1}))", "({0}) ** 2"],
                lambda: self.pick(
                    "sqrt(1.5 + ({0}) ** 2)", "log1p(({0}) ** 2)", "atan({0})", "(-{0})",
                    "({0}) ** 3", "(2.0 + sin({0})) ** tanh({1})",
                ),
                *self.given("branches", "max({0}, {1} + 0.013)", "abs({0} + 0.017)"),
                *self.given("branches", "min({0} - 0.019, {1})", "({0} if {2} else {1})"),
                *self.given("single", "np.float32({0})"),
                *self.given("integers", "{0} * int(2.3 + sin({1}))"),
            )
        )  # fmt: skip

    def bounded(self):
        """For what may be fed back many times."""
        return self.pick("tanh({})", "0.3 * {}", "sin({})").format(self.value(self.pick(1, 1, 2)))

    def complex_value(self):
        def atom():
            return self.pick("c", f"z[{self.index()}]", f"z[{self.index()}].conjugate()")

        return self.pick(
            atom,
            lambda: f"{atom()} * {atom()}",
            lambda: f"({atom()} * {self.element()} + 0.2j)",
            lambda: f"complex({self.element()}, {self.pick(*self.scalars)})",
            lambda: f"cmath.exp(0.3j * {atom()})",
            lambda: f"{atom()} / (3.0 + 1j * {atom()}.real)",
        )

    def part_of_complex(self):
        return self.pick("({}).real", "({}).imag", "abs({} + 0.21j)").format(self.complex_value())

    def condition(self):
        return self.pick(
            lambda: f"{self.atom()} > 0.11",
            lambda: f"{self.atom()} < {self.atom()} - 0.07",
            lambda: f"({self.index()}) % 2 == 0",
            lambda: f"{self.index()} {self.pick('> 2', '== 3', '< n - 2')}",
            lambda: f"{self.atom()} > -0.31 {self.pick('and', 'or')} {self.atom()} < 0.23",
        )
