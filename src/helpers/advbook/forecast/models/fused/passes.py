"""What a device's kernel is given, and what it must do."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from advbook.forecast.models.networks import LSTM

TAPE_ROWS = 5  # for each unit and step: the four gates and the previous cell


class Weights:
    """An LSTM's weights. Each of `layers` has those for what lies below it, those for its own state, and a bias."""

    def __init__(self, source: LSTM) -> None:
        layers = [[tensor.detach().cpu().numpy() for tensor in layer.parameters()] for layer in source.layers]
        self.layers = [(below, own, bias + other_bias) for below, own, bias, other_bias in layers]
        self.head, self.head_bias = (tensor.detach().cpu().numpy() for tensor in source.head.parameters())
        self.hidden, self.outputs, self.extra = source.hidden, len(self.head), layers[0][0].shape[1] - 1


@dataclass(frozen=True)
class Record:
    """What both passes read. All tensors are contiguous, and an empty one is skipped.

    Where `drawn` `(N, T)` is set, the input is noise, and the value read is `location + scale * noise`.
    `params` is `(P, N, T + 1)`, or `(P, N, 1)` for the last step alone when nothing is drawn.
    """

    softplus: bool
    inputs: Tensor
    drawn: Tensor
    params: Tensor
    tape: Any


class Passes(Protocol):
    def tape(self, inputs: Tensor) -> Tensor | np.ndarray:
        """Room for the activations of one pass over `inputs`."""

    def forward(self, record: Record, start: Tensor, covariates: Tensor, end: Tensor) -> None:
        """Read the inputs from the states `start`, and fill `end` and the record's `params` and `tape`.

        `start` is `(N / k, layers, 2, hidden)` and `covariates` `(N / m, T, C)`: each row serves a run of sequences.
        """

    def backward(self, record: Record, d_params: Tensor, d_end: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of the first states, one row a sequence, and of the inputs."""
