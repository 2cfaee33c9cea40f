"""Sparse Jacobians and Hessians whose patterns are found automatically, against asdex for JAX."""

from functools import partial
from importlib.util import find_spec

import numpy as np
from scipy import sparse

import revertase as rv
from bench import checks, processes, timing
from bench.kernels import patterns
from bench.results import Ratio


def against_asdex(name, operation, options):
    n, has_peer = 50 if options.tiny else 100_000, "jax" in options.peers and find_spec("asdex")
    ours, theirs, larger = processes.run_fresh(
        _times, name, operation, n, has_peer, options.seconds
    )
    title, size = f"sparse {operation} of {name}", f"n={n:,}"
    growth = Ratio(f"{title}, found anew", f"n={10 * n:,}", size, *larger, 15.0)
    if not has_peer:
        return [growth]
    return [
        Ratio(f"{title}, first call", size, "asdex", theirs[0], ours[0], 1.0),
        Ratio(title, size, "asdex", theirs[1], ours[1], 1.0),
        growth,
    ]


def _times(name, operation, n, has_peer, seconds):
    """Ours and asdex's, each first and later; and ours with nothing to compile, at n and 10n."""
    kernel, make_inputs = getattr(patterns, name), getattr(patterns, f"{name}_inputs")
    rng = np.random.default_rng(0)
    x, *rest = inputs = make_inputs(rng, n)

    def derivative():
        return getattr(rv, operation)(kernel, sparsity="auto")

    calls = [partial(derivative(), *inputs)]
    first, matrix = timing.timed(calls[0])
    v, firsts = rng.normal(size=len(x)), [first, None]
    function = kernel if operation == "jacobian" else rv.grad(kernel)
    product = rv.jvp(function, inputs, (v, *[None] * len(rest)))[1]
    checks.assert_close(matrix @ v, product, "a product by forward mode")
    if has_peer:
        from bench.peers import jax_patterns

        finding, call = timing.timed(jax_patterns.derivative, name, operation, *inputs)
        compiling, found = timing.timed(call)
        firsts[1], entries = finding + compiling, (found.data, tuple(np.asarray(found.indices).T))
        checks.assert_close(product, sparse.coo_array(entries, found.shape) @ v, "asdex's")
        calls.append(call)
    later = [*timing.best_times(calls, seconds), None]
    anew = [timing.timed(derivative(), *each)[0] for each in (inputs, make_inputs(rng, 10 * n))]
    return (firsts[0], later[0]), (firsts[1], later[1]), anew


ROWS = {
    name: partial(against_asdex, name, operation)
    for name, operation in (
        ("brusselator", "jacobian"),
        ("mesh", "hessian"),
        ("control", "hessian"),
    )
}
