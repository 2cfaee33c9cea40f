"""A Hypothesis strategy for programs: a random kernel, and a way to differentiate it."""

import random
import re
from dataclasses import dataclass, replace

import given_data
import kernel_items
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from kernel_motifs import KINDS, Motifs
from kernel_statements import Statements

# The percentage of programs that may use each feature. Each has only a few, which keeps it quick
# to compile, and lets those few meet often.
FEATURES = {
    "branches": 50, "exits": 50, "while": 35, "matrix": 25, "integers": 22, "views": 20,
    "single": 14, "calls": 12, "allocations": 12, "complex": 8, "tuple": 7, "whole": 6, "list": 5,
    "recursion": 3, "choice": 3, "dict": 2, "rows": 2,
    "checkpoints": 12, "parallel": 3,
}  # fmt: skip
ARRAYS = ("x", "y", "w", "m", "g", "z", "out")
SCALARS = ("a", "b")
LOCALS = {
    "s": "0.3",
    "t": "a * x[0]",
    "k": "0",
    "p": "w",
    "q": "y",
    "c": "complex(a, 0.4)",
    "pair": "a, x[1]",
    "items": "[a, x[1]]",
    "table": "Dict.empty(int64, float64)",
    "rows": "List([y])",
}
CALLEES = {
    "fold": """
@njit()
def fold(v, i, s):
    if i <= 0:
        return s * v[0]
    v[i] = sin(v[i] * s + v[i - 1])
    return fold(v, i - 1, s * 0.9) * cos(v[i]) + 0.1 * s
""",
    "either": """
@njit()
def either(first, second, take_first):
    return first if take_first else second
""",
}
OPTIONS = ("", "", "", "fastmath=True", "fastmath=True", "error_model='numpy'", "boundscheck=True")

# How often the campaign draws each route. All but "direct" go through the public API.
ROUTES = {"direct": 30, "autodiff": 10, "grad": 25, "jvp": 25, "vjp": 10}
SECOND_ORDER_ROUTES = {"hvp": 60, "nested": 40}


@dataclass(frozen=True)
class Program:
    source: str  # defines `kernel`
    activities: dict  # by parameter: "active", "const" or, for an array, "no need"
    reverse: str = "ReverseWithPrimal"
    forward: str = "ForwardWithPrimal"
    is_result_active: bool = True
    width: int = 1
    is_strided: bool = False
    is_y_x: bool = False  # the same array is passed as both
    route: str = "autodiff"
    kind: str = "general"  # or the motif that it is built round
    may_refuse: bool = False
    loses_write: bool = False


def _mentions(lines, name):
    return any(re.search(rf"\b{name}\b", line) for line in lines)


def _function(writer, name, options, result, parameters=None):
    lines = [*writer.lines, f"    return {result}"]
    lines[:0] = [f"    {key} = {value}" for key, value in LOCALS.items() if _mentions(lines, key)]
    lines.insert(0, "    n = len(x)")
    names = (*ARRAYS, *given_data.NAMES, *SCALARS)
    parameters = parameters or [p for p in names if _mentions(lines, p)]
    header = [f"@njit({options})", f"def {name}({', '.join(parameters)}):"]
    return "\n".join([*header, *lines, ""]), parameters


def _callee(draw, features):
    writer = Statements(draw, features & {"branches", "exits", "while", "tuple"})
    writer.arrays = ["x", "y"]
    writer.block(writer.pick(1, 2))
    options = writer.pick("", "", "inline='always'", "fastmath=True")
    source, _ = _function(writer, "callee", options, "s + t * y[2]", ["x", "y", "a"])
    if "checkpoints" in features and writer.chance(70):
        source = f"@checkpoint\n{source}"
    return source


def _general(draw, route):
    """A writer that has written loops and sums with a few of the features."""
    writer = Statements(draw, set())
    features = {name for name, percent in FEATURES.items() if writer.chance(percent)}
    if route in SECOND_ORDER_ROUTES:  # these are too coarse for differences, or too slow
        features -= {"single", "parallel", "checkpoints"}
    if features & {"allocations", "whole", "choice"}:
        features.add("views")
    if "checkpoints" in features:
        features -= {"list", "dict", "rows", "parallel"}  # a step may not change a container
        features |= {"calls"} if writer.chance(40) else set()
    writer = Motifs(draw, features)
    if "parallel" in features or writer.chance(40):
        writer.block(writer.pick(0, 0, 0, 0, 0, 1))
        writer.summation()
        writer.pick(
            lambda: None, lambda: None, writer.statement, writer.sweep, lambda: writer.block(1)
        )
    else:
        writer.loop()
        writer.block(writer.pick(0, 0, 1))
    return writer


