"""What the coverage table says of each function, and the expressions that put it to the test.

An expression may use `x` and `y` (floats between 0 and 1), `w` and `u` (complex), `v` (4 floats),
`z` (3 complex), `m` (3x3, well conditioned), `i` (4 indices) and `rng`. `F` is the function.
Statements may come before it, each ended by a semicolon.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    DIFFERENTIABLE = "differentiable"
    NO_DERIVATIVE = "no derivative"
    REFUSED = "refused"


@dataclass(frozen=True)
class Entry:
    status: Status
    expressions: tuple[str, ...]
    note: str = ""
    refused: str | None = None  # an expression that must raise `NotDifferentiableError`
    is_elementwise: bool = False  # also checked in single precision
    is_statistical: bool = False  # right in expectation, so checked on the mean of many draws


ENTRIES: dict[str, Entry] = {}


def _add(status: Status, prefix: str, names: str, *expressions: str, **options: object) -> None:
    for name in names.split():
        full = f"{prefix}.{name}"
        spelled = full.replace("Generator.", "rng.")
        callee = name if prefix == "ndarray" else spelled
        assert full not in ENTRIES, full
        if refused := options.get("refused"):
            refused = re.sub(r"\bF\b", callee, str(refused))
        texts = tuple(re.sub(r"\bF\b", callee, text) for text in expressions)
        ENTRIES[full] = Entry(status, texts, **{**options, "refused": refused})


def smooth(prefix: str, names: str, *expressions: str, **options: object) -> None:
    _add(Status.DIFFERENTIABLE, prefix, names, *expressions, **options)


def elementwise(prefix: str, names: str, *expressions: str) -> None:
    smooth(prefix, names, *expressions, is_elementwise=True)


def flat(prefix: str, names: str, *expressions: str, **options: object) -> None:
    """With no expression, the function takes no float."""
    _add(Status.NO_DERIVATIVE, prefix, names, *expressions, **options)


def refused(prefix: str, names: str, expression: str, note: str) -> None:
    _add(Status.REFUSED, prefix, names, refused=expression, note=note)


# math and cmath

_ANALYTIC = "acos asin asinh atan atanh cos cosh exp log log10 sin sinh sqrt tan tanh"
elementwise("math", _ANALYTIC, "F(x)")
elementwise("math", "degrees radians erf erfc exp2 expm1 log1p log2 frexp", "F(x)")
elementwise("math", "fabs gamma lgamma", "F(x)", "F(-y)")
elementwise("math", "acosh", "F(x + y + y + y + y)")
elementwise("math", "atan2 copysign hypot nextafter", "F(x, -y)")
elementwise("math", "pow", "F(x, y)", "F(-x, -3)")
elementwise("math", "ldexp", "F(x, 3)")
flat("math", "ceil floor trunc isfinite isinf isnan", "F(x)")
flat("math", "gcd")
elementwise("cmath", f"{_ANALYTIC} acosh phase polar", "F(w)", "F(-u)")
elementwise("cmath", "rect", "F(x, y)")
flat("cmath", "isfinite isinf isnan", "F(w)")

# Universal functions

elementwise(
    "np",
    """absolute arccos arcsin arcsinh arctan arctanh conjugate cos cosh exp exp2 expm1 log log10
    log1p log2 negative positive reciprocal sin sinh sqrt square tan tanh sinc real""",
    "F(x)",
    "F(-w)",
)
elementwise("np", "arccosh", "F(x + y + y + y + y)", "F(w)")
elementwise("np", "cbrt deg2rad degrees rad2deg radians fabs", "F(x)", "F(-y)")
elementwise("np", "angle imag sign", "F(w)")
elementwise(
    "np",
    "add subtract multiply divide power float_power maximum minimum fmax fmin",
    "F(x, y)",
    "F(w, u)",
)
elementwise(
    "np", "arctan2 copysign hypot logaddexp logaddexp2 nextafter remainder fmod divmod", "F(x, -y)"
)
elementwise("np", "ldexp", "F(x, 3)")
elementwise("np", "float64", "F(x)")
elementwise("np", "complex128", "F(w)")
smooth("np", "float32", "F(x)")
smooth("np", "complex64", "F(w)")
flat("np", "ceil floor rint trunc signbit isfinite isinf isnan logical_not spacing", "F(x)")
flat("np", "isneginf isposinf iscomplex iscomplexobj isreal isrealobj isscalar", "F(x)")
flat("np", "round around", "F(x)", "F(w, 1)")
flat(
    "np",
    """floor_divide equal not_equal greater greater_equal less less_equal logical_and logical_or
    logical_xor isclose allclose array_equal""",
    "F(x, y)",
)
flat("np", "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64", "F(x)")
flat("np", "bitwise_and bitwise_or bitwise_xor invert left_shift right_shift gcd lcm isnat")

# Arrays

smooth("np", "sum", "F(m)", "F(m, axis=1)", "F(z)")
smooth("np", "cumsum", "F(m)", "F(m, axis=0)")
smooth("np", "prod mean var std max min", "F(m)", "F(z)")
smooth("np", "amax amin cumprod median ptp", "F(m)")
_GAPPY = "np.array((v[0], np.nan, v[1], v[2], v[3]))"
smooth(
    "np",
    "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian nancumsum nancumprod nan_to_num",
    f"F({_GAPPY})",
)
smooth("np", "percentile", "F(m, 100 * x)")
smooth("np", "quantile", "F(m, x)")
smooth("np", "nanpercentile", f"F({_GAPPY}, 100 * x)")
smooth("np", "nanquantile", f"F({_GAPPY}, x)")
smooth("np", "average", "F(m[0], weights=m[1])")
smooth("np", "cov corrcoef", "F(m)")
smooth("np", "histogram", "F(v, 3)[1]", note="the edges; the counts are integers")
smooth("np", "bincount", "F(i, v)")
smooth(
    "np",
    """asarray asarray_chkfinite ascontiguousarray asfortranarray atleast_1d atleast_2d atleast_3d
    copy diag diff ediff1d flip fliplr flipud ravel rot90 trace transpose tril triu unique sort""",
    "F(m)",
)
smooth("np", "diagflat vander trim_zeros", "F(v)")
smooth("np", "unwrap", "F(20 * v)")
smooth("np", "array", "F((x, y))", "F([[x, y], [y, 1.0]])")
smooth("np", "frombuffer", "F(v, np.float64)")
smooth("np", "arange", "F(x, 3.0, y)")
smooth("np", "linspace logspace geomspace", "F(x, y, 4)", "F(w, u, 3)")
smooth("np", "full", "F(3, x)")
smooth("np", "full_like", "F(v, x)")
smooth("np", "kaiser", "F(5, 20 * x)")
smooth("np", "concatenate stack hstack vstack row_stack dstack column_stack", "F((m, m * x))")
smooth("np", "append union1d", "F(v, m[0])")
smooth("np", "setdiff1d setxor1d intersect1d", "F(v, v[1:3])")
smooth("np", "split array_split hsplit vsplit", "F(m, 3)")
smooth("np", "dsplit", "F(v.reshape(1, 2, 2), 2)")
smooth("np", "delete expand_dims roll partition", "F(v, 1)")
smooth("np", "insert", "F(v, 1, x)")
smooth("np", "repeat take", "F(v, i)")
smooth("np", "take_along_axis", "F(v, i, 0)")
smooth("np", "reshape", "F(v, (2, 2))")
smooth("np", "resize broadcast_to", "F(v, (2, 4))")
smooth("np", "broadcast_arrays", "F(m, m[0])")
smooth("np", "moveaxis swapaxes", "F(m, 0, 1)")
smooth("np", "fill_diagonal", "c = m.copy(); F(c, x); c")
smooth("np", "where", "F(v > 0.5, v, x * v)")
smooth("np", "select", "F([v > 0.5, v < 0.3], [v, x * v])")
smooth("np", "extract", "F(v > 0.5, v)")
smooth("np", "clip", "F(m, y / 2, 1 + x)")
smooth("np", "interp", "F(v, np.cumsum(m[0]) - m[0, 0], m[1])", "F(x, np.arange(3.0), z)")
smooth("np", "trapezoid", "F(m[0], m[1])")
smooth("np", "convolve correlate outer", "F(v, m[0])")
smooth("np", "cross", "F(m[0], m[1])")
smooth("np", "kron", "F(m, m)")
smooth("np", "dot", "F(m, m)", "F(m, m[0])", "F(z, z)")
smooth("np", "vdot", "F(z, z * w)")
smooth("np", "nditer", "[each.item() for each in F(m)]")
smooth("np", "ndenumerate", "[each for _, each in F(m)]")
# The last coefficient of the second is exactly 0, which Numba treats apart.
smooth("np", "roots", "F(np.array((x, 3.0, y))).max()", "F(np.array((x, 3.0, y - 0.37))).max()")
flat("np", "all any argmax argmin nanargmax nanargmin count_nonzero shape size", "F(m)")
flat("np", "argsort argwhere flatnonzero nonzero ones_like zeros_like", "F(v)")
flat("np", "tril_indices_from triu_indices_from", "F(m)")
flat("np", "empty_like", "F(v).size")
flat("np", "argpartition", "F(v, 1)")
flat("np", "isin", "F(v, v[:2])")
flat("np", "searchsorted", "F(np.cumsum(v), y + 1)")
flat("np", "digitize", "F(v, np.cumsum(m[0]))")
flat(
    "np",
    """empty zeros ones eye identity tri indices ndindex tril_indices triu_indices broadcast_shapes
    bartlett blackman hamming hanning dtype finfo iinfo""",
)
smooth("np.lib.stride_tricks", "as_strided", "F(v, (3, 2), (8, 8))")
smooth("np.lib.stride_tricks", "sliding_window_view", "F(v, 2)")

smooth("ndarray", "T flat", "[each for each in m.T.flat]")
smooth("ndarray", "real imag", "z.F")
smooth("ndarray", "conj conjugate", "z.F()")
smooth(
    "ndarray", "copy cumprod cumsum flatten max mean min prod ravel std sum transpose var", "m.F()"
)
smooth("ndarray", "astype", "v.F(np.complex128)")
smooth("ndarray", "clip", "m.F(y / 2, 1 + x)")
smooth("ndarray", "dot", "m.F(m)")
smooth("ndarray", "fill", "c = v.copy(); c.F(x); c")
smooth("ndarray", "sort", "c = v.copy(); c.F(); c")
smooth("ndarray", "item", "v[:1].F()")
smooth("ndarray", "repeat take", "v.F(i)")
smooth("ndarray", "reshape", "v.F(2, 2)")
smooth("ndarray", "view", "z.F(np.float64)", note="arithmetic on a float's bits is refused")
smooth("ndarray", "tobytes", "np.frombuffer(v.F(), np.float64)")
flat("ndarray", "all any argmax argmin argsort nonzero", "v.F()")
flat("ndarray", "allclose", "v.F(v, 1e-5, 1e-8, False)")
flat("ndarray", "itemsize nbytes ndim shape size strides", "v.F")
flat("ndarray", "ctypes dtype flags")

# Linear algebra and polynomials

smooth("np.linalg", "det inv pinv slogdet cond qr", "F(m)")
smooth("np.linalg", "norm", "F(v)", "F(z, 3)", "F(m)", "F(m, 1)", "F(m, 2)")
smooth("np.linalg", "cholesky eigvalsh", "F(m + m.T)")
smooth("np.linalg", "eigh", "F(m + m.T)[0]", "F(m + m.T)[1] ** 2")
smooth("np.linalg", "svd", "F(m)[1]", "F(m)[0] ** 2")
smooth("np.linalg", "eigvals", "np.sort(F(m + m.T))")
smooth("np.linalg", "eig", "np.sort(F(m + m.T)[0])")
smooth("np.linalg", "solve", "F(m, v[:3])")
smooth("np.linalg", "lstsq", "F(m[:, :2], v[:3])[0]")
smooth("np.linalg", "matrix_power", "F(m, 3)", "F(m, -1)")
flat("np.linalg", "matrix_rank", "F(m)")
_TRIMMED = "NaN in a highest coefficient that is 0"
smooth("np.polynomial.polynomial", "polyadd polysub polymul polydiv", "F(v, m[0])", note=_TRIMMED)
smooth("np.polynomial.polynomial", "polyint", "F(v)", note=_TRIMMED)
smooth("np.polynomial.polynomial", "polyval", "F(x, v)")
smooth("np.polynomial.polynomial", "Polynomial", "F(v).coef")
smooth("np.polynomial.polyutils", "trimseq", "F(v)")
smooth("np.polynomial.polyutils", "as_series", "F(m)")

# Random draws

_BY_REJECTION = "the parameters steer the sampler"
_INTEGER = "an integer draw"
_IMPLICIT = {"is_statistical": True, "note": "the shape, at a fixed quantile"}
for _source in ("np.random", "Generator"):
    smooth(_source, "normal uniform laplace logistic lognormal", "F(x, 1 + y)", "F(x, 1 + y, 3)")
    smooth(_source, "exponential pareto power rayleigh weibull", "F(1 + x)")
    smooth(_source, "triangular", "F(-x, y, 2 + y, 4)")
    smooth(_source, "permutation", "F(v)", "F(m)")
    smooth(_source, "shuffle", "c = v.copy(); F(c); c")
    smooth(_source, "standard_gamma chisquare standard_t", "F(1 + x)", **_IMPLICIT)
    smooth(_source, "gamma f", "F(x, 1 + y)", **_IMPLICIT)
    smooth(
        _source,
        "noncentral_chisquare",
        "F(1 + x, 0.5)",
        is_statistical=True,
        note="`df`, at a fixed quantile; `nonc` is refused",
        refused="F(2.0, x)",
    )
    refused(_source, "wald", "F(x, y)", _BY_REJECTION)
    flat(_source, "random standard_normal standard_exponential standard_cauchy")
    flat(_source, "geometric logseries poisson", "F(x)", note=_INTEGER)
    flat(_source, "zipf", "F(2 + x)", note=_INTEGER)
    flat(_source, "binomial negative_binomial", "F(5, x)", note=_INTEGER)
smooth("np.random", "gumbel", "F(x, y)")
smooth("np.random", "choice", "F(v, 3)")
smooth("np.random", "beta", "F(x, 1 + y)", **_IMPLICIT)
smooth("np.random", "dirichlet", "F(np.array((x, 1 + y)))[0]", **_IMPLICIT)
flat("np.random", "multinomial", "F(5, v / v.sum())", note=_INTEGER)
flat("np.random", "hypergeometric rand randint randn random_sample ranf sample seed")
refused("Generator", "beta", "F(x, y)", _BY_REJECTION)
smooth(
    "Generator",
    "noncentral_f",
    "F(1 + x, 1 + y, 0.5)",
    is_statistical=True,
    note="`dfnum` and `dfden`, at a fixed quantile; `nonc` is refused",
    refused="F(2.0, 3.0, x)",
)
flat("Generator", "integers")
for _source, _name in (("np.random", "vonmises"), ("random", "vonmisesvariate")):
    smooth(_source, _name, "F(x, 2.0)", note="`mu`; `kappa` is refused", refused="F(0.5, x)")
smooth("random", "gauss normalvariate lognormvariate uniform weibullvariate", "F(x, 1 + y)")
smooth("random", "triangular", "F(x, 1 + y)", "F(-x, 2 + y, y)")
smooth("random", "expovariate paretovariate", "F(1 + x)")
smooth("random", "gammavariate betavariate", "F(x, 1 + y)", **_IMPLICIT)
smooth("random", "shuffle", "c = v.copy(); F(c); c")
flat("random", "getrandbits randint random randrange seed")
