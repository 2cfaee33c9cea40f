"""The NaN of `linalg.gaps`, for those who look for it and must not load the rules of LAPACK."""

from collections.abc import Iterable

REPEATED_BITS = 0x7FFD_E16E_0000_0000  # a quiet NaN whose payload a `float32` keeps too


def sources_of_nan(symbols: Iterable[str]) -> frozenset[str]:
    """Those that are sites of `repeated_slope`."""
    return frozenset(name for name in symbols if name.startswith("custom.repeated_slope."))
