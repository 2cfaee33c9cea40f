"""A block's statements in one list with those of the straight-line functions that it calls.

A callee keeps its own typed IR, and is lowered by a lowerer of its own into its caller's function.
"""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numba import types
from numba.core import ir as numba_ir
from numba.core import ir_utils

from revertase.host.aliases import Descriptor, Library, Lowerer, NumbaType

_MOST_STATEMENTS = 3000  # that inlining may add to one block


@dataclass(frozen=True)
class Body:
    """A function's typed IR."""

    function: numba_ir.FunctionIR
    descriptor: Descriptor
    options: tuple[object, ...]  # a callee is inlined only where these are its caller's

    @cached_property
    def definitions(self) -> dict[str, list[Any]]:
        return dict(ir_utils.build_definitions(self.function.blocks))

    @cached_property
    def statements(self) -> list[numba_ir.Stmt] | None:
        """None unless it runs straight to a `return`, and assigns each variable once."""
        blocks = self.function.blocks
        (block, *others), restype = blocks.values(), self.descriptor.restype
        last = block.terminator
        if others or not isinstance(last, numba_ir.Return):
            return None
        if any(type(each).__module__ != numba_ir.__name__ for each in block.body):
            return None  # it has a parallel loop
        counts = Counter(each.target.name for each in block.find_insts(numba_ir.Assign))
        is_plain = max(counts.values()) == 1 and self.descriptor.typemap[last.value.name] == restype
        return block.body if is_plain and not isinstance(restype, types.Optional) else None


def body_of(lowerer: Lowerer) -> Body:
    if not hasattr(lowerer, "body"):
        context = lowerer.context
        fastmath = frozenset(getattr(context.fastmath, "flags", ()))
        options = fastmath, type(context.error_model), context.enable_debuginfo
        lowerer.body = Body(lowerer.func_ir, lowerer.fndesc, options)
    body: Body = lowerer.body
    return body


@dataclass(eq=False)
class Frame:
    """The function that is being lowered, or one call that is inlined into it."""

    body: Body
    lowerer: Lowerer = None  # a callee gets one at its first statement
    caller: Frame | None = None
    call: numba_ir.Assign | None = None
    arguments: list[numba_ir.Var | None] = field(default_factory=list)  # None for a default
    library: Library = None

    def typeof(self, variable: numba_ir.Var) -> NumbaType:
        return self.body.descriptor.typemap[variable.name]

    def signature(self, node: numba_ir.Inst) -> Any:
        return self.body.descriptor.calltypes.get(node)

    def definition(self, variable: numba_ir.Var) -> Any:
        """What is assigned to a variable, if that happens in one place only."""
        found = self.body.definitions.get(variable.name, ())
        return found[0] if len(found) == 1 else None

    def enter(self) -> None:
        assert self.caller is not None and self.call is not None
        outer = self.caller.lowerer
        outer.context.add_linking_libs([self.library])  # so that its globals are still checked
        inner = self.lowerer = copy.copy(outer)
        inner.func_ir, inner.fndesc = self.body.function, self.body.descriptor
        inner.varmap, inner._blk_local_varmap, inner.fnargs = {}, {}, {}
        inner._singly_assigned_vars = set(self.body.definitions)
        inner.debuginfo = _inlined_lines(outer.debuginfo, self.body, self.call.loc.line)
        inner.defn_loc = self.body.function.loc


def _inlined_lines(callers: Any, body: Body, line: int) -> Any:
    """Debug information as LLVM's inliner would leave it, so that errors name both lines."""
    lines, site, loc = copy.copy(callers), callers._di_location(line), body.function.loc
    names = body.descriptor.qualname, body.descriptor.mangled_name
    lines.own_location = callers.inlined(os.path.abspath(loc.filename), *names, loc.line, site)
    return lines


def flattened(root: Frame, block: numba_ir.Block) -> list[tuple[Frame, numba_ir.Stmt]]:
    """A call that is inlined gives way to its callee's statements, down to the `return`."""
    found: list[tuple[Frame, numba_ir.Stmt]] = []
    pending: list[tuple[Frame, Iterator[numba_ir.Stmt]]] = [(root, iter(block.body))]
    budget = _MOST_STATEMENTS
    while pending:
        frame, rest = pending[-1]
        if (statement := next(rest, None)) is None:
            pending.pop()
            continue
        callee = _callee(root, frame, statement)
        if callee and (statements := callee.body.statements) and len(statements) <= budget:
            budget -= len(statements)
            pending.append((callee, iter(statements)))
        else:
            found.append((frame, statement))
    return found


def _callee(root: Frame, frame: Frame, statement: numba_ir.Stmt) -> Frame | None:
    """A function with a rule or a checkpoint is lowered otherwise, and has no `body` here."""
    call = statement.value if isinstance(statement, numba_ir.Assign) else None
    if not isinstance(call, numba_ir.Expr) or call.op != "call" or call.vararg or call.target:
        return None
    function, signature = frame.typeof(call.func), frame.signature(call)
    if type(function) not in (types.Dispatcher, types.Function) or signature.pysig is None:
        return None
    if not any(isinstance(each, types.Array) for each in (*signature.args, signature.return_type)):
        return None
    if isinstance(signature.return_type, types.Phantom):  # never lowered
        return None
    lowering = root.lowerer.context.get_function(function, signature)
    libraries: Sequence[Library] = getattr(lowering, "libs", ())
    body = getattr(libraries[0], "inlinable", None) if len(libraries) == 1 else None
    if body is None or body.options != root.body.options:
        return None
    given = signature.pysig.bind(*call.args, **dict(call.kws)).arguments
    arguments = [given.get(name) for name in signature.pysig.parameters]
    is_starred = any(
        isinstance(each, types.StarArgTuple | types.StarArgUniTuple) for each in signature.args
    )
    is_exact = tuple(signature.args) == tuple(body.descriptor.argtypes) and not is_starred
    if not is_exact or not all(
        each is not None or isinstance(numba_type, types.Omitted)
        for each, numba_type in zip(arguments, signature.args, strict=True)
    ):
        return None
    return Frame(body, None, frame, statement, arguments, libraries[0])
