"""The scope in which a probe is lowered. It runs at points that the user never chose."""

from collections.abc import Iterator
from contextlib import contextmanager

# So an index may be out of bounds, and a draw must not come from another thread's generator.
OPTIONS = {"boundscheck": True, "parallel": False}

_scopes = [False]


def is_probing() -> bool:
    return _scopes[-1]


@contextmanager
def probing(is_probe: bool) -> Iterator[None]:
    """Hold the compiler's lock."""
    _scopes.append(is_probe)
    try:
        yield
    finally:
        _scopes.pop()
