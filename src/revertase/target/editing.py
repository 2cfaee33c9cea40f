"""The pipeline of the kernels that we make of Python functions, which edits their IR first."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CodeType, FunctionType
from typing import Any

import numba
from numba import types
from numba.core import bytecode, compiler, errors, interpreter, ir, ir_utils, postproc

from revertase.host.aliases import CompileResult, Signature
from revertase.target.argument_tests import fold_tests, has_tests
from revertase.target.failures import explaining
from revertase.target.proxies import ObjectProxy, is_unusable, refuse_comparison
from revertase.target.python_containers import settle_containers, step_of
from revertase.target.reads import SUPER

_COMPARISONS = operator.is_, operator.is_not, operator.eq, operator.ne


class Default(Enum):
    LIVE = auto()  # a lifted kernel's default, where the function's own is in the closure


@dataclass(frozen=True)
class Source:
    """A function without the values to lift: those of the free variables not in `frozen`."""

    code: CodeType
    globals: dict[str, Any]
    frozen: Mapping[str, object]
    defaults: tuple[Any, ...] | None = None
    keyword_defaults: dict[str, Any] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # as `njit` takes them
    declared: Signature = None  # the one signature that the function is restricted to
    others: tuple[str, ...] = ()  # to lift too: `global`, `owner.attribute` or `parameter=`
    qualname: str | None = None
    is_checkpointed: bool = False
    is_from_python: bool = False  # as against an inner function of compiled code
    receiver: str | None = None  # a method's first parameter, which is read as a global is
    folded: tuple[str, ...] = ()  # the receiver and chains of attributes that `globals` holds
    fallback: tuple[str, str] | None = None  # a variable, and one to use if that does not compile
    is_plain: bool = False  # so it means what it does in Python, and not in Numba
    read_early: tuple[str, ...] = ()  # those of `lifted` that must not be written
    is_callee: bool = False
    callees: tuple[weakref.ref[Any], ...] = ()  # the kernels that it reads, for an error to list

    @property
    def lifted(self) -> list[str]:
        return [*(name for name in self.code.co_freevars if name not in self.frozen), *self.others]

    @property
    def constants(self) -> tuple[tuple[str, object], ...]:
        return tuple((name, self.globals[name]) for name in self.folded)


def afresh(pipeline: compiler.CompilerBase, kind: type) -> Any:
    """A new pipeline for the same job, since one that has failed cannot run again."""
    state = pipeline.state
    contexts = state.typingctx, state.targetctx
    return kind(*contexts, None, state.args, state.return_type, state.flags, state.locals)


class Editing(compiler.CompilerBase):
    """It edits the IR before any pass can fold a captured value into it."""

    source: Source
    has_closure: bool  # as its first argument

    def compile_extra(self, function: FunctionType) -> CompileResult:
        source = self.source
        with explaining(function, source.callees) if source.is_from_python else nullcontext():
            if not (self.has_closure or source.folded or source.fallback or self._has_tests):
                return super().compile_extra(function)
            if not source.fallback:
                return self._compile(function, {})
            try:
                return afresh(self, type(self))._compile(function, {})
            except errors.TypingError:
                return self._compile(function, dict([source.fallback]))

    @property
    def _has_tests(self) -> bool:
        return self.source.is_plain and has_tests(self.source.code, self.state.args)

    def _compile(self, function: FunctionType, renamed: Mapping[str, str]) -> CompileResult:
        source, body = self.source, self._frontend(function)
        scope, blocks = body.blocks[min(body.blocks)].scope, body.blocks.values()
        closure = scope.get_exact(body.arg_names[0]) if self.has_closure else None
        constants = dict(source.constants) | {n: source.frozen.get(n) for n in renamed.values()}
        lifted, edits, names = source.lifted, [], {}
        for assignment in (each for block in blocks for each in block.find_insts(ir.Assign)):
            name, loc = self._name_of(body, assignment.value), assignment.loc
            name = names[id(assignment)] = renamed.get(name or "", name)
            if name in lifted:
                value = ir.Expr.static_getitem(closure, lifted.index(name), None, loc)
                edits.append((assignment, value))
            elif name in constants:  # as a global, it can decide a branch before that is typed
                # Numba says why it cannot type a global only if the function has one of that name.
                label = name if is_unusable(constants[name]) else name.replace(".", ":")
                edits.append((assignment, ir.Global(label, constants[name], loc)))
            elif name == "super" and SUPER in (*lifted, *constants):
                edits.append((assignment, ir.Const(None, loc)))
        for assignment, value in edits:
            assignment.value = value
        settle_containers(body, [(each, names[id(each)]) for each, _ in edits], constants)
        body._definitions = ir_utils.build_definitions(body.blocks)
        for block in body.blocks.values():
            for call in block.find_exprs("call") if closure else ():
                if getattr(_constant(body, call.func), "py_func", None) is function:
                    call.args = [closure, *call.args]
            for test in (each for each in block.find_exprs("binop") if each.fn in _COMPARISONS):
                if all(isinstance(_constant(body, v), ObjectProxy) for v in (test.lhs, test.rhs)):
                    refuse_comparison(loc=test.loc)
        if self._has_tests:
            fold_tests(body, self.state.args)
        if source.declared is not None:
            self.state.return_type = source.declared.return_type
        return self.compile_ir(body)

    def _frontend(self, function: FunctionType) -> ir.FunctionIR:
        """The receiver is read as a last argument, and then becomes a global."""
        if (receiver := self.source.receiver) is None:
            return compiler.run_frontend(function)
        identity = bytecode.FunctionIdentity.from_function(function)
        reader = interpreter.Interpreter(identity)
        reader.arg_names = [*identity.arg_names, receiver]
        body = reader.interpret(bytecode.ByteCode(identity))
        body.arg_names = identity.arg_names
        for assignment in body.blocks[min(body.blocks)].find_insts(ir.Assign):
            if isinstance(assignment.value, ir.Arg) and assignment.value.name == receiver:
                assignment.value = ir.Global(receiver, None, assignment.loc)
        body._definitions = ir_utils.build_definitions(body.blocks)
        postproc.PostProcessor(body).run()
        return body

    def _name_of(self, body: ir.FunctionIR, value: ir.Inst | ir.Var) -> str | None:
        """What an assignment reads, as `Source.lifted` would spell it."""
        if isinstance(value, ir.Arg):
            given = self.state.args[value.index]
            if isinstance(given, types.Omitted):
                return f"{value.name}=" if given.value is Default.LIVE else None
            return f"{value.name}=" if given == numba.typeof(Default.LIVE) else None
        attributes: list[str] = []
        while isinstance(value, ir.Expr) and (step := step_of(body, value)):
            attributes.insert(0, step)
            value = ir_utils.guard(ir_utils.get_definition, body, value.value)
        if isinstance(value, ir.Expr) and value.op == "call" and not value.args:
            is_super = _constant(body, value.func) is super
            return ".".join([SUPER, *attributes]) if is_super else None
        is_named = isinstance(value, ir.FreeVar | ir.Global)
        return ".".join([value.name, *attributes]) if is_named else None


def _constant(body: ir.FunctionIR, variable: ir.Var) -> object:
    definition = ir_utils.guard(ir_utils.get_definition, body, variable)
    return definition.value if isinstance(definition, ir.FreeVar | ir.Global) else None
