"""The analysis of loop nests: on small files of IR, and on random nests against their traces."""

import ctypes
import itertools
import math
import random

import numpy as np
import pytest
from execution import Compiled, examples, verified_text
from filecheck import check

from revertase_passes.analysis.aliases import Origin
from revertase_passes.analysis.nests.conditions import TRUE
from revertase_passes.analysis.nests.iterations import Nests, Sharing
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.types import I64
from revertase_passes.ir.values import i64
from revertase_passes.loops.canonical import canonicalise
from revertase_passes.loops.run_time_tests import RunTimeTests
from revertase_passes.lowering.expand import expand_intrinsics
from revertase_passes.request_from_names import request_from_names
from revertase_passes.unit import Unit


def analysed(text):
    unit = Unit(text, request_from_names(text, "f"))
    canonicalise(unit.entry)
    return unit, Nests(unit.aliases, unit.entry)


def described(found):
    lines = [found.reason or "independent"]
    for target, use in found.uses.items():
        line = f"{target.region.name if target.region else target.site.name}: {use.sharing.value}"
        line += f" of {use.extent.length} bytes" if use.extent else ""
        line += ", read after" * use.is_read_after
        lines.append(line if use.condition is TRUE else f"{line} if {use.condition}")
    return "\n".join(lines)


@pytest.mark.parametrize("path", examples("nests"), ids=lambda path: path.stem)
def test_verdict(path):
    unit, nests = analysed(path.read_text())
    loop = nests.forest.roots[0]
    found = nests.independence(loop)
    lenient = nests.independence(loop, lambda each: each.calls("log_item"))
    check(f"{described(found)}\nignoring @log_item: {described(lenient)}", path.read_text())
    RunTimeTests(unit.module, nests.code, loop).passes(found)
    verified_text(unit.module)


def test_a_run_time_test_does_not_overflow():
    (path,) = (each for each in examples("nests") if each.stem == "scratch_filled_above_a_limit")
    unit, nests = analysed(path.read_text())
    loop = nests.forest.roots[0]
    passes = RunTimeTests(unit.module, nests.code, loop).passes(nests.independence(loop))
    builder = Builder.before_terminator(loop.preheader)
    answer = builder.element(I64, unit.entry.arguments[0], i64(1))
    builder.store(builder.cast("zext", passes, I64), answer)
    code = Compiled(verified_text(unit.module))
    run = code.function("f", ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 2)
    for limit in (-(2**63), -3, -2, 2**63 - 1):
        scratch, out = np.zeros(2, np.int64), np.zeros(2)
        run(scratch.ctypes.data, out.ctypes.data, 2, limit)
        assert scratch[1] == (limit < -2)


def test_what_an_outer_loop_wrote_earlier_does_not_hide_a_loop_from_a_later_read():
    """`x[i]` follows the inner loop, but that runs again, and its `x[0]` is the one that stays."""
    nest, zero = RandomNest(0), [(0, [])]
    nest.lines, nest.label = [], "entry"
    inner = "loop", "j", [(2, [])], [("write", zero, False, None)]
    nest._emit_loop("i", [(3, [])], [inner, ("write", [(1, ["i"])], False, None)])
    nest._emit_access("read", "0", wraps=False)
    unit, nests = analysed(
        "declare void @revertase.accumulate.f64(ptr, double)\n"
        "define i32 @f(ptr %out) {\nentry:\n%x = alloca [3 x double]\n"
        + "\n".join(nest.lines)
        + "\nret i32 0\n}"
    )
    (x,) = (each for each in unit.aliases.objects if each.origin is Origin.STACK)
    assert nests.is_read_after(nests.forest.loops[1], x)


