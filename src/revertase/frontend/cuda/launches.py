"""Runs the derivative of a kernel. The launch itself is numba-cuda's, on the caller's stream.

A launch that needs no memory of its own returns at once. Any other waits for the device, before it
starts and when it is over.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda, types
from numba.cuda.dispatcher import CUDADispatcher, _LaunchConfiguration

from revertase.annotations import Active
from revertase.errors import ActivityError
from revertase.frontend.binding import Binding, Call
from revertase.frontend.call_shapes import Shape
from revertase.frontend.cuda import arrays
from revertase.frontend.cuda.interface import Interface, bind_call, describe_call, is_memory
from revertase.frontend.cuda.kernels import BINS, STATUS, SUMS, USED, Kernel, Workspace
from revertase.frontend.cuda.operands import Operands
from revertase.leaves import map_leaves
from revertase.modes import Mode
from revertase.tape_memory import tape_limit
from revertase_passes.gpu.contract import Choices, Launch

_REMEMBERED = 256  # launches of one signature whose choices are not worked out again
_SHARE_OF_FREE_MEMORY = 0.9

_calls: dict[Shape, Call] = {}
_bindings: dict[tuple[Shape, tuple[Any, ...]], Binding] = {}
_variants: dict[tuple[int, tuple[int | None, ...]], _Variants] = {}


def forget() -> None:
    _variants.clear()


def is_launch(f: object) -> bool:
    """Whether this is `kernel[blocks, threads]`."""
    return isinstance(f, _LaunchConfiguration)


def checked_call(shape: Shape) -> Call:
    mode, kernel = shape[:2]
    if not isinstance(kernel, CUDADispatcher) or kernel.targetoptions.get("device"):
        raise ActivityError(
            "`kernel` is not a @cuda.jit kernel. Write autodiff(mode, kernel, ...)[blocks, threads]"
            "(). A device function is differentiated from within a kernel."
        )
    if shape not in _calls:
        call = describe_call(shape)
        if mode is Mode.ReverseSplit or call.result is Active:
            raise ActivityError("a kernel has no result and no split mode. Use Reverse or Forward.")
        if len(call.kinds) < len(call.parameters):
            raise ActivityError("a launch takes no defaults. Pass a value for each parameter.")
        _calls[shape] = call
    return _calls[shape]


def run(shape: Shape, values: Sequence[Any], configuration: Any) -> Any:
    """`configuration` is `kernel[blocks, threads]`, and `values` are the arguments and shadows."""
    binding, operands, kernel = _prepared(shape, values, configuration)
    sums = _Run(kernel, operands, configuration).finish()
    derivatives = None if kernel.is_forward else _entries(binding, values, sums)
    return (derivatives, None) if binding.call.mode.returns_primal else derivatives


def assembly(shape: Shape, values: Sequence[Any], configuration: Any) -> str:
    """The PTX that `run` would launch."""
    dispatcher = _prepared(shape, values, configuration)[2].dispatcher(
        math.prod(configuration.blockdim)
    )
    return str(dispatcher.inspect_asm(dispatcher.signatures[0]))


def _prepared(
    shape: Shape, values: Sequence[Any], configuration: Any
) -> tuple[Binding, Operands, Kernel]:
    call = checked_call(shape)
    kinds = tuple(_type_of(call, value) for value in values)
    if (shape, kinds) not in _bindings:
        _bindings.setdefault((shape, kinds), bind_call(call, kinds))  # another thread's may win
    binding = _bindings[shape, kinds]
    operands = Operands(binding, values)
    key = id(binding), operands.regions()
    if key not in _variants:
        _variants[key] = _Variants(Interface(binding, key[1]))
    kernel = _variants[key].kernel_for(operands, configuration)
    operands.check_writes(kernel.written)
    return binding, operands, kernel


def run_primal(configuration: Any, *values: Any) -> None:
    """A plain launch on copies of NumPy arrays that keep their layout, which are copied back."""
    hosted: dict[int, Any] = {}

    def collect(_: str, leaf: Any) -> Any:
        return hosted.setdefault(id(leaf), leaf) if isinstance(leaf, np.ndarray) else leaf

    map_leaves(collect, "", values)
    copies = dict(zip(hosted, arrays.upload(list(hosted.values())), strict=True))
    cuda.synchronize()
    configuration(*map_leaves(lambda _, leaf: copies.get(id(leaf), leaf), "", values))
    cuda.synchronize()
    for array, copy in zip(hosted.values(), arrays.download(list(copies.values())), strict=True):
        array[...] = copy


def _type_of(call: Call, value: object) -> Any:
    try:
        return call.kernel.typeof_pyval(value)
    except ValueError:
        raise ActivityError(
            f"`{call.kernel_name}` cannot take a {type(value).__name__}. Pass numbers, device "
            "arrays and tuples of them."
        ) from None


class _Variants:
    """The derivatives of one signature, by the choices that their launches make."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._integers = list(interface.integer_positions())
        self._kernels: dict[Choices, Kernel] = {}
        self._seen: dict[tuple[Any, ...], Kernel] = {}

    def kernel_for(self, operands: Operands, configuration: Any) -> Kernel:
        shapes = configuration.griddim, configuration.blockdim, configuration.sharedmem
        numbers = {at: self._integer(operands, leaf, place) for at, leaf, place in self._integers}
        integers = {at: number for at, number in numbers.items() if number is not None}
        key = (*shapes, *integers.values())
        if (kernel := self._seen.get(key)) is None:
            launch, first = Launch(*shapes, integers), next(iter(self._kernels.values()), None)
            kernel = first and self._kernels.get(first.derivative.choose(launch))
            if kernel is None:
                kernel = Kernel(self._interface, launch)
                self._kernels[kernel.derivative.choices] = kernel
                inputs = kernel.derivative.inputs
                self._integers = [each for each in self._integers if each[0] in inputs]
            if len(self._seen) >= _REMEMBERED:
                self._seen.clear()
            self._seen[key] = kernel
        return kernel

    def _integer(self, operands: Operands, index: int, place: int) -> int | None:
        """As LLVM has it, with a sign."""
        kind = self._interface.binding.leaves[index].part.type
        if isinstance(kind, types.Array):
            array = operands.layout(index)
            return [0, 0, array.size, array.itemsize, 0, *array.shape, *array.strides][place]
        if not isinstance(kind, types.Integer):
            return None
        half = 1 << (kind.bitwidth - 1)
        return int((int(operands.values[index, 0]) + half) % (2 * half) - half)


