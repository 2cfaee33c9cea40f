"""How calls that pass messages between processes are marked.

Such a call is a custom one, named `PREFIX`, a `Communication`, a dot and anything. What it writes
is varied whatever it reads, and what it reads is useful whatever it writes: that is for another
process to say.
"""

from enum import IntFlag, StrEnum

from revertase_passes.ir.values import Instruction, Module

PREFIX = "revertase_mpi."
IS_JOINED = PREFIX + "is_joined"  # `i1 ()`, which a front end's code asks before any such call
MESSAGE = "<message>"  # in place of the name of the argument that varied data depends on


class Communication(StrEnum):
    PASSES = "passes"  # anything but these
    COLLECTS = "collects"  # one process gets the data of all
    SPREADS = "spreads"  # all get the data of one
    REPLICATES = "replicates"  # all get the data of all
    RESULT = "result"  # leaves the result as it is, and chooses its seed


class Provenance(IntFlag):
    """What a result is made of. It is the last operand of a `RESULT` call."""

    COMBINED = 1  # active data of all processes, which each has been given
    OWN = 2  # active data that only this process has been given
    ZERO = 4  # on some path it is the constant 0


_BY_NAME = {PREFIX + each: each for each in Communication}


def _named(symbol: str) -> Communication | None:
    return _BY_NAME.get(".".join(symbol.split(".")[:2])) if symbol.startswith(PREFIX) else None


def communication_of(call: Instruction) -> Communication | None:
    return _named(call.callee_name or "")


def is_message(symbol: str) -> bool:
    return _named(symbol) is not None


def has_result(module: Module) -> bool:
    return Communication.RESULT in map(_named, module.functions)
