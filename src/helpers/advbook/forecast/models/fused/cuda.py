"""The LSTM in Triton, which comes with torch's CUDA builds. A program takes `_BLOCK` sequences through every step.

Matrices and rows of activations are padded with zeros to `WIDTH`, a power of two. Between steps the
states rest in a scratch tensor, which stays in the cache, so one compiled kernel serves any depth.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from advbook.forecast.models.fused.passes import TAPE_ROWS, Record, Weights

_BLOCK = 16  # with a warp for each 16 columns: larger blocks spill registers
_OUTPUTS = 16  # the narrowest matrix product
_TAPE_ROWS = tl.constexpr(TAPE_ROWS)  # a kernel may read no other kind of global


@triton.jit
def _times(x: tl.tensor, matrices: tl.tensor, index: int, COLUMNS: tl.constexpr) -> tl.tensor:
    """`x` times a matrix of `_halves`. Three 16-bit products give float32's digits on the tensor cores.

    With one, or with TF32, a small budget's shift would drown in rounding.
    """
    size: tl.constexpr = x.shape[1] * COLUMNS
    at = (
        matrices
        + 2 * index * size
        + tl.arange(0, x.shape[1])[:, None] * COLUMNS
        + tl.arange(0, COLUMNS)[None, :]
    )
    high, low = tl.load(at), tl.load(at + size)
    coarse = x.to(high.dtype)
    fine = (x - coarse.to(tl.float32)).to(high.dtype)
    return tl.dot(coarse, high, tl.dot(fine, high, tl.dot(coarse, low)))


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _column(x: tl.tensor, index: tl.constexpr) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, x.shape[1])[None, :] == index, x, 0.0), 1)[:, None]


@triton.jit
def _scale(raw: tl.tensor, softplus: int) -> tuple[tl.tensor, tl.tensor]:
    """The likelihood's scale, and its derivative."""
    power = tl.exp(tl.minimum(raw, 40.0))
    soft = tl.where(raw < -8, power, tl.maximum(raw, 0.0) + tl.log(1 + tl.exp(-tl.abs(raw))))
    return tl.where(softplus != 0, soft, power), tl.where(softplus != 0, tl.sigmoid(raw), power)


@triton.jit
def _gate(
    matrices: tl.tensor,
    vectors: tl.tensor,
    gate: int,
    x: tl.tensor,
    below: tl.tensor,
    h: tl.tensor,
    DEEP: tl.constexpr,
) -> tl.tensor:
    WIDTH: tl.constexpr = h.shape[1]
    vector = vectors + 2 * gate * WIDTH + tl.arange(0, WIDTH)[None, :]
    total = _times(h, matrices, 2 * gate, WIDTH) + tl.load(vector) + x * tl.load(vector + WIDTH)
    if DEEP:
        total += _times(below, matrices, 2 * gate + 1, WIDTH)
    return total


@triton.jit
def _indices(BLOCK: tl.constexpr, WIDTH: tl.constexpr, OUTPUTS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's block and its sequences, the units, the outputs, and each place in a plane of states."""
    block, lane = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)[:, None]
    row, unit, output = block * BLOCK + lane, tl.arange(0, WIDTH)[None, :], tl.arange(0, OUTPUTS)[None, :]
    return block, row, unit, output, lane * WIDTH + unit


_SIZES = ["sequences", "steps", "layers", "hidden", "outputs", "softplus", "feeds", "every_step"]


