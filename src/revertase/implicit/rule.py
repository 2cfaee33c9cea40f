"""An implicit rule's functions. If `F(x, p) = 0`, and `J` is `F_x`, then `J dx = -F_p dp`.

They are compiled like a user's rule, and the next order differentiates them. It sees each linear
solve only as a tie, whose derivative is another solve with the same factors.
"""

import functools
from collections.abc import Callable

import numpy as np
from numba import types

from revertase.derivatives.linalg.ties import BLAS_TYPES, black_box, jit
from revertase.derivatives.rules.rule import Site
from revertase.derivatives.rules.steps import compile_for, title_of
from revertase.derivatives.rules.stubs import spreading
from revertase.errors import RuleError
from revertase.functional import grad, jvp
from revertase.host.aliases import Dispatcher, Jitted, NumbaType
from revertase.host.invalidation import Change, clear_on
from revertase.host.structure import Part, fold, is_differentiable, numpy_dtype
from revertase.implicit.systems import Outcome, Solver, scalar_solver, vector_solver
from revertase.implicit.vectors import cast, dot, flat, is_shaped_like, shaped, stay_apart, subtract
from revertase.rules import stop_gradient


@functools.cache
def functions_of(site: Site) -> dict[str, Dispatcher]:
    """A `fwd`, a `bwd`, and a `rule` that takes what `fwd` saves.

    That starts with an `Outcome`, on which the caller raises, since Numba's code would leak.
    """
    _check_types(site)
    equation = _Equation(site)
    solver = _solver(site, equation)
    solve, solve_transposed = _tied_solves(site, equation, solver)
    call = spreading(site.rule.function, len(site.argument_types))
    residual, floats, entries = equation.residual, equation.floats, equation.entries
    factorise, check, held = solver.factorise, solver.check, equation.held
    slopes = grad(equation.weighted, 2)

    def fwd(*args: Jitted) -> Jitted:
        result = call(args)
        x = cast(result, result)
        point = held(x, args)
        error = flat(residual(*point))
        factors, outcome = factorise(point, error)
        if outcome == Outcome.GOOD:
            outcome = check(point, factors, error)
        return result, (outcome.value, x, args, factors)

    def bwd(saved: Jitted, seed: Jitted) -> Jitted:
        _, x, args, factors = saved
        weights = solve_transposed(x, args, factors, subtract(None, seed))
        return entries(slopes(x, weights, floats(args), args))

    def rule(saved: Jitted, tangents: Jitted) -> Jitted:
        _, x, args, factors = saved
        change = jvp(residual, (x, floats(args), args), (None, floats(tangents), None))[1]
        return x, solve(x, args, factors, subtract(None, change))

    return {each.__name__: jit(each) for each in (fwd, bwd, rule)}


class _Equation:
    """The residual and its products with `J`. `p` has the floats in `args`, whose own are unread.

    So integers stay integers, and functions and strings need no derivative.
    """

    def __init__(self, site: Site) -> None:
        assert site.rule.implicit is not None
        floats, self.entries, merged = _accessors(site)
        users = spreading(site.rule.implicit[0], 1 + len(site.argument_types))
        misfit = (
            f"{title_of(site.rule.implicit[0], 'residual', site)} does not have the shape of the "
            "result.\n  Fix: give one equation for each unknown. [rule-result]"
        )

        @jit
        def residual(x: Jitted, p: Jitted, args: Jitted) -> Jitted:
            value = users(merged(x, p, args))
            if not is_shaped_like(value, x):
                raise RuleError(misfit)
            return cast(value, x)

        @jit
        def weighted(x: Jitted, weights: Jitted, p: Jitted, args: Jitted) -> Jitted:
            return dot(weights, residual(x, p, args))

        @jit
        def push(x: Jitted, v: Jitted, p: Jitted, args: Jitted) -> Jitted:
            return jvp(residual, (x, p, args), (v, None, None))[1]

        @jit
        def held(x: Jitted, args: Jitted) -> Jitted:
            """The point `(x, p, args)` as a constant, so that no order looks into a solver."""
            return stop_gradient(x), stop_gradient(floats(args)), args

        self.floats, self.residual, self.weighted, self.held = floats, residual, weighted, held
        self.products = push, grad(weighted)  # `J v` and `J^T v`


