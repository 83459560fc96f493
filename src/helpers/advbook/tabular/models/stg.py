"""Feature selection by stochastic gates (Yamada, Lindenbaum, Negahban and Kluger, 2020)."""

import torch
from torch import Tensor, nn

from advbook.tabular.models.base import Loss, Network, perceptron
from advbook.tabular.schema.schema import Schema

SIGMA, LAMBDA = 0.5, 0.1


class STG(Network):
    """Each input passes a gate, `clip(μ + noise, 0, 1)`, and the loss counts the gates likely to be open."""

    learning_rate = 1e-2

    def __init__(self, schema: Schema, classes: int) -> None:
        super().__init__(schema, classes)
        self.mu = nn.Parameter(torch.full((schema.width,), 0.5))
        self.layers = perceptron([schema.width, 60, 20, classes], nn.Tanh)

    def forward(self, x: Tensor) -> Tensor:
        # Each row draws its own noise. With one draw for a whole batch, which gates stay open depends on the seed.
        gates = self.mu + SIGMA * torch.randn_like(x) if self.training else self.mu
        return self.layers(x * gates.clamp(0, 1))

    def loss(self, x: Tensor, labels: Tensor, supervised: Loss) -> Tensor:
        return supervised(self(x), labels) + LAMBDA * torch.special.ndtr(self.mu / SIGMA).mean()
