"""Watch the vectoriser, or overrule its cost model, in the derivatives compiled meanwhile."""

from contextlib import contextmanager
from unittest import mock

from revertase.compile import versions
from revertase_passes.vectors import vectorise


@contextmanager
def widths_in_use():
    """Gives a list, which gets the width of each loop that is vectorised."""
    widths, widen = [], vectorise.Vectoriser._widen

    def noting(*arguments):
        widths.append(widen(*arguments))
        return widths[-1]

    with mock.patch.object(vectorise.Vectoriser, "_widen", noting):
        yield widths


@contextmanager
def verdicts_given():
    """Gives a list, which gets what `explain` would say of each loop, outermost first."""
    verdicts, run = [], vectorise.Vectoriser.run

    def noting(vectoriser):
        run(vectoriser)
        verdicts.extend(remark.text for remark in vectoriser.remarks())

    with mock.patch.object(vectorise.Vectoriser, "run", noting):
        yield verdicts


@contextmanager
def wherever_legal(bits=512):
    """The cost model has no say, and nor has this processor's width."""
    with (
        mock.patch.object(vectorise, "_LEAST_GAIN", 0.0),
        mock.patch.object(versions, "vector_bits", lambda: bits),
    ):
        yield
