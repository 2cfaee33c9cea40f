"""The passes' refusals, in the user's terms."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from revertase.errors import NotDifferentiableError, RevertaseError, RuleError
from revertase.host.source_lines import describe_chain
from revertase_passes.errors import NoRuleError
from revertase_passes.marks.messages import MESSAGE
from revertase_passes.request import Request

ADVICE = "_revertase_advice"  # for `without_annotations`, on a function that a bridge has written

_FIX = "\n  Fix: "  # a cause may bring its own
_RULE = """\
a rule:
      revertase.define_jvp(f, lambda x, dx: (f(x[0]), slope(x[0]) * dx[0]))
  If its result is meant to be constant, call revertase.inactive(f)"""
_ANY_FIX = "write this step with arithmetic, `math` functions and loops over arrays"
_NAME = re.compile(r" \[([a-z0-9]+(?:-[a-z0-9]+)+)\]$", re.MULTILINE)  # ends a line of a cause

_FIXES = {
    "no-rule": (
        f"give the function, or if it takes pointers an @njit function that calls it, {_RULE}"
    ),
    "escaped-data": "hand over a copy that stop_gradient has made",
    "float-bits": (
        "use math.frexp, math.ldexp or math.copysign in place of a view, or move this step into "
        f"a function and give that {_RULE}"
    ),
    "float-key": "use revertase.stop_gradient(key), or an integer",
    "moved-items": "build a new container from the items that stay",
    "growing-list": "copy the item into a variable before the container grows",
    "float-view": "pass an array of floats, in place of viewing another dtype as floats",
    "foreign-data": "pass that memory in as an array argument, or copy it first",
    "address-bits": "index the array, in place of computing with its address",
    "inactive-write": "let it write to an array of its own, or give it a rule",
    "rule-nonlinear": "make the rule linear in its tangents, or add a define_vjp rule",
    "biased-draw": "use revertase.stop_gradient on it, or draw by inverting the CDF",
    "mixed-bytes": "keep floats in arrays of one float dtype, apart from other data",
}


class _Words(NamedTuple):
    operation: str
    cause: str
    fix: str


_IN_A_SET = _Words(
    "this use of a set",
    "an active float is stored in it, and a set has no shadow [float-key]",
    "use a list or an array",
)
_ALONE = _Words(
    "this call to numba-mpi",
    "a message has no derivative in a Jacobian, a higher derivative or a rule [mpi-order]",
    "use grad, jvp or vjp, and call numba-mpi from the kernel itself",
)
# Calls that the user did not write, by the start of their symbols.
_HIDDEN_CALLS = {
    "objmode block": _Words(
        "this objmode block",
        "the interpreter runs it, so it has no rule [no-rule]",
        f"move the block into an @njit function of its own, and give that {_RULE}",
    ),
    "revertase_use_as_dictionary_key": _Words(
        "this use of a dictionary", "an active float is used as a key [float-key]", ""
    ),
    "NRT_MemInfo_varsize_alloc": _IN_A_SET,
    "numba_set_": _IN_A_SET,
}


def not_differentiable(
    error: NoRuleError, kernel: str, annotations: Mapping[str, str], request: Request
) -> NotDifferentiableError:
    """`annotations` gives the annotation of each argument, and of each part of one, by name."""
    rules = [each.rule for each in request.externals.values() if each.rule]
    is_of_rule = any(error.cause == rule.refusal for rule in rules)
    operation, cause, fix = _in_words(error)
    error_name = ["no-rule", *_NAME.findall(f"{cause}\n{fix}")][-1]
    cause, fix = (each.replace(f" [{error_name}]", "") for each in (cause, fix))
    fix = fix or ("" if is_of_rule else _FIXES.get(error_name, _ANY_FIX))
    lines = [f"cannot differentiate {operation} in `{kernel}`: {cause}"]
    lines += describe_chain(error.location)
    if MESSAGE in error.sources:
        lines.append("  Its data is active because it has come in a message, as all floats are.")
    sources = (each for each in error.sources if each != MESSAGE)
    if names := [name for source in sources for name in source.split(", ")]:  # shared regions
        described = ", ".join(
            f"`{name}` ({annotations[name]})" if name in annotations else f"`{name}`"
            for name in names
        )
        lines.append(f"  Its data is active because it depends on argument {described}.")
    if fix:
        lines.append(f"  Fix: {fix.removesuffix('.')}.")
    if names and not is_of_rule:
        lines.append("  If the derivative for that argument is not wanted, mark it Const.")
    lines[-1] += f" [{error_name}]"
    return (RuleError if is_of_rule else NotDifferentiableError)("\n".join(lines))


def without_annotations(error: RevertaseError, advice: str) -> None:
    """Rewords it for a caller who wrote none. `advice` is how to make an argument a constant."""
    if error.args and isinstance(error.args[0], str):
        message = re.sub(r"(?<=`) \((Active|Const|\w*Duplicated\w*)\)", "", error.args[0])
        earlier = getattr(error, "_advice", "mark it Const")
        error.args = (message.replace(earlier, advice), *error.args[1:])
        error._advice = advice  # type: ignore[attr-defined]


def _in_words(error: NoRuleError) -> _Words:
    for start, words in _HIDDEN_CALLS.items():
        if (error.symbol or "").startswith(start):
            return words
    if _FIX in error.cause:
        return _Words(error.operation, *error.cause.rsplit(_FIX, 1))
    if error.location and "numba_mpi" in PurePath(error.location.file).parts:
        return _ALONE
    operation = "this step" if error.operation.startswith("this `") else error.operation  # opcodes
    return _Words(operation, error.cause, "")
