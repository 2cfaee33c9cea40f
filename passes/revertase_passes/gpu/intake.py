"""Turn NVVM modules into one function that the passes, which know no GPU, can read.

Thread indices, shared arrays and constant arrays become parameters. A shared array is then a
`CONST` region like any other, and gets a private shadow if it is used as scratch space.
"""

import re
from dataclasses import dataclass, replace

from revertase_passes import llvm
from revertase_passes.gpu import libdevice, nvvm
from revertase_passes.gpu.contract import Source
from revertase_passes.ir import intrinsics
from revertase_passes.ir.builder import Builder
from revertase_passes.ir.lexer import respell
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.types import I32, I64, PTR, VOID
from revertase_passes.ir.values import (
    Argument,
    Constant,
    Function,
    Instruction,
    Module,
    Value,
    Variable,
    constant,
    zero,
)
from revertase_passes.prepare.inlining import internalise
from revertase_passes.request import Activity, External, Parameter, Region, Request, Role
from revertase_passes.utils.dead_code import remove_dead_globals
from revertase_passes.utils.rewriter import rewrite

ENTRY = "revertase.kernel"
AXES = "xyz"
DYNAMIC_SIZE = "dynamic_smem_size"
# Each register's least value and its bound, which let LLVM drop tests for negative indices.
REGISTERS = {
    **{f"tid.{axis}": (0, 1024) for axis in AXES},
    **{f"ntid.{axis}": (1, 1025) for axis in AXES},
    **{f"ctaid.{axis}": (0, 2**31 - 1) for axis in AXES},
    **{f"nctaid.{axis}": (1, 2**31) for axis in AXES},
    DYNAMIC_SIZE: (0, 2**31),
}
STATUS, TOKEN = "status", "token"  # where a kernel leaves its status; see `barriers` for the other

_DECLARATION = re.compile(r'^declare .*?@"?([^"(]+)"?\(.*\)', re.MULTILINE)
_REPORT = "revertase_report"
_FAST_TANH = "tanh.approx.f32"
# What an earlier derivative defines only so that NVVM can compile it, by the start of its name.
_OURS = re.compile(
    r"revertase_(scale|product|quotient|squared_sech|with_slope|refused|add_anywhere)"
    r"_[fi]\d+_?(\w*)"
)
_SOME_FLOATS = ((0, "float"),)  # which bytes of scratch space are floats follows from the stores


@dataclass(frozen=True)
class Intake:
    """`request` has the source's parameters and regions, and then ours."""

    request: Request
    symbols: nvvm.Symbols
    positions: dict[str, int]  # of the registers, `STATUS` and `TOKEN` among the parameters
    variables: dict[int, Variable]  # by position; all dynamic shared arrays are one

    def region_at(self, position: int) -> int:
        region = self.request.parameters[position].region
        assert region is not None
        return region


def is_dynamic(variable: Variable) -> bool:
    return nvvm.address_space(variable) == nvvm.SHARED_SPACE and variable.initialiser is None


def take_in(source: Source) -> Intake:
    symbols = nvvm.Symbols()
    texts = [_with_stand_ins(each) for each in source.modules]
    for text in texts:
        symbols.declarations |= {match[1]: match[0] for match in _DECLARATION.finditer(text)}
    module = parse_module(llvm.link(texts))
    module.variables.pop("llvm.used", None)
    module.metadata = {k: text for k, text in module.metadata.items() if "@" not in text}
    _add_entry(module, module.functions[source.request.entry])
    for function in module.definitions():
        _adapt(module, function, source, symbols)
    libdevice.mark_pure(module)
    internalise(module, {ENTRY})
    remove_dead_globals(module)
    module = parse_module(llvm.optimise(print_module(module), 0))  # this only inlines
    return _with_parameters(module, source.request, symbols)


def _with_stand_ins(text: str) -> str:
    """Typed pointers need LLVM's parser, which upgrades whatever it recognises as NVVM's."""

    def spell(token: str) -> str:
        is_intrinsic = token.startswith(("@llvm.nvvm.", '@"llvm.nvvm.'))
        return token.replace("llvm.", "", 1) if is_intrinsic else token

    lines = (line for line in text.split("\n") if not line.startswith(("target ", "!nvvm")))
    return respell("\n".join(lines), spell)


def _add_entry(module: Module, kernel: Function) -> None:
    arguments = [Argument(each.type, each.name) for each in kernel.arguments]
    builder = Builder(module.add(Function(ENTRY, I32, arguments)).add_block("entry"))
    status = builder.call(kernel, arguments)
    builder.ret(constant(I32, 0) if kernel.result is VOID else status)


