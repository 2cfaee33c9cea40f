"""Drop the wrap-around of an index, `i + (n if i < 0 else 0)`, where it is never negative.

LLVM misses most of these, and with one in it a loop's addresses are not affine.
"""

from revertase_passes.analysis.affine import AffineForms
from revertase_passes.analysis.signs import wrapped_index
from revertase_passes.ir.graph import postorder
from revertase_passes.ir.values import Function, Instruction, Value, i64
from revertase_passes.loops.index_signs import IndexSigns
from revertase_passes.utils.rewriter import Uses

_SCALING = ("add", "mul", "shl")


def drop_index_wraps(fn: Function) -> bool:
    """Needs canonical form, and keeps it. Returns whether `fn` changed."""
    wraps = [(each, *found) for each in fn.instructions() if (found := wrapped_index(each))]
    if not wraps:
        return False
    signs, uses, forms, plain = IndexSigns(fn), Uses(fn), AffineForms(), dict[Value, Value]()
    for wrap, index, otherwise in wraps:
        is_index = _is_index(index, otherwise, _addresses(wrap, uses), forms)
        if is_index and signs.is_not_negative(index, wrap.block):
            plain[wrap] = otherwise
            for user in uses.of(wrap) if otherwise is i64(0) else ():
                if user.opcode in ("add", "getelementptr") and len(user.operands) == 2:
                    plain[user] = user.operands[user.operands[0] is wrap]
    # Only these go: a counter that nothing reads is dead too, but canonical form needs it.
    fn.replace(plain)
    return bool(plain)


def _is_index(
    tested: Value, otherwise: Value, addresses: list[Instruction], forms: AffineForms
) -> bool:
    """Whether an address is made from it. Any other number, such as a hash, may overflow."""
    rest = set(forms.of(tested).atoms).difference(forms.of(otherwise).atoms)
    return any(rest.issubset(forms.of(each).atoms) for each in addresses)


def _addresses(wrap: Instruction, uses: Uses) -> list[Instruction]:
    """Those that are computed from it, or none if anything else is."""

    def onward(value: Instruction) -> list[Instruction]:
        return uses.of(value) if value is wrap or value.opcode in _SCALING else []

    users = postorder([wrap], onward)[:-1]
    if not all(each.opcode in (*_SCALING, "getelementptr") for each in users):
        return []
    nearest = [each for each in users if each.opcode == "getelementptr"]
    return postorder(nearest, lambda at: [u for u in uses.of(at) if u.opcode == "getelementptr"])
