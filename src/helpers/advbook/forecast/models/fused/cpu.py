"""The numba kernel's weights, tapes and threads."""

import weakref
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from advbook.forecast.models.fused import kernel
from advbook.forecast.models.fused.passes import TAPE_ROWS, Record, Weights
from advbook.forecast.models.fused.simd import LANES


def _pack(matrices: list[tuple[np.ndarray, np.ndarray | float]]) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of weights `(outputs, inputs)` and biases as the kernel's panels, and where each starts."""
    packed = []
    for weight, bias in matrices:
        outputs, inputs = weight.shape
        whole = np.zeros((outputs + -outputs % 4, 1 + inputs), np.float32)
        whole[:outputs, 0], whole[:outputs, 1:] = bias, weight
        packed.append(whole.reshape(-1, 4, 1 + inputs).transpose(0, 2, 1).ravel())
    return np.concatenate(packed), np.cumsum([0, *map(len, packed)])


def _call(function: Any, *arguments: Any) -> None:
    """Run a compiled `function` on as many threads as torch uses, with arrays in the place of tensors."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # numba's first call resets the OpenMP pool that they share
        torch.set_num_threads(threads)
    function(*(a.detach().numpy() if isinstance(a, Tensor) else a for a in arguments))


class CpuPasses:
    """`Passes` on the CPU."""

    def __init__(self, weights: Weights) -> None:
        halves = np.repeat([0.5, 0.5, 1, 0.5], weights.hidden)
        forward: list[Any] = []
        backward: list[Any] = []
        for layer, (below, own, bias) in enumerate(weights.layers):
            weight = np.hstack([below if layer else np.roll(below, -1, axis=1), own])
            forward.append((weight * halves[:, None], bias * halves))
            backward.append((weight[:, 0 if layer else weights.extra :].T, 0))
        self.ahead = _pack([*forward, (weights.head, weights.head_bias)])
        self.back = _pack([*backward, (weights.head.T, 0)])
        self.shape = (len(weights.layers), 2, weights.hidden)
        self.spare_tapes: list[np.ndarray] = []

    def tape(self, inputs: Tensor) -> np.ndarray:
        """A tape is reused, since fresh pages cost as much as the pass."""
        sequences, steps = inputs.shape
        size = (sequences + -sequences % LANES) * steps * self.shape[0] * self.shape[2] * TAPE_ROWS
        self.spare_tapes.sort(key=len)
        fitting = [i for i, spare in enumerate(self.spare_tapes) if len(spare) >= size + 16]
        if fitting:
            raw = self.spare_tapes.pop(fitting[0])
        else:
            del self.spare_tapes[-1:]
            raw = np.empty(size + 16, np.float32)
        skip = -raw.ctypes.data // 4 % 16
        tape = raw[skip : skip + size]
        weakref.finalize(tape, self.spare_tapes.append, raw)
        return tape

    def forward(self, record: Record, start: Tensor, covariates: Tensor, end: Tensor) -> None:
        read = (start, record.inputs, record.drawn, covariates)
        _call(kernel.forward, *self.ahead, record.softplus, *read, record.params, end, record.tape)

    def backward(self, record: Record, d_params: Tensor, d_end: Tensor) -> tuple[Tensor, Tensor]:
        d_start, d_inputs = (
            record.inputs.new_empty(len(record.inputs), *self.shape),
            torch.empty_like(record.inputs),
        )
        _call(kernel.backward, *self.back, *vars(record).values(), d_params, d_end, d_inputs, d_start)
        return d_start, d_inputs