def _adapt(module: Module, function: Function, source: Source, symbols: nvvm.Symbols) -> None:
    function.attributes = "alwaysinline " * (function.name != ENTRY) + nvvm.ATTRIBUTES

    def change(builder: Builder, each: Instruction) -> Value | None:
        name, first = each.callee_name or "", next(iter(each.operands), None)
        if each.type.is_float or each.opcode == "fcmp":
            each.flags = tuple(flag for flag in each.flags if flag == "volatile")
        if each.opcode == "addrspacecast" and isinstance(first, Variable):
            return symbols.address(module, builder, first)
        if isinstance(each.callee, Constant):
            return _assembly(module, builder, each, symbols)
        if name == source.reporter:
            return nvvm.call(module, builder, _REPORT, VOID, *each.operands)
        if match := _OURS.match(name):
            return _our_own(module, builder, each, *match.groups())
        if name == f"{nvvm.REGISTER}warpsize":
            return constant(I32, 32)
        for pattern, operation in source.unsound.items():
            if re.search(pattern, name):
                _fence_off(module, builder, each, operation, pattern in source.inactive)
        return libdevice.without_pointers(module, builder, each)

    rewrite(function, change)
    for external in (each for each in module.functions.values() if each.is_declaration):
        if external.name == f"{nvvm.REGISTER}laneid":
            external.attributes = intrinsics.PURE
        elif external.name.startswith("nvvm.") and not external.attributes:
            external.attributes = "convergent nounwind"


def _assembly(module: Module, builder: Builder, call: Instruction, symbols: nvvm.Symbols) -> Value:
    assert isinstance(call.callee, Constant)
    text = call.callee.text
    name = nvvm.REGISTER + DYNAMIC_SIZE if f"%{DYNAMIC_SIZE};" in text else symbols.assembled(text)
    return nvvm.call(module, builder, name, call.type, *call.operands)


def _our_own(module: Module, builder: Builder, call: Instruction, name: str, text: str) -> Value:
    if name == "refused":
        return _refused(module, builder, call.operands[0], bytes.fromhex(text).decode())
    if name == "add_anywhere":
        atomic = nvvm.ATOMIC_ADD + intrinsics.mangle(call.operands[1].type)
        return nvvm.call(module, builder, atomic, call.operands[1].type, *call.operands)
    return builder.call(intrinsics.guarded_function(module, name, call.type), call.operands)


def _fence_off(
    module: Module, builder: Builder, call: Instruction, operation: str, is_inactive: bool
) -> None:
    """The first operand is where the result goes."""
    for position, value in enumerate(call.operands[1:], 1):
        if value.type.is_pointer:
            _refused(module, builder, value, operation)
        elif value.type.is_float and is_inactive:
            flat = intrinsics.guarded_function(module, "with_slope", value.type)
            call.operands[position] = builder.call(flat, (value, zero(value.type)))
        elif value.type.is_float:
            call.operands[position] = _refused(module, builder, value, operation)


def _refused(module: Module, builder: Builder, value: Value, operation: str) -> Value:
    name = f"{intrinsics.REFUSED}{intrinsics.mangle(value.type)}.{operation}"
    attributes = intrinsics.PURE if value.type.is_float else "nounwind"
    return builder.call(module.declare(name, value.type, [value.type], attributes), [value])


def _with_parameters(module: Module, request: Request, symbols: nvvm.Symbols) -> Intake:
    entry = module.functions[ENTRY]
    parameters, regions = list(request.parameters), list(request.regions)
    positions: dict[str, int] = {}
    variables: dict[int, Variable] = {}
    given: dict[str, Value] = {}

    def add(argument: Argument, region: Region | None = None) -> Argument:
        activity = region.activity if region else Activity.CONST
        parameters.append(Parameter(argument.name, activity, len(regions) if region else None))
        regions.extend([region] if region else [])
        entry.arguments.append(argument)
        return argument

    for name, (least, bound) in REGISTERS.items():
        positions[name] = len(parameters)
        given[nvvm.REGISTER + name] = add(Argument(I64, name, f"range(i64 {least}, {bound})"))
    positions[STATUS], positions[TOKEN] = len(parameters), len(parameters) + 1
    status = add(Argument(PTR, STATUS), Region(STATUS))
    add(Argument(PTR, TOKEN), Region(TOKEN, Activity.ACTIVE, _SOME_FLOATS))
    dynamic: Argument | None = None
    for number, variable in enumerate(symbols.variables):
        if not (is_dynamic(variable) and dynamic):
            is_shared = nvvm.address_space(variable) == nvvm.SHARED_SPACE
            name = "a shared array" if is_shared else "a constant array"
            variables[len(parameters)] = variable
            add(Argument(PTR, "array"), Region(name, floats=_SOME_FLOATS))
            dynamic = entry.arguments[-1] if is_dynamic(variable) else dynamic
        argument = (is_dynamic(variable) and dynamic) or entry.arguments[-1]
        given[f"{nvvm.VARIABLE}{number}"] = argument

    def change(builder: Builder, each: Instruction) -> Value | None:
        if each.callee_name == _REPORT:
            return builder.store(each.operands[0], status)
        value = given.get(each.callee_name or "")
        return value and builder.cast("trunc", value, each.type)

    rewrite(entry, change)
    aliases = libdevice.aliases_of(module.functions)
    for text in (each for each in symbols.assembly if _FAST_TANH in each):
        aliases[symbols.assembled(text)] = "tanh"
    request = replace(
        request,
        ir=print_module(module),
        entry=ENTRY,
        name=f"{ENTRY}.derivative",
        parameters=tuple(parameters),
        regions=tuple(regions),
        aliases=aliases,
        externals={"vprintf": External(Role.INERT)},
    )
    return Intake(request, symbols, positions, variables)
