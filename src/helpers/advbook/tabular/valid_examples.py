"""Training examples from the default attack: each is a valid row within the budget."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from advbook.core.budgets import BALLS, checked_budgets
from advbook.core.errors import choose, whole_number
from advbook.tabular.methods.auto import worst_points
from advbook.tabular.schema import Schema
from advbook.tabular.search import Search, admissible, useful_radius
from advbook.tabular.victims import differentiable_victim


class _Endless(Search):
    """Training wants each row's worst point, so a first success ends nothing."""

    def offer(self, owners: Tensor, points: Tensor, scores: Tensor) -> None:
        pass


@dataclass(frozen=True)
class ValidExamples:
    """The worst valid row within `epsilon` that `steps` of the default attack's descent find.

    Integers stay whole, categories one-hot, and every rule holds. A row for which it finds no valid
    neighbour comes back as it is.
    """

    epsilon: float = 0.5
    steps: int = 2
    norm: str = "l2"

    def __post_init__(self) -> None:
        checked_budgets([self.epsilon])
        whole_number("steps", self.steps)
        choose("norm", self.norm, BALLS)

    @torch.enable_grad()
    def __call__(self, model: nn.Module, schema: Schema, encoded: Tensor, labels: Tensor) -> Tensor:
        """Perturb encoded rows, whose `labels` are positions among the logits. Equalities need float64."""
        ball, clean = BALLS[self.norm], encoded.double()
        if not (radius := useful_radius(schema, ball, self.epsilon)):
            return clean
        victim, keys = differentiable_victim(model), np.zeros(len(clean), np.uint64)
        search = _Endless(victim, schema, ball, radius, clean, labels, keys, 0, lambda: None)
        points = worst_points(search, self.steps)
        return points.where(admissible(schema, ball, radius, points, clean)[:, None], clean)
