"""Foreign code: Python, or C that is not Numba's or ours. It may keep state, or write anywhere."""

import functools
import re
from collections.abc import Collection
from typing import NamedTuple

import llvmlite.binding as llvm

from revertase.derivatives.rules.providers import PROVIDERS
from revertase.derivatives.rules.rule import SITES, Site
from revertase.host.aliases import ParsedModule
from revertase.request.externals import SHOWING, UNBOXING
from revertase.target.extraction import Program
from revertase_passes.ir.intrinsics import SPECIAL
from revertase_passes.rules import libm

INDIRECT_CALL = re.compile(r"\bcall [^@(\n]*%[^ (\n]+\(")

# How the private target names an `objmode` block, and a global that Numba's own code has for one.
_BLOCKS = ("objmode block", "cached_objmode_dispatcher")
_INTERPRETER = ("Py", "_Py")
_RUNTIMES = ("llvm.", "NRT_", "numba", "_numba", "revertase", SPECIAL, *_INTERPRETER, *_BLOCKS)
_THREADING = frozenset(
    """
    get_num_threads set_num_threads get_thread_id get_parallel_chunksize set_parallel_chunksize
    get_sched_size do_scheduling_signed do_scheduling_unsigned allocate_sched deallocate_sched
    """.split()  # noqa: SIM905
)


class Foreign(NamedTuple):
    """What some code runs."""

    asks_python: bool  # an `objmode` block
    calls_c: bool  # by name or through a pointer, other than the maths library and LAPACK
    has_output: bool  # it prints, or uses the interpreter for anything, such as to raise

    @property
    def calls_back(self) -> bool:
        return self.asks_python or self.calls_c


def unknown_among(declared: Collection[str]) -> list[str]:
    """The C functions that are the user's own."""
    known = {*SHOWING, *_THREADING, *SITES, *(n for each in PROVIDERS for n in each.externals)}
    return [
        name
        for name in declared
        if not (name in known or name.startswith(_RUNTIMES))
        and libm.FUNCTIONS.keys().isdisjoint({name, name.removesuffix("f")})
    ]


def blocks_among(declared: Collection[str]) -> list[str]:
    return [name for name in declared if name.startswith(_BLOCKS)]


def foreign_in_own_code(program: Program) -> bool:
    """Whether it runs foreign code, or prints, other than by way of a site."""
    declared = [name for name in program.declarations if name not in SITES]
    own = foreign_among(declared, (), bool(INDIRECT_CALL.search(program.ir)))
    return own.calls_back or not SHOWING.isdisjoint(declared)


def foreign_among(
    declared: Collection[str], variables: Collection[str], calls_pointer: bool
) -> Foreign:
    """From the functions that the code declares, and its globals. Sites count by their bodies."""
    unknown = unknown_among(declared)
    has_block = any(name.startswith(_BLOCKS) for name in (*declared, *variables))
    own = Foreign(
        asks_python=has_block or not UNBOXING.isdisjoint(declared),
        calls_c=calls_pointer or any(unknown),
        has_output=any(name in SHOWING or name.startswith(_INTERPRETER) for name in declared),
    )
    sites = (SITES[name] for name in declared if name in SITES)
    bodies = (foreign_in_body(site) for site in sites if not site.rule.is_pure)
    return Foreign(*map(any, zip(own, *bodies, strict=True)))


@functools.cache
def foreign_in_body(site: Site) -> Foreign:
    return _foreign_in(site.module) if site.body else Foreign(False, False, False)


def calls_back(site: Site, adaptor: Program | None = None) -> bool:
    """`adaptor` calls the site's rule. Our own rules, which have no token, run no callback."""
    if site.rule.token is None:
        return False
    if foreign_in_body(site).calls_back:
        return True
    return adaptor is not None and _foreign_in(llvm.parse_assembly(adaptor.ir)).calls_back


def _foreign_in(module: ParsedModule) -> Foreign:
    return foreign_among(
        [each.name for each in module.functions if each.is_declaration],
        [each.name for each in module.global_variables],
        bool(INDIRECT_CALL.search(str(module))),
    )
