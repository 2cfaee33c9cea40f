"""What a kernel may do besides using its arguments, and so whether it can be run again."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from numba import types
from numba.core import ir

from revertase.derivatives.rules.foreign import INDIRECT_CALL, foreign_among
from revertase.derivatives.rules.rule import SITES
from revertase.functional.source import parts_of
from revertase.host.abi import GENERATORS
from revertase.host.aliases import NumbaType
from revertase.host.structure import reachable_types
from revertase.request.externals import SHOWING
from revertase.target.extraction import Program
from revertase.target.foreign import address_of, scipy_export
from revertase_passes.ir.intrinsics import SPECIAL
from revertase_passes.marks.parallel import MARKERS

_POINTERS = types.ExternalFunctionPointer | types.FunctionType
_FLOAT32 = re.compile(r"\b(?:load|store|to) float\b|\bfloat %")

GENERATOR = types.NumPyRandomGeneratorType | types.NumPyRandomBitGeneratorType


@dataclass(frozen=True)
class Effects:
    """Of the kernel or any callee."""

    draws: bool  # from Numba's own generators
    seeds: bool  # one of them
    takes_generator: bool
    hides_generator: bool  # in a container
    prints: bool
    asks_python: bool  # runs an `objmode` block, which may do anything
    calls_c: bool  # other than the maths library, LAPACK and `scipy.special`, which keep no state
    has_threads: bool  # each of which has generators of its own
    reads_in_place: bool  # a global array, which may change between two runs
    has_float32: bool

    @property
    def is_random(self) -> bool:
        return self.draws or self.takes_generator

    @property
    def can_replay(self) -> bool:
        """Whether a second run is like the first, once the generators have been put back."""
        is_foreign = self.asks_python or self.calls_c
        return not (is_foreign or self.hides_generator or (self.is_random and self.has_threads))


def effects_of(program: Program) -> Effects:
    given = [part.type for each in program.argument_types for part in parts_of(each)]
    held = [inner for each in given for inner in reachable_types(each)]
    takes_generator = any(isinstance(each, GENERATOR) for each in held)
    foreign = foreign_among(program.declarations, (), _calls_pointer(program, held))
    declared = set(program.declarations)
    for site in (SITES[name] for name in program.declarations if name in SITES):
        if site.body:
            declared.update(each.name for each in site.module.functions if each.is_declaration)
    containers = (each for each in given if not isinstance(each, GENERATOR))
    return Effects(
        draws=not declared.isdisjoint(GENERATORS),
        seeds="numba_rnd_init" in declared,
        takes_generator=takes_generator,
        hides_generator=any(
            isinstance(inner, GENERATOR) for each in containers for inner in reachable_types(each)
        ),
        prints=not declared.isdisjoint(SHOWING),
        asks_python=foreign.asks_python,
        calls_c=foreign.calls_c,
        has_threads=not declared.isdisjoint((*MARKERS, "numba_parallel_for")),
        reads_in_place=bool(program.live_arrays),
        has_float32=bool(_FLOAT32.search(program.ir))
        or any(getattr(each, "dtype", each) in (types.float32, types.complex64) for each in given),
    )


def _calls_pointer(program: Program, held: Iterable[NumbaType]) -> bool:
    """Draws from a `Generator` and calls of `scipy.special` are indirect too, and do not count."""
    if not INDIRECT_CALL.search(program.ir):
        return False
    is_explained = any(name.startswith(SPECIAL) for name in program.declarations)
    for numba_type in held:
        if isinstance(numba_type, _POINTERS):
            return True
        is_explained |= isinstance(numba_type, GENERATOR)
    return not is_explained or any(not scipy_export(address_of(p)) for p in _pointers(program))


def _pointers(program: Program) -> Iterator[object]:
    """The function pointers that the code names, and None for any that it comes by otherwise."""
    for compiled in program.functions:
        typed = compiled.result.type_annotation
        for block in typed.blocks.values():
            for statement in block.find_insts(ir.Assign):
                is_copy = isinstance(statement.value, ir.Var | ir.Arg)
                if isinstance(typed.typemap.get(statement.target.name), _POINTERS) and not is_copy:
                    is_named = isinstance(statement.value, ir.Global | ir.FreeVar)
                    yield statement.value.value if is_named else None
