"""Networks that read a sequence and give, at each step, the parameters of the next value's distribution.

Shapes: `N` sequences of `T` steps, with `P` parameters a step. A memory or a covariate tensor may
have fewer rows than the inputs: each row then serves a run of adjacent sequences. That is how a
history is read once and branches into many samples.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from advbook.forecast.models.likelihoods import Likelihood


def branch(tensor: Tensor, sequences: int) -> Tensor:
    """Repeat each row until there are `sequences` of them."""
    return tensor[:, None].expand(-1, sequences // len(tensor), *tensor.shape[1:]).flatten(0, 1)


def during(covariates: Tensor | None, start: int, stop: int) -> Tensor | None:
    """The covariates of some steps, for a model that has any."""
    return None if covariates is None else covariates[:, start:stop]


def _features(inputs: Tensor, covariates: Tensor | None) -> Tensor:
    if covariates is None:
        return inputs[..., None]
    return torch.cat([inputs[..., None], branch(covariates, len(inputs))], -1)


class Network(nn.Module):
    """A subclass defines `read`. The loops that feed values back are written here, once."""

    floats_per_step: int  # roughly what a backward pass must keep, which sets the size of a chunk

    def read(self, memory: Any, inputs: Tensor, covariates: Tensor | None) -> tuple[Tensor, Any]:
        """Read `inputs` `(N, T)` after `memory`, which is `None` at the start. `T` may be 0.

        Returns the parameters `(P, N, T + 1)`, before each input and after the last, and the new memory.
        """
        raise NotImplementedError

    def advance(self, memory: Any, inputs: Tensor, covariates: Tensor | None) -> Any:
        """The memory alone after `read`."""
        return self.read(memory, inputs, covariates)[1]

    def fill(
        self, inputs: Tensor, covariates: Tensor | None, missing: Tensor, likelihood: Likelihood
    ) -> tuple[Tensor, Any]:
        """Read a history with each `missing` input, never the first, replaced by its predicted mean."""
        cuts = [*missing.any(0).nonzero()[:, 0].tolist(), inputs.shape[1]]
        pieces = [inputs[:, : cuts[0]]]
        params, memory = self.read(None, pieces[0], during(covariates, 0, cuts[0]))
        for start, stop in pairwise(cuts):
            guess = likelihood.mean(params[..., -1:])
            pieces.append(torch.where(missing[:, start:stop], guess, inputs[:, start:stop]))
            params, memory = self.read(memory, pieces[-1], during(covariates, start, stop))
        return torch.cat(pieces, 1), memory

    def generate(
        self,
        memory: Any,
        noise: Tensor,
        covariates: Tensor | None,
        likelihood: Likelihood,
        unit: Tensor,
        remember: bool,
    ) -> tuple[Tensor, Tensor, Any]:
        """Draw one value for each column of `noise` `(N, T)`, and feed all but the last back.

        Returns their parameters `(P, N, T)`, the values, and the memory if `remember` asks for it.
        """
        params, values = [], [noise[:, :0]]
        for t in range(noise.shape[1]):
            output, memory = self.read(memory, values[-1], during(covariates, max(t - 1, 0), t))
            params.append(output[..., -1:])
            values.append(likelihood.draw(params[-1], noise[:, t : t + 1], unit))
        return torch.cat(params, -1), torch.cat(values, -1), memory


class Lagged(Network):
    """A `network` whose first covariates are the values `lags` steps before the one it predicts, or 0 if none is.

    Its memory is the network's, the values read before the sequences last branched, and those read since.
    """

    def __init__(self, network: Network, lags: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.lags = network, lags
        self.floats_per_step = 2 * (network.floats_per_step + len(lags))  # each step is a call of its own

    def read(self, memory: Any, inputs: Tensor, covariates: Tensor | None) -> tuple[Tensor, Any]:
        memory, past, since = memory or (None, inputs.new_zeros(1, max(self.lags)), inputs[:, :0])
        if len(since) < len(inputs):
            past, since = torch.cat([branch(past, len(since)), since], 1), inputs[:, :0]
        predicted = since.shape[1] + 1 + np.arange(inputs.shape[1])
        places, since = predicted[:, None] - self.lags, torch.cat([since, inputs], 1)
        older, recent = branch(past[:, places.clip(max=-1)], len(inputs)), since[:, places.clip(0)]
        lagged = torch.where(torch.as_tensor(places < 0, device=inputs.device), older, recent)
        if covariates is not None:
            lagged = torch.cat([lagged, branch(covariates, len(inputs))], -1)
        params, memory = self.network.read(memory, inputs, lagged)
        return params, (memory, past, since)


class LSTM(Network):
    """An LSTM whose head reads every layer's hidden state. Its memory is `(N, layers, 2, hidden)`."""

    def __init__(self, inputs: int, outputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.LSTM(hidden if layer else inputs, hidden, batch_first=True) for layer in range(layers)
        )
        self.head = nn.Linear(layers * hidden, outputs)
        self.hidden = hidden
        self.floats_per_step = 5 * layers * hidden

    def read(self, memory: Any, inputs: Tensor, covariates: Tensor | None) -> tuple[Tensor, Any]:
        if memory is None:
            memory = inputs.new_zeros(1, len(self.layers), 2, self.hidden)
        memory = branch(memory, len(inputs))
        states = memory[:, :, 0].flatten(1)[:, None]
        if inputs.shape[1]:
            below, outputs, ends = _features(inputs, covariates), [], []
            for layer, start in zip(self.layers, memory.unbind(1), strict=True):
                below, end = layer(below, tuple(part[None].contiguous() for part in start.unbind(1)))
                outputs.append(below)
                ends.append(torch.stack([part[0] for part in end], 1))
            states, memory = torch.cat([states, torch.cat(outputs, -1)], 1), torch.stack(ends, 1)
        return self.head(states).movedim(-1, 0), memory


