"""Enzyme on the C kernels in c/, as a pass of LLVM 15's `opt` between two runs of Clang."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from bench.kernels.ba import BLOCK

SOURCES = Path(__file__).with_name("c")

# Enzyme's speed depends much on how its input was optimised, so each is timed.
INPUT_FLAGS = {
    "scalar O2": ["-O2", "-fno-vectorize", "-fno-slp-vectorize", "-fno-unroll-loops"],
    "pre-link O3": ["-O3", "-flto=thin"],
}
FLAGS = ["-march=native", "-fno-math-errno", "-fPIC"]

RESULT_SHAPES = {
    "ba": lambda cameras, points, w, *_: [(len(w), 2), w.shape, (len(w), 2, BLOCK), w.shape],
    "ht": lambda theta, us, *_: [(3 * len(us),), (3 * len(us), 2 + len(theta))],
    "kmeans": lambda centroids, _: [(), centroids.shape],
    "particle": lambda *_: [()],
    "saddle": lambda *_: [(4,)],
}


class Array(ctypes.Structure):
    """As in c/common.h. A number is an array of no dimensions."""

    _fields_ = (("data", ctypes.c_void_p), ("shape", ctypes.c_int64 * 3))


def prepare(case, arguments, plugin, optimisation):
    library = _build(SOURCES / f"{case.kernel}.c", Path(plugin), INPUT_FLAGS[optimisation])
    if case.active:
        shapes = [(), *(x.shape for x in arguments[: case.active])]
    else:
        shapes = RESULT_SHAPES[case.kernel](*arguments)
    arrays = list(_arrays(arguments))
    inputs = (Array * len(arrays))(*(Array(x.ctypes.data, x.shape) for x in arrays))
    inputs.arrays = arrays  # which the pointers do not keep alive

    def call():
        results = [np.zeros(shape) for shape in shapes]
        library.derivative(inputs, *(ctypes.c_void_p(x.ctypes.data) for x in results))
        return results

    return call


def _arrays(arguments):
    for argument in arguments:
        if isinstance(argument, tuple):
            yield from _arrays(argument)
        else:
            yield np.asarray(
                argument.encode() if isinstance(argument, str) else argument, order="C"
            )


def _build(source, plugin, input_flags):
    with tempfile.TemporaryDirectory() as directory:
        primal, derivative, library = (Path(directory, name) for name in ("p.bc", "d.bc", "d.so"))
        _run("clang-15", *FLAGS, *input_flags, "-emit-llvm", "-c", source, "-o", primal)
        _run("opt-15", f"-load-pass-plugin={plugin}", "-passes=enzyme", primal, "-o", derivative)
        _run(
            "clang-15",
            *FLAGS,
            "-O3",
            "-fveclib=libmvec",
            "-shared",
            derivative,
            "-o",
            library,
            "-lm",
        )
        return ctypes.CDLL(library)


def _run(*command):
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{finished.stderr[-2000:]}")