def _accessors(site: Site) -> list[Dispatcher]:
    """The float leaves of the arguments; `bwd`'s result for those; the residual's arguments."""
    paths = [leaf.path for leaf in site.leaves() if is_differentiable(leaf.type)]
    classes: dict[str, object] = {}

    def read(path: tuple[int, ...]) -> str:
        return "args" + "".join(f"[{i}]" for i in path)

    def join(part: Part, items: list[str]) -> str:
        name = ""
        if isinstance(part.type, types.BaseNamedTuple):
            name = f"c{len(classes)}"
            classes[name] = part.type.instance_class
        return f"{name}({''.join(f'{item}, ' for item in items)})"

    def rebuilt(otherwise: Callable[[tuple[int, ...]], str]) -> list[str]:
        def leaf(part: Part) -> str:
            return f"p[{paths.index(part.path)}]" if part.path in paths else otherwise(part.path)

        return [fold(each, leaf, join) for each in site.each_argument()]

    whole = functools.partial(join, site.arguments)
    sources = (
        f"lambda args: {whole([*map(read, paths)] or ['0.0'])}",
        f"lambda p: {whole(rebuilt(lambda path: 'None'))}",
        f"lambda x, p, args: {whole(['x', *rebuilt(read)])}",
    )
    return [jit(eval(source, {"__name__": __name__, **classes})) for source in sources]


def _solver(site: Site, equation: _Equation) -> Solver:
    """A linear solver, whose vectors are flat, and whose point is `(x, p, args)`."""
    assert site.rule.implicit is not None
    (push, pull), solve = equation.products, site.rule.implicit[1]
    has_vectors = not isinstance(site.return_type, types.Float)

    @jit
    def product(point: Jitted, v: Jitted) -> Jitted:
        x, p, args = point
        if has_vectors:
            stay_apart()
        return flat(push(x, shaped(v, x), p, args))

    @jit
    def transposed_product(point: Jitted, v: Jitted) -> Jitted:
        x, p, args = point
        stay_apart()
        return flat(pull(x, shaped(v, x), p, args))

    eps = float(np.finfo(numpy_dtype(_element(site.return_type))).eps)
    if not has_vectors:  # a division needs no `solve`
        return scalar_solver(product, eps)
    return vector_solver(product, transposed_product, solve and _flat_solve(site, solve), eps)


def _flat_solve(site: Site, solve: Dispatcher) -> Dispatcher:
    """The user's `solve`, as Numba compiles it: it may be Python or C, and is never read."""
    title = title_of(solve, "solve", site)
    misfit = f"{title} does not give the shape of `b`.\n  Fix: return one like it. [rule-result]"
    spread = spreading(solve, 3 + len(site.argument_types))

    def users_solve(given: Jitted) -> Jitted:
        return spread(given)

    opaque = black_box(users_solve, "given")

    @jit
    def approximate(point: Jitted, b: Jitted, is_transposed: bool) -> Jitted:
        x, _, args = point
        y = opaque((shaped(b.copy(), x), is_transposed, x) + args)  # noqa: RUF005
        if not is_shaped_like(y, x):
            raise RuleError(misfit)
        return flat(y).copy()

    return approximate


