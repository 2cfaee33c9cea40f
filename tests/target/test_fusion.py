"""Array expressions are fused where that is safe, and then do just what they do in Numba."""

import numpy as np
import pytest
from numba import njit

import revertase as rv
from revertase.target.extraction import extract
from revertase.testing import check_reverse

ALLOCATION = "@NRT_MemInfo_alloc_aligned"
X, Y = np.random.default_rng(0).uniform(0.2, 1.0, (2, 9))
M = np.random.default_rng(1).uniform(0.2, 1.0, (4, 9))


def verdicts(kernel, *arguments):
    """By the line's place in the kernel, without differentiating."""
    program = extract(kernel, [kernel.typeof_pyval(each) for each in arguments])
    first = kernel.py_func.__code__.co_firstlineno + 1
    remarks = program.functions[0].result.library.remarks
    return [(each.location.line - first, each.text) for each in remarks]


def stored(kernel, *arguments):
    found = verdicts(kernel, *arguments)
    return {line: text.partition("because ")[2] for line, text in found if "stored" in text}


def marked(arguments):
    return [rv.Duplicated(each, np.zeros_like(each)) for each in arguments]


def final_ir(kernel, *arguments):
    report = rv.explain(rv.Reverse, kernel, *marked(arguments))
    return next(each.ir for each in report.passes if each.name == "canonicalise")


def assert_as_numba(kernel, *arguments):
    ours, theirs = ([each.copy("K") for each in arguments] for _ in range(2))
    assert rv.autodiff(rv.ReverseWithPrimal, kernel, *marked(ours))[1] == kernel(*theirs)
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(found, expected)
    check_reverse(kernel, *marked([each.copy("K") for each in arguments]))


@njit
def residual(x, y):
    scaled = 2.0 * x
    return scaled - y


@njit
def across_calls(x, y):
    r = residual(x, y)
    r *= x
    return np.sum(np.where(r > 0.1, r, -r)[1:] * np.diff(y * y)) / r.size


@njit
def along_axes(m, x):
    rows = (m * x).sum(axis=1)
    return np.mean(rows * rows) + np.sum(np.outer(x, x)[1:, ::2].T * m[0, 1:])


@njit
def masked(x, y):
    chosen = (x > 0.4) & (y < 0.9)
    total = x[chosen].mean() + np.sum(np.sqrt(x[chosen]) * y[chosen])
    y[x > 0.5] = 0.25
    return total + np.sum((np.roll(y, 2) - np.roll(x, -1)) * x)


@njit
def into_another(u, v):
    v[1:-1] = u[1:-1] + 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[2:]
    v[1:] += u[1:] * v[1:]
    return v[3]


@njit
def into_itself(u, v):
    u[1:-1] = u[1:-1] + 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2]) * v[2:]
    return u[3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [(across_calls, (X, Y)), (along_axes, (M, X)), (masked, (X, Y)), (into_another, (X, Y))],
    ids=["across_calls", "along_axes", "masked", "into_another"],
)
def test_fused_temporaries_take_no_memory(kernel, arguments):
    assert f"call ptr {ALLOCATION}" not in final_ir(kernel, *arguments).replace("noalias ", "")
    assert_as_numba(kernel, *arguments)


@pytest.mark.slow
def test_an_assignment_to_what_it_reads_keeps_its_temporary():
    assert f"call ptr {ALLOCATION}" in final_ir(into_itself, X, Y).replace("noalias ", "")
    assert_as_numba(into_itself, X, Y)


@pytest.mark.slow
def test_arguments_that_overlap_get_the_temporary_too():
    ours, theirs, shadow = X.copy(), X.copy(), np.zeros(9)
    pairs = rv.Duplicated(ours, shadow), rv.Duplicated(ours, shadow)
    assert rv.autodiff(rv.ReverseWithPrimal, into_another, *pairs)[1] == into_another(
        theirs, theirs
    )
    np.testing.assert_array_equal(ours, theirs)
    steps = 1e-6 * np.eye(9)
    slopes = [(into_another(*[X + h] * 2) - into_another(*[X - h] * 2)) / 2e-6 for h in steps]
    np.testing.assert_allclose(shadow, slopes, atol=1e-8)


