"""The errors that users see. Each names an argument or a line, the cause, and what to do."""

from pathlib import Path

from numba import TypingError


class RevertaseError(Exception):
    """The base of every error that revertase raises on purpose."""


class ActivityError(RevertaseError):
    """An annotation, a shadow or a seed does not fit its argument. Nothing has been written."""


class NotDifferentiableError(RevertaseError):
    """Active data reaches something whose derivative is unknown."""


class RuleError(NotDifferentiableError):
    """A custom rule does not fit its function."""


class CompilationError(NotDifferentiableError, TypingError):
    """Numba cannot compile a line of Python that `f` leads to. It is Numba's `TypingError` too."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.args = (message,)  # without the colours that Numba adds


class SizeError(RevertaseError):
    """A kernel or a call is past a limit on size, and would take very long to compile."""


class InternalError(RevertaseError):
    """A fault in revertase. `reproducer` is a directory that holds what the passes were given."""

    def __init__(self, message: str, reproducer: Path | None = None) -> None:
        super().__init__(message)
        self.reproducer = reproducer
