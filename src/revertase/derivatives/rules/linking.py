"""Linking: a request gets the rules of the functions that it calls, a derivative their bodies."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import llvmlite.binding as llvm

from revertase.derivatives.rules import adaptors, dependences, transparency
from revertase.derivatives.rules.bodies import body_of
from revertase.derivatives.rules.effects import (
    describe,
    draws_random_numbers,
    undeclared_write,
    writes_of,
)
from revertase.derivatives.rules.emitter import new_module
from revertase.derivatives.rules.finite_marks import with_marks
from revertase.derivatives.rules.foreign import calls_back, foreign_in_own_code
from revertase.derivatives.rules.providers import PROVIDERS, Provider
from revertase.derivatives.rules.recording import is_recorded, recorded_step, recorded_version
from revertase.derivatives.rules.rule import SITES, Site
from revertase.derivatives.rules.split_adaptors import Split
from revertase.derivatives.rules.steps import fwd_step, jvp_step, vjp_steps
from revertase.derivatives.rules.stubs import renew
from revertase.derivatives.rules.transposition import emit_surrogate, graft_jvp_step, graft_steps
from revertase.errors import RuleError
from revertase.host.aliases import Library, ParsedModule
from revertase.host.invalidation import Change, clear_on
from revertase.host.structure import is_float_array
from revertase.request.externals import aliases_among, externals_among
from revertase.target.context import private_target
from revertase.target.extraction import Program, program_of
from revertase.target.frozen import check_frozen, watch
from revertase_passes.marks.checkpoints import ITERATE
from revertase_passes.marks.restarts import RECORDED
from revertase_passes.request import Mode, Request

_numbers = itertools.count()
_kept: list[Program] = []  # for the global arrays that compiled rules read in place


def with_rules(request: Request, declarations: Iterable[str]) -> Request:
    """The request with its callees' rules. An unfit one raises only if active data reaches it."""
    request = _with_sites(replace(request, exception=1), declarations)
    for provider in PROVIDERS:
        if any(f"@{symbol}" in request.ir for symbol in provider.externals):
            is_served = provider.finds_dependences or not request.finds_dependences
            request = (
                provider.with_derivatives(request) if is_served else _unserved(request, provider)
            )
    return request


def _unserved(request: Request, provider: Provider) -> Request:
    refusal = "its pattern cannot be found.\n  Fix: pass a pattern as `sparsity`. [bad-sparsity]"
    refused = {
        symbol: replace(external, rule=replace(external.rule, refusal=refusal))
        for symbol, external in provider.externals.items()
        if external.rule and external.rule.refusal
    }
    return replace(request, externals={**request.externals, **refused})


def _with_sites(request: Request, declarations: Iterable[str]) -> Request:
    if not any(name in SITES for name in declarations):
        return request
    is_forward = request.mode is Mode.FORWARD
    records = request.replay is not None and request.is_last_order
    replays = bool(request.replay and (request.replay.heavy_lines or ITERATE in request.ir))
    answers: dict[Site, str] = {}
    faults: dict[Site, RuleError] = {}
    with private_target():
        module = llvm.parse_assembly(request.ir)
        if request.finds_dependences:
            _open_rules(module, ())
        elif not (is_forward and request.is_last_order):
            _transpose(module, (), faults, is_forward)
        derivatives = {}
        for site in _sites_in(module):
            if request.finds_dependences and not (site.rule.is_inactive or site.rule.is_graft):
                derivatives[site] = _dense(site)
                module.link_in(llvm.parse_assembly(derivatives[site].ir))
            elif not site.rule.is_inactive and site not in faults:
                try:
                    form = site, is_forward, request.width, request.check_finite
                    program = _adaptor(*form)
                    wraps = records and site.rule.token is not None and foreign_in_own_code(program)
                    has_answer = replays and not is_forward and _is_unsteady(site, program)
                    if wraps or has_answer:
                        program = _adaptor(*form, program.declarations * wraps, has_answer)
                    if has_answer:
                        answers[site] = f"{program.entry}.answer"
                except RuleError as fault:
                    faults[site] = fault
                else:
                    module.link_in(llvm.parse_assembly(program.ir))
                    derivatives[site] = program
        declared = [function.name for function in module.functions if function.is_declaration]
        externals = {**request.externals, **externals_among(declared)}
        for site in _sites_in(module):
            external, refusal = describe(site), str(faults[site]) if site in faults else None
            assert external.rule is not None
            adaptor = derivatives.get(site)
            rule = replace(
                external.rule,
                derivative=adaptor.entry if adaptor else None,
                refusal=refusal,
                calls_back=calls_back(site, adaptor),
                has_effects=_has_effects(site, adaptor),
                answer=answers.get(site),
            )
            externals[site.symbol] = replace(external, rule=rule)
    aliases = {**request.aliases, **aliases_among(declared)}
    return replace(request, ir=str(module), externals=externals, aliases=aliases)