class RandomNest:
    """A loop over `i` of random loops, branches and accesses to `x`, as IR and as a trace.

    An expression is a list of (factor, names), and stands for the sum of their products.
    """

    def __init__(self, seed, style=None):
        self.random, self.numbers = random.Random(seed), itertools.count()
        self.style = style or self.random.choice(["item", "column", "scratch", "scratch", "shadow"])
        self.body = self._block([], 2, 4)
        self.lines, self.label = [], "entry"
        self._emit_loop("i", [(1, ["n"])], self.body)
        self.text = (
            "declare void @revertase.accumulate.f64(ptr, double)\n"
            "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)\n"
            "define i32 @f(ptr %x, ptr %out, i64 %n, i64 %a, i64 %b) {\nentry:\n"
            + "\n".join(self.lines)
            + "\nret i32 0\n}"
        )

    def _block(self, counters, least=1, most=2):
        return [self._statement(counters) for _ in range(self.random.randint(least, most))]

    def _statement(self, counters):
        choice, draw = self.random.choice, self.random.random()
        if draw < 0.55 - 0.2 * len(counters) and len(counters) < 3:
            name = f"c{next(self.numbers)}"
            count = choice([["a"], ["a"], ["a"], ["b"], ["b"], [], counters[-1:]])
            trips = [(1 if count else 2, count), (choice([0, 0, 0, -1, 1]), [])]
            return "loop", name, trips, self._block([*counters, name])
        if draw > 0.92:
            sides = [(1, [choice(["i", "a", *counters])]), (-1, choice([[], ["b"]]))]
            arms = self._block(counters, 1, 1), self._block(counters, 0, 1)
            return "if", choice(["sgt", "eq", "ne", "sle"]), sides, arms
        used = [each for each in counters if self.random.random() < 0.85]
        scales = [choice([[], [], [], ["b"]]), choice([["a"], ["b"], []]), ["a", "b"]]
        index = [(1, [each, *scale]) for each, scale in zip(used[::-1], scales, strict=False)]
        if index and self.random.random() < 0.15:
            index[0] = (-1, index[0][1])
            index += [(1, ["a"]), (-1, [])]
        index.append(choice([(0, [])] * 5 + [(1, []), (-1, []), (1, ["a"])]))
        if self.style == "item":
            index.append(choice([(1, ["i", "b"])] * 8 + [(3, ["i"]), (-1, ["i", "b"])]))
        if self.style == "column":
            index = [(k, [*names, "b"]) for k, names in index] + [
                (1, ["i"]),
                (choice([0, 0, 1]), []),
            ]
        kinds = ["add", "clear", "clear", "fill"] if self.style == "shadow" else ["write"] * 3
        return choice([*kinds, "read", "read", "fill"]), index, self.random.random() < 0.1, None

    def _value(self, text):
        self.lines.append(f"%v{(number := next(self.numbers))} = {text}")
        return f"%v{number}"

    def _sum(self, expression):
        total = "0"
        for product, names in expression:
            for name in names:
                product = self._value(f"mul nsw i64 %{name}, {product}")
            total = self._value(f"add nsw i64 {total}, {product}")
        return total

    def _start(self, label):
        self.lines.append(f"{label}:")
        self.label = label

    def _emit_loop(self, name, trips, body):
        count, before, goes_on = self._sum(trips), self.label, "slt"
        if len(self.lines) % 2:  # as LLVM leaves many loops: the count is then not clamped
            count, goes_on = self._value(f"freeze i64 {count}"), "ne"
        skip = self._value(f"icmp slt i64 {count}, 1")
        self.lines.append(f"br i1 {skip}, label %{name}.done, label %{name}.loop")
        self._start(f"{name}.loop")
        self.lines.append(f"%{name} = phi i64 [ 0, %{before} ], [ %{name}.next, %{name}.latch ]")
        self._emit(body)
        self.lines += [f"br label %{name}.latch", f"{name}.latch:"]
        self.lines.append(f"%{name}.next = add nuw nsw i64 %{name}, 1")
        more = self._value(f"icmp {goes_on} i64 %{name}.next, {count}")
        self.lines.append(f"br i1 {more}, label %{name}.loop, label %{name}.done")
        self._start(f"{name}.done")

    def _emit(self, body):
        for kind, first, second, inner in body:
            if kind == "loop":
                self._emit_loop(first, second, inner)
            elif kind == "if":
                test = self._value(f"icmp {first} i64 {self._sum(second)}, 0")
                self.lines.append(f"br i1 {test}, label {test}.then, label {test}.else")
                for label, arm in zip(("then", "else"), inner, strict=True):
                    self._start(f"{test[1:]}.{label}")
                    self._emit(arm)
                    self.lines.append(f"br label {test}.done")
                self._start(f"{test[1:]}.done")
            else:
                self._emit_access(kind, self._sum(first), wraps=second)

    def _emit_access(self, kind, index, wraps):
        if wraps:
            is_negative = self._value(f"icmp slt i64 {index}, 0")
            wrap = self._value(f"select i1 {is_negative}, i64 %a, i64 0")
            index = self._value(f"add i64 {index}, {wrap}")
        at = self._value(f"getelementptr double, ptr %x, i64 {index}")
        if kind == "read":
            value = self._value(f"load double, ptr {at}")
            self.lines.append(f"call void @revertase.accumulate.f64(ptr %out, double {value})")
        elif kind == "add":
            self.lines.append(f"call void @revertase.accumulate.f64(ptr {at}, double 1.0)")
        elif kind == "fill":
            size = self._value("mul nsw i64 %a, 8")
            self.lines.append(f"call void @llvm.memset.p0.i64(ptr {at}, i8 0, i64 {size}, i1 0)")
        else:
            self.lines.append(f"store double {float(kind == 'write')}, ptr {at}")

    def trace(self, body, names, within):
        """(kind, element, loops) for each access. `loops` has a token for each one's iteration."""

        def value(expression):
            return sum(k * math.prod(map(names.get, each)) for k, each in expression)

        for kind, first, second, inner in body:
            if kind == "loop":
                for counter in range(value(second)):
                    yield from self.trace(
                        inner, {**names, first: counter}, {**within, first: object()}
                    )
            elif kind == "if":
                number = value(second)
                outcomes = {"sgt": number > 0, "sle": number <= 0, "eq": not number, "ne": number}
                yield from self.trace(inner[not outcomes[first]], names, within)
            else:
                at = value(first) + names["a"] * (second and value(first) < 0)
                for offset in range(names["a"] if kind == "fill" else 1):
                    yield "clear" if kind == "fill" else kind, at + offset, within


