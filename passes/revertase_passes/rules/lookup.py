"""Find the rule for an instruction, whatever the float width or the spelling of its callee."""

from collections.abc import Mapping

from revertase_passes.ir.intrinsics import PREFIX, SPECIAL
from revertase_passes.ir.values import Function, Instruction
from revertase_passes.rules import arithmetic, libdevice, libm
from revertase_passes.rules.rule import Rule


def function_rule(function: Function, aliases: Mapping[str, str]) -> Rule | None:
    if not function.is_declaration:
        return None
    name = aliases.get(function.name, function.name)
    if name.startswith(PREFIX):
        return arithmetic.INTRINSICS.get(name.split(".")[1])
    if name.startswith(SPECIAL):
        from revertase_passes.rules import special  # few kernels need its long table

        return special.BY_SYMBOL.get(name)
    if name.startswith("llvm."):
        # Unlike libm's, LLVM's frexp returns a pair.
        return None if function.result.is_aggregate else libm.FUNCTIONS.get(name.split(".")[1])
    if not function.arguments or not function.arguments[0].type.is_float:
        return None
    table = libdevice.FUNCTIONS if name.startswith(libdevice.LIBDEVICE) else libm.FUNCTIONS
    name = name.removeprefix(libdevice.LIBDEVICE)
    return table.get(name) or table.get(name.removesuffix("f"))


def math_name(instruction: Instruction, aliases: Mapping[str, str]) -> str:
    """Its opcode, or for a call the name of the function for doubles."""
    name = instruction.callee_name or instruction.opcode
    name = aliases.get(name, name).removeprefix(libdevice.LIBDEVICE)
    if name.startswith(("llvm.", PREFIX)):
        return name.split(".")[1]
    return name[:-1] if name.endswith("f") and name[:-1] in libm.FUNCTIONS else name


def rule_for(instruction: Instruction, aliases: Mapping[str, str]) -> Rule | None:
    if isinstance(instruction.callee, Function):
        return function_rule(instruction.callee, aliases)
    return arithmetic.INSTRUCTIONS.get(instruction.opcode)
