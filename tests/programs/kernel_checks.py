"""Checks a program: its route against dual numbers, and two modes against each other.

The state is one real vector: every float argument in turn, with a complex number as two, and then
the result. A kernel maps the initial state to the final one, and the oracle gives its Jacobian.
"""

from contextlib import suppress
from functools import partial

import dual_numbers
import functional_routes
import given_data
import numpy as np
from dual_numbers import Arithmetic, Dual, Unfit, lift
from kernel_routes import Direct, Public, kernel_of
from raising_items import check_with_raises
from second_order import check_nested, gradient_of

import revertase as rv

LENGTHS = (5, 19, 8, 37, 6, 17)  # with 17 or more, vectorised loops run
ITEM_LENGTHS = (19, 37, 22, 7)  # each leaves a remainder, whatever the width of a group
DTYPES = {"g": np.float32, "b": np.float32, "z": np.complex128}
RANKS = {"m": 2, "a": 0, "b": 0}
OPERATIONS = 15_000  # that the oracle may spend on one input


class Disputed(AssertionError):
    """The kernel itself disagrees with the oracle, so neither says what the derivative is."""


class Trial:
    """One set of inputs, and what the oracle makes of it. May raise `Unfit`."""

    STEP = 1e-6  # for differences of the Jacobian

    def __init__(self, program, n, rng):
        self.program, self.n, self.rng = program, n, rng
        self.given, self.path = given_data.draw(n, rng), None
        self.is_single = bool({"g", "b"} & set(program.activities)) or "float32" in program.source
        self.parts, size = {}, 0
        for name in program.activities:
            if name not in self.given and not (name == "y" and program.is_y_x):
                length = n ** RANKS.get(name, 1) * (2 if name == "z" else 1)
                self.parts[name], size = slice(size, size + length), size + length
        self.size = size + 1
        self.inputs = self.random_state()
        self.outputs, self.jacobian = self.exact()
        self.path = Arithmetic.path

    def random_state(self):
        state = self.rng.uniform(-1, 1, self.size)
        for name in {"g", "b"} & set(self.parts):
            state[self.parts[name]] = state[self.parts[name]].astype(np.float32)
        return state

    def where(self, is_wanted, result):
        """A mask of the state, by a test of each argument's activity and rank."""
        mask = np.full(self.size, result)
        for name, part in self.parts.items():
            mask[part] = is_wanted(self.program.activities[name], RANKS.get(name, 1))
        return mask

    def arguments(self, state):
        found = given_data.fresh(self.given)
        for name, part in self.parts.items():
            numbers = state[part][::2] + 1j * state[part][1::2] if name == "z" else state[part]
            array = numbers.reshape((self.n,) * RANKS.get(name, 1))
            found[name] = array.astype(object if state.dtype == object else DTYPES.get(name, float))
            if self.program.is_strided and name in ("x", "m") and state.dtype != object:
                found[name] = np.zeros(2 * self.n)[::2] if name == "x" else np.zeros_like(array.T)
                found[name][...] = array
        if self.program.is_y_x:
            found["y"] = found["x"]
        return {name: found[name] for name in self.program.activities}

    def state(self, arguments, result):
        numbers = []
        for name in self.parts:
            for each in arguments[name].flat:
                numbers += [each.real, each.imag] if name == "z" else [each]
        return [*numbers, result]

    def exact(self, noise=0.0, step=0.0):
        margin = 1e-4 if self.is_single else 1e-9
        Arithmetic.reset(margin, noise, OPERATIONS + 4 * self.size, self.path)
        try:
            duals = list(map(Dual, (self.inputs + step).tolist(), np.eye(self.size)))
            arguments = self.arguments(np.array(duals))
            kernel = kernel_of(self.program.source, dual_numbers.GLOBALS)
            result = _call(kernel, arguments)
            final = [lift(each) for each in self.state(arguments, result)]
        except OverflowError as error:
            raise Unfit("too large") from error
        jacobian = np.array([each.slope + np.zeros(self.size) for each in final])
        if not abs(jacobian).max() < 1e6:
            raise Unfit("too steep")
        return np.array([each.value for each in final]), jacobian

    def jacobian_slope(self, way):
        """Central differences of the exact Jacobian, on the path that the kernel takes here."""
        near, far = (
            (self.exact(step=size * way)[1] - self.exact(step=-size * way)[1]) / (2 * size)
            for size in (self.STEP, 3 * self.STEP)
        )
        if not np.allclose(near, far, rtol=1e-5, atol=3e-7):
            raise Unfit("too curved for differences")
        return near

    def check_oracle(self):
        """Against Numba's own run of the kernel."""
        arguments = self.arguments(self.inputs)
        result = _call(kernel_of(self.program.source), arguments)
        final = np.array(self.state(arguments, result), float)
        try:
            self.compare("oracle", final, True, lambda values, _: values)
        except AssertionError as error:
            raise Disputed(error) from error

    def run(self, route, mode, seeds):
        """The final state, NaN for a result that is not returned, and the shadows' by lane."""
        values, lanes = self.arguments(self.inputs), [self.arguments(seed) for seed in seeds]
        result, tangents = route(mode, values, {k: [lane[k] for lane in lanes] for k in values})
        has_tangent = mode.is_forward and self.program.is_result_active
        tangents = np.broadcast_to(tangents if has_tangent else 0.0, len(lanes))
        shadows = [self.state(*pair) for pair in zip(lanes, tangents, strict=True)]
        returns = mode.returns_primal or mode is rv.ReverseSplit
        final = self.state(values, result if returns else self.outputs[-1])
        return np.array(final, float), np.array(shadows, float)

    def check(self, route):
        program = self.program
        inputs = self.where(lambda activity, rank: activity != "const", False)
        outputs = self.where(lambda a, rank: a != "const" and rank > 0, program.is_result_active)
        needed = self.where(lambda activity, rank: activity != "no need", True)
        arrays = self.where(lambda activity, rank: activity != "const" and rank > 0, False)
        width = program.width if arrays.any() else 1
        ways = np.array([self.random_state() * inputs for _ in range(width)])
        seeds = np.array([self.random_state() * outputs for _ in range(width)])
        seeds[:, -1] = program.is_result_active

        final, tangents = self.run(route, getattr(rv, program.forward), ways)
        self.compare("forward primal", final, needed, lambda values, _: values)
        self.compare("tangent", tangents, outputs, lambda _, jacobian: ways @ jacobian.T)
        final, adjoints = self.run(route, getattr(rv, program.reverse), seeds)
        self.compare("reverse primal", final, needed, lambda values, _: values)
        self.compare("adjoint", adjoints, inputs, lambda _, jacobian: seeds @ jacobian)

        ahead, back = tangents * outputs * seeds, adjoints * inputs * ways
        scale = self.size + abs(ahead).sum() + abs(back).sum()
        assert abs(ahead.sum() - back.sum()) <= 2 * self.tolerance * scale, "dot-product identity"

    @property
    def tolerance(self):
        return 1e-4 if self.is_single else 1e-9

    def compare(self, what, found, mask, expectation):
        expected = expectation(self.outputs, self.jacobian)
        errors = np.where(mask, abs(found - expected) / (1 + abs(expected)), 0.0)
        if errors.max() <= self.tolerance:
            return
        for _ in range(4):  # is the oracle itself as sensitive to rounding?
            noisy = expectation(*self.exact(noise=1e-7 if self.is_single else 1e-15))
            if 30 * (mask * abs(noisy - expected) / (1 + abs(expected))).max() > errors.max():
                raise Unfit("ill-conditioned")
        worst = np.unravel_index(np.argmax(np.nan_to_num(errors, nan=np.inf)), errors.shape)
        raise AssertionError(
            f"wrong {what} with n = {self.n}: {found[worst]} for {expected[worst]}, "
            f"at {worst[-1]} of {self.parts}"
        )