def _has_effects(site: Site, adaptor: Program | None) -> bool:
    if adaptor is None or site.rule.token is None:
        return False
    inner = (SITES[name] for name in adaptor.declarations if name in SITES)
    return foreign_in_own_code(adaptor) or any(map(is_recorded, inner))


def _is_unsteady(site: Site, adaptor: Program) -> bool:
    """Whether a user's `fwd` and its function may leave the journal or a generator differently."""
    if site.rule.token is None or site.body is None:
        return False
    draws = draws_random_numbers(site, adaptor.declarations)
    return draws or is_recorded(site) or _has_effects(site, adaptor)


def with_helpers(ir: str) -> str:
    """For the next order: a derivative in which `stop` and `graft` are the identity."""
    return _with_bodies(ir, helpers_only=True)[0]


def with_bodies(ir: str) -> tuple[str, list[Library]]:
    """For the JIT: a derivative with every site defined, and the libraries that it then calls."""
    return _with_bodies(ir, helpers_only=False)


def _with_bodies(ir: str, *, helpers_only: bool) -> tuple[str, list[Library]]:
    if "@custom." not in ir and RECORDED not in ir:
        return ir, []
    with private_target():
        module = llvm.parse_assembly(ir)
        declared = [each.name for each in module.functions if each.is_declaration]
        for name in (each for each in declared if each.endswith(RECORDED)):
            version = recorded_version(name.removesuffix(RECORDED))
            _link_privately(module, llvm.parse_assembly(version), name)
        sites = [site for site in _sites_in(module) if site.body is None or not helpers_only]
        for site in sites:
            _link_privately(module, llvm.parse_assembly(body_of(site)), site.symbol)
        return str(module), [site.body.library for site in sites if site.body]


def _sites_in(module: ParsedModule) -> list[Site]:
    return [SITES[f.name] for f in module.functions if f.is_declaration and f.name in SITES]


def _link_privately(module: ParsedModule, part: ParsedModule, name: str) -> None:
    module.link_in(part)
    module.get_function(name).linkage = "internal"


def _transpose(
    module: ParsedModule, outer: Sequence[Site], faults: dict[Site, RuleError], is_forward: bool
) -> None:
    """Define each function that has only a `define_jvp`, except inside its own rule.

    Forward mode does so only where the next order must see through an inactive function.
    """
    for site in _sites_in(module):
        if outer and outer[0].rule.token and transparency.may_stop_tangents(site):
            _see_through(module, site, outer, faults, is_forward)
        is_inside = any(each.rule is site.rule for each in outer)
        if is_forward:
            if not _rule_may_stop_tangents(site):
                continue
            if is_inside:  # its rule would run again, and stop the tangents of the next order
                _see_through(module, site, outer, faults, is_forward)
                continue
        elif site.rule.jvp is None or site.rule.vjp is not None:
            continue
        try:
            if is_inside:
                raise RuleError(
                    f"the `define_jvp` rule of `{site.rule.title}` calls it on tangents, so it "
                    "cannot be transposed.\n  Fix: add a `define_vjp` rule. [rule-mode]"
                )
            program = _surrogate(site)
        except RuleError as fault:
            faults.setdefault(site, fault)
            continue
        part = llvm.parse_assembly(program.ir)
        _transpose(part, [*outer, site], faults, is_forward)
        _define_as(module, site.symbol, part, program.entry)


def _open_rules(module: ParsedModule, outer: Sequence[Site]) -> None:
    """For finding a pattern: define each function of a user's by its `define_jvp` rule."""
    for site in _sites_in(module):
        rule = site.rule
        is_inside = any(each.rule is rule for each in outer)
        if rule.token and rule.jvp and not (rule.implicit or is_inside):
            with suppress(RuleError):  # it counts as dense
                program = _surrogate(site)
                part = llvm.parse_assembly(program.ir)
                _open_rules(part, [*outer, site])
                _define_as(module, site.symbol, part, program.entry)


@functools.cache
def _dense(site: Site) -> Program:
    name = f"dense.{site.symbol}"
    with new_module(name) as (library, module):
        dependences.emit_dense(module, name, site)
    return _program(site, library, [name])


def _rule_may_stop_tangents(site: Site) -> bool:
    """Whether a user's `define_jvp` rule calls an inactive function of floats, at any depth."""
    reached = [site]
    for each in reached:  # grows meanwhile
        if each.rule.token and each.rule.jvp is not None:
            with suppress(RuleError):  # its adaptor says so, if it is needed
                called = (SITES[name] for name in _surrogate(each).declarations if name in SITES)
                reached += [one for one in called if all(one.rule is not e.rule for e in reached)]
    return any(map(transparency.may_stop_tangents, reached[1:]))