def _tied_solves(site: Site, equation: _Equation, solver: Solver) -> list[Dispatcher]:
    """The solutions of `J y = b` and `J^T y = b`, as functions of `(x, args, factors, b)`."""
    floats, entries, held = equation.floats, equation.entries, equation.held
    stalled = refusals_of(site)[Outcome.STALLED]

    def tied_solve(is_transposed: bool, other: Dispatcher) -> Dispatcher:
        product, flat_solve = equation.products[is_transposed], solver.solves[is_transposed]

        @jit
        def form(x: Jitted, u: Jitted, y: Jitted, p: Jitted, args: Jitted) -> Jitted:
            return dot(u, product(x, y, p, args))

        slopes = grad(form, (0, 3))

        def implicit_solve(
            y: Jitted, x: Jitted, args: Jitted, factors: Jitted, b: Jitted
        ) -> Jitted:
            return y

        @jit
        def solve(x: Jitted, args: Jitted, factors: Jitted, b: Jitted) -> Jitted:
            y, outcome = flat_solve(held(x, args), factors, flat(stop_gradient(b)))
            if outcome != Outcome.GOOD:
                raise RuleError(stalled)
            return tied(shaped(y, x), x, args, factors, b)

        def rule(primals: Jitted, tangents: Jitted) -> Jitted:
            given, x, args, factors, b = primals
            y = tied(given, x, args, factors, b)
            moves = tangents[1], None, floats(tangents[2]), None
            change = jvp(product, (x, y, floats(args), args), moves)[1]
            return y, solve(x, args, factors, subtract(tangents[4], change))

        def fwd(given: Jitted, x: Jitted, args: Jitted, factors: Jitted, b: Jitted) -> Jitted:
            y = tied(given, x, args, factors, b)
            return y, (y, x, args, factors)

        def bwd(saved: Jitted, seed: Jitted) -> Jitted:
            y, x, args, factors = saved
            b_bar = other(x, args, factors, seed)
            x_bar, p_bar = slopes(x, subtract(None, b_bar), y, floats(args), args)
            return None, x_bar, entries(p_bar), None, b_bar

        names = "y", "x", "args", "factors", "b"
        tied = black_box(implicit_solve, *names, jvp=jit(rule), vjp=(jit(fwd), jit(bwd)))
        return solve

    @jit
    def transposed(x: Jitted, args: Jitted, factors: Jitted, b: Jitted) -> Jitted:
        return second(x, args, factors, b)

    first = tied_solve(False, transposed)
    second = tied_solve(True, first)
    return [first, second]


def refusals_of(site: Site) -> dict[Outcome, str]:
    assert site.rule.implicit is not None
    title, residual = site.rule.title, title_of(site.rule.implicit[0], "residual", site)
    return {
        Outcome.UNSATISFIED: (
            f"the result of `{title}` does not satisfy its equation: {residual} is not zero there."
            "\n  Fix: let the solver converge, or mend the residual. [implicit-residual]"
        ),
        Outcome.SINGULAR: (
            f"the system that `{title}` solves is singular at its result: {residual} has a "
            "Jacobian with no inverse there, or one that is not finite.\n  Fix: keep away from "
            "multiple roots, and give the residual an equation for whatever it leaves free. "
            "[implicit-singular]"
        ),
        Outcome.STALLED: (
            f"the system that `{title}` solves is singular at its result, or too ill-conditioned "
            f"to solve by iteration: {residual} has a Jacobian on which that stalls.\n  Fix: give "
            "the residual an equation for whatever it leaves free, or pass a better `solve` to "
            "`define_implicit`. [implicit-singular]"
        ),
    }


def _element(numba_type: NumbaType) -> NumbaType:
    return numba_type.dtype if isinstance(numba_type, types.Array) else numba_type


def _check_types(site: Site) -> None:
    assert site.rule.implicit is not None
    x, residual = site.return_type, site.rule.implicit[0]
    if _element(x) not in BLAS_TYPES:
        raise RuleError(
            f"`{site.rule.title}` is defined implicitly, and returns {x}.\n  Fix: give "
            "`define_implicit` a function that returns one float, or one array of them. "
            "[rule-result]"
        )
    given = x.copy(layout="C", readonly=False) if isinstance(x, types.Array) else x
    title = title_of(residual, "residual", site)
    found = compile_for(residual, title, [given, *site.argument_types]).signature.return_type
    kinds = [
        (getattr(each, "ndim", None), isinstance(_element(each), types.Complex))
        for each in (x, found)
    ]
    if _element(found) not in BLAS_TYPES or kinds[0] != kinds[1]:
        raise RuleError(
            f"{title} returns {found} for an `x` of {x}.\n"
            "  Fix: give one equation for each unknown, in the same form. [rule-result]"
        )


clear_on(Change.RULE | Change.RECOMPILATION, functions_of.cache_clear)
