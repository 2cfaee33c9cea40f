"""A slope that is not the function's is refused, by every route."""

import math
import pickle
import subprocess
import sys
from pathlib import Path

import hazard_kernels as kernels
import numpy as np
import pytest
from numba import njit, prange
from numba.experimental import jitclass
from numba.typed import List

import revertase as rv
from revertase import Active, BatchDuplicated, Duplicated, autodiff

FEATURES = np.array([2.0, 3.0, 4.0])


def refused(text=""):
    return pytest.raises(rv.NotDifferentiableError, match=rf"(?s){text}.*\[wrong-slope\]$")


def with_a_zero(dtype=float):
    return np.array([0.5, 0.0, -1.0], dtype)


@pytest.mark.parametrize(
    ("kernel", "arguments", "slope"),
    [
        (kernels.cube_root, (8.0,), "0.083"),
        (kernels.by_signs, (8.0,), "0.083"),
        (kernels.golden_section, (2.0,), "0.(5|49)"),
        (kernels.newton_root, (4.0, 2.0, 1e-12), "0.25"),
        (kernels.guarded, (0.0,), "-0.5"),
        (kernels.guarded, (1e-17,), "-0.5"),
        (kernels.from_table, (2.0, 3 * np.arange(5.0)), "3"),
        (kernels.sigmoid, (0.0,), "0.25"),
        (kernels.adaptive, (np.array([1.0, 1.0, 3.0]), 2.0), ""),
        (lambda x: np.cos(np.sqrt(x)), (0.0,), "-0.(5|49)"),
        (lambda x: math.copysign(math.log1p(abs(x)), x), (0.0,), "(1|0.99)"),
        (lambda a: (kernels.cube_root(a) - 1.9999) ** 2, (8.0,), "1.6"),
        (lambda x: np.cbrt(x) ** 3, (0.0,), "1"),
        (lambda x: math.acos(x) ** 2, (1.0,), "-2"),
    ],
)
def test_each_kind_is_refused_with_the_slope_of_its_function(kernel, arguments, slope):
    with refused(f"the result has slope {slope}"):
        rv.grad(kernel)(*arguments)


@pytest.mark.slow
def test_the_rough_gradient_of_an_adaptive_solver_is_not_taken_for_a_pole():
    with refused("has slope"):
        rv.hessian(kernels.adaptive)(np.array([2.0, 1.0, 3.0]), 2.0)


def test_the_message_has_the_line_both_slopes_and_the_cure():
    with refused() as caught:
        rv.grad(kernels.cube_root)(8.0)
    message = str(caught.value)
    assert "in `a`, by differences, but the code that ran has slope 0." in message
    assert "if middle**3 > a:" in message and "hazard_kernels.py" in message
    assert "define_implicit" in message and "check_hazards=False" in message


def test_a_hazard_that_arises_at_a_later_call_is_refused_each_time():
    slope = rv.grad(kernels.newton_root)
    for start in (1.0, 7.0, 100.0):
        assert slope(4.0, start, 1e-12) == pytest.approx(0.25)
    for _ in range(2):
        with refused():
            slope(4.0, 2.0, 1e-12)
    assert slope(4.0, 1.0, 1e-12) == pytest.approx(0.25)


def test_a_solver_in_place_is_judged_on_what_it_was_given():
    b = np.array([1.0, 2.0])

    def pull(x):
        db = np.zeros(2)
        autodiff(rv.Reverse, kernels.relax, Duplicated(b, db), Duplicated(x, np.ones(2)))
        return db

    x = np.zeros(2)
    np.testing.assert_allclose(pull(x), 2)
    with refused(r"`x\[\d\]` has slope"):
        pull(x)


def test_a_kernel_that_overwrites_is_refused_one_call_late_once_backups_have_ended():
    b, db = np.array([1.0, 2.0]), np.zeros(2)
    arguments = rv.Forward, kernels.relax, Duplicated(b, db + 1)
    for _ in range(1100):
        autodiff(*arguments, Duplicated(np.zeros(2), np.zeros(2)))
    with refused():
        for _ in range(2):
            autodiff(*arguments, Duplicated(2 * b, np.zeros(2)))


def test_only_a_tangent_that_has_a_wrong_slope_is_refused():
    def along(*tangent):
        return rv.jvp(kernels.skipping_zeros, (with_a_zero(), FEATURES), (np.array(tangent), None))

    assert along(1.0, 0.0, 1.0)[1] == 6
    with refused(r"slope 3 in `w\[1\]`"):
        along(0.0, 1.0, 0.0)


def test_only_a_seed_that_has_a_wrong_slope_is_refused():
    @njit
    def both(z, out):
        out[0], out[1] = 3 * z, kernels.guarded(z)

    def pull(*seeds):
        return autodiff(rv.Reverse, both, Active(0.0), Duplicated(np.zeros(2), np.array(seeds)))[0]

    assert pull(1.0, 0.0) == 3
    with refused(r"`out\[1\]` has slope -0.5"):
        pull(1.0, 1.0)


ROUTES = {
    "batch": lambda **k: autodiff(
        rv.Forward, kernels.guarded, BatchDuplicated(0.0, (0.0, 1.0)), **k
    ),
    "split": lambda **k: rv.vjp(kernels.guarded, 0.0, **k)[1](1.0),
    "integer": lambda **k: autodiff(rv.Reverse, kernels.guarded, Active(0), **k)[0],
    "finite": lambda **k: rv.grad(kernels.guarded, check_finite=True, **k)(0.0),
    "hessian": lambda **k: rv.hessian(kernels.cube_root, **k)(8.0),
    "pickled": lambda **k: pickle.loads(pickle.dumps(rv.grad(kernels.guarded, **k)))(0.0),
    "float32": lambda **k: rv.grad(kernels.skipping_zeros, **k)(with_a_zero("f4"), FEATURES)[1],
    "jacobian": lambda **k: rv.jacobian(kernels.cube_roots, **k)(np.array([1.5, 8.0])),
}


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_refuses_unless_the_check_is_off(route):
    with refused():
        ROUTES[route]()
    assert not np.any(ROUTES[route](check_hazards=False))