def _define_as(module: ParsedModule, symbol: str, part: ParsedModule, entry: str) -> None:
    name = f"{entry}.{next(_numbers)}"
    part.get_function(entry).name = module.get_function(symbol).name = name
    _link_privately(module, part, name)


def _see_through(
    module: ParsedModule,
    site: Site,
    outer: Sequence[Site],
    faults: dict[Site, RuleError],
    is_forward: bool,
) -> None:
    """Define a function by its own code for a transposed rule, or refuse it the tangents."""
    is_recursive = outer.count(site) > (not site.rule.is_inactive)  # the first is its rule
    program = None if is_recursive else transparency.own_code(site)
    if program is None:
        double = transparency.double_of(site)
        module.get_function(site.symbol).name = double.symbol
        faults[double] = RuleError(transparency.LOST.format(site.rule.title))
        return
    body, switch = llvm.parse_assembly(program.ir), _switch(site)
    _transpose(body, [*outer, site], faults, is_forward)
    part = llvm.parse_assembly(switch.ir)
    _define_as(part, f"own.{site.symbol}", body, program.entry)
    _define_as(module, site.symbol, part, switch.entry)


@functools.cache
def _switch(site: Site) -> Program:
    name = f"either.{site.symbol}"
    with new_module(name) as (library, module):
        transparency.emit_switch(module, name, site, f"own.{site.symbol}", site.symbol)
    return _program(site, library, [name])


@functools.cache
def _surrogate(site: Site) -> Program:
    _check_writes(site)
    name, step = f"transposed.{site.symbol}", jvp_step(site)
    with new_module(name) as (library, module):
        emit_surrogate(module, name, site, step)
    return _program(site, library, [name])


@functools.cache
def _adaptor(
    site: Site,
    is_forward: bool,
    width: int,
    check_finite: bool,
    recorded: tuple[str, ...] = (),
    has_answer: bool = False,
) -> Program:
    """If the rule's own answers are to be recorded, `recorded` is what its code declares."""
    _check_writes(site)
    name = f"{'jvp' if is_forward else 'vjp'}{width}.{site.symbol}"
    if is_forward and site.rule.jvp is None and site.rule.vjp:
        raise RuleError(
            f"`{site.rule.title}` has only a `define_vjp` rule, which cannot serve forward mode."
            "\n  Fix: add a `define_jvp` rule, or use reverse mode. [rule-mode]"
        )
    if is_forward:
        fwd = fwd_step(site) if site.rule.implicit else None
        if fwd:
            step = jvp_step(site, fwd.return_type[1])
            fwd = recorded_step(site, fwd, recorded, False) if recorded else fwd
        else:
            step = graft_jvp_step(site) if site.rule.is_graft else jvp_step(site)
            step = recorded_step(site, step, recorded, is_forward) if recorded else step
        step = with_marks(step, is_forward) if check_finite else step
        with new_module(name) as (library, module):
            adaptors.emit_forward(module, name, site, step, width, fwd)
        program = _program(site, library, [name])
        if width > 1 and site.body and not fwd and draws_random_numbers(site, program.declarations):
            raise RuleError(
                f"`{site.rule.title}` draws random numbers, and its `define_jvp` rule would draw "
                "others for each lane of a batch.\n  Fix: pass them in. [rule-mode]"
            )
        return program
    steps = graft_steps(site) if site.rule.is_graft else vjp_steps(site)
    if recorded:
        steps = recorded_step(site, steps[0], recorded, is_forward), steps[1]
    if check_finite:
        steps = steps[0], with_marks(steps[1], is_forward)
    with new_module(name) as (library, module):
        split = Split(site, *steps, width)
        split.emit(module, name)
        if has_answer:
            split.emit_answer(module, f"{name}.answer")
    return _program(site, library, [name, f"{name}.reverse", *[f"{name}.answer"] * has_answer])


def _program(site: Site, library: Library, exported: Sequence[str]) -> Program:
    program = program_of(library, exported, site.argument_types, site.return_type)
    check_frozen(program)
    watch(program, functools.partial(renew, site.rule))
    if program.live_arrays:
        _kept.append(program)
    return program


def _check_writes(site: Site) -> None:
    for leaf in site.leaves():
        if leaf in writes_of(site).seen and is_float_array(leaf.type):
            raise RuleError(undeclared_write(site, leaf))


# A rule may call the function whose rule has changed.
clear_on(Change.RULE, _adaptor.cache_clear, _surrogate.cache_clear)
