"""Under a mesh of devices, a type also says where its value is. A kernel needs all of it."""

# mypy: disallow-untyped-calls=False

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import PartitionSpec


def placed_alike(operands: Sequence[Any]) -> list[Any]:
    """Each is whole on every device and, in a `shard_map`, varies along the axes that any does."""
    kinds = [jax.typeof(operand) for operand in operands]
    varying = {axis for kind in kinds for axis in kind.manual_axis_type.varying}
    placed = []
    for operand, kind in zip(operands, kinds, strict=True):
        if any(axes is not None for axes in kind.sharding.spec):
            operand = jax.reshard(operand, kind.sharding.update(spec=PartitionSpec()))
        if missing := varying - kind.manual_axis_type.varying:
            operand = jax.lax.pcast(operand, tuple(sorted(missing, key=str)), to="varying")
        placed.append(operand)
    return placed


def result_type(operands: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> Any:
    """`operands` are the types of what `placed_alike` gave."""
    like = next((kind for kind in operands if not kind.sharding.mesh.empty), None)
    if like is None:
        return jax.core.ShapedArray(shape, dtype)
    sharding = like.sharding.update(spec=PartitionSpec())
    return jax.core.ShapedArray(
        shape, dtype, sharding=sharding, manual_axis_type=like.manual_axis_type
    )
