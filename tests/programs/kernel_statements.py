"""Random statements: loops, early exits, branches, calls, views, overwrites and containers."""

from contextlib import contextmanager

from kernel_expressions import Counter, Expressions


class Statements(Expressions):
    def __init__(self, draw, features):
        super().__init__(draw, features)
        self.lines = []
        self.depth = 1
        self.names = 0

    def emit(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    def fresh(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    @contextmanager
    def under(self, header, *counters):
        self.emit(header)
        self.depth += 1
        self.counters += counters
        yield
        del self.counters[len(self.counters) - len(counters) :]
        self.depth -= 1

    @contextmanager
    def reading(self, names, *more):
        """Makes reads of these scalars or arrays possible for a while, and likely."""
        names += more * 3
        yield
        del names[len(names) - 3 * len(more) :]

    def over(self, bounds, function="range"):
        i = self.fresh("i")
        return self.under(f"for {i} in {function}({bounds}):", Counter(i, bounds.endswith("n - 1")))

    def bounds(self):
        outer = self.counter().name if self.counters else "3"
        return self.pick(
            "n", "n", "n", "n - 1", "1, n - 1", "1, n", "n - 1, -1, -1", outer, f"{outer} + 1",
            f"{outer}, n", f"{outer} + 1, n", f"{outer}, n, 2", "3",
        )  # fmt: skip

    def block(self, size):
        for _ in range(size):
            is_shallow = len(self.counters) < 3 and self.depth < 5 and len(self.lines) < 6
            loops = [self.loop] * (3 if self.counters else 6) + [self.sweep] * 2
            nested = [*loops, *self.given("branches", *[self.branch] * 5)]
            self.pick(*[self.statement] * (8 if self.counters else 3), *nested * is_shallow)

    def loop(self):
        with self.pick(
            *[lambda: self.over(self.bounds())] * 4,
            *self.given("while", self.while_loop, self.while_loop, self.iteration),
            *self.given("while", self.search, self.search, self.search),
            *self.given("checkpoints", *[self.checkpointed_loop] * 6),
        ):
            self.block(self.pick(1, 2, 2, 3) if len(self.lines) < 4 else self.pick(1, 1, 2))

    def checkpointed_loop(self):
        count = self.pick("n", "n", "n - 2", self.counter().name if self.counters else "4")
        return self.over(f"{count}, {self.pick(1, 2, 3, 30)}", "checkpointed_range")

    @contextmanager
    def while_loop(self):
        i = self.fresh("i")
        self.emit(f"{i} = -1")
        test = self.pick(lambda: f"{i} < n - 1 and {self.atom()} < 0.83", f"{i} < n - 1", "True")
        with self.under(f"while {test}:", Counter(i)):
            self.emit(f"{i} += {self.pick(1, 2) if test == 'True' else 1}")
            if test == "True":
                self.emit(f"if {i} >= n:", "    break")
            yield

    @contextmanager
    def search(self):
        """A loop that moves an index by steps that depend on the data, as a sort does."""
        i, v = self.fresh("i"), self.array()
        self.emit(f"{i} = {self.counter().name if self.counters else 'n - 1'}")
        test = self.pick(f"{v}[{i} - 1] > s - 0.93", f"{v}[{i}] > {v}[{i} - 1] - 0.77", "n > 2")
        with self.under(f"while {i} > 0 and {test}:", Counter(i)):
            step = self.pick(f"{i} - 1", f"{i} // 2", f"{i} - 1 if {v}[{i}] > 0.11 else {i} // 3")
            self.emit(f"{i} = {step}")
            yield
        self.emit(f"{self.array()}[{i}] += s")

    @contextmanager
    def iteration(self):
        i, v = self.fresh("i"), self.fresh("v")
        header = self.pick(
            lambda: f"for {i}, {v} in enumerate({self.array()}):",
            lambda: f"for {i}, {v} in zip(range(n), {self.array()}[::-1]):",
        )
        with self.under(header, Counter(i)), self.reading(self.scalars, v):
            yield

    def sweep(self):
        """A loop that LLVM may vectorise: a map or a stencil."""
        to, source = self.array(), self.array()
        with self.over(self.pick("n", "1, n - 1", "1, n - 1")):
            i = self.counters[-1]
            after = f"{i.name} + 1" if i.has_successor else i.name
            value = self.pick(
                self.bounded,
                f"0.3 * {source}[{i.name} - 1] - a * 0.2 * {source}[{after}]",
                f"0.3 * {source}[{i.name} - 1] * {source}[{after}] + 0.5 * {source}[{i.name}]",
            )
            self.emit(f"{to}[{i.name}] {self.pick('=', '+=')} {value}")

    def branch(self):
        with self.under(f"if {self.condition()}:"):
            exits = self.given("exits", "return s * t", *["break", "continue"] * len(self.counters))
            leaves = bool(exits) and self.chance(65)
            self.block(self.pick(0, 1) if leaves else self.pick(1, 1, 2))
            if leaves:
                self.emit(self.pick(*exits))
        if not leaves and self.chance(40):
            with self.under(self.pick("else:", lambda: f"elif {self.condition()}:")):
                self.block(1)

    def target(self):
        return self.pick("s", "t", self.element, self.element, self.element)

    def statement(self):
        u, v, local = self.array(), self.array(), self.pick("p", "q")
        given, bounded, index = self.given, self.bounded, self.index
        line = self.pick(
            *[lambda: f"{self.target()} {self.pick('+=', '-=')} {bounded()}"] * 3,
            *[lambda: f"{self.target()} = {bounded()}"] * 3,
            lambda: self.pick(
                f"{self.target()} *= cos({self.value(0)})",
                f"{self.target()} = {self.pick('0.0', self.atom)}",
                f"s, t = t, {self.pick('s', self.atom)}",
                f"{u}[0], {v}[{index()}] = {v}[-1], {u}[{index()}]",
            ),
            *given("views", "p, q = q, p", f"{local} = {u}", f"{local} = {u}[::-1]"),
            *given("views", lambda: f"{u}[1:][({index()}) % 4] += {bounded()}"),
            *(given("matrix", lambda: f"{local} = m[{self.pick('{}', ':, {}').format(index())}]")
              if "views" in self.features else ()),
            *given("allocations", f"{local} = {u}.copy()", *[f"{local} = np.zeros(n)"] * 2),
            *given("whole", f"{u}[2:4] = s", f"{u}[:] = 0.0", f"t = 0.1 * {u}.sum()"),
            *given("whole", lambda: self.pick(
                f"{u}[1:] = {v}[:-1]", f"{u} *= cos(s)", f"{local} = 0.5 * ({u} + np.sin({v}))"
            )),
            *given("integers", "k += 1", lambda: f"k += {index()}"),
            *given("complex", *[lambda: f"c = 0.5 * {self.complex_value()}"] * 2),
            *given("complex", *[lambda: f"z[{index()}] += 0.1 * {self.complex_value()}"] * 2),
            *given("tuple", lambda: f"pair = pair[1], {bounded()}", "s, t = pair"),
            *given("list", *[lambda: f"items.append({bounded()})"] * 2),
            *given("list", lambda: f"items[-1] = {bounded()}"),
            *given("list", "t = items.pop() if len(items) > 1 else s"),
            *given("dict", *[lambda: f"table[{index()}] = {bounded()}"] * 3),
            *given("dict", lambda: f"t = table.pop({index()}, 0.2)"),
            *given("rows", "rows.append(y.copy())", "rows[-1] = x", "rows.append(w)"),
            *given("rows", lambda: f"rows[-1][{index()}] = {bounded()}"),
            *given("calls", *[lambda: f"{self.target()} = tanh(callee({u}, {v}, s))"] * 6),
            *given("recursion", *[f"t = tanh(fold({u}, 3, s))"] * 4),
            *given("choice", *[lambda: f"{local} = either({u}, {v}, {self.condition()})"] * 4),
        )  # fmt: skip
        self.emit(line)

    def summation(self):
        """A loop that carries only a sum, or nearly so, and may use an array as scratch space."""
        total, kind = self.fresh("total"), self.pick("none", "w", "outer", "outer", "inner")
        is_parallel = "parallel" in self.features
        kind = "inner" if is_parallel and kind != "none" else kind
        scratch = kind if kind == "w" else self.fresh("scratch")
        fills = [self.fill_whole] * 3 + [self.fill_part, self.fill_conditionally]
        fill = self.pick(*[(each,) for each in fills])[0]
        maker = self.pick("np.empty(n)", "np.zeros(n)") if fill == fills[0] else "np.zeros(n)"
        self.emit(f"{total} = {self.pick('0.0', '0.0', 's')}")
        if kind == "outer":
            self.emit(f"{scratch} = {maker}")
        loop = self.over("n", "prange") if is_parallel else self.over(self.bounds())
        with loop:
            if kind == "inner":
                self.emit(f"{scratch} = {maker}")
            if kind == "none":
                self.add_to(total)
            else:
                if maker == "np.zeros(n)" and not is_parallel and self.chance(12):
                    self.emit(f"{total} += {scratch}[{self.index()}]")
                fill(scratch)
                with self.reading(self.arrays, scratch, scratch):
                    self.add_to(total)
            if is_parallel and self.chance(50):
                self.emit(f"out[{self.counters[-1].name}] {self.pick('=', '+=')} {self.value(1)}")
            elif not is_parallel and self.chance(15):
                self.pick(self.statement, lambda: self.emit(f"if {total} > 1.31:", "    break"))
        use = self.pick(
            "s += {}", "s = {}", "t -= 0.5 * {}", "s += {} / n", "s += a * {}", "s += {0} * {0}",
            "s = log(1.5 + {} ** 2)", "y[1] = {}", "s += max({}, 0.113)",
        )  # fmt: skip
        self.emit(use.format(total))
        if kind == "outer" and maker == "np.zeros(n)" and self.chance(25):
            self.emit(f"t += {scratch}[{self.index()}]")

    def fill_whole(self, scratch):
        with self.over(self.pick("n", "n", "n", "n - 1, -1, -1")):
            j = self.counters[-1].name
            j = self.pick(j, j, j, f"n - 1 - {j}", f"{j} - 1")
            self.emit(f"{scratch}[{j}] = {self.pick('0.0', *[lambda: self.value(1)] * 3)}")
            if self.chance(30):
                with self.over(self.bounds()):
                    self.emit(f"{scratch}[{j}] += {self.value(1)}")

    def fill_part(self, scratch):
        with self.over(self.bounds()):
            self.emit(f"{scratch}[{self.index()}] {self.pick('=', '=', '+=')} {self.value(1)}")

    def fill_conditionally(self, scratch):
        with self.over("n"):
            place = f"{scratch}[{self.counters[-1].name}]"
            with self.under(f"if {self.condition()}:"):
                self.emit(f"{place} = {self.value(1)}")
            if self.chance(30):
                with self.under("else:"):
                    self.emit(f"{place} = {self.pick('0.0', self.atom)}")

    def add_to(self, total):
        sign = self.pick("+=", "+=", "-=") if "parallel" not in self.features else "+="
        shape = self.pick("flat", "nested", "inner sum", "inner sum", "conditional")
        if shape == "flat":
            self.emit(f"{total} {sign} {self.value()}")
        elif shape == "inner sum":
            inner = self.fresh("inner")
            self.emit(f"{inner} = 0.0")
            with self.over(self.bounds()):
                self.emit(f"{inner} += {self.value(self.pick(1, 2))}")
            term = self.pick("{0} * {0}", "log(1.1 + {0} ** 2)", "a * {0}", "sin({0})", "{0}")
            self.emit(f"{total} {sign} {term.format(inner)}")
        else:
            is_nested = shape == "nested"
            with self.over(self.bounds()) if is_nested else self.under(f"if {self.condition()}:"):
                self.emit(f"{total} {sign} {self.value()}")
