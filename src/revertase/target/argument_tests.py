"""A plain function's tests of its arguments, such as `isinstance(x, np.ndarray)` or `axis != -1`.

Numba lacks most of them, or compiles both branches. Those that a type, a default or a constant
decides are answered here, so that the branch which they rule out is dropped before it is typed.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core import analysis, errors, ir, ir_utils
from numba.core.controlflow import CFGraph
from numba.extending import intrinsic
from numba.np.numpy_support import as_dtype

from revertase.host.aliases import Lowering, NumbaType, Signature, TypingContext
from revertase.target.proxies import is_proxy
from revertase.target.record_owners import variables_read

_TESTS = isinstance, hasattr, np.isscalar, np.ndim, np.iscomplexobj, np.isrealobj
_EQUALITIES = operator.eq, operator.ne
_OPTIONS = bool, int, str
_UNKNOWN = object()


def has_tests(code: CodeType, arguments: Sequence[NumbaType]) -> bool:
    has_constants = any(isinstance(each, types.Omitted | types.Literal) for each in arguments)
    return has_constants or any(each.__name__ in code.co_names for each in _TESTS)


def fold_tests(body: ir.FunctionIR, arguments: Sequence[NumbaType]) -> None:
    spent: list[ir.Var] = []
    is_changed = True
    while is_changed:  # a branch that is dropped may have assigned what a later one tests
        graph = analysis.compute_cfg_from_blocks(body.blocks)
        for label in graph.dead_nodes():
            del body.blocks[label]
        body._definitions = ir_utils.build_definitions(body.blocks)
        is_changed = False
        for label, block in body.blocks.items():
            for each in block.find_insts(ir.Assign):
                origin = functools.partial(_origin, body, graph, label, each)
                if (answer := _evaluate(body, each.value, origin, arguments)) is not _UNKNOWN:
                    spent += each.value.list_vars()
                    each.value, is_changed = ir.Const(answer, each.loc), True
                    last = block.terminator
                    if isinstance(last, ir.Branch) and last.cond.name == each.target.name:
                        block.body[-1] = ir.Jump(last.truebr if answer else last.falsebr, last.loc)
    for block in body.blocks.values():
        for each in list(block.find_insts(ir.Assign)):
            if _is_call(call := each.value) and _constant(body, call.func) is hasattr:
                check = _insert(block, each, ir.Global("check", _check_hasattr, each.loc))
                _insert(block, each, ir.Expr.call(check, list(call.args), (), each.loc))
    _remove_unused(body, spent)


def _is_call(value: ir.Inst) -> bool:
    is_call = isinstance(value, ir.Expr) and value.op == "call"
    return bool(is_call and value.args and not value.kws and not value.vararg)


def _evaluate(
    body: ir.FunctionIR,
    value: ir.Inst,
    origin: Callable[[ir.Var], ir.Inst | None],
    arguments: Sequence[NumbaType],
) -> object:
    if isinstance(value, ir.Expr) and value.op == "binop" and value.fn in _EQUALITIES:
        sides = [_known(origin(each), arguments) for each in (value.lhs, value.rhs)]
        return value.fn(*sides) if all(type(each) in _OPTIONS for each in sides) else _UNKNOWN
    if not _is_call(value):
        return _UNKNOWN
    test, *rest = (_constant(body, each) for each in (value.func, *value.args[1:]))
    if test is bool:
        flag = _known(origin(value.args[0]), arguments)
        return bool(flag) if type(flag) in _OPTIONS else _UNKNOWN
    if not any(test is each for each in _TESTS) or any(each is _UNKNOWN for each in rest):
        return _UNKNOWN
    return _answer(test, _samples_of(body, origin(value.args[0]), arguments), rest)


def _origin(
    body: ir.FunctionIR, graph: CFGraph, label: int, use: ir.Stmt, variable: ir.Var
) -> ir.Inst | None:
    """What is assigned to a variable, if only one assignment can come before this use."""
    if variable.unversioned_name in body.func_id.code.co_cellvars:  # an inner function may assign
        return None
    found = body._definitions.get(variable.name, [])
    if len(found) > 1:
        before = [each for each, _ in graph.predecessors(label)]
        for one in before:  # grows meanwhile
            before += [each for each, _ in graph.predecessors(one) if each not in before]
        statements = body.blocks[label].body
        earlier = statements[: _position(statements, use)]
        earlier += [each for one in before for each in body.blocks[one].body]
        assignments = (each for each in earlier if isinstance(each, ir.Assign))
        found = [each.value for each in assignments if each.target.name == variable.name]
    return found[0] if len(found) == 1 else None


def _position(statements: list[ir.Stmt], wanted: ir.Stmt) -> int:
    return next(i for i, each in enumerate(statements) if each is wanted)  # others may be equal


def _known(origin: ir.Inst | None, arguments: Sequence[NumbaType]) -> object:
    """The value of a constant, or of an argument that is one."""
    if isinstance(origin, ir.Arg):
        given = arguments[origin.index]
        is_default = isinstance(given, types.Omitted)
        return given.value if is_default else getattr(given, "literal_value", _UNKNOWN)
    return origin.value if isinstance(origin, ir.Const | ir.Global | ir.FreeVar) else _UNKNOWN


def _constant(body: ir.FunctionIR, variable: ir.Var) -> Any:
    """A global, an attribute of a module, a literal or a tuple of those."""
    found = ir_utils.guard(ir_utils.get_definition, body, variable)
    if getattr(found, "op", None) == "build_tuple":
        items = tuple(_named(body, each) for each in found.items)
        return _UNKNOWN if any(each is _UNKNOWN for each in items) else items
    return _named(body, variable)


def _named(body: ir.FunctionIR, variable: ir.Var) -> Any:
    found = ir_utils.guard(ir_utils.get_definition, body, variable)
    attributes: list[str] = []
    while getattr(found, "op", None) == "getattr":
        attributes.insert(0, found.attr)
        found = ir_utils.guard(ir_utils.get_definition, body, found.value)
    value = found.value if isinstance(found, ir.Global | ir.FreeVar | ir.Const) else _UNKNOWN
    for each in attributes:
        value = getattr(value, each, _UNKNOWN) if isinstance(value, ModuleType) else _UNKNOWN
    return value


def _samples_of(
    body: ir.FunctionIR, value: ir.Inst | None, arguments: Sequence[NumbaType]
) -> list[object]:
    """One of each class that the value may have had in Python. Empty if that is unknown."""
    if isinstance(value, ir.Global | ir.FreeVar | ir.Const):
        return [] if is_proxy(value.value) or callable(value.value) else [value.value]
    if isinstance(value, ir.Expr) and value.op == "static_getitem" and isinstance(value.index, int):
        whole = ir_utils.guard(ir_utils.get_definition, body, value.value)
        is_item = isinstance(whole, ir.Arg) and isinstance(arguments[whole.index], types.BaseTuple)
        return _samples(arguments[whole.index][value.index]) if is_item else []
    return _samples(arguments[value.index]) if isinstance(value, ir.Arg) else []


def _samples(numba_type: NumbaType) -> list[object]:
    if isinstance(numba_type, types.Omitted):
        return (
            [] if is_proxy(numba_type.value) or callable(numba_type.value) else [numba_type.value]
        )
    numba_type = types.unliteral(numba_type)
    if isinstance(numba_type, types.Number | types.Boolean):
        number = as_dtype(numba_type).type(0)
        return (
            [number, number.item()] if np.result_type(number.item()) == number.dtype else [number]
        )
    if type(numba_type) is types.Array and isinstance(
        numba_type.dtype, types.Number | types.Boolean
    ):
        return [np.zeros((1,) * numba_type.ndim, as_dtype(numba_type.dtype))]
    return [None] if numba_type == types.none else [""] if numba_type == types.unicode_type else []


def _answer(test: Callable[..., object], samples: list[object], rest: list[object]) -> object:
    try:
        answers = {test(each, *rest) for each in samples}
    except TypeError:  # Numba will say why
        return _UNKNOWN
    return answers.pop() if len(answers) == 1 else _UNKNOWN


def _insert(block: ir.Block, before: ir.Stmt, value: ir.Inst) -> ir.Var:
    variable = block.scope.redefine(ir_utils.mk_unique_var("$test"), before.loc)
    block.body.insert(_position(block.body, before), ir.Assign(value, variable, before.loc))
    return variable


def _type_check(
    context: TypingContext, value: NumbaType, name: NumbaType
) -> tuple[Signature, Lowering]:
    """Numba's arrays and tuples lack many of Python's attributes, such as `__len__`."""
    samples = _samples(value)
    if isinstance(value, types.BaseTuple | types.List):
        samples = [() if isinstance(value, types.BaseTuple) else []]
    attribute = getattr(name, "literal_value", None)
    if attribute is None or (
        _answer(hasattr, samples, [attribute]) is True
        and context.resolve_getattr(value, attribute) is None
    ):
        raise errors.TypingError(
            f"`hasattr` would not find {attribute!r} in {value}, as Python does"
        )
    return types.none(value, name), lambda context, *_: context.get_dummy_value()


_check_hasattr = intrinsic(prefer_literal=True)(_type_check)


def _remove_unused(body: ir.FunctionIR, spent: list[ir.Var]) -> None:
    """Numba would try to type the classes that the tests named."""

    def assignments() -> Iterator[ir.Assign]:
        return (each for block in body.blocks.values() for each in block.find_insts(ir.Assign))

    for variable in spent:  # grows meanwhile
        statements = (each for block in body.blocks.values() for each in block.body)
        if variable.is_temp and not any(
            variable.name in variables_read(each) for each in statements
        ):
            for each in (each for each in assignments() if each.target.name == variable.name):
                if getattr(each.value, "op", "getattr") in ("getattr", "build_tuple"):
                    spent += each.value.list_vars() if isinstance(each.value, ir.Expr) else []
                    each.value = ir.Const(None, each.loc)
    body._definitions = ir_utils.build_definitions(body.blocks)