def test_compiled_callers_refuse_unless_the_check_is_off():
    guarded = kernels.guarded
    checked = njit(lambda z: rv.grad(guarded)(z))
    assert checked(1.0) < 0
    with refused():
        checked(0.0)
    assert njit(lambda z: rv.grad(guarded, check_hazards=False)(z))(0.0) == 0
    assert (
        njit(lambda z: autodiff(rv.Reverse, guarded, Active(z), check_hazards=False))(0.0)[0] == 0
    )


def test_closures_tuples_and_complex_numbers_are_checked():
    weights = FEATURES.copy()

    def plain(pair):
        z, strided = pair
        return (0.0 if z == 0 else (z * (1 + 2j)).real) + strided @ weights

    with refused(r"in `pair\[0\].(real|imag)`"):
        rv.grad(plain)((0j, np.ones(6)[::2]))


def test_containers_are_checked():
    @jitclass
    class Model:
        scale: float

        def __init__(self, scale):
            self.scale = scale

    @njit
    def kernel(model, rows):
        return kernels.guarded(model.scale) * rows[0].sum()

    with refused(r"slope -4.5 in `model.scale`"):
        autodiff(rv.Reverse, kernel, Duplicated(Model(0.0), Model(0.0)), List([FEATURES]))


def test_a_kernel_that_prints_and_draws_is_checked_unseen(capfd):
    @njit
    def noisy(z, rng):
        print("running")
        return kernels.guarded(z) * (1 + np.random.random() + rng.random())

    seed, draw = njit(lambda: np.random.seed(1)), njit(lambda: np.random.random())

    def run(z, **keywords):
        seed()
        rng = np.random.default_rng(0)
        try:
            autodiff(rv.Reverse, noisy, Active(z), rng, **keywords)
        except rv.NotDifferentiableError:
            return True, draw(), rng.random()
        return False, draw(), rng.random()

    assert run(0.0) == (True, *run(0.0, check_hazards=False)[1:])
    assert capfd.readouterr().out == "running\n" * 2


def test_a_hazard_in_a_recursive_function_is_met():
    with refused():
        rv.grad(_halving)(0.0, 3)


@njit
def _halving(z, depth):
    return kernels.guarded(z) if depth == 0 else _halving(0.5 * z, depth - 1) + z


def test_a_hazard_in_a_checkpointed_loop_is_met():
    @njit
    def stepped(z):
        total = 0.0
        for _ in rv.checkpointed_range(20, 3):
            total = 0.5 * total + kernels.guarded(z)
        return total

    with refused():
        rv.grad(stepped)(0.0)


@pytest.mark.slow
def test_a_hazard_on_another_thread_is_met():
    @njit(parallel=True)
    def summed(z):
        total = 0.0
        for i in prange(len(z)):
            total += kernels.guarded(z[i])
        return total

    z = np.linspace(1, 2, 5000)
    assert (rv.grad(summed)(z) < 0).all()
    z[-3] = 0
    with refused(r"`z\[4997\]`"):
        rv.grad(summed)(z)


@pytest.mark.slow
def test_a_derivative_from_the_disk_is_checked(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import hazard_kernels, numpy as np, revertase as rv\n"
        "slope = rv.grad(hazard_kernels.skipping_zeros, cache=True)\n"
        "slope(np.ones(2), np.ones(2))\n"
        "slope(np.zeros(2), np.ones(2))\n"
    )
    (tmp_path / "hazard_kernels.py").write_text(Path(kernels.__file__).read_text())
    for _ in range(2):
        done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
        assert done.stderr.endswith("[wrong-slope]\n")
    assert len(list((tmp_path / "__pycache__").iterdir())) > 1


@pytest.mark.slow
def test_torch_refuses_unless_the_check_is_off():
    torch = pytest.importorskip("torch")
    from revertase.torch import wrap

    z = torch.zeros((), dtype=torch.float64, requires_grad=True)
    with refused() as caught:
        wrap(kernels.guarded)(z).backward()
    assert "in `z`" in str(caught.value)
    pickle.loads(pickle.dumps(wrap(kernels.guarded, check_hazards=False)))(z).backward()
    assert z.grad == 0


@pytest.mark.slow
def test_jax_refuses_unless_the_check_is_off():
    jax = pytest.importorskip("jax")
    from revertase.jax import wrap

    w, features = with_a_zero("f4"), FEATURES.astype("f4")
    with pytest.raises(Exception, match="wrong-slope"):
        jax.jit(jax.grad(wrap(kernels.skipping_zeros)))(w, features).block_until_ready()
    assert jax.grad(wrap(kernels.skipping_zeros, check_hazards=False))(w, features)[1] == 0


def test_a_loop_with_a_hazard_stays_in_vectors():
    @njit
    def summed(z):
        total = 0.0
        for each in z:
            total += kernels.guarded(each)
        return total

    z = np.linspace(1, 2, 100)
    assert "at a time, in vectors" in str(rv.explain(rv.Reverse, summed, Duplicated(z, 0 * z)))
    assert (rv.grad(summed)(z) < 0).all()
    z[41] = 0
    with refused(r"`z\[41\]`"):
        rv.grad(summed)(z)


def test_explain_marks_the_hazards():
    report = str(rv.explain(rv.Reverse, kernels.newton_root, Active(4.0), 1.0, 1e-12))
    assert "hazard: a loop that stops when its value has converged" in report
