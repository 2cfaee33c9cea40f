"""Puts the passes' errors in the user's terms."""

from __future__ import annotations

import linecache
import tempfile
from collections.abc import Mapping
from pathlib import Path

from revertase.errors import InternalError, NotDifferentiableError, RuleError
from revertase_passes.errors import NoRuleError, PassFailedError
from revertase_passes.request import Request
from revertase_passes.request_file import write_request

_FIX = "\n  Fix: "
_HOW_TO_ADD_A_RULE = """\
  Or give the function a rule (if it takes pointers, an @njit function that calls it):
      revertase.define_jvp(f, lambda x, dx: (f(x[0]), slope(x[0]) * dx[0]))
  If its result is meant to be constant, call revertase.inactive(f)."""


def not_differentiable(
    error: NoRuleError, kernel: str, annotations: Mapping[str, str], request: Request
) -> NotDifferentiableError:
    """`annotations` gives the annotation of each argument, and of each part of one, by name."""
    rules = [each.rule for each in request.externals.values() if each.rule]
    is_of_rule = any(error.cause == rule.refusal for rule in rules)
    cause, _, own_fix = (
        error.cause.rpartition(_FIX) if _FIX in error.cause else (error.cause, "", "")
    )
    lines = [f"cannot differentiate {error.operation} in `{kernel}`: {cause}"]
    location, lead = error.location, "at"
    while location is not None:
        lines.append(f"  {lead} {location}")
        if source := linecache.getline(location.file, location.line).strip():
            lines.append(f"      {source}")
        location, lead = location.caller, "called from"
    names = [name for source in error.sources for name in source.split(", ")]  # shared regions
    fix = "write this step with arithmetic, `math` functions and loops over arrays"
    if names:
        described = ", ".join(
            f"`{name}` ({annotations[name]})" if name in annotations else f"`{name}`"
            for name in names
        )
        lines.append(f"  Its data is active because it depends on argument {described}.")
        fix += ", or mark the argument Const if its derivative is not wanted"
    if is_of_rule:
        return RuleError("\n".join(lines) + (_FIX + own_fix if own_fix else ""))
    lines.append(f"  Fix: {fix}.")
    if "no rule" in cause:
        lines.append(_HOW_TO_ADD_A_RULE)
    return NotDifferentiableError("\n".join(lines))


def internal_error(error: Exception, kernel: str, request: Request) -> InternalError:
    """Saves the request, which holds the kernel's code and constants but none of its arguments."""
    message = f"revertase failed to differentiate `{kernel}`, through no fault of yours: {error}"
    try:
        directory = Path(tempfile.mkdtemp(prefix="revertase-"))
        write_request(request, directory / "request.json")
        (directory / "error.txt").write_text(f"{error}\n", encoding="utf-8", errors="replace")
        if isinstance(error, PassFailedError):
            (directory / "failing-pass-input.ll").write_text(error.ir, encoding="utf-8")
    except OSError as problem:
        return InternalError(f"{message}\n  A reproducer could not be saved: {problem}")
    return InternalError(f"{message}\n  Please report it, with the files in {directory}", directory)
