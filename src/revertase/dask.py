"""Sum a loss and its derivatives over data that stays on the workers of a Dask cluster."""

# mypy: disallow-untyped-calls=False

from __future__ import annotations

import functools
import reprlib
import threading
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

import numpy as np

from revertase.arguments import trees
from revertase.errors import RevertaseError
from revertase.functional import hvp, value_and_grad
from revertase.functional.conversion.plain import refuse_masked
from revertase.host.aliases import UserValue
from revertase.target.callables import is_python_callable

try:
    import cloudpickle  # type: ignore[import-untyped]
    import dask.array
    import distributed
    from dask.core import flatten
except ImportError as missing:
    raise ImportError(
        "revertase.dask needs Dask: pip install 'dask[distributed]' [bad-install]"
    ) from missing

__all__ = ["LostDataError", "Objective"]

_FAN_IN = 8  # of the tree that adds the chunks' results up

Terms = tuple[Any, ...] | None  # None stands for no rows

_loading = threading.Lock()


class LostDataError(RevertaseError):
    """A chunk is no longer on the cluster, and Dask has no recipe from which to make it again."""


class Objective:
    """The sum of `loss(x, *chunks, *args)` over the chunks of `data`, in the form that SciPy takes.

    Each of `data` is a Dask array, which is persisted and split along its first axis, or a list of
    futures. `loss` gets one chunk of each, and returns a real scalar. `client` is by default that
    of the futures, or else the current one.

    ```python
    objective = Objective(loss, features, labels)
    scipy.optimize.minimize(objective, x0, jac=True, hessp=objective.hessp, method="trust-ncg")
    ```
    """

    def __init__(
        self, loss: Callable[..., Any], *data: UserValue, client: distributed.Client | None = None
    ) -> None:
        _check_sources(data)
        self._value_and_grad = _pickler(value_and_grad, loss)
        self._hvp = _pickler(hvp, loss)
        lists = [each for each in data if not isinstance(each, dask.array.Array)]
        self._client = client or (lists[0][0].client if lists else distributed.get_client())
        self._sources = _futures_of(self._client, data)

    def __call__(self, x: UserValue, *args: UserValue) -> tuple[float, Any]:
        """The value, and the gradient in `x`."""
        x = _as_floats("x", x)
        value, gradient = self._sum(_Job(self._value_and_grad(), (x,), args)) or (0, _zero(x))
        return float(value), gradient

    def hessp(self, x: UserValue, v: UserValue, *args: UserValue) -> Any:
        """The Hessian in `x`, times `v`."""
        x, v = _as_floats("x", x), _as_floats("v", v)
        (product,) = self._sum(_Job(self._hvp(), (x, v), args)) or (_zero(x),)
        return product

    def _sum(self, job: _Job) -> Terms:
        """The tree depends only on the number of chunks, so the result is the same to the bit."""
        client, count = self._client, len(self._sources[0])
        try:
            shared = client.submit(job.itself, key=_fresh("job"))  # sent to each worker once
            level = client.map(
                _Job.run, [shared] * count, range(count), *self._sources, key=_fresh("chunk")
            )
            while len(level) > 1:
                groups = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
                level = client.map(_add, groups, key=_fresh("sum"))
            total: Terms = level[0].result()
        except CancelledError:
            self._check_not_lost()
            raise
        return total

    def _check_not_lost(self) -> None:
        for position, futures in enumerate(self._sources):
            lost = [str(index) for index, future in enumerate(futures) if future.cancelled()]
            if lost:
                raise LostDataError(
                    f"data source {position} has lost chunk(s) "
                    f"{', '.join(lost[:10])}{' and more' if lost[10:] else ''}. They were "
                    "cancelled, or were scattered to a worker that has gone.\n  Fix: scatter them "
                    "again and make a new Objective. To outlive a worker, load each chunk in a "
                    "task: with a Dask array, or client.map(load, paths). [lost-data]"
                ) from None


