"""Python's dictionaries and lists of integers, where a plain function only looks into them.

An item with a constant key counts as an attribute. A list of integers becomes an array where the
two act alike. Any other use meets the container itself, which is `unusable`.
"""

import operator
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType

import numpy as np
from numba.core import ir, ir_utils

from revertase.target.proxies import unusable
from revertase.target.record_owners import variables_read

REFUSALS: dict[type, str] = {
    list: "it reads a Python list. Use a tuple or an array",
    dict: "it reads a Python dict, other than as `d[key]` in place, with a constant key of `d`",
    set: "it reads a Python set. Use a tuple",
}
_READERS = len, enumerate, zip, sum, min, max, np.array, np.asarray  # alike for a list and an array
_LONGEST = 2**16  # Numba copies an array of this length into the code


def is_integers(value: list[object]) -> bool:
    is_short = 0 < len(value) <= _LONGEST
    return is_short and all(type(each) is int and each.bit_length() < 64 for each in value)


def is_key(value: object) -> bool:
    return type(value) in (str, int)


def subscript(key: object) -> str:
    """An item's name in a chain of attributes."""
    return f"[{key!r}]"


def as_array(name: str) -> str:
    """The name of the constant that holds a list's integers."""
    return f"{name}.[]"


def step_of(body: ir.FunctionIR, value: ir.Expr) -> str | None:
    """What an expression adds to the chain of its operand."""
    if value.op == "getitem":
        key = ir_utils.guard(ir_utils.get_definition, body, value.index)
        return subscript(key.value) if isinstance(key, ir.Const) and is_key(key.value) else None
    return value.attr if value.op == "getattr" else None


def settle_containers(
    body: ir.FunctionIR,
    loads: Sequence[tuple[ir.Assign, str | None]],
    constants: Mapping[str, object],
) -> None:
    """Drops each load whose items are read from elsewhere now, and makes arrays of lists."""
    for load, name in loads:
        value = constants.get(name or "")
        if value is not unusable(REFUSALS[dict]) and value is not unusable(REFUSALS[list]):
            continue
        uses = list(_uses(body, load.target))
        integers = constants.get(as_array(name or ""))
        if not uses:
            load.value = ir.Const(None, load.loc)
        elif integers and all(_takes_array(body, each, variable) for _, each, variable in uses):
            load.value = ir.Global("integers", np.array(integers), load.loc)
            for block, each, variable in uses:
                _refuse_slice(block, each, variable)


def _uses(body: ir.FunctionIR, first: ir.Var) -> Iterator[tuple[ir.Block, ir.Stmt, str]]:
    """The statements that read a variable or a copy of it, with the name that they read."""
    statements = [(block, each) for block in body.blocks.values() for each in block.body]
    names = [first.name]
    for name in names:  # grows meanwhile
        for block, each in statements:
            if name not in variables_read(each):
                continue
            if not isinstance(each, ir.Assign) or not isinstance(each.value, ir.Var):
                yield block, each, name
            elif each.target.name not in names:
                names.append(each.target.name)


def _takes_array(body: ir.FunctionIR, use: ir.Stmt, name: str) -> bool:
    value = use.value if isinstance(use, ir.Assign) else None
    op = getattr(value, "op", None)
    if value is None or op is None:
        return _is_index(use, name)
    if op == "build_tuple":
        return all(_is_index(each, whole) for _, each, whole in _uses(body, use.target))
    if op == "binop":
        return value.fn is operator.contains and value.rhs.name != name
    if op == "call":
        return not value.vararg and any(_named(body, value.func) is each for each in _READERS)
    return op in ("getitem", "getiter", "exhaust_iter")


def _is_index(use: ir.Stmt, name: str) -> bool:
    if isinstance(use, ir.SetItem):
        return name not in (use.target.name, use.value.name)
    is_load = isinstance(use, ir.Assign) and getattr(use.value, "op", None) == "getitem"
    return is_load and use.value.value.name != name


def _named(body: ir.FunctionIR, variable: ir.Var) -> object:
    """A global, or an attribute of a module."""
    found = ir_utils.guard(ir_utils.get_definition, body, variable)
    if is_attribute := getattr(found, "op", None) == "getattr":
        attribute, found = found.attr, ir_utils.guard(ir_utils.get_definition, body, found.value)
    value = found.value if isinstance(found, ir.Global | ir.FreeVar) else None
    if not is_attribute:
        return value
    return getattr(value, attribute, None) if isinstance(value, ModuleType) else None


def _refuse_slice(block: ir.Block, use: ir.Stmt, name: str) -> None:
    """A slice would be an array, whose `+` is not a list's. Only an integer has a unary plus."""
    value = getattr(use, "value", None)
    if isinstance(value, ir.Expr) and value.op == "getitem" and value.value.name == name:
        index = block.scope.redefine(ir_utils.mk_unique_var("$index"), use.loc)
        position = next(i for i, each in enumerate(block.body) if each is use)
        plus = ir.Expr.unary(operator.pos, value.index, use.loc)
        block.body.insert(position, ir.Assign(plus, index, use.loc))
        value.index = index
