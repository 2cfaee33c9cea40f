"""Plain functions with rules, which are compiled afresh when what they read changes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass
class Watched:
    functions: Sequence[object]  # the callable itself, and its rules
    renew: Callable[[], None]
    _kernels: Sequence[int] = ()  # the number of each one's, as last seen

    def see(self, kernels: Sequence[int]) -> None:
        earlier, self._kernels = self._kernels, kernels
        if earlier and earlier != kernels:
            self.renew()


WITH_RULES: dict[object, Watched] = {}  # by `identity`