class _Job:
    """One evaluation. It is a task rather than scattered data, so that it outlives a worker."""

    def __init__(
        self, code: bytes, leading: tuple[UserValue, ...], args: tuple[UserValue, ...]
    ) -> None:
        self._code, self._leading, self._args = code, leading, args

    def itself(self) -> _Job:
        return self

    def run(self, index: int, *chunks: UserValue) -> Terms:
        rows = [len(each) for each in chunks if isinstance(each, np.ndarray) and each.ndim]
        if len(set(rows)) > 1:
            raise ValueError(
                f"the data sources are misaligned: in chunk {index} their arrays have {rows} rows."
                "\n  Fix: split them at the same rows. Arrays that are meant to differ in length "
                "go in one future, as a tuple. [dask-data]"
            )
        if rows and not rows[0]:
            return None
        with _loading:
            function = _load(self._code)
        result = function(*map(_plain, (*self._leading, *chunks, *self._args)))
        return result if isinstance(result, tuple) else (result,)


def _pickler(transformation: Callable[[Any], object], loss: object) -> Callable[[], bytes]:
    """A plain function is pickled for each evaluation, with what it reads then."""
    dump = functools.partial(cloudpickle.dumps, transformation(loss))
    code = dump()
    return dump if is_python_callable(loss) else functools.partial(bytes, code)


@functools.lru_cache(8)  # each holds the data that its function captured
def _load(code: bytes) -> Any:
    return cloudpickle.loads(code)


def _plain(value: UserValue) -> Any:
    """Numba compiles anew for each layout, and the chunks of one array come in several."""
    nodes = trees.flatten(value, trees.tuples_only, shared=())
    arrays = [node for node in nodes if isinstance(node.value, np.ndarray)]
    new = {node: np.require(node.value, None, ("C", "A", "W")) for node in arrays}
    return trees.rebuild(nodes, new, copies=False)


def _add(group: Sequence[Terms]) -> Terms:
    present = [terms for terms in group if terms is not None]
    return tuple(functools.reduce(np.add, each) for each in zip(*present, strict=True)) or None


def _fresh(stem: str) -> str:
    return f"revertase-{stem}-{uuid.uuid4().hex}"


def _zero(x: UserValue) -> Any:
    return np.zeros_like(x)[()]


def _as_floats(name: str, value: UserValue) -> Any:
    """A copy, since an optimiser may change its array while Dask has yet to send it."""
    refuse_masked(value, name)
    array = np.array(value, order="C")
    if array.dtype.kind not in "iufc":
        raise TypeError(
            f"`{name}` must be a number or an array of numbers, but has {array.dtype}. [arg-type]"
        )
    return (array.astype(np.float64) if array.dtype.kind in "iu" else array)[()]


def _check_sources(data: Sequence[UserValue]) -> None:
    if not data:
        raise TypeError("Objective needs data: Dask arrays or lists of futures. [dask-data]")
    counts, splits = [], {}
    for position, each in enumerate(data):
        if isinstance(each, dask.array.Array) and each.ndim:
            counts.append(each.numblocks[0])
            if not np.isnan(each.shape[0]):
                splits[position] = each.chunks[0]
        elif isinstance(each, list | tuple) and each and all(map(_is_future, each)):
            counts.append(len(each))
        else:
            raise TypeError(
                f"data source {position} ({type(each).__name__}) must be a Dask array with at "
                "least one axis, or a list of one or more futures.\n  Fix: use "
                "dask.array.from_array or client.scatter. What every chunk needs whole goes in "
                "the arguments of the call, after `x`. [dask-data]"
            )
    if len(set(counts)) > 1 or len(set(splits.values())) > 1:
        sizes = "".join(
            f"\n  data source {position} has {count} chunk(s)"
            + (f", of {reprlib.repr(splits[position])} rows" if position in splits else "")
            for position, count in enumerate(counts)
        )
        raise ValueError(
            f"the data sources are misaligned:{sizes}\n  Fix: split them at the same rows, as in "
            "`b = b.rechunk({0: a.chunks[0]})`. [dask-data]"
        )


def _is_future(value: object) -> bool:
    return isinstance(value, distributed.Future)


def _futures_of(client: distributed.Client, data: Sequence[UserValue]) -> list[list[Any]]:
    """One future for each chunk of whole rows. Arrays are persisted together, to share work."""
    arrays = {
        position: each.rechunk(dict.fromkeys(range(1, each.ndim), -1))
        for position, each in enumerate(data)
        if isinstance(each, dask.array.Array)
    }
    sources = dict(enumerate(data))
    persisted = client.persist(list(arrays.values())) if arrays else ()
    for position, array in zip(arrays, persisted, strict=True):
        by_key = {future.key: future for future in distributed.futures_of(array)}
        sources[position] = [by_key[key] for key in flatten(array.__dask_keys__())]
    return [list(each) for each in sources.values()]
