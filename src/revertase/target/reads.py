"""The variables from outside that a code object reads, and where, as its bytecode shows."""

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from enum import Flag, auto
from types import CodeType
from typing import NamedTuple

from revertase.host.kernels import codes_within

_ATTRIBUTES = "LOAD_ATTR", "LOAD_METHOD"
_PASSES_KEYWORDS = [("BUILD_MAP", 0), ("DICT_MERGE", 1), ("CALL_FUNCTION_EX", 1)]  # around a load


class Where(Flag):
    BODY = auto()
    INNER_FUNCTION = auto()  # or a comprehension
    WITH_BLOCK = auto()  # which the interpreter runs, for `objmode`


class Variable(NamedTuple):
    name: str
    is_captured: bool  # or else global


Uses = dict[tuple[str, ...], Where]  # by the chain of attributes that is taken of the variable


TELLS_LISTS = "isinstance"  # among the loose attributes, if code can tell a list from a tuple
CALLED = "()"
SUPER = "super()"  # a variable of a method that calls it


def variables_of(root: CodeType, receiver: str | None = None) -> dict[Variable, Uses]:
    """A chain that is called ends in `CALLED`. The `receiver` counts as a global."""
    return _reads(root, receiver)[0]


def loose_attributes(root: CodeType, receiver: str | None) -> set[str]:
    """Those that it may take of anything else, such as an argument."""
    return _reads(root, receiver)[1]


@functools.lru_cache(1024)
def _reads(root: CodeType, receiver: str | None) -> tuple[dict[Variable, Uses], set[str]]:
    found: dict[Variable, Uses] = {Variable(name, True): {} for name in root.co_freevars}
    found |= {Variable(receiver, False): {}} if receiver else {}
    loose: set[str] = set()
    for code in codes_within(root):
        if by_name := {"getattr", "hasattr"}.intersection(code.co_names):
            loose |= by_name | {c for c in code.co_consts if type(c) is str and c.isidentifier()}
        if "isinstance" in code.co_names and not {"list", "tuple"}.isdisjoint(code.co_names):
            loose.add(TELLS_LISTS)
        instructions, blocks = _instructions(code)
        end = 0
        for i, each in enumerate(instructions):
            if each.opname in _ATTRIBUTES and i >= end:
                loose.add(each.argval)
            for variable, start in _loaded(instructions, i, root, code, receiver):
                end = start
                while instructions[end].opname in _ATTRIBUTES:
                    if instructions[end].is_jump_target:  # as in `(a if c else b).k`
                        break
                    end += 1
                chain = tuple(attribute.argval for attribute in instructions[start:end])
                chain += (CALLED,) * _is_called(instructions, i, end)
                is_interpreted = any(each.offset in block for block in blocks)
                place = Where.BODY if code is root else Where.INNER_FUNCTION
                where = Where.WITH_BLOCK if is_interpreted else place
                uses = found.setdefault(variable, {})
                uses[chain] = uses.get(chain, where) | where
    return found, loose


def _loaded(
    instructions: list[dis.Instruction],
    i: int,
    root: CodeType,
    code: CodeType,
    receiver: str | None,
) -> Iterator[tuple[Variable, int]]:
    """The variables that an instruction loads, each with where its attributes would start."""
    each = instructions[i]
    if each.opname == "LOAD_DEREF" and each.argval in root.co_freevars:
        yield Variable(each.argval, True), i + 1
    elif each.opname == "LOAD_GLOBAL":
        after = [next_one.opname for next_one in instructions[i + 1 : i + 3]]
        if receiver and each.argval == "super" and after == ["PRECALL", "CALL"]:
            yield Variable(SUPER, False), i + 3
        else:
            yield Variable(each.argval, False), i + 1
    elif receiver and (
        each.opname == "LOAD_DEREF" or ("LOAD_FAST" in each.opname and code is root)
    ):
        names = each.argval if isinstance(each.argval, tuple) else (each.argval,)  # one loads two
        for position, name in enumerate(names, 1):
            if name == receiver:
                yield Variable(receiver, False), i + (position == len(names))


def _is_called(instructions: list[dis.Instruction], first: int, end: int) -> bool:
    """Python pushes a null beside what it calls, unless that is a method."""
    head, last = instructions[first], instructions[end - 1]
    beside = instructions[first - 1 if sys.version_info < (3, 13) else end]
    has_flag = last.opname == "LOAD_ATTR" and sys.version_info >= (3, 12)
    if last.opname == "LOAD_METHOD" or (has_flag and (last.arg or 0) & 1):
        return True
    is_global = head.opname == "LOAD_GLOBAL" and head.argval != "super"
    return beside.opname == "PUSH_NULL" or bool(is_global and (head.arg or 0) & 1)


def _instructions(code: CodeType) -> tuple[list[dis.Instruction], list[range]]:
    """With the offsets of the `with` blocks that leave compiled code."""
    bytecode = dis.Bytecode(code)
    instructions = [each for each in bytecode if each.opname != "EXTENDED_ARG"]
    pairs = itertools.pairwise(instructions)
    exits = {first.offset for first, second in pairs if second.opname == "WITH_EXCEPT_START"}
    if "parallel_chunksize" in code.co_names:
        exits.clear()
    entries = bytecode.exception_entries  # type: ignore[attr-defined]
    return instructions, [range(each.start, each.end) for each in entries if each.target in exits]


def names_in(root: CodeType) -> list[str]:
    """Every attribute that the code may take, and more."""
    return sorted({name for code in codes_within(root) for name in code.co_names})


def without_keywords(code: CodeType) -> CodeType:
    """With `f(*args)` for `f(*args, **kwargs)`. A kernel takes no `**kwargs`, so they are empty."""
    if not code.co_flags & inspect.CO_VARKEYWORDS:
        return code
    has_rest = bool(code.co_flags & inspect.CO_VARARGS)
    name = code.co_varnames[code.co_argcount + code.co_kwonlyargcount + has_rest]
    instructions, edited = list(dis.get_instructions(code)), bytearray(code.co_code)
    for i, each in enumerate(instructions):
        names = each.argval if isinstance(each.argval, tuple) else (each.argval,)
        if each.opcode in (*dis.haslocal, *dis.hasfree) and name in names:
            run = instructions[i - 1 : i + 3]
            if [(one.opname, one.arg) for one in run if one is not each] != _PASSES_KEYWORDS:
                return code
            call = run[-1].offset
            edited[run[0].offset : call] = bytes([dis.opmap["NOP"], 0]) * 3
            edited[call + 1] = 0
    return code.replace(co_code=bytes(edited))
