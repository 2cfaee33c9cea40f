"""Puts what the passes refuse in the user's terms."""

from __future__ import annotations

from collections.abc import Mapping

from revertase.diagnostics.lines import describe_chain
from revertase.errors import NotDifferentiableError, RuleError
from revertase_passes.errors import NoRuleError
from revertase_passes.request import Request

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
    lines += describe_chain(error.location)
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
