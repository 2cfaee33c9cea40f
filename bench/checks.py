"""Whether a derivative is right. Nothing is timed before it has passed."""

import numpy as np

STEP = 1e-5
TOLERANCE = 1e-6


def slope(function, arguments, directions, step=STEP):
    """Five-point differences along `directions`, which has one for each leading argument."""

    def at(distance):
        moved = [x + distance * d for x, d in zip(arguments, directions, strict=False)]
        return function(*moved, *arguments[len(moved) :])

    return (8.0 * (at(step) - at(-step)) - (at(2 * step) - at(-2 * step))) / (12.0 * step)


def assert_close(actual, expected, reference):
    """Errors count relative to the largest expected entry, however small that is."""
    np.testing.assert_allclose(
        actual,
        expected,
        rtol=0.0,
        atol=TOLERANCE * np.abs(expected).max(),
        equal_nan=False,
        err_msg=f"revertase disagrees with {reference}",
    )


def leaves(result):
    """The numbers and arrays in nested tuples, in order, as arrays."""
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [np.asarray(result)]


def verify_gradient(primal, arguments, gradients, step=STEP):
    """Check the gradient in each leading argument along a direction of its own."""
    rng = np.random.default_rng(0)
    for position, gradient in enumerate(gradients):
        directions = [np.zeros_like(x) for x in arguments[:position]]
        # With the gradient's signs, no two terms cancel and hide the differences' accuracy.
        directions.append(np.copysign(rng.random(gradient.shape), gradient))
        expected = slope(primal, arguments, directions, step)
        actual = np.vdot(gradient, directions[-1])
        assert_close(actual, expected, f"finite differences in argument {position}")