def assert_true_of(sharing, traces, extent):
    touched = [{at for _, at, _ in trace} for trace in traces]
    changed = [{at for kind, at, _ in trace if kind != "read"} for trace in traces]
    if sharing is Sharing.PER_ITEM:
        for i, j in itertools.permutations(range(len(traces)), 2):
            assert changed[i].isdisjoint(touched[j])
        return
    for trace, places in zip(traces, touched, strict=True):
        assert places <= extent
        last = {}
        for kind, at, _ in trace:
            if sharing is Sharing.SCRATCH and kind in ("read", "add"):
                assert at in last
            if kind != "read":
                last[at] = kind
        assert set(last) == extent  # an argument is read afterwards
        assert sharing is Sharing.SCRATCH or set(last.values()) <= {"clear"}


def checked_verdicts(seed):
    """The verdict on `x`, once for each set of sizes at which its tests pass."""
    nest = RandomNest(seed)
    unit, nests = analysed(nest.text)
    loop = nests.forest.roots[0]
    found = nests.independence(loop)
    use = found.uses.get(unit.aliases.regions[0])
    if found.reason or not use or use.sharing in (Sharing.READ, Sharing.ACCUMULATED):
        return
    tests = RunTimeTests(unit.module, nests.code, loop)
    answers = [tests.passes(found), *map(tests.number, use.extent or ())]
    builder, out = Builder.before_terminator(loop.preheader), unit.entry.arguments[1]
    for position, each in enumerate(answers, 1):
        builder.store(builder.cast("zext", each, I64), builder.element(I64, out, i64(position)))
    expand_intrinsics(unit.module)
    code = Compiled(verified_text(unit.module))
    run = code.function("f", ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3)
    for n, a, b in itertools.product((2, 3), (0, 1, 2, 3), (-2, 0, 1, 2, 3, 7)):
        memory, results = np.zeros(2**14), np.zeros(4, np.int64)
        middle = memory[2**13 :].ctypes.data
        run(middle, results.ctypes.data, n, a, b)
        if results[1]:
            first = (results[2] - middle) // 8
            traces = [list(nest.trace(nest.body, {"i": i, "a": a, "b": b}, {})) for i in range(n)]
            assert_true_of(use.sharing, traces, set(range(first, first + results[3] // 8)))
            yield use.sharing


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 400), marks=pytest.mark.slow)], ids=str
)
def test_random_nests_do_as_their_verdicts_say(seeds):
    seen = {each for seed in seeds for each in checked_verdicts(seed)}
    assert seen == {Sharing.PER_ITEM, Sharing.SCRATCH, Sharing.CLEARED}


def checked_local_verdicts(seed):
    """What is said of a local array in each loop at any depth, if a run stays inside the array."""
    nest = RandomNest(seed, "scratch")
    size = nest.random.choice([["a"], ["a", "b"], ["b"]])
    allocation = f"%size = mul nuw i64 %{size[0]}, {'%b' if size[1:] else 1}\n"
    text = nest.text.replace("ptr %x, ptr %out", "ptr %out")
    unit, nests = analysed(
        text.replace("entry:", f"entry:\n{allocation}%x = alloca double, i64 %size")
    )
    arrays = [each for each in unit.aliases.objects if each.origin is Origin.STACK]
    verdicts = {
        loop.header.name.removesuffix(".loop"): (
            nests.is_scratch(loop, x),
            nests.is_read_after(loop, x),
        )
        for x in arrays
        for loop in nests.forest.loops
    }
    for a, b in itertools.product(range(4), range(5)):
        names = {"n": 3, "a": a, "b": b}
        trace = list(nest.trace([("loop", "i", [(3, [])], nest.body)], names, {}))
        if not all(0 <= at < math.prod(map(names.get, size)) for _, at, _ in trace):
            continue
        writers = {}
        for kind, at, loops in trace:
            if kind != "read":
                writers[at] = loops
                continue
            for name, (is_scratch, is_read_after) in verdicts.items():
                if name in loops and is_scratch:
                    assert writers.get(at, {}).get(name) is loops[name]
                    yield "scratch"
                elif name not in loops and not is_read_after:
                    assert name not in writers.get(at, {})
                    yield "not read after"


@pytest.mark.parametrize(
    "seeds", [range(30), pytest.param(range(30, 400), marks=pytest.mark.slow)], ids=str
)
def test_a_local_array_is_scratch_only_if_every_trace_agrees(seeds):
    seen = {each for seed in seeds for each in checked_local_verdicts(seed)}
    assert seen == {"scratch", "not read after"}
