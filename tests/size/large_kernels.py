"""Kernels of any size, as source that both Numba and the dual-number oracle can run.

Each is `kernel(x)` or takes scalars, and a size is the number of its repeated parts.
"""


def _kernel(lines, parameters="x", name="kernel"):
    return "\n".join(["@njit()", f"def {name}({parameters}):", *(f"    {x}" for x in lines), ""])


def straight_line(size):
    steps = [f"s = sin(s * x[{i % 7}] + x[{i % 5}]) + 0.5 * s" for i in range(size)]
    return _kernel(["s = x[0]", *steps, "return s"])


def overwrites(size):
    steps = [f"x[{i % 7}] = sin(x[{i % 5}] * x[{i % 3}] + x[{i % 7}])" for i in range(size)]
    return _kernel([*steps, "return x[0] * x[1]"])


def branches(size):
    lines = ["s = x[0]"]
    for i in range(size):
        lines += [f"if s > {i % 9 / 10 - 0.41}:", f"    s = sin(s * x[{i % 7}]) - 0.2"]
        lines += ["else:", f"    s = cos(s + x[{i % 5}]) + 0.5 * s"]
    return _kernel([*lines, "return s"])


def early_returns(size):
    lines = ["s = x[0]"]
    for i in range(size):
        lines += [f"s = sin(s * x[{i % 7}] + x[1])", f"if s > {1.5 + i}:", f"    return s * {i}.5"]
    return _kernel([*lines, "return s"])


def loops(size):
    lines = ["s = x[0]"]
    for i in range(size):
        lines += ["for i in range(len(x)):", f"    s = sin(s * x[i] + x[{i % 5}])"]
    return _kernel([*lines, "return s"])


def sums(size):
    """Loops that can each be reversed an iteration at a time."""
    lines = ["s = x[0]"]
    for i in range(size):
        lines += ["for i in range(len(x)):", f"    s = s + sin(sin(x[i] * x[{i % 5}] + {i}.5))"]
    return _kernel([*lines, "return s"])


def nested_loops(size):
    """Only the three outermost make more than one trip."""
    bounds = [f"range(len(x) // {3 if depth < 3 else 5})" for depth in range(size)]
    lines = [f"{'    ' * depth}for i{depth} in {each}:" for depth, each in enumerate(bounds)]
    body = f"{'    ' * size}s = sin(s * x[i0] + x[i{size - 1} + 2])"
    return _kernel(["s = x[0]", *lines, body, "return s"])


def nested_branches(size):
    lines = ["s = x[0]"]
    for depth in range(size):
        indent = " " * depth
        lines += [f"{indent}if s < {2 + depth}.0:", f"{indent} s = sin(s * x[{depth % 7}] + x[1])"]
    return _kernel([*lines, "return s"])


def call_chain(size):
    functions = [_kernel(["return s * x[0]"], "x, s", "f0")]
    for i in range(1, size):
        functions.append(_kernel([f"return sin(f{i - 1}(x, s) + x[{i % 7}])"], "x, s", f"f{i}"))
    return "".join([*functions, _kernel([f"return f{size - 1}(x, x[1])"])])


def scalar_arguments(size):
    steps = [f"s = sin(s + a{i} * a{i // 2})" for i in range(size)]
    return _kernel(["s = 0.5", *steps, "return s"], ", ".join(f"a{i}" for i in range(size)))


def array_arguments(size):
    steps = [f"a{i}[0] = sin(a{i}[1] * a{i // 2}[0])" for i in range(size)]
    return _kernel([*steps, f"return a{size - 1}[0]"], ", ".join(f"a{i}" for i in range(size)))