def _motif(draw, kind, route):
    """A writer that has written one motif, and perhaps a statement after it."""
    writer = Motifs(draw, {"second order"} if route in SECOND_ORDER_ROUTES else set())
    getattr(writer, kind)()
    if writer.chance(30):
        writer.statement()
    return writer


def _items(draw, kind, route):
    """A writer that has written a loop over independent items."""
    chance = Statements(draw, set()).chance
    features = {name for name, percent in kernel_items.FEATURES.items() if chance(percent)}
    if route in SECOND_ORDER_ROUTES:
        features -= {"single", "parallel", "checkpoints"}
    if "parallel" in features:
        features -= {"checkpoints", "raises", "repeats"}
    writer = kernel_items.Items(draw, features)
    writer.items()
    return writer


@st.composite
def programs(draw, kind="general", route=None):
    """Without a route, it takes the direct one wherever that can run the program."""
    write = _items if kind == "items" else _motif
    writer = _general(draw, route) if kind == "general" else write(draw, kind, route)
    features = writer.features
    results = ("s + t", "2.0 * s - t", "s * t", lambda: f"s + t * {writer.atom()}")
    result = writer.pick(*["s"] * (route is None), *results)  # `t` brings in `a`
    # With `fastmath`, the kernel has no one path at a tie.
    allowed = [o for o in OPTIONS if kind not in ("thresholds", "rounding") or "fast" not in o]
    options = "parallel=True" if "parallel" in features else writer.pick(*allowed)
    source, parameters = _function(writer, "kernel", options, result)
    callees = [text for name, text in CALLEES.items() if _mentions([source], name)]
    callees += [_callee(draw, features)] if _mentions([source], "callee") else []

    choices = dict.fromkeys(ARRAYS, ("active",) * 4 + ("const", "no need"))
    choices |= dict.fromkeys(SCALARS, ("active", "active", "const"))
    choices |= {"x": ("active",) * 9 + ("const",), "w": ("const", "active")}
    choices |= dict.fromkeys(given_data.NAMES, ("const",))
    activities = {name: writer.pick(*choices[name]) for name in parameters}
    if set(activities.values()) == {"const"}:
        activities["x"] = "active"
    is_y_x = "y" in parameters and "parallel" not in features and writer.chance(3)
    if is_y_x:
        activities["x"] = activities["y"] = "active"
    reverse = "ReverseSplit" if writer.chance(6) else writer.pick("ReverseWithPrimal", "Reverse")
    program = Program(
        source="\n".join([*writer.definitions, *callees, source]),
        activities=activities,
        reverse=reverse,
        forward=writer.pick("ForwardWithPrimal", "Forward"),
        is_result_active=not writer.chance(6),
        width=2 if writer.chance(8) else 1,
        is_strided="rows" not in features and writer.chance(10),
        is_y_x=is_y_x,
        kind=kind,
        may_refuse=writer.may_refuse,
        loses_write=writer.loses_write,
    )
    if route in (None, "direct"):
        is_public = is_y_x or reverse == "ReverseSplit" or "parallel" in features
        is_public |= "raises" in features  # the direct route reads no exceptions
        route = "autodiff" if is_public or writer.chance(3) else "direct"
    # Only the first-order checks of `autodiff` allow for an array that is passed twice.
    program = replace(program, route=route, is_y_x=is_y_x and route == "autodiff")
    return replace(program, is_strided=False) if route == "nested" else program


def entropy(number):
    return random.Random(number).randbytes(8192)


def plan(number):
    """The kind and route of one of the campaign's programs. Two in seven are loops over items."""
    return plan_as("items" if number % 7 in (2, 6) else None, number)


def plan_as(kind, number):
    """Without a kind, all but items take turns. Every fifth program is at second order."""
    kinds = ("general", *KINDS)
    kind = kind or kinds[number % len(kinds)]
    routes = dict(SECOND_ORDER_ROUTES if number % 5 == 4 else ROUTES)
    if kind == "general" and "direct" in routes:
        routes["direct"] *= 4  # these kernels are the longest
    if kind in ("rules", "exceptions", "callbacks"):
        routes.pop("direct", None)  # it passes no handles, and reads no exceptions
    if kind == "callbacks":
        routes.pop("vjp", None)  # it would differentiate the batch too
    return kind, random.Random(f"route {number}").choices([*routes], [*routes.values()])[0]


def numbered_program(number, kind="general", route=None):
    """What the strategy makes of seeded random bytes, so that any program can be had alone."""
    found = []

    @settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(programs(kind, route))
    def keep(program):
        found.append(program)

    keep.hypothesis.fuzz_one_input(entropy(number))
    return found[0]
