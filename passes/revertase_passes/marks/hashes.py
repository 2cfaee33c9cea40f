"""The mark on a step of a hash that may overflow: a call with its operands, and no result."""

from revertase_passes.ir.values import Module

HASH = "llvm.revertase.hash."  # then the opcode; named as LLVM's are, it lets its loop be unrolled


def has_hash_marks(module: Module) -> bool:
    return any(name.startswith(HASH) for name in module.functions)


def drop_hash_marks(module: Module) -> None:
    for function in module.definitions() if has_hash_marks(module) else ():
        function.remove({each for each in function.instructions() if each.calls(HASH)})
    for name in [name for name in module.functions if name.startswith(HASH)]:
        del module.functions[name]
