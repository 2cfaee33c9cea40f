"""The ways in which `autodiff` can run."""

from enum import Enum


class Mode(Enum):
    """The first argument of `autodiff` and `explain`."""

    Reverse = "Reverse"
    ReverseWithPrimal = "ReverseWithPrimal"
    ReverseSplit = "ReverseSplit"
    Forward = "Forward"
    ForwardWithPrimal = "ForwardWithPrimal"
    Dependences = "Dependences"  # not public: as the last, with sets of inputs for tangents

    __hash__ = object.__hash__  # every call hashes its mode, and Enum's hash is Python code

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__

    @property
    def is_forward(self) -> bool:
        return self in (Mode.Forward, Mode.ForwardWithPrimal, Mode.Dependences)

    @property
    def returns_primal(self) -> bool:
        return self not in (Mode.Reverse, Mode.Forward)


Reverse = Mode.Reverse
"""Run the kernel, then carry adjoints back from its result and its outputs to its inputs."""
ReverseWithPrimal = Mode.ReverseWithPrimal
"""As `Reverse`, and return the kernel's result too."""
ReverseSplit = Mode.ReverseSplit
"""Run the kernel now, and return a `Tape` whose `pullback` carries adjoints back later."""
Forward = Mode.Forward
"""Carry tangents from the inputs to the result and the outputs, as the kernel runs."""
ForwardWithPrimal = Mode.ForwardWithPrimal
"""As `Forward`, and return the kernel's result too."""