class _Run:
    def __init__(self, kernel: Kernel, operands: Operands, configuration: Any) -> None:
        self._kernel, self._operands, self._configuration = kernel, operands, configuration
        self._blocks = math.prod(configuration.griddim)
        self._threads = math.prod(configuration.blockdim)
        self._changed: list[tuple[int, int]] = []

    def finish(self) -> dict[tuple[int, int, int], float]:
        """Returns the adjoints of the floats that were passed by value."""
        kernel, operands, derivative = self._kernel, self._operands, self._kernel.derivative
        needs = (kernel.private, kernel.sums, kernel.raises, derivative.needs_arena)
        if not (any(needs) or operands.needs_copies or derivative.choices.spills):
            self._launch(Workspace())
            return {}
        cuda.synchronize()
        operands.stage(kernel.private)
        self._changed = operands.changed(kernel.written, kernel.is_forward)
        report = self._with_arena() if derivative.needs_arena else self._attempt(0)
        operands.unstage(self._changed)
        cuda.synchronize()
        if status := int(report.view(np.int64)[STATUS]):
            raise kernel.exception(status)
        sums = report[SUMS:].reshape(-1, BINS).sum(axis=1)
        return dict(zip(kernel.sums, sums.tolist(), strict=True))

    def _launch(self, workspace: Workspace) -> None:
        configuration, derivative = self._configuration, self._kernel.derivative
        own = configuration.sharedmem
        shared = own if derivative.choices.spills else derivative.shadows.end(own)
        values = [self._operands.values[key] for key in self._kernel.keys]
        launch = self._kernel.dispatcher(self._threads)[
            configuration.griddim, configuration.blockdim, configuration.stream, shared
        ]
        launch((*values, *workspace._replace(dynamic_size=own)))

    def _attempt(self, arena_size: int) -> np.ndarray[Any, np.dtype[np.float64]]:
        derivative = self._kernel.derivative
        spilled = self._blocks * derivative.shadows.size(self._configuration.sharedmem)
        report = arrays.zeros(8 * (SUMS + BINS * len(self._kernel.sums)))
        sizes = arena_size, spilled * derivative.choices.spills
        held = [cuda.device_array(max(size, 1), np.uint8) for size in sizes]
        at, arena, spill = (each.device_ctypes_pointer.value for each in (report, *held))
        cuda.synchronize()
        self._launch(Workspace(at, arena, arena_size, spill))
        cuda.synchronize()
        return arrays.download([report])[0].view(np.float64)

    def _with_arena(self) -> np.ndarray[Any, np.dtype[np.float64]]:
        """How long a tape is may rest on the data. So if it does not fit, start again with more."""
        kernel, threads = self._kernel, self._blocks * self._threads
        live = [self._operands.values[key] for key in self._changed]
        saved = [arrays.zeros_like([each])[0] for each in live]
        for copy, array in zip(saved, live, strict=True):
            arrays.copy(copy, array)
        free = cuda.current_context().get_memory_info().free
        limit = min(tape_limit(), int(_SHARE_OF_FREE_MEMORY * free))
        size = min(kernel.arena_per_thread * threads, limit)
        while True:
            report = self._attempt(size)
            used = int(report.view(np.uint64)[USED])
            if used <= size:
                kernel.arena_per_thread = math.ceil(1.125 * used / threads)
                return report
            for copy, array in zip(saved, live, strict=True):
                arrays.copy(array, copy)
            cuda.synchronize()
            if size == limit:
                raise MemoryError(
                    f"the tapes of this launch need more than the {limit} bytes that the device or "
                    "the tape's limit allows. The arguments are as they were.\n"
                    "  Fix: launch fewer threads at a time, or raise the limit with set_tape_limit."
                )
            size = min(max(2 * size, used + used // 4), limit)


def _entries(
    binding: Binding, values: Sequence[Any], sums: dict[tuple[int, int, int], float]
) -> tuple[Any, ...]:
    """What `autodiff` returns in reverse mode."""
    entries: list[Any] = []
    for argument in binding.passed:
        own = [i for i, leaf in enumerate(binding.leaves) if leaf.argument is argument]
        is_active = argument.kind is Active
        if not is_active and all(
            is_memory(binding.leaves[i]) or not binding.leaves[i].is_active for i in own
        ):
            entries.append(None)
            continue
        assert argument.position is not None
        lanes = [
            _with_sums(
                values[argument.position + (0 if is_active else 1 + lane)],
                is_active,
                [[sums[lane, i, part] for part in (0, 1) if (lane, i, part) in sums] for i in own],
            )
            for lane in range(binding.call.width)
        ]
        entries.append(tuple(lanes) if binding.call.is_batched else lanes[0])
    return tuple(entries)


def _with_sums(model: Any, from_zero: bool, sums: list[list[float]]) -> Any:
    """`sums` has the real and any imaginary part for each leaf of `model`, or nothing."""
    remaining = iter(sums)

    def add(_: str, leaf: Any) -> Any:
        parts, start = next(remaining), 0.0 if from_zero else leaf
        return start + (complex(*parts) if parts[1:] else parts[0]) if parts else start

    return map_leaves(add, "", model)