class CompiledTrial(Trial):
    """A trial whose oracle is differences of the compiled kernel, which must be smooth in floats.

    LLVM assumes that Numba's signed integers do not overflow, and may drop a test of a hash's sign
    in some iterations and keep it in others. So only the machine code knows the kernel's path.
    """

    STEP = 1e-4
    tolerance = 1e-7

    def __init__(self, kernel, *arguments):
        self.kernel = kernel
        super().__init__(*arguments)

    def final(self, state):
        arguments = self.arguments(state)
        return np.array(self.state(arguments, _call(self.kernel, arguments)), float)

    def exact(self, noise=0.0, step=0.0):
        point, size = self.inputs + step, 2e-3 if noise else 1e-3
        stencil = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}
        columns = [
            sum(weight * self.final(point + k * size * unit) for k, weight in stencil.items())
            for unit in np.eye(self.size)
        ]
        return self.final(point), np.transpose(columns) / size


def _call(kernel, arguments):
    return kernel(*(each if each.ndim else each[()] for each in arguments.values()))


def _checker(program):
    """A function that checks one trial by the program's route."""
    if program.route in functional_routes.CHECKS:
        return partial(functional_routes.CHECKS[program.route], kernel=kernel_of(program.source))
    if program.route == "nested":
        return partial(check_nested, gradient=gradient_of(program))
    route = {"autodiff": Public, "direct": Direct}[program.route](program)
    may_raise = program.route == "autodiff" and "if batch[i] >" in program.source
    return partial(check_with_raises if may_raise else Trial.check, route=route)


def check(program, run=lambda checker, trial: checker(trial)):
    """Returns the lengths at which the program's route was right. None may have been fit to try.

    Where the program's own rule is at fault, a refusal is right too. So is that of a write before
    a caught exception: a rule that raises returns no tangent, and may not have updated one yet.
    And so is that of a hash which LLVM has had overflow in another way in the kernel.
    """
    rng, passed, checker = np.random.default_rng(0), [], _checker(program)
    refusals = (rv.RuleError, ZeroDivisionError) if program.may_refuse else ()
    is_compiled = program.kind == "wrapping"
    new_trial = partial(CompiledTrial, kernel_of(program.source)) if is_compiled else Trial
    for n in ITEM_LENGTHS if program.kind == "items" else LENGTHS:
        if len(passed) < 4 and (n < 30 or "m" not in program.activities):
            with suppress(Unfit):
                trial = new_trial(program, n, rng)
                try:
                    with suppress(*refusals):
                        run(checker, trial)
                except rv.RuleError as refusal:
                    if not (program.loses_write and "raise before the first write" in str(refusal)):
                        raise
                except rv.NotDifferentiableError as refusal:
                    if not (is_compiled and "[int-overflow]" in str(refusal)):
                        raise
                except AssertionError:
                    trial.check_oracle()
                    raise
                passed.append(n)
    return passed
