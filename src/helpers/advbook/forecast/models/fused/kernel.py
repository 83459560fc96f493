"""The compiled LSTM. Each vector lane is one sequence, and each thread takes blocks of `LANES`.

A block keeps its activations as rows of lanes, `[covariates, input, h of layer 0, h of layer 1, ...]`,
so that each layer, and the head, reads one run of adjacent rows. Every matrix is packed by
`cpu._pack` in panels of four outputs.

numba keys its cache on this file alone: after editing `simd.py`, edit this file too.
"""

import math
from typing import Any

import numpy as np
from numba import njit, prange

from advbook.core.compiled import compiled
from advbook.forecast.models.fused.passes import TAPE_ROWS
from advbook.forecast.models.fused.simd import LANES, clamp, flushed, fma, load, rows, spread, store, tanh

Array = np.ndarray


@njit(forceinline=True)
def _panel(weights: Array, at: int, source: Array, first: int, count: int) -> tuple[Any, Any, Any, Any]:
    """Four affine functions of `count` rows of `source`. A panel is 4 biases, then 4 weights a row."""
    a, b = spread(weights, at), spread(weights, at + 1)
    c, d = spread(weights, at + 2), spread(weights, at + 3)
    for k in range(count):
        x, w = load(source, first + k), at + 4 + 4 * k
        a, b = fma(spread(weights, w), x, a), fma(spread(weights, w + 1), x, b)
        c, d = fma(spread(weights, w + 2), x, c), fma(spread(weights, w + 3), x, d)
    return a, b, c, d


