"""The integers that a shadow carries along from its primal, which a gradient must not show."""

from typing import TypeVar, cast

import numpy as np

from revertase.arguments import trees
from revertase.arguments.contents import Contents
from revertase.arguments.native import container_in
from revertase.host.stack import with_room
from revertase.memory import float_views

T = TypeVar("T")


@with_room
def without_integers(shadow: T) -> T:
    """With 0 for each integer and boolean. It edits `shadow`, which must come from `make_zero`."""
    nodes = trees.flatten(shadow, lambda n: None if container_in(n.value) else trees.kind_of(n))
    contents, own, zeros = Contents(), [], dict[trees.Node, object]()
    for node in trees.leaves(nodes):
        if container := container_in(value := node.value):
            contents.add(container)
        elif isinstance(value, np.ndarray | np.void) and float_views(np.asarray(value)):
            own.append(np.asarray(value))
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biu":  # the primal's own
            zeros[node] = np.zeros_like(value)
        elif type(value) in (int, bool) or isinstance(value, np.integer | np.bool_):
            zeros[node] = type(value)(0)
    for held in contents.arrays:
        if float_views(held.view):
            own.append(held.view)
        elif held.view.dtype.kind in "biuV":
            held.holder.put_array(held.position, held.slot, np.zeros_like(held.view))
    own += [column for each in contents.containers.values() for column in each.integers()]
    for array in own:  # grows meanwhile
        own += [array[name] for name in array.dtype.names or ()]
        if array.dtype.kind in "biu":
            array[...] = 0
    return cast(T, trees.rebuild(nodes, zeros, copies=True))
