"""Checks a program whose tape runs out part of the way, so that it starts again with checkpoints.

These tapes are smaller than a snapshot. So the limit is lifted once the first try has failed.
"""

from dataclasses import replace
from unittest import mock

import numpy as np
from kernel_checks import check

import revertase as rv
from revertase.call.restarts import Restarts
from revertase.runtime.tape.install import variable


def check_at_limit(program):
    """As `check`, but only the lengths at which some loop was checkpointed, or none."""
    program = replace(program, route="autodiff") if program.route == "direct" else program
    rng, follow, restarted = np.random.default_rng(1), Restarts.follow, []

    def with_room(*arguments):
        rv.set_tape_limit(None)
        return follow(*arguments)

    def twice(checker, trial):
        with rv.measure_tape() as full:
            checker(trial)
        rv.set_tape_limit(variable("held").value + int(full.peak * rng.uniform(0.3, 1)))
        try:
            with rv.measure_tape() as usage, mock.patch.object(Restarts, "follow", with_room):
                checker(trial)
        except MemoryError:  # no loop holds that tape, or none that a snapshot can serve
            return
        finally:
            rv.set_tape_limit(None)
        restarted.extend([trial.n] * bool(usage.checkpointed))

    return [n for n in check(program, twice) if n in restarted]
