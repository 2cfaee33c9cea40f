"""The floats in a structure, seen as one vector of real numbers whose entries have names."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from revertase.arguments.carriers import note_sequences
from revertase.arguments.leaves import SCALAR, map_leaves, named_leaves, real_views
from revertase.arguments.shadows import make_zero, on_device, on_host
from revertase.host.aliases import UserValue
from revertase.host.stack import with_room
from revertase.memory import element_addresses

T = TypeVar("T")
Vector = NDArray[np.float64]
Named = Mapping[str, Any]  # structures, by the names of their roots


@with_room
def rand_tangent(value: T, rng: np.random.Generator | int | None = None) -> T:
    """A shadow of `value`, as `make_zero` builds it, with standard normal floats.

    `rng` is a generator or a seed. Without one, each call gives different numbers.
    """
    hosted, copies = on_host(make_zero(value))
    shadow = {"value": hosted}
    floats = Floats(shadow)
    numbers = np.random.default_rng(rng).standard_normal(floats.size)
    tangent = on_device(floats.write(shadow, numbers)["value"], copies)
    note_sequences(tangent)
    return cast(T, tangent)


def leaves_of(roots: Named) -> dict[str, Any]:
    return {k: leaf for name, root in roots.items() for k, leaf in named_leaves(name, root).items()}


def element_name(name: str, shape: tuple[int, ...], offset: int) -> str:
    index = ", ".join(map(str, np.unravel_index(offset, shape))) if shape else ""
    return f"{name}[{index}]" if index else name


class Floats:
    """Lays out the floats of `model`, and of any structures that mirror it, in a vector."""

    def __init__(self, model: Named) -> None:
        self.spans: dict[str, slice] = {}
        self.size = 0
        self.epsilon = float(np.finfo(np.float64).eps)  # of the least precise float
        self._shapes: dict[str, tuple[int, ...]] = {}
        addresses = [np.zeros(0, np.int64)]
        for label, leaf in leaves_of(model).items():
            for name, view in real_views(label, leaf).items():
                span = self.spans[name] = slice(self.size, self.size + view.size)
                self._shapes[name] = view.shape
                self.size = span.stop
                self.epsilon = max(self.epsilon, float(np.finfo(view.dtype).eps))
                is_held = isinstance(leaf, SCALAR)  # by value, so it overlaps nothing
                addresses.append(np.array([-span.stop]) if is_held else element_addresses(view))
        _, first, inverse = np.unique(
            np.concatenate(addresses), return_index=True, return_inverse=True
        )
        self.owner = first[inverse]  # for each entry, the first one that is the same memory
        self.is_owner = self.owner == np.arange(self.size)

    def name(self, entry: int) -> str:
        name, span = next(item for item in self.spans.items() if entry < item[1].stop)
        return element_name(name, self._shapes[name], entry - span.start)

    def read(self, leaves: Named) -> Vector:
        """`leaves` is by name. One that is missing, as a list may have shrunk, reads as zero."""
        vector = np.zeros(self.size)
        for label, leaf in leaves.items():
            for name, view in real_views(label, leaf).items():
                if self._shapes.get(name) == view.shape:
                    vector[self.spans[name]] = view.ravel()
        return vector

    def write(self, roots: Named, vector: Vector) -> dict[str, Any]:
        """Fill the roots in place, as far as they allow, and return them."""

        def fill(label: str, leaf: UserValue) -> Any:
            return self.write_leaf(label, leaf, vector)

        return {name: map_leaves(fill, name, root) for name, root in roots.items()}

    def write_leaf(self, label: str, leaf: UserValue, vector: Vector) -> Any:
        target = np.array(leaf) if isinstance(leaf, SCALAR) else leaf
        for name, view in real_views(label, target).items():
            if name in self.spans:
                view[...] = vector[self.spans[name]].reshape(view.shape)
        return type(leaf)(target[()]) if isinstance(leaf, SCALAR) else leaf