@triton.jit(do_not_specialize=[*_SIZES, "extra", "per_start", "per_covariate", "recording"])
def _forward(
    matrices: tl.tensor,
    vectors: tl.tensor,
    head: tl.tensor,
    start: tl.tensor,
    inputs: tl.tensor,
    drawn: tl.tensor,
    covariates: tl.tensor,
    laws: tl.tensor,
    state: tl.tensor,
    tape: tl.tensor,
    sequences: int,
    steps: int,
    layers: int,
    hidden: int,
    outputs: int,
    softplus: int,
    feeds: int,
    every_step: int,
    extra: int,
    per_start: int,
    per_covariate: int,
    recording: int,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEEP: tl.constexpr,
) -> None:
    block, row, unit, output, tile = _indices(BLOCK, WIDTH, OUTPUTS)
    used, plane = row < sequences, BLOCK * WIDTH
    state += block * layers * 2 * plane
    for part in range(2 * layers):
        origin = start + (row // per_start * 2 * layers + part) * hidden + unit
        tl.store(state + part * plane + tile, tl.load(origin, used & (unit < hidden), 0.0))

    for t in range(steps + 1):
        tl.debug_barrier()
        x = tl.load(inputs + row * steps + t, used & (t < steps), 0.0)
        if (every_step != 0) | (t == steps):
            found = tl.zeros((BLOCK, OUTPUTS), tl.float32) + tl.load(vectors + 8 * layers * WIDTH + output)
            for layer in range(layers):
                found += _times(tl.load(state + 2 * layer * plane + tile), head, layer, OUTPUTS)
            at = (output.to(tl.int64) * sequences + row) * (every_step * steps + 1) + every_step * t
            tl.store(laws + at, found, used & (output < outputs))
            feed = tl.load(drawn + row * steps + t, used & (t < steps) & (feeds != 0), 0) != 0
            x = tl.where(feed, _column(found, 0) + _scale(_column(found, 1), softplus)[0] * x, x)
        if t < steps:
            below = tl.zeros((BLOCK, WIDTH), tl.float32)
            if DEEP:
                known = covariates + (row // per_covariate * steps + t) * extra + unit
                below = tl.load(known, used & (unit < extra), 0.0)
            for layer in range(layers):
                own = state + 2 * layer * plane + tile
                h, before = tl.load(own), tl.load(own + plane)
                i = tl.sigmoid(_gate(matrices, vectors, 4 * layer, x, below, h, DEEP))
                f = tl.sigmoid(_gate(matrices, vectors, 4 * layer + 1, x, below, h, DEEP))
                g = _tanh(_gate(matrices, vectors, 4 * layer + 2, x, below, h, DEEP))
                o = tl.sigmoid(_gate(matrices, vectors, 4 * layer + 3, x, below, h, DEEP))
                if recording != 0:
                    kept = tape + ((block * steps + t) * layers + layer) * _TAPE_ROWS * plane + tile
                    tl.store(kept, i)
                    tl.store(kept + plane, f)
                    tl.store(kept + 2 * plane, g)
                    tl.store(kept + 3 * plane, o)
                    tl.store(kept + 4 * plane, before)
                cell = f * before + i * g
                below = o * _tanh(cell)
                tl.debug_barrier()
                tl.store(own, below)
                tl.store(own + plane, cell)


@triton.jit(do_not_specialize=[*_SIZES, "has_d_params"])
def _backward(
    matrices: tl.tensor,
    vectors: tl.tensor,
    head: tl.tensor,
    inputs: tl.tensor,
    drawn: tl.tensor,
    laws: tl.tensor,
    tape: tl.tensor,
    d_params: tl.tensor,
    d_inputs: tl.tensor,
    d_state: tl.tensor,
    sequences: int,
    steps: int,
    layers: int,
    hidden: int,
    outputs: int,
    softplus: int,
    feeds: int,
    every_step: int,
    has_d_params: int,
    BLOCK: tl.constexpr,
    WIDTH: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEEP: tl.constexpr,
) -> None:
    block, row, unit, output, tile = _indices(BLOCK, WIDTH, OUTPUTS)
    used, plane = row < sequences, BLOCK * WIDTH
    d_state += block * layers * 2 * plane

    for back in range(steps + 1):
        t, d_x = steps - back, tl.zeros((BLOCK, 1), tl.float32)
        tl.debug_barrier()
        if t < steps:
            d_above = tl.zeros((BLOCK, WIDTH), tl.float32)
            for down in range(layers):
                layer = layers - 1 - down
                kept = tape + ((block * steps + t) * layers + layer) * _TAPE_ROWS * plane + tile
                i, f, g = tl.load(kept), tl.load(kept + plane), tl.load(kept + 2 * plane)
                o, before = tl.load(kept + 3 * plane), tl.load(kept + 4 * plane)
                own, squashed = d_state + 2 * layer * plane + tile, _tanh(f * before + i * g)
                d_h = tl.load(own) + d_above
                d_c = tl.load(own + plane) + d_h * o * (1 - squashed * squashed)
                d_gates = (
                    d_c * g * (i - i * i),
                    d_c * before * (f - f * f),
                    d_c * i * (1 - g * g),
                    d_h * squashed * (o - o * o),
                )
                tl.debug_barrier()
                tl.store(own + plane, d_c * f)
                d_h, d_above, d_input = tl.zeros_like(d_h), tl.zeros_like(d_h), tl.zeros_like(d_h)
                for gate in tl.static_range(4):
                    at = 2 * (4 * layer + gate)
                    d_h += _times(d_gates[gate], matrices, at, WIDTH)
                    d_input += d_gates[gate] * tl.load(vectors + (at + 1) * WIDTH + unit)
                    if DEEP:
                        d_above += _times(d_gates[gate], matrices, at + 1, WIDTH)
                d_x = tl.sum(d_input, 1)[:, None]
                tl.store(own, d_h)
        at = row * (every_step * steps + 1) + every_step * t
        apart = tl.cast(sequences, tl.int64) * (every_step * steps + 1)
        feed = tl.load(drawn + row * steps + t, used & (t < steps) & (feeds != 0), 0) != 0
        scale, slope = _scale(tl.load(laws + apart + at, feed & (outputs > 1), 0.0), softplus)
        tl.store(d_inputs + row * steps + t, tl.where(feed, d_x * scale, d_x), used & (t < steps))
        if (every_step != 0) | (t == steps):
            d_found = tl.load(
                d_params + output * apart + at, used & (output < outputs) & (has_d_params != 0), 0.0
            )
            d_scale = d_x * slope * tl.load(inputs + row * steps + t, feed, 0.0)
            d_found += tl.where(feed & (output < 2), tl.where(output == 0, d_x, d_scale), 0.0)
            tl.debug_barrier()
            for layer in range(layers):
                hs = d_state + 2 * layer * plane + tile
                total = tl.load(hs) + _times(d_found, head, layer, WIDTH)
                tl.debug_barrier()
                tl.store(hs, total)


def _halves(matrices: np.ndarray, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Each matrix rounded to `dtype`, and then what the rounding lost."""
    exact = torch.tensor(matrices, device=device)
    return torch.stack([exact.to(dtype), (exact - exact.to(dtype)).to(dtype)], -3).contiguous()


class CudaPasses:
    """`Passes` on a CUDA device."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        self.weights, hidden, layers = weights, weights.hidden, len(weights.layers)
        self.width = width = triton.next_power_of_2(max(hidden, weights.extra, 16))
        matrices, vectors = np.zeros((layers, 4, 2, width, width)), np.zeros((layers, 4, 2, width))
        for layer, (below, own, bias) in enumerate(weights.layers):
            if not layer:
                vectors[0, :, 1, :hidden], below = below[:, 0].reshape(4, -1), below[:, 1:]
            vectors[layer, :, 0, :hidden] = bias.reshape(4, -1)
            for side, matrix in enumerate((own, below)):
                matrices[layer, :, side, :hidden, : matrix.shape[1]] = np.split(matrix, 4)
        head = np.zeros((layers, _OUTPUTS, width))
        head[:, : weights.outputs, :hidden] = np.split(weights.head, layers, axis=1)
        biases = np.pad(np.append(vectors, weights.head_bias), (0, _OUTPUTS))
        plain = torch.tensor(biases, dtype=torch.float32, device=device)
        # States lie within 1, where float16 has more digits. Gradients need bfloat16's range.
        ahead = [_halves(one.swapaxes(-1, -2), torch.float16, device) for one in (matrices, head)]
        back = [_halves(one, torch.bfloat16, device) for one in (matrices, head)]
        self.ahead, self.back = ([first, plain, last] for first, last in (ahead, back))

    def _launch(self, kernel: triton.JITFunction, record: Record, tensors: list[Tensor], *sizes: int) -> None:
        weights, (sequences, steps) = self.weights, record.inputs.shape
        shape = (sequences, steps, len(weights.layers), weights.hidden, weights.outputs)
        flags = map(int, (record.softplus, record.drawn.numel() > 0, record.params.shape[2] > 1))
        deep = len(weights.layers) > 1 or weights.extra > 0
        with torch.cuda.device_of(record.inputs):
            kernel[(triton.cdiv(sequences, _BLOCK),)](
                *tensors,
                *shape,
                *flags,
                *sizes,
                _BLOCK,
                self.width,
                _OUTPUTS,
                deep,
                num_stages=1,
                num_warps=self.width // 16,
            )

    def _scratch(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """States as the kernels keep them, and a view `(blocks, lanes, layers, 2, hidden)`."""
        state = like.new_zeros(
            triton.cdiv(len(like), _BLOCK), len(self.weights.layers), 2, _BLOCK, self.width
        )
        return state, state.movedim(3, 1)[..., : self.weights.hidden]

    def tape(self, inputs: Tensor) -> Tensor:
        sequences, steps = inputs.shape
        return inputs.new_empty(
            (sequences + -sequences % _BLOCK) * steps * len(self.weights.layers) * TAPE_ROWS * self.width
        )

    def forward(self, record: Record, start: Tensor, covariates: Tensor, end: Tensor) -> None:
        (state, view), count = self._scratch(record.inputs), len(record.inputs)
        tensors = [
            *self.ahead,
            start,
            record.inputs,
            record.drawn,
            covariates,
            record.params,
            state,
            record.tape,
        ]
        sizes = self.weights.extra, count // len(start), count // len(covariates), int(len(record.tape) > 0)
        self._launch(_forward, record, tensors, *sizes)
        if len(end):
            end.copy_(view.flatten(0, 1)[:count])

    def backward(self, record: Record, d_params: Tensor, d_end: Tensor) -> tuple[Tensor, Tensor]:
        (d_state, view), d_inputs = self._scratch(record.inputs), torch.empty_like(record.inputs)
        if len(d_end):
            view.copy_(torch.nn.functional.pad(d_end, (0,) * 7 + (-len(d_end) % _BLOCK,)).view(view.shape))
        tensors = [
            *self.back,
            record.inputs,
            record.drawn,
            record.params,
            record.tape,
            d_params,
            d_inputs,
            d_state,
        ]
        self._launch(_backward, record, tensors, int(d_params.numel() > 0))
        return view.flatten(0, 1)[: len(d_inputs)], d_inputs
