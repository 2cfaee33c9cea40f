"""Every pass, by name. A pass takes a `Unit` of valid IR and leaves valid IR.

It may return notes on what it found. The first paragraph of its docstring is its help text.
"""

# In the order in which they run, which is how they are listed.
from revertase_passes.passes import preparation, views, messages, synthesis, hazards  # isort: skip
from revertase_passes.passes import lowering, restarts
from revertase_passes.passes.registry import CONDITIONS, PASSES, PREREQUISITES

__all__ = [
    "CONDITIONS",
    "PASSES",
    "PREREQUISITES",
    "hazards",
    "lowering",
    "messages",
    "preparation",
    "restarts",
    "synthesis",
    "views",
]
