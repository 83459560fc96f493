"""Regularization Learning Networks (Shavitt and Segal, 2018)."""

from collections.abc import Callable

import torch
from torch import Tensor

from advbook.tabular.models.base import MLP
from advbook.tabular.schema.schema import Schema

THETA = -7.5  # the mean of the log coefficients
COEFFICIENT_RATE = 1e5


class RLN(MLP):
    """A perceptron in which each weight of the first layer learns its own L1 coefficient, exp(λ).

    λ descends the counterfactual loss: the next batch's loss, as a function of the last shrinkage.
    """

    log_coefficients: Tensor
    shrinkage: Tensor

    def __init__(self, schema: Schema, classes: int) -> None:
        super().__init__(schema, classes)
        weight = self.layers.get_parameter("0.weight")
        self.register_buffer("log_coefficients", torch.full_like(weight, THETA))
        self.register_buffer("shrinkage", torch.zeros_like(weight))

    @torch.no_grad()
    def update(self, step: Callable[[], object]) -> None:
        weight = self.layers.get_parameter("0.weight")
        before = weight.clone()
        step()
        # Where this batch pulls a weight back against the last shrinkage, that shrinkage was too strong.
        self.log_coefficients -= COEFFICIENT_RATE * (weight - before) * self.shrinkage
        self.log_coefficients += THETA - self.log_coefficients.mean()
        self.shrinkage = weight.sign() * torch.minimum(self.log_coefficients.exp(), weight.abs())
        weight.sub_(self.shrinkage)
