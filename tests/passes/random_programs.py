"""Seeded programs `i32 f(ptr memory, i64 a, i64 b)` that keep their variables in allocas.

Each hashes the path that it takes into `memory[0]`, and raises when its fuel runs out.
"""

import itertools
import random

VARIABLES = ("u", "v", "w", "x")


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = itertools.count()
        self.slots = [*VARIABLES, "hash"]
        self.lines = []

    def value(self, text):
        name = f"%t{next(self.names)}"
        self.lines.append(f"  {name} = {text}")
        return name

    def label(self):
        return f"b{next(self.names)}"

    def start(self, label):
        self.lines.append(f"{label}:")

    def jump(self, label):
        self.lines.append(f"  br label %{label}")

    def branch(self, test, if_true, if_false):
        self.lines.append(f"  br i1 {test}, label %{if_true}, label %{if_false}")

    def load(self, slot):
        return self.value(f"load i64, ptr %{slot}")

    def store(self, value, slot):
        self.lines.append(f"  store i64 {value}, ptr %{slot}")

    def operand(self):
        choice = self.random.choice([*VARIABLES, "%a", "%b", 1, 2, -3])
        return self.load(choice) if choice in VARIABLES else choice

    def observe(self, value):
        scaled = self.value(f"mul i64 {self.load('hash')}, 6364136223846793005")
        self.store(self.value(f"add i64 {scaled}, {value}"), "hash")

    def statement(self):
        ring = self.random.sample(VARIABLES, self.random.randint(2, 4))
        kind = self.random.randrange(6)
        if kind == 0:
            values = [self.load(slot) for slot in ring]
            for value, slot in zip(values, ring[1:] + ring[:1], strict=True):
                self.store(value, slot)
        elif kind == 1:
            self.store(self.operand(), ring[0])
        elif kind < 4:
            opcode = self.random.choice(["add", "add", "sub", "mul"])
            self.store(self.value(f"{opcode} i64 {self.load(ring[0])}, {self.operand()}"), ring[0])
        else:
            self.observe(self.load(ring[0]))

    def noise(self, modulus):
        self.observe(next(self.names))
        high = self.value(f"lshr i64 {self.load('hash')}, 40")
        return self.value(f"urem i64 {high}, {modulus}")

    def condition(self):
        if self.random.random() < 0.6:
            return self.value(f"icmp eq i64 {self.noise(3)}, 0")
        return self.value(f"icmp sgt i64 {self.operand()}, {self.operand()}")

    def burn_fuel(self):
        spent = self.value(f"add i64 {self.value('load i64, ptr %spent')}, 1")
        self.store(spent, "spent")
        self.branch(self.value(f"icmp ugt i64 {spent}, 200"), "raise", rest := self.label())
        self.start(rest)

    def leave(self, status):
        for slot in VARIABLES[: self.random.randint(1, 4)]:
            self.observe(self.load(slot))
        self.store(self.load("hash"), "memory")
        self.lines.append(f"  ret i32 {status}" + ", !revertase.raises !0" * status)

    def text(self):
        self.start("raise")
        self.leave(1)
        head = ["define i32 @f(ptr %memory, i64 %a, i64 %b) {", "entry:"]
        head += ["  %spent = getelementptr i64, ptr %memory, i64 1", "  store i64 0, ptr %spent"]
        for slot, first in zip(self.slots, itertools.cycle(["%a", "%b", 0, 5]), strict=False):
            head += [f"  %{slot} = alloca i64", f"  store i64 {first}, ptr %{slot}"]
        return "\n".join([*head, *self.lines, "}", "!0 = !{}"])


def tangled(seed, size=12):
    """Blocks that branch anywhere, so that most programs are irreducible."""
    out = _Writer(seed)
    labels = [out.label() for _ in range(size)]
    out.jump(labels[0])
    for index, label in enumerate(labels):
        out.start(label)
        out.burn_fuel()
        out.statement()
        near = labels[max(index - 4, 0) : index + 6]
        first, second, third = out.random.choices(near, k=3)
        kind = out.random.random()
        if index == size - 1 or (index > 2 and kind < 0.08):
            out.leave(0)
        elif kind < 0.2:
            out.jump(labels[index + 1])
        elif kind < 0.35:
            cases = f"i64 0, label %{first} i64 1, label %{second} i64 2, label %{third}"
            out.lines.append(f"  switch i64 {out.noise(4)}, label %{labels[index + 1]} [{cases}]")
        else:
            out.branch(out.condition(), first, labels[index + 1] if kind < 0.8 else second)
    return out.text()


def nested(seed):
    """Loops and branches as a programmer writes them, with breaks and early returns."""
    out = _Writer(seed)
    _body(out, 3, [])
    out.leave(0)
    return out.text()


def _body(out, depth, jumps):
    for _ in range(out.random.randint(1, 3)):
        kind = out.random.random()
        if depth and kind < 0.45:
            _loop(out, depth, jumps)
        elif depth and kind < 0.65:
            out.branch(out.condition(), taken := out.label(), after := out.label())
            out.start(taken)
            _body(out, depth - 1, jumps)
            ending = out.random.random()
            if ending < 0.1:
                out.leave(0)
            else:
                out.jump(out.random.choice(jumps) if jumps and ending < 0.4 else after)
            out.start(after)
        else:
            out.statement()


def _loop(out, depth, jumps):
    index, header, body, step, after = (out.label() for _ in range(5))
    index = f"{index}.slot"
    out.slots.append(index)
    limit = out.value(f"srem i64 {out.operand()}, 6")
    stride = out.random.choice([1, 1, 2, -1, -3])
    predicate = out.random.choice(["slt", "sle"] if stride > 0 else ["sgt", "sge"])
    is_rotated = out.random.random() < 0.6

    def test():
        out.branch(out.value(f"icmp {predicate} i64 {out.load(index)}, {limit}"), body, after)

    out.store(-2 * stride, index)
    out.jump(header)
    out.start(header)
    test()
    out.start(body)
    if out.random.random() < 0.3:
        out.burn_fuel()
    _body(out, depth - 1, [*jumps, step, after])
    out.jump(step)
    out.start(step)
    out.store(out.value(f"add nsw i64 {out.load(index)}, {stride}"), index)
    if is_rotated:
        test()
    else:
        out.jump(header)
    out.start(after)
    out.observe(out.load(index))
