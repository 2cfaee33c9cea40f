"""What the commands share."""

from __future__ import annotations


class UsageError(Exception):
    """The command line is wrong."""


class CommandError(Exception):
    """The input is refused, or the work has failed."""


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
