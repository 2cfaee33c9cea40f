"""SciPy's sparse matrices among the arguments of `autodiff`, and among their shadows."""

from collections.abc import Sequence
from typing import Any

from revertase.arguments import trees
from revertase.arguments.binding import Call
from revertase.errors import ActivityError
from revertase.host.sparse_matrices import Compressed, as_tuple, have_one_pattern, is_sparse


def holds_sparse(value: object) -> bool:
    return any(is_sparse(node.value) for node in trees.flatten(value, trees.tuples_only))


def with_tuples(name: str, value: object) -> tuple[Any, dict[str, Compressed]]:
    """`value` with a named tuple for each matrix that its tuples hold, and those by their names."""
    nodes = trees.flatten(value, trees.tuples_only)
    names = trees.names(nodes, name)
    new = {node: as_tuple(node.value, names[node]) for node in nodes if is_sparse(node.value)}
    return trees.rebuild(nodes, new, copies=False), {names[node]: new[node] for node in new}


def converted(call: Call, values: Sequence[object]) -> list[object]:
    """For the flat list of a call, in which each argument is followed by its shadows."""
    found = []
    for name, start, count in zip(
        call.argument_names(), call.starts, call.shadow_counts, strict=True
    ):
        group = [with_tuples(name, each) for each in values[start : start + 1 + count]]
        for label, own in group[0][1].items():
            if not all(have_one_pattern(own, others.get(label, own)) for _, others in group[1:]):
                raise ActivityError(
                    f"argument `{label}` has a shadow of another format or pattern. "
                    f"make_zero({label}) builds one that fits. [shadow-mismatch]"
                )
        found += [value for value, _ in group]
    return found
