"""Run IR, to compare what a function does before and after a pass."""

import ctypes
import sys
from pathlib import Path

import llvmlite.binding as ll
import numpy as np

from revertase_passes import llvm
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.verifier import verify_module

EXAMPLES = Path(__file__).parent / "ll"


def examples(folder):
    return sorted((EXAMPLES / folder).glob("*.ll"))


def verified_text(module):
    verify_module(module)
    text = print_module(module)
    llvm.verify(text)
    return text


_with_sites = []


class Compiled:
    """A module's machine code, with no optimisation of its IR. Valid while this object lives."""

    def __init__(self, ir):
        module = ll.parse_assembly(ir)
        module.verify()
        self._engine = ll.create_mcjit_compiler(module, llvm.host_machine())
        self._engine.finalize_object()
        if "@tape.site" in ir:  # the runtime lists these, as Numba never frees a derivative's code
            _with_sites.append(self)

    def function(self, name, result, *parameters):
        return ctypes.CFUNCTYPE(result, *parameters)(self._engine.get_function_address(name))

    def outcome(self, a, b, name="f"):
        """The status of `i32 f(ptr memory, i64 a, i64 b)`, and its 64 doubles afterwards."""
        memory = np.arange(1.0, 65.0)
        call = self.function(name, ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        return call(memory.ctypes.data, a, b), memory.view(np.int64).tolist()


def assert_same_behaviour(before, after, arguments=range(-1, 7)):
    old, new = Compiled(before), Compiled(after)
    for a in arguments:
        for b in arguments:
            assert new.outcome(a, b) == old.outcome(a, b), f"f({a}, {b}) differs in:\n{after}"


def lines_run(function, *arguments):
    """The lines of Python that a call executes: a measure of work that, unlike time, repeats."""
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(previous)
    return count
