"""The leaves of a structure, under the names by which the user would reach them.

Tuples, lists and dictionaries are opened. Numba's own containers are leaves, whose floats
`shadows.held_floats` finds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from revertase.arguments import trees
from revertase.arguments.shadows import held_floats
from revertase.host.sparse_matrices import is_sparse
from revertase.memory import Array

SCALAR = float | complex | np.inexact


def map_leaves(change: Callable[..., Any], name: str, root: object, *others: object) -> Any:
    """Put `change(name, leaf, *other_leaves)` in place of each leaf. `others` mirror `root`.

    Tuples are rebuilt. Lists and dictionaries are updated in place, once each.
    """
    nodes = trees.flatten(root)
    names, mirrors = trees.names(nodes, name), [trees.align(nodes, other) for other in others]
    new = {
        leaf: change(names[leaf], leaf.value, *(mirror[leaf] for mirror in mirrors))
        for leaf in trees.leaves(nodes)
    }
    return trees.rebuild(nodes, new, copies=False)


def named_leaves(name: str, root: object) -> dict[str, Any]:
    nodes = trees.flatten(root)
    names = trees.names(nodes, name)
    return {names[leaf]: leaf.value for leaf in trees.leaves(nodes)}


def real_views(name: str, leaf: object) -> dict[str, Array]:
    """The real floats of a leaf, by name. They are views of its memory, or copies of a scalar."""
    parts: dict[str, Array]
    if is_sparse(leaf):
        parts = {f"{name}.data": leaf.data}  # type: ignore[attr-defined]
    elif not isinstance(leaf, np.ndarray | np.void | SCALAR):
        parts = held_floats(name, leaf) or {}
    elif (array := np.asarray(leaf)).dtype.names:
        parts = {f"{name}[{field!r}]": array[field] for field in array.dtype.names}
    elif array.dtype.kind == "c":
        return {f"{name}.real": array.real, f"{name}.imag": array.imag}
    else:
        return {name: array} if array.dtype.kind == "f" else {}
    return {key: view for item in parts.items() for key, view in real_views(*item).items()}


def all_real_views(name: str, root: object) -> dict[str, Array]:
    leaves = named_leaves(name, root).items()
    return {key: view for item in leaves for key, view in real_views(*item).items()}
