"""Random loops over independent items, around inner loops that are short or sequential.

Item `i` has its own scalars `u` and `v`. It may read any of `x` and `w`, and write its own part of
`y`, `m` and `out`. Inner loops have `d <= n` iterations at most, which no compiler can foresee.
"""

from contextlib import contextmanager

from kernel_expressions import Counter
from kernel_motifs import Motifs

# The percentage of programs that may use each feature.
FEATURES = {
    "branches": 55, "while": 30, "ragged": 30, "scratch": 30, "temporaries": 15, "calls": 20,
    "outputs": 40, "raises": 25, "matrix": 20, "gathers": 20, "single": 10, "complex": 6,
    "repeats": 10, "checkpoints": 3, "parallel": 2,
}  # fmt: skip
RAISES_ABOVE = 1.5  # in `batch`, whose own numbers are below that

CHAIN = """
@njit()
def chain(w, u, count):
    for j in range(count):
        if u * w[j] > {}:
            return u * w[j - 1]
        u = 0.7 * u * w[j] + 0.2
    return u
"""


class Items(Motifs):
    def __init__(self, draw, features):
        super().__init__(draw, features)
        self.own = []  # the arrays of `d` elements that the item has filled
        self.is_within = False
        # Numba takes only one addition to a parallel loop's sum.
        self.early_sum = "v" if "parallel" in features else "total"

    def inner(self):
        return self.counters[-1].name if self.counters else self.pick("0", "1", "d - 1")

    def index(self):
        return self.pick("i", self.inner) if self.is_within else super().index()

    def element(self):
        if not self.is_within:
            return super().element()
        j = self.inner()
        return self.pick(
            "x[i]", "x[i]", f"w[{j}]", f"w[{j}]", f"x[{j}]", "y[i]", "u", "v", f"x[i - {j}]",
            f"w[d - 1 - {j}]",
            *[f"{each}[{j}{shift}]" for each in self.own for shift in ("", "", " - 1")],
            *self.given("gathers", "w[order[i]]", f"x[(order[i] + {j}) % n]", f"w[order[{j}]]"),
            *self.given("matrix", *[f"m[i, {j}]"] * 4),
            *self.given("single", "g[i]", f"g[{j}]"),
        )  # fmt: skip

    def value(self, depth=2):
        """Mostly plain arithmetic, for which vectors are worth while."""
        if depth == 0 or self.chance(35):
            return super().value(min(depth, 1))
        return self.pick("{} * {}", "({} - 0.5 * {})").format(self.value(depth - 1), self.atom())

    def bounded(self):
        return f"0.3 * {self.value(self.pick(1, 2))}"

    def items(self):
        is_parallel = "parallel" in self.features
        self.emit("d = n // 8 + 2", f"total = {self.pick('0.0', 's')}")
        place = "inside" if is_parallel else self.pick("before", "before", "inside")
        makers = [f"{name} = np.{self.pick('empty', 'zeros')}(d)" for name in ("work", "spare")]
        makers = makers[: self.pick(1, 1, 2)] * ("scratch" in self.features)
        self.emit(*makers * (place == "before"))
        repeat = self.given("repeats", "range(d - 1)")
        repeat += self.given("checkpoints", "checkpointed_range(2, 2)")
        with self.maybe_under(f"for _ in {repeat[-1]}:" if repeat else None):
            bounds = self.pick("n", "n", "n", "1, n", "n - 1, -1, -1")
            with self.under(f"for i in {'prange(n)' if is_parallel else f'range({bounds})'}:"):
                if is_parallel:
                    self.emit("i = int64(i)")
                self.emit(*makers * (place == "inside"))
                self.item([each.split()[0] for each in makers])
        self.emit(self.pick("s += total", "s += total / n", "t += a * total", "s = sin(total)"))
        if makers and place == "before" and "zeros" in makers[0] and self.chance(40):
            self.emit("t += work[1]")
        if "outputs" in self.features:
            self.emit("for j in range(n):", "    t += 0.1 * y[j] * out[j]")

    @contextmanager
    def maybe_under(self, header):
        if header is None:
            yield
        else:
            with self.under(header):
                yield

    def item(self, buffers):
        self.is_within, scalars, self.scalars = True, self.scalars, ["u", "v", "u", "a"]
        self.emit(f"u, v = {self.pick('x[i]', 'a * x[i]', '0.4')}, {self.pick('0.3', 'w[0]')}")
        if "branches" in self.features and "parallel" not in self.features and self.chance(15):
            self.emit(f"if {self.condition()}:", "    continue")
        for each in buffers:
            self.fill(each)
        if "temporaries" in self.features:
            self.temporary()
        self.steps(self.pick(0, 0, 1))
        self.inner_loop()
        if len(buffers) == 2 and self.chance(60):
            self.swaps(*buffers)
        self.steps(self.pick(0, 1, 1, 2))
        self.emit(f"total += {self.pick('u', 'u * v', 'u * u + v', 'log(1.2 + u * u) * v')}")
        self.is_within, self.scalars = False, scalars

    def along(self, bounds):
        j = self.fresh("j")
        return self.under(f"for {j} in range({bounds}):", Counter(j))

    def fill(self, name):
        if self.chance(30):
            self.emit(f"{name}[:] = {self.pick('0.0', 'u')}")
        else:
            with self.along("d"):
                self.emit(f"{name}[{self.inner()}] = {self.value(1)}")
        self.own.append(name)

    def temporary(self):
        made = self.pick("w[:d] * u", "np.sin(x[:d] + x[i])", "w[:d].copy()", "x[:d] * w[i]")
        self.emit(f"own = {made}")
        self.emit(f"v += 0.2 * own.{self.pick('sum', 'max', 'min')}()")
        self.own.append("own")

    def swaps(self, first, second):
        self.emit(f"old, new = {first}, {second}")
        with self.along("d - 1"):
            with self.along("d"):
                j = self.inner()
                self.emit(f"new[{j}] = 0.5 * old[{j}] * old[{j} - 1] + 0.3 * w[{j}]")
            self.emit("old, new = new, old")
        self.emit("v += old[1]")

    def inner_loop(self):
        triangle = [f"{each.name} + 1" for each in self.counters[-1:]]
        lengths = "order[i] % d", "1 + i % d", "i % 2, d", "i % d, -1, -1", "2 if u > 0.1 else d"
        bounds = self.pick(
            "d", "d", "d - 1, -1, -1", *triangle, *self.given("ragged", *lengths * 2)
        )
        with self.pick(lambda: self.along(bounds), *self.given("while", *[self.until] * 2)):
            self.emit(f"u = 0.6 * u * {self.element()} + {self.bounded()}")
            self.steps(self.pick(0, 1, 1, 2))

    @contextmanager
    def until(self):
        j = self.fresh("j")
        test = self.pick("u < 0.41", "u * u > 0.017", lambda: f"{self.element()} > -0.53")
        self.emit(f"{j} = -1")
        with self.under(f"while {j} < d - 1 and {test}:", Counter(j)):
            self.emit(f"{j} += 1")
            yield

    def steps(self, count):
        for _ in range(count):
            is_shallow = self.depth < 5 and len(self.lines) < 18
            nested = [self.inner_loop] * (len(self.counters) < 2)
            nested += self.given("branches", *[self.fork] * 3)
            self.pick(*[self.step] * 4, *nested * is_shallow)

    def fork(self):
        with self.under(f"if {self.condition()}:"):
            self.steps(self.pick(1, 1, 2))
            leaves = self.counters and self.chance(30)
            if leaves:
                self.emit(self.pick("break", "continue"))
        if not leaves and self.chance(55):
            with self.under(self.pick("else:", lambda: f"elif {self.condition()}:")):
                self.steps(1)

    def step(self):
        j, bounded, change = self.inner(), self.bounded, self.pick("=", "+=")
        written = ["out[i]", "y[i]", *self.given("matrix", f"m[i, {j}]")]
        self.pick(
            lambda: self.emit(f"{self.pick('v', 'u')} {change} {bounded()}"),
            lambda: self.emit(f"{self.early_sum} += {bounded()}"),
            lambda: self.emit(
                self.pick("u, v = v, u", "v = v / (1.5 + u * u)", "v += exp(-u * u)")
            ),
            *[lambda: self.emit(f"{self.pick(*self.own)}[{j}] {change} {bounded()}")]
            * (4 * bool(self.own)),
            *self.given("outputs", *[lambda: self.emit(f"{self.pick(*written)} {change} u")] * 5),
            *self.given("calls", *[self.call] * 5),
            *self.given("raises", *[self.guard] * 5),
        )

    def call(self):
        if not self.definitions:
            self.definitions.append(CHAIN.format(self.pick("9.0", "0.21")))
        self.emit(f"v = chain({self.pick('w', 'x', *self.own)}, {self.atom()}, d)")

    def guard(self):
        self.emit(f"if batch[i] > {RAISES_ABOVE}:", f"    raise ValueError('{self.fresh('at ')}')")

    def complex_value(self):
        return self.pick("z[i] * u", f"z[i] * z[{self.inner()}]", "complex(u, v) * z[i] + 0.2j")
