"""Seeded random kernels: loops, early exits, calls, aliased views, overwrites and allocations."""

import random

LENGTH = 6  # of every array, so that any of them can stand in for any other

CALLEES = """
def fold(v, i, s):
    if i <= 0:
        return s * v[0]
    v[i] = sin(v[i] * s + v[i - 1])
    return fold(v, i - 1, s * 0.9) * cos(v[i]) + 0.1 * s

def either(first, second, take_first):
    return first if take_first else second

def squashed(v):
    out = zeros(len(v))
    for i in range(len(v)):
        out[i] = tanh(v[i] * v[i - 1])
    return out
"""


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.counters = []
        self.names = 0

    def pick(self, *options):
        return self.random.choice(options)

    def scalar(self):
        return self.pick("s", "t", "a")

    def array(self):
        return self.pick("x", "y", "w", "p", "q")

    def index(self):
        i, j = (self.pick(*self.counters[-2:], *self.counters[-1:], "2") for _ in "ij")
        return self.pick(i, i, f"{i} - 1", f"({i} + {j}) % n", f"order[{i}]", f"n - 1 - {i}")

    def element(self):
        return f"{self.array()}[{self.index()}]"

    def value(self, depth=2):
        if depth == 0:
            return self.pick(self.scalar(), self.element(), self.element(), "0.7")
        a, b = self.value(depth - 1), self.value(self.random.randrange(depth))
        return self.pick(
            f"({a} + {b})",
            f"({a} - 0.5 * {b})",
            f"{a} * {b}",
            f"sin({a}) * {b}",
            f"{a} / (2.0 + cos({b}))",
            f"sqrt(1.5 + ({a}) ** 2)",
            f"max({a}, {b} + 0.013)",
            f"({a} if {self.condition()} else {b})",
            f"({a}, {b}, s)[({self.index()}) % 3]",
        )

    def condition(self):
        return self.pick(f"{self.value(0)} > 0.11", f"({self.index()}) % 2 == 0")

    def emit(self, depth, *lines):
        self.lines += ["    " * depth + line for line in lines]

    def block(self, depth, size):
        for _ in range(size):
            choice = self.random.random()
            if choice < 0.3 and depth < 4:
                self.loop(depth)
            elif choice < 0.42 and depth < 5:
                self.emit(depth, f"if {self.condition()}:")
                self.block(depth + 1, self.random.randint(1, 2))
                exits = ["return s * t"] + ["break", "continue"] * 2 * bool(self.counters)
                if self.random.random() < 0.4:
                    self.emit(depth + 1, self.pick(*exits))
                elif self.random.random() < 0.5:
                    self.emit(depth, "else:")
                    self.block(depth + 1, 1)
            else:
                self.emit(depth, self.statement())

    def loop(self, depth):
        self.names += 1
        i, outer = f"i{self.names}", self.pick(*self.counters, "3")
        if self.random.random() < 0.15:
            self.emit(depth, f"{i} = 0", f"while {i} < n - 1 and {self.value(0)} < 0.9:")
            self.emit(depth + 1, f"{i} += 1")
        elif self.random.random() < 0.2:
            to, source = self.array(), self.array()
            stencil = f"0.3 * {source}[{i} - 1] - {self.scalar()} * 0.2 * {source}[{i} + 1]"
            self.emit(depth, f"for {i} in range(1, n - 1):")
            self.emit(depth + 1, f"{to}[{i}] {self.pick('=', '+=')} {stencil}")
            return
        else:
            bounds = self.pick("n", "n", "1, n", "n - 1, -1, -1", outer, f"{outer}, n, 2", "3")
            self.emit(depth, f"for {i} in range({bounds}):")
        self.counters.append(i)
        self.block(depth + 1, self.random.randint(1, 3))
        self.counters.pop()

    def statement(self):
        if self.random.random() < 0.7:
            target = self.pick(self.scalar(), self.element())
            return self.pick(
                f"{target} = tanh({self.value()})", f"{target} += 0.1 * sin({self.value()})"
            )
        local, u, v = self.pick("p", "q"), self.array(), self.array()
        return self.pick(
            "p, q = q, p",
            f"{local} = {u}",
            f"{local} = {u}.copy()",
            f"{local} = zeros(n)",
            f"{local} = squashed({u})",
            f"{local} = 0.5 * ({u} + {v} * {u}[::-1])",
            f"{local} = either({u}, {v}, {self.condition()})",
            f"{u}[1:] = {v}[:-1]",
            f"{u}[2:4] = {self.pick('0.0', self.scalar())}",
            f"{self.element()} = {self.pick('0.0', self.element())}",
            f"{self.scalar()} = tanh(fold({u}, {self.random.randrange(4)}, {self.scalar()}))",
        )


def random_kernel(seed):
    """The source of `kernel(x, y, w, order, a)`, whose arrays all have `LENGTH` elements."""
    writer = _Writer(seed)
    writer.emit(0, "def kernel(x, y, w, order, a):")
    writer.emit(1, "n = len(x)", "s, t = 0.3, a * x[0]", "p, q = zeros(n), y")
    writer.block(1, 5)
    writer.emit(1, "return s + t * p[1] + q[2] * w[3]")
    return "\n".join(writer.lines)
