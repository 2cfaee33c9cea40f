"""The unit that travels from pass to pass: the module, the request, and their analyses."""

from collections.abc import Callable, Iterable
from functools import cached_property

from revertase_passes.activity.activity import Activity
from revertase_passes.activity.refusals import refuse_what_has_no_rule
from revertase_passes.activity.shadowed import Shadowed
from revertase_passes.activity.varied import Varied
from revertase_passes.analysis.aliases import Aliases
from revertase_passes.analysis.program import Program
from revertase_passes.errors import Location, PassError
from revertase_passes.ir.locations import location_of
from revertase_passes.ir.parser import parse_module
from revertase_passes.ir.printer import print_module
from revertase_passes.ir.types import Type
from revertase_passes.ir.values import Function, Instruction, Module
from revertase_passes.marks.restarts import Restart
from revertase_passes.notes import Remark
from revertase_passes.parallel.loops import ParallelLoop
from revertase_passes.request import Hazards, Line, Request
from revertase_passes.synthesis.control_flow_records import ControlFlowRecords
from revertase_passes.synthesis.finite_probes import Probes
from revertase_passes.synthesis.shadows import Shadows
from revertase_passes.tape.plan import TapePlan
from revertase_passes.tape.repeatable import Repeatable

Notes = Callable[[], str]  # called only if somebody is watching


class Unit:
    """Analyses are computed when first asked for, and hold until `forget`."""

    def __init__(
        self, ir: str, request: Request | None, recomputation: type[Repeatable] = Repeatable
    ) -> None:
        self.recomputation = recomputation  # what the reverse sweep may run again
        self.input = ir
        self._request = request
        self.done: list[str] = []
        self.carried: frozenset[Type] = frozenset()  # see `activity.precision`
        self.shadows: Shadows | None = None
        self.derivative_aliases: Aliases | None = None
        self.flows: dict[Function, ControlFlowRecords] = {}
        self.parallel_loops: list[ParallelLoop] = []
        self.plans: dict[Function, TapePlan] = {}
        self.lines: list[Location] = []
        self.probes = Probes()
        self.written: frozenset[int] = frozenset()  # the regions that the kernel may write
        self.is_unwound = False  # whether raising blocks already release all that is owned
        self.chosen: list[Line] = []  # the loops that are checkpointed unasked
        self.unfit: list[str] = []  # why others could not be
        self.restart: Restart | None = None
        self.hazards: Hazards | None = None
        self.edits: list[Callable[[], None]] = []  # planned on the primal, for after synthesis
        self.remarks: list[Iterable[Remark]] = []  # of this pass; read only if somebody is watching

    @cached_property
    def module(self) -> Module:
        return parse_module(self.input)

    @property
    def ir(self) -> str:
        """Raw IR is large, so it stays text until a pass asks for the module."""
        return print_module(self.module) if "module" in self.__dict__ else self.input

    @property
    def request(self) -> Request:
        if self._request is None:
            raise PassError("this pass must be told what to differentiate: give it a request")
        return self._request

    @property
    def entry(self) -> Function:
        entry = self.module.functions.get(self.request.entry)
        if entry is None or entry.is_declaration:
            raise PassError(f"the module does not define its entry, @{self.request.entry}")
        return entry

    @cached_property
    def aliases(self) -> Aliases:
        program = Program(self.module, self.entry, self.request)
        return Aliases(program, self.request.parameters, self.request.regions)

    @cached_property
    def varied(self) -> Varied:
        return Varied(self.aliases)

    @cached_property
    def activity(self) -> Activity:
        activity = Activity(self.varied)
        refuse_what_has_no_rule(activity)
        return activity

    @cached_property
    def shadowed(self) -> Shadowed:
        return Shadowed(self.activity)

    def remark(self, at: Instruction, topic: str, text: str) -> None:
        """Show `text` beside the instruction's Python line in the report."""
        self.remarks.append([Remark(location_of(self.module, at), topic, text)])

    def forget(self) -> None:
        for analysis in ("aliases", "varied", "activity", "shadowed"):
            self.__dict__.pop(analysis, None)
        self.shadows = self.derivative_aliases = None
