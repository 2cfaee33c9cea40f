"""A Hypothesis strategy for programs: a random kernel, and a way to differentiate it."""

import random
import re
from dataclasses import dataclass

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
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
    is_public: bool = True  # goes through `autodiff`, whose checks take as long again to compile


def _mentions(lines, name):
    return any(re.search(rf"\b{name}\b", line) for line in lines)


def _function(writer, name, options, result, parameters=None):
    lines = [*writer.lines, f"    return {result}"]
    lines[:0] = [f"    {key} = {value}" for key, value in LOCALS.items() if _mentions(lines, key)]
    lines.insert(0, "    n = len(x)")
    parameters = parameters or [p for p in (*ARRAYS, "order", *SCALARS) if _mentions(lines, p)]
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


@st.composite
def programs(draw):
    writer = Statements(draw, set())
    features = {name for name, percent in FEATURES.items() if writer.chance(percent)}
    if features & {"allocations", "whole", "choice"}:
        features.add("views")
    if "checkpoints" in features:
        features -= {"list", "dict", "rows", "parallel"}  # a step may not change a container
        features |= {"calls"} if writer.chance(40) else set()
    writer = Statements(draw, features)
    if "parallel" in features or writer.chance(40):
        writer.block(writer.pick(0, 0, 0, 0, 0, 1))
        writer.summation()
        writer.pick(
            lambda: None, lambda: None, writer.statement, writer.sweep, lambda: writer.block(1)
        )
    else:
        writer.loop()
        writer.block(writer.pick(0, 0, 1))
    result = writer.pick("s", "s + t", "2.0 * s - t", "s * t", lambda: f"s + t * {writer.atom()}")
    options = "parallel=True" if "parallel" in features else writer.pick(*OPTIONS)
    source, parameters = _function(writer, "kernel", options, result)
    callees = [text for name, text in CALLEES.items() if _mentions([source], name)]
    callees += [_callee(draw, features)] if _mentions([source], "callee") else []

    choices = dict.fromkeys(ARRAYS, ("active",) * 4 + ("const", "no need"))
    choices |= dict.fromkeys(SCALARS, ("active", "active", "const"))
    choices |= {"x": ("active",) * 9 + ("const",), "w": ("const", "active"), "order": ("const",)}
    activities = {name: writer.pick(*choices[name]) for name in parameters}
    if set(activities.values()) == {"const"}:
        activities["x"] = "active"
    is_y_x = "y" in parameters and "parallel" not in features and writer.chance(3)
    if is_y_x:
        activities["x"] = activities["y"] = "active"
    reverse = "ReverseSplit" if writer.chance(6) else writer.pick("ReverseWithPrimal", "Reverse")
    return Program(
        source="\n".join([*callees, source]),
        activities=activities,
        reverse=reverse,
        forward=writer.pick("ForwardWithPrimal", "Forward"),
        is_result_active=not writer.chance(6),
        width=2 if writer.chance(8) else 1,
        is_strided="rows" not in features and writer.chance(10),
        is_y_x=is_y_x,
        is_public=is_y_x or reverse == "ReverseSplit" or "parallel" in features or writer.chance(3),
    )


def entropy(number):
    return random.Random(number).randbytes(8192)


def numbered_program(number):
    """What the strategy makes of seeded random bytes, so that any program can be had alone."""
    found = []

    @settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(programs())
    def keep(program):
        found.append(program)

    keep.hypothesis.fuzz_one_input(entropy(number))
    return found[0]
