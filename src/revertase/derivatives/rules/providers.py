"""The table of primitives: external functions whose derivatives a library emits as IR."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from revertase_passes.request import External, Request


class Provider(NamedTuple):
    """A library's primitives, and what gives them derivatives in a request's mode and width."""

    externals: Mapping[str, External]  # by symbol
    with_derivatives: Callable[[Request], Request]
    finds_dependences: bool = False  # whether it serves such a request too


PROVIDERS: list[Provider] = []  # a library adds itself when imported, before it can emit a call
