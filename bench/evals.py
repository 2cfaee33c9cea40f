"""GradBench's modules: for each function, how its JSON becomes a kernel's arguments, and back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import njit

import revertase as rv
from bench.cases import MODES
from bench.kernels import ba, det, gmm, ht, kmeans, llsq, lse, lstm, ode, particle, saddle

GMM_PARAMETERS = ("alpha", "mu", "q", "l")
BA_ENTRIES = 30  # of each list in the sparse Jacobian, only so many and the last are sent


def _plain(result):
    return np.asarray(result).tolist()


@dataclass(frozen=True)
class Function:
    decode: Callable  # from the input to a tuple of arguments
    run: Callable  # the part that is timed
    encode: Callable = _plain


def _floats(given, *keys):
    return tuple(np.array(given[key], dtype=float) for key in keys)


def _integers(given, *keys):
    return tuple(np.array(given[key], dtype=np.int64) for key in keys)


def _only(results):
    return _plain(results[0])


def _flat(gradients):
    return np.concatenate([gradient.ravel() for gradient in gradients]).tolist()


def _pair(names, decode, primal, derivative, encode=_flat):
    functions = Function(decode, primal), Function(decode, derivative, encode)
    return dict(zip(names, functions, strict=True))


def _gradient(kernel, arguments=1):
    """In the leading arguments, and without the value, which GradBench does not ask for."""
    return rv.grad(kernel.primal, tuple(range(arguments)))


_adbench = partial(_pair, ("objective", "jacobian"))
_cmpad = partial(_pair, ("primal", "gradient"))


def _nested(kernel, decode):
    return {
        modes: Function(decode, partial(kernel.derivative, modes=modes), _only) for modes in MODES
    }


@njit
def square(x):
    return x * x


def _gmm(given):
    return *_floats(given, *GMM_PARAMETERS, "x"), float(given["gamma"]), int(given["m"])


def _gmm_gradient(gradients):
    return dict(zip(GMM_PARAMETERS, map(_plain, gradients), strict=True))


def _ba(given):
    n, m, p = given["n"], given["m"], given["p"]
    camera, point, feature = _floats(given, "cam", "x", "feat")
    unknowns = np.tile(camera, (n, 1)), np.tile(point, (m, 1)), np.full(p, float(given["w"]))
    return *unknowns, ba.observation_pairs(n, m, p), np.tile(feature, (p, 1))


def _ba_errors(result):
    errors, weight_errors = result
    return {
        "reproj_error": {"elements": errors[0].tolist(), "repeated": len(errors)},
        "w_err": {"element": weight_errors[0].item(), "repeated": len(errors)},
    }


@njit
def _compressed_rows(blocks, weight_slopes, pairs, n, m):
    p = len(pairs)
    columns = np.empty(blocks.size + p, np.int64)
    block_columns = columns[: blocks.size].reshape(blocks.shape)
    for i in range(p):
        weight_column = ba.CAMERA * n + ba.POINT * m + i
        columns[blocks.size + i] = weight_column
        for row in range(2):
            for j in range(ba.CAMERA):
                block_columns[i, row, j] = ba.CAMERA * pairs[i, 0] + j
            for j in range(ba.POINT):
                block_columns[i, row, ba.CAMERA + j] = ba.CAMERA * n + ba.POINT * pairs[i, 1] + j
            block_columns[i, row, -1] = weight_column
    starts = np.concatenate((ba.BLOCK * np.arange(2 * p), blocks.size + np.arange(p + 1)))
    return starts, columns, np.concatenate((blocks.ravel(), weight_slopes))


def _ba_jacobian(cameras, points, weights, pairs, features):
    _, entries = ba.derivative(cameras, points, weights, pairs, features)
    return _compressed_rows(*entries, pairs, len(cameras), len(points))


def _ba_abridged(lists):
    abridged = (x[:BA_ENTRIES].tolist() + x[-1:].tolist() for x in lists)
    return dict(zip(("rows", "cols", "vals"), abridged, strict=True))


def _ht(given):
    data, model = given["data"], given["data"]["model"]
    parents, triangles = _integers(model, "parents", "triangles")
    *bones, vertices, weights = _floats(
        model, "base_relatives", "inverse_base_absolutes", "base_positions", "weights"
    )
    vertices = vertices[:, :3].copy()  # without the homogeneous 1
    hand = ht.Hand(parents, *bones, vertices, weights, triangles, bool(model["is_mirrored"]))
    theta, us = _floats(given, "theta", "us")
    matched = *_integers(data, "correspondences"), *_floats(data, "points")
    return theta, us.reshape(-1, 2), hand, *matched


def _lstm(given):
    return _floats(given, "main_params", "extra_params", "state", "sequence")


def _kmeans(given):
    return _floats(given, "centroids", "points")


def _direction(result):
    return _only(result[1])


def _det(given):
    return (np.array(given["A"], dtype=float).reshape(given["ell"], given["ell"]),)


def _vector_and(key):
    return lambda given: (*_floats(given, "x"), int(given[key]))


MODULES = {
    "hello": _pair(("square", "double"), lambda x: (float(x),), square, rv.grad(square), _plain),
    "gmm": _adbench(_gmm, gmm.primal, _gradient(gmm, 4), _gmm_gradient),
    "ba": {
        "objective": Function(_ba, ba.primal, _ba_errors),
        "jacobian": Function(_ba, _ba_jacobian, _ba_abridged),
    },
    "ht": _adbench(_ht, ht.primal, ht.jacobian, _plain),
    "lstm": _adbench(_lstm, lstm.primal, _gradient(lstm, 2)),
    "kmeans": _pair(("cost", "dir"), _kmeans, kmeans.primal, kmeans.derivative, _direction),
    "llsq": _cmpad(_vector_and("n"), llsq.primal, _gradient(llsq)),
    "lse": _cmpad(lambda given: _floats(given, "x"), lse.primal, _gradient(lse)),
    "ode": _cmpad(_vector_and("s"), ode.solve, _gradient(ode)),
    "det": _cmpad(_det, det.primal, _gradient(det)),
    "particle": _nested(particle, lambda given: (float(given["w"]),)),
    "saddle": _nested(saddle, lambda given: _floats(given, "start")),
}
