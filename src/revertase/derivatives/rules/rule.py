"""Rules, and their sites: the signatures that a function with a rule has been compiled for."""

from dataclasses import dataclass

from numba import types

from revertase.host.aliases import CompileResult, Dispatcher, NumbaType, ParsedModule, UserValue
from revertase.host.structure import Part, is_float_array, leaves, tuple_like
from revertase.report import plain_name
from revertase.request.parameters import parameter_positions


@dataclass(frozen=True, eq=False)
class Rule:
    """One definition of a function's derivatives. One that gives none is inactive."""

    function: UserValue
    title: str
    names: tuple[str, ...] = ()  # of the parameters before any `*args`
    mutates: tuple[int, ...] | None = None  # None if the user has not said
    vjp: tuple[Dispatcher, Dispatcher] | None = None
    jvp: Dispatcher = None
    implicit: tuple[Dispatcher, Dispatcher] | None = None  # a residual, and a `solve` or None
    is_graft: bool = False  # see `transposition`
    gives_tangents: bool = False  # of the graft that starts a user's transposed rule
    takes_gap: bool = False  # see `linalg.gaps`
    is_fresh: bool = False  # its results are new arrays, though it has no source to show that
    is_pure: bool = False  # the Python that it calls keeps no state, so it may run again
    lasting: tuple[int, ...] = ()  # arguments that nothing writes again, so `fwd` may save them
    token: str | None = None  # names a user's definition in every process that it is sent to

    @property
    def is_inactive(self) -> bool:
        return not (self.vjp or self.jvp or self.implicit or self.is_graft)


RULES: dict[object, Rule] = {}  # by the function's `identity`


@dataclass(frozen=True, eq=False)
class Site:
    """A function with a rule, at one signature: the external function `symbol`."""

    rule: Rule
    symbol: str
    argument_types: tuple[NumbaType, ...]
    return_type: NumbaType
    body: CompileResult  # None if it only returns its first argument

    @property
    def arguments(self) -> Part:
        """The arguments as one tuple, which has the same LLVM parameters."""
        return Part("args", tuple_like(None, self.argument_types))

    @property
    def result(self) -> Part:
        return Part("result", self.return_type)

    @property
    def module(self) -> ParsedModule:
        """The IR of the body, with all that it calls."""
        return self.body.library._get_module_for_linking()

    def argument(self, index: int) -> Part:
        names = self.rule.names
        name = names[index] if index < len(names) else f"args[{index - len(names)}]"
        return Part(name, self.argument_types[index], (index,), (index,))

    def each_argument(self) -> list[Part]:
        return [self.argument(i) for i in range(len(self.argument_types))]

    def leaves(self) -> list[Part]:
        return [leaf for argument in self.each_argument() for leaf in leaves(argument)]

    def is_mutated(self, leaf: Part) -> bool:
        return leaf.path[0] in (self.rule.mutates or ()) and is_float_array(leaf.type)

    def positions(self) -> dict[Part, range]:
        """The positions of each leaf's LLVM parameters."""
        positions = parameter_positions(leaf.type for leaf in self.leaves())
        return dict(zip(self.leaves(), positions, strict=True))


SITES: dict[str, Site] = {}  # by symbol; IR that names one may be linked again at any time


def new_site(
    rule: Rule, argument_types: tuple[NumbaType, ...], return_type: NumbaType, body: CompileResult
) -> Site:
    symbol = f"custom.{plain_name(rule.title)}.{len(SITES)}"
    SITES[symbol] = Site(rule, symbol, argument_types, return_type, body)
    return SITES[symbol]


def is_plain(numba_type: NumbaType) -> bool:
    """Whether a leaf is a number, an array of numbers or None, which a rule can copy."""
    scalars = types.Number | types.Boolean | types.NoneType | types.NPDatetime | types.NPTimedelta
    element = numba_type.dtype if isinstance(numba_type, types.Array) else numba_type
    return isinstance(element, scalars)