class _CausalConvolution(nn.Linear):
    """A kernel of two taps, `dilation` steps apart.

    Its memory is the end of the history, one row a window, and the steps since, one row a sample.
    """

    def __init__(self, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__(2 * inputs, outputs)
        self.dilation = dilation

    def read(self, memory: Any, x: Tensor) -> tuple[Tensor, Any]:
        sequences, steps, channels = x.shape
        if memory is None:
            padded = torch.cat([x.new_zeros(sequences, self.dilation, channels), x], 1)
            lagged, memory = padded[:, :steps], (padded[:, steps:], x[:, :0])
        else:
            past, since = memory[0], torch.cat([branch(memory[1], sequences), x], 1)
            stop = since.shape[1]
            recent = since[:, max(stop - steps - self.dilation, 0) : max(stop - self.dilation, 0)]
            lagged = torch.cat([branch(past[:, stop - steps : stop], sequences), recent], 1)
            memory = (past, since)
        return self(torch.cat([lagged, x], -1)).relu(), memory


class TCN(Network):
    """The temporal convolutional network of Bai, Kolter and Koltun (2018), without weight norm or dropout.

    Each of `layers` residual blocks has two causal convolutions, and doubles the dilation. The head reads
    a tanh, as the LSTM's does: without a bound, one large draw widens the next until the path overflows.
    """

    def __init__(self, inputs: int, outputs: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, hidden)
        self.convolutions = nn.ModuleList(
            _CausalConvolution(hidden, hidden, 2 ** (index // 2)) for index in range(2 * layers)
        )
        self.head = nn.Linear(hidden, outputs)
        self.floats_per_step = 16 * layers * hidden

    def read(self, memory: Any, inputs: Tensor, covariates: Tensor | None) -> tuple[Tensor, Any]:
        x = self.entry(_features(inputs, covariates))
        last, *buffers = memory or (x.new_zeros(1, 1, x.shape[-1]), *[None] * len(self.convolutions))
        inner = x
        for index, convolution in enumerate(self.convolutions):
            inner, buffers[index] = convolution.read(buffers[index], inner)  # type: ignore[operator]
            if index % 2:
                # No ReLU follows the sum: with three channels it would cut most of them off for good.
                inner = x = x + inner
        states = torch.cat([branch(last, len(inputs)), x], 1)
        return self.head(states.tanh()).movedim(-1, 0), (states[:, -1:], *buffers)