def test_each_stored_array_has_its_reason():
    @njit
    def kernel(x, m):
        twice = np.exp(x)
        spread = np.sqrt(x)
        early = x * 2.0
        cheap = x + 1.0
        sorted_later = x * x
        inverse = x**-1
        total = twice.sum() + np.sum(twice * cheap) + np.sum(m * spread) + cheap.sum()
        x[0] = total + np.sort(sorted_later)[0] + inverse.sum()
        return early[1:] * total

    write = kernel.py_func.__code__.co_firstlineno + 9
    assert stored(kernel, X, M) == {
        1: "computing it 2 times would cost more",
        2: "a broadcast would compute its elements many times",
        3: f"line {write} may write what it reads, before it is used",
        5: "a statement that does not fuse needs it in memory",
        6: "its arithmetic may raise an exception",
        9: "it is used after a branch, in a loop or by the caller",
    }


def test_a_long_chain_is_cut_and_needs_no_recursion():
    scope = {}
    exec("def chain(x):\n" + "    x = x * x + 0.25\n" * 400 + "    return x.sum()", scope)
    assert set(stored(njit(scope["chain"]), X).values()) == {"one loop would be too long"}


def test_a_costly_part_is_not_repeated_by_a_broadcast():
    @njit
    def kernel(m, x):
        return np.sum(m * np.exp(x))

    report = rv.explain(rv.Forward, kernel, *marked((M, X)))
    blocks = next(each.ir for each in report.passes if each.name == "prepare").split("\n\n")
    (with_call,) = (each for each in blocks if "call double @llvm.exp" in each)
    assert "store double" in with_call
    assert "fmul" not in with_call


@pytest.mark.slow
def test_errors_keep_their_order_and_name_their_line():
    @njit
    def kernel(x, y, out):
        out[0] = 1.0
        unused = residual(x, y)  # noqa: F841
        out[1] = 2.0
        out[2:] = x * 2.0
        return out[2]

    line = residual.py_func.__code__.co_firstlineno + 3
    for y, message, written in (
        (Y[:4].copy(), f"broadcast.*\n.*line {line},", 0),
        (Y, "slice of", 2),
    ):
        out = np.zeros(5)
        with pytest.raises(ValueError, match=message):
            rv.autodiff(rv.Reverse, kernel, *marked((X, y, out)))
        assert out.tolist() == [1, written, 0, 0, 0]


def test_the_report_names_the_lines_of_a_callee_that_is_fused():
    @njit
    def kernel(x, y):
        return np.sum(residual(x, y) ** 2)

    text = rv.explain(rv.Reverse, kernel, *marked((X, Y))).overview()
    line = kernel.py_func.__code__.co_firstlineno + 2
    rows = [row.strip() for row in text.partition("residual, in")[2].splitlines()]
    at = next(number for number, row in enumerate(rows) if row.endswith("*     scaled = 2.0 * x"))
    assert (
        f"^ fusion: an array takes no memory: it is computed in the loop of line {line}"
        in rows[at:]
    )


@pytest.mark.slow
def test_what_numba_leaves_unchecked_is_done_as_it_does_it():
    @njit
    def kernel(m, x):
        m[1, 2:] = m[1, 1:-1]  # it misses this overlap
        x[1:] += x[:-1]
        one = x[:1] * 2.0
        one += x * x
        return np.sum(one * m)

    assert_as_numba(kernel, M, X)


@njit
def updated(m, y):
    t = m * 2.0
    t += y
    t *= y + 1.0
    return np.sum(t * t)


@pytest.mark.parametrize("shape", [(4, 9), (4, 1), (1, 9), (1, 1)])
def test_an_update_of_a_temporary_stretches_its_operand(shape):
    assert_as_numba(updated, M, np.random.default_rng(2).random(shape))


def test_integers_that_overflow_wrap_as_they_do_in_memory():
    @njit
    def kernel(x, small, large):
        products, squares = np.outer(small, small), large * large
        return x * (products.sum() + 1000 * np.sum(squares < 0))

    integers = np.array([100, 3, -7, 120], np.int8), np.array([3, 3_037_000_500])
    assert rv.grad(kernel)(1.0, *integers) == kernel(1.0, *integers) == kernel.py_func(1, *integers)


@njit
def distances(p, q):
    return np.sum(np.sqrt(((p[:, None] - q[None, ::-1]) ** 2).sum(axis=-1) + 1.0)) + np.sum(
        (p * q[0]).sum(1) ** 2
    )


@pytest.mark.slow
@pytest.mark.parametrize("widths", [(3, 3), (2, 2), (3, 1), (1, 2), (4, 4), (0, 0)])
def test_sums_over_few_coordinates(widths):
    rng = np.random.default_rng(0)
    assert_as_numba(distances, rng.random((37, widths[0])), rng.random((21, widths[1])))