@njit(forceinline=True)
def _affine(
    weights: Array,
    at: int,
    source: Array,
    first: int,
    count: int,
    out: Array,
    row: int,
    outputs: int,
    add: bool,
) -> None:
    """Write or `add` a whole packed matrix's outputs from `out[row]` on, with up to 3 rows of padding."""
    for panel in range((outputs + 3) // 4):
        a, b, c, d = _panel(weights, at + panel * 4 * (count + 1), source, first, count)
        r = row + 4 * panel
        if add:
            a, b, c, d = a + load(out, r), b + load(out, r + 1), c + load(out, r + 2), d + load(out, r + 3)
        store(out, r, a)
        store(out, r + 1, b)
        store(out, r + 2, c)
        store(out, r + 3, d)


@njit(forceinline=True)
def _scale(raw: Array, out: Array, softplus: bool) -> None:
    """The likelihood's scale from `raw[1]` into `out[0]`, and its derivative into `out[1]`."""
    if softplus:
        for lane in range(LANES):
            x = raw[1, lane]
            out[0, lane] = max(x, 0) + math.log1p(math.exp(-abs(x)))
            out[1, lane] = 1 / (1 + math.exp(-x))
    else:
        # exp(x) = (1 + r) ** 64, with r = exp(x / 64) - 1 from its series, squared without losing r's digits.
        y = clamp(load(raw, 1), -40.0, 40.0) * (1 / 64)
        r = y * fma(
            fma(fma(fma(fma(fma(y, 1 / 5040, 1 / 720), y, 1 / 120), y, 1 / 24), y, 1 / 6), y, 0.5), y, 1.0
        )
        for _ in range(3):
            r = fma(r, r, r + r)
        power = r + 1.0
        for _ in range(3):
            power = power * power
        store(out, 0, power)
        store(out, 1, power)


@njit(error_model="numpy")
def _forward_block(
    block: int,
    weights: Array,
    offsets: Array,
    softplus: bool,
    start: Array,
    inputs: Array,
    drawn: Array,
    covariates: Array,
    params: Array,
    end: Array,
    tape: Array,
) -> None:
    sequences, steps = inputs.shape
    _, layers, _, hidden = start.shape
    extra, outputs, units = covariates.shape[2], params.shape[0], layers * hidden
    first = block * LANES
    used = min(LANES, sequences - first)
    per_start, per_covariate = sequences // len(start), sequences // len(covariates)
    feeds, recording, every_step = drawn.size > 0, tape.size > 0, params.shape[2] > 1
    h0 = extra + 1
    act, cell, gates = rows(h0 + units), rows(units), rows(4 * hidden)
    head, scale = rows(outputs + 3), rows(2)

    for lane in range(used):
        origin = (first + lane) // per_start
        for layer in range(layers):
            for j in range(hidden):
                act[h0 + layer * hidden + j, lane] = start[origin, layer, 0, j]
                cell[layer * hidden + j, lane] = start[origin, layer, 1, j]

    for t in range(steps + 1):
        if every_step or t == steps:
            _affine(weights, offsets[layers], act, h0, units, head, 0, outputs, False)
            for p in range(outputs):
                for lane in range(used):
                    params[p, first + lane, t if every_step else 0] = head[p, lane]
        if t == steps:
            break
        for lane in range(used):
            act[extra, lane] = inputs[first + lane, t]
        if feeds:
            _scale(head, scale, softplus)
            for lane in range(used):
                if drawn[first + lane, t]:
                    act[extra, lane] = head[0, lane] + scale[0, lane] * act[extra, lane]
        if extra:
            for lane in range(used):
                window = (first + lane) // per_covariate
                for k in range(extra):
                    act[k, lane] = covariates[window, t, k]

        for layer in range(layers):
            own = h0 + layer * hidden
            below = own - hidden if layer else 0
            _affine(weights, offsets[layer], act, below, own + hidden - below, gates, 0, 4 * hidden, False)
            at = ((block * steps + t) * units + layer * hidden) * TAPE_ROWS
            for j in range(hidden):
                # sigmoid(x) = (1 + tanh(x / 2)) / 2, and the packed weights hold the inner half.
                i = fma(tanh(load(gates, j)), 0.5, 0.5)
                f = fma(tanh(load(gates, hidden + j)), 0.5, 0.5)
                g = tanh(load(gates, 2 * hidden + j))
                o = fma(tanh(load(gates, 3 * hidden + j)), 0.5, 0.5)
                before = load(cell, layer * hidden + j)
                store(cell, layer * hidden + j, fma(f, before, i * g))
                store(gates, j, o)
                if recording:
                    row = at + TAPE_ROWS * j
                    store(tape, row, i)
                    store(tape, row + 1, f)
                    store(tape, row + 2, g)
                    store(tape, row + 3, o)
                    store(tape, row + 4, before)
            for j in range(hidden):
                store(act, own + j, load(gates, j) * tanh(load(cell, layer * hidden + j)))

    if end.size:
        for lane in range(used):
            for layer in range(layers):
                for j in range(hidden):
                    end[first + lane, layer, 0, j] = act[h0 + layer * hidden + j, lane]
                    end[first + lane, layer, 1, j] = cell[layer * hidden + j, lane]


@njit(error_model="numpy")
def _backward_block(
    block: int,
    weights: Array,
    offsets: Array,
    softplus: bool,
    inputs: Array,
    drawn: Array,
    params: Array,
    tape: Array,
    d_params: Array,
    d_end: Array,
    d_inputs: Array,
    d_start: Array,
) -> None:
    sequences, steps = inputs.shape
    _, layers, _, hidden = d_start.shape
    outputs, units = params.shape[0], layers * hidden
    first = block * LANES
    used = min(LANES, sequences - first)
    feeds, every_step = drawn.size > 0, params.shape[2] > 1
    d_act, d_cell, d_gates = rows(1 + units + 3), rows(units), rows(4 * hidden)
    d_head, head, scale = rows(outputs + 1), rows(2), rows(2)

    if d_end.size:
        for lane in range(used):
            for layer in range(layers):
                for j in range(hidden):
                    d_act[1 + layer * hidden + j, lane] = d_end[first + lane, layer, 0, j]
                    d_cell[layer * hidden + j, lane] = d_end[first + lane, layer, 1, j]

    for t in range(steps, -1, -1):
        for p in range(outputs + 1):
            store(d_head, p, 0.0)
        if t < steps:
            store(d_act, 0, 0.0)
            for layer in range(layers - 1, -1, -1):
                own = 1 + layer * hidden
                at = ((block * steps + t) * units + layer * hidden) * TAPE_ROWS
                for j in range(hidden):
                    row = at + TAPE_ROWS * j
                    i, f, g = load(tape, row), load(tape, row + 1), load(tape, row + 2)
                    o, before = load(tape, row + 3), load(tape, row + 4)
                    squashed, d_h = tanh(fma(f, before, i * g)), flushed(load(d_act, own + j))
                    d_c = fma(d_h * o, 1.0 - squashed * squashed, load(d_cell, own - 1 + j))
                    store(d_gates, j, d_c * g * (i - i * i))
                    store(d_gates, hidden + j, d_c * before * (f - f * f))
                    store(d_gates, 2 * hidden + j, d_c * i * (1.0 - g * g))
                    store(d_gates, 3 * hidden + j, d_h * squashed * (o - o * o))
                    store(d_cell, own - 1 + j, flushed(d_c * f))
                    store(d_act, own + j, 0.0)
                below = own - hidden if layer else 0
                _affine(
                    weights, offsets[layer], d_gates, 0, 4 * hidden, d_act, below, own + hidden - below, True
                )
            for lane in range(used):
                d_inputs[first + lane, t] = d_act[0, lane]
            if feeds:
                if outputs > 1:
                    for lane in range(used):
                        head[1, lane] = params[1, first + lane, t]
                _scale(head, scale, softplus)
                for lane in range(used):
                    if drawn[first + lane, t]:
                        d_head[0, lane] = d_act[0, lane]
                        d_head[1, lane] = d_act[0, lane] * inputs[first + lane, t] * scale[1, lane]
                        d_inputs[first + lane, t] *= scale[0, lane]
        if every_step or t == steps:
            if d_params.size:
                for p in range(outputs):
                    for lane in range(used):
                        d_head[p, lane] += d_params[p, first + lane, t if every_step else 0]
            _affine(weights, offsets[layers], d_head, 0, outputs, d_act, 1, units, True)

    for lane in range(used):
        for layer in range(layers):
            for j in range(hidden):
                d_start[first + lane, layer, 0, j] = d_act[1 + layer * hidden + j, lane]
                d_start[first + lane, layer, 1, j] = d_cell[layer * hidden + j, lane]


@compiled(parallel=True)
def forward(
    weights: Array,
    offsets: Array,
    softplus: bool,
    start: Array,
    inputs: Array,
    drawn: Array,
    covariates: Array,
    params: Array,
    end: Array,
    tape: Array,
) -> None:
    """`Passes.forward`."""
    for block in prange((len(inputs) + LANES - 1) // LANES):
        _forward_block(
            np.intp(block), weights, offsets, softplus, start, inputs, drawn, covariates, params, end, tape
        )


@compiled(parallel=True)
def backward(
    weights: Array,
    offsets: Array,
    softplus: bool,
    inputs: Array,
    drawn: Array,
    params: Array,
    tape: Array,
    d_params: Array,
    d_end: Array,
    d_inputs: Array,
    d_start: Array,
) -> None:
    """`Passes.backward`, into `d_inputs` and `d_start`."""
    for block in prange((len(inputs) + LANES - 1) // LANES):
        _backward_block(
            np.intp(block),
            weights,
            offsets,
            softplus,
            inputs,
            drawn,
            params,
            tape,
            d_params,
            d_end,
            d_inputs,
            d_start,
        )
