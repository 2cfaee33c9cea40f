"""Checks a program: both modes against dual numbers, and against each other.

The state is one real vector: every float argument in turn, with a complex number as two, and then
the result. A kernel maps the initial state to the final one, and the oracle gives its Jacobian.
"""

import dual_numbers
import numpy as np
from dual_numbers import Arithmetic, Dual, Unfit, lift
from kernel_routes import Direct, Public, kernel_of

import revertase as rv

LENGTHS = (5, 19, 8, 37, 6, 17)  # with 17 or more, vectorised loops run
DTYPES = {"g": np.float32, "b": np.float32, "z": np.complex128}
RANKS = {"m": 2, "a": 0, "b": 0}
OPERATIONS = 15_000  # that the oracle may spend on one input


class Trial:
    """One set of inputs, and what the oracle makes of it. May raise `Unfit`."""

    def __init__(self, program, n, rng):
        self.program, self.n, self.rng = program, n, rng
        self.order = rng.integers(n, size=n)
        self.is_single = bool({"g", "b"} & set(program.activities)) or "float32" in program.source
        self.parts, size = {}, 0
        for name in program.activities:
            if name != "order" and not (name == "y" and program.is_y_x):
                length = n ** RANKS.get(name, 1) * (2 if name == "z" else 1)
                self.parts[name], size = slice(size, size + length), size + length
        self.size = size + 1
        self.inputs = self.random_state()
        self.outputs, self.jacobian = self.exact()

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
        found = {"order": self.order.copy()}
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

    def exact(self, noise=0.0):
        Arithmetic.reset(1e-4 if self.is_single else 1e-9, noise, OPERATIONS + 4 * self.size)
        try:
            duals = list(map(Dual, self.inputs.tolist(), np.eye(self.size)))
            arguments = self.arguments(np.array(duals))
            kernel = kernel_of(self.program.source, dual_numbers.GLOBALS)
            result = kernel(*(each if each.ndim else each[()] for each in arguments.values()))
            final = [lift(each) for each in self.state(arguments, result)]
        except OverflowError as error:
            raise Unfit("too large") from error
        jacobian = np.array([each.slope + np.zeros(self.size) for each in final])
        if not abs(jacobian).max() < 1e6:
            raise Unfit("too steep")
        return np.array([each.value for each in final]), jacobian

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


def check(program):
    """Returns the lengths at which both modes were right. None may have been fit to try."""
    rng, passed = np.random.default_rng(0), []
    route = (Public if program.is_public else Direct)(program)
    for n in LENGTHS:
        if len(passed) < 4 and (n < 30 or "m" not in program.activities):
            try:
                Trial(program, n, rng).check(route)
            except Unfit:
                continue
            passed.append(n)
    return passed
