"""The rewrite that lets compiled code give revertase a lambda, inner `def` or plain function.

Numba has no type for these. A rewrite replaces each, in the arguments of calls to revertase only,
by a dispatcher or by a closure tuple. The tuple is built at the call, so that it holds what the
captured variables hold then.
"""

from types import FunctionType, ModuleType
from typing import Any

from numba.core import ir, ir_utils, rewrites
from numba.core.compiler import StateDict

from revertase.errors import NotDifferentiableError
from revertase.host import patches
from revertase.host.kernels import package_of
from revertase.target.callables import is_bound, name_of
from revertase.target.editing import Source
from revertase.target.lifting import closure_class
from revertase.target.record_owners import variables_read
from revertase.target.resolution import frozen as frozen_kernel

_UNKNOWN = object()
_EVALUATORS = ("autodiff", "jvp", "vjp")  # these are done with their function when they return


def install() -> None:
    patches.register_rewrite("before-inference", _PassFunctions)


class _PassFunctions(rewrites.Rewrite):
    def __init__(self, state: StateDict = None) -> None:
        super().__init__(state)
        self._state = state
        # Numba also rewrites an inner function before inlining it, with None for what it captures.
        self._knows_captures = state.typingctx is not None

    def match(
        self, body: ir.FunctionIR, block: ir.Block, typemap: object, calltypes: object
    ) -> bool:
        self._body, self._block = body, block
        return any(map(self._functions_passed, block.find_insts(ir.Assign)))

    def apply(self) -> ir.Block:
        self._statements: list[Any] = []
        for statement in self._block.body:
            if passed := self._functions_passed(statement):
                self._captured: set[str] = set()
                call = statement.value
                new = {name: self._function(v, call.loc) for name, v in passed.items()}
                call.args = [new.get(value.name, value) for value in call.args]
                call.kws = [(key, new.get(value.name, value)) for key, value in call.kws]
                self._check_not_outdated(statement)
            self._statements.append(statement)
        self._block.body = self._statements
        self._body._definitions = ir_utils.build_definitions(self._body.blocks)
        self._remove_unused_functions()
        return self._block

    def _functions_passed(self, statement: ir.Stmt) -> dict[str, Any]:
        call: Any = getattr(statement, "value", None)
        if not _is(call, "call") or not _is_ours(self._constant(call.func)):
            return {}
        values = [*call.args, *(value for _, value in call.kws)]
        return {value.name: value for value in values if self._needs_type(value)}

    def _definition(self, variable: ir.Var) -> Any:
        return ir_utils.guard(ir_utils.get_definition, self._body, variable)

    def _constant(self, variable: ir.Var) -> object:
        definition = self._definition(variable)
        if isinstance(definition, ir.FreeVar) and not self._knows_captures:
            return _UNKNOWN
        if isinstance(definition, ir.Global | ir.FreeVar | ir.Const):
            return definition.value
        if _is(definition, "getattr"):
            owner = self._constant(definition.value)
            if isinstance(owner, ModuleType):
                return getattr(owner, definition.attr, _UNKNOWN)
        return _UNKNOWN

    def _needs_type(self, variable: ir.Var) -> bool:
        definition = self._definition(variable)
        if _is(definition, "make_function"):
            captured = map(self._definition, self._captures(definition))
            return self._knows_captures or not any(isinstance(c, ir.FreeVar) for c in captured)
        value = self._constant(variable)
        if not _is_pythons(value) or not self._knows_captures:
            return False
        try:
            self._state.typingctx.resolve_value_type(value)
        except ValueError:
            return True
        return False

    def _captures(self, function: ir.Expr) -> list[Any]:
        return self._definition(function.closure).items if function.closure else []

    def _function(self, variable: ir.Var, loc: ir.Loc) -> ir.Var:
        """A new variable that Numba can type, for the function in `variable`."""
        function = self._definition(variable)
        if not _is(function, "make_function"):
            plain: Any = self._constant(variable)
            return self._assign(ir.Global(name_of(plain), frozen_kernel(plain), loc), loc)
        code = function.code
        frozen, lifted = {}, []
        for name, captured in zip(code.co_freevars, self._captures(function), strict=True):
            if (value := self._constant(captured)) is not _UNKNOWN:
                frozen[name] = value
            elif self._needs_type(captured):
                lifted.append(self._function(captured, loc))
            else:
                lifted.append(captured)
                self._captured.add(captured.name)
        namespace = self._body.func_id.func.__globals__
        source = Source(code, namespace, frozen, self._defaults(function), options=self._options())
        label = f"a global of {code.co_name}"  # if one changes, so does the class
        made = self._assign(ir.Global(label, closure_class(source), loc), loc)
        return self._assign(ir.Expr.call(made, lifted, (), loc), loc)

    def _options(self) -> dict[str, Any]:
        """Those that the function would have if Numba had inlined it."""
        flags = self._state.get("flags")
        if flags is None:
            return {}
        return {
            "error_model": flags.error_model,
            "boundscheck": flags.boundscheck,
            "fastmath": set(getattr(flags.fastmath, "flags", ())),
        }

    def _defaults(self, function: ir.Expr) -> tuple[Any, ...] | None:
        if function.defaults is None:
            return None
        definition = self._definition(function.defaults)
        if isinstance(definition, ir.Const):
            return tuple(definition.value)
        values = tuple(map(self._constant, definition.items))
        if any(value is _UNKNOWN for value in values):
            raise NotDifferentiableError(
                f"`{function.code.co_name}` ({_place(function)}) has a default that is not a "
                "constant.\n  Fix: capture the value, or pass it as an argument. [closure-capture]"
            )
        return values

    def _assign(self, value: object, loc: ir.Loc) -> ir.Var:
        target = self._block.scope.redefine(ir_utils.mk_unique_var("$function"), loc)
        self._statements.append(ir.Assign(value, target, loc))
        return target

    def _check_not_outdated(self, origin: ir.Assign) -> None:
        """`g = grad(lambda ...)` holds a copy of each captured variable, which must stay true."""
        holders = self._holders(origin)
        rest = self._block.body[self._block.body.index(origin) + 1 :]
        pending: list[tuple[list[Any], Any, str | None]] = [(rest, self._block, None)]
        seen = set()
        while pending:
            statements, block, changed = pending.pop()
            for statement in statements:
                if statement is origin:
                    break
                if changed and holders.intersection(variables_read(statement)):
                    raise NotDifferentiableError(
                        f"`{changed}` is assigned after a function that captures it is given to "
                        f"revertase ({_place(origin)}), and before the result is used "
                        f"({_place(statement)}).\n  Fix: assign it first, or pass it "
                        "in. [closure-capture]"
                    )
                if isinstance(statement, ir.Assign) and statement.target.name in self._captured:
                    changed = statement.target.name
            else:
                for label in block.terminator.get_targets():
                    if (label, changed) not in seen:
                        seen.add((label, changed))
                        successor = self._body.blocks[label]
                        pending.append((successor.body, successor, changed))

    def _holders(self, origin: ir.Assign) -> set[str]:
        """The variables that may hold the functions given to a call, or ones made from them."""
        holders = {origin.target.name} if self._passes_on(origin.value) else set()
        assignments = [a for b in self._body.blocks.values() for a in b.find_insts(ir.Assign)]
        while more := {
            each.target.name
            for each in assignments
            if each.target.name not in holders
            and holders.intersection(variables_read(each))
            and self._passes_on(each.value)
        }:
            holders |= more
        return holders

    def _passes_on(self, value: ir.Inst | ir.Var) -> bool:
        if not _is(value, "call"):
            return True
        callee = self._constant(value.func)
        return _is_ours(callee) and getattr(callee, "__name__", None) not in _EVALUATORS

    def _remove_unused_functions(self) -> None:
        """Numba would try to compile each that is left, and refuse those that capture."""
        blocks = self._body.blocks.values()
        while True:
            used = {name for block in blocks for s in block.body for name in variables_read(s)}
            unused = {
                id(assignment)
                for block in blocks
                for assignment in block.find_insts(ir.Assign)
                if assignment.target.name not in used and self._is_function_part(assignment.target)
            }
            if not unused:
                return
            for block in blocks:
                block.body = [statement for statement in block.body if id(statement) not in unused]
            self._body._definitions = ir_utils.build_definitions(self._body.blocks)

    def _is_function_part(self, variable: ir.Var) -> bool:
        definition = self._definition(variable)
        return (
            _is(definition, "make_function")
            or _is(definition, "build_tuple")
            or _is_pythons(self._constant(variable))
        )


def _is(value: object, operation: str) -> bool:
    return isinstance(value, ir.Expr) and value.op == operation


def _is_pythons(value: object) -> bool:
    return isinstance(value, FunctionType) or is_bound(value)


def _is_ours(callee: object) -> bool:
    return package_of(getattr(callee, "__module__", "")) == "revertase" and callable(callee)


def _place(node: ir.Inst) -> str:
    return f"{node.loc.filename}:{node.loc.line}"
