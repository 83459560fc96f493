"""Random noise of the size of the budget: the baseline that every attack is compared with."""

from dataclasses import dataclass

import torch

from advbook.core.seeds import stream, uniform
from advbook.forecast.inference.estimators import Estimators
from advbook.forecast.methods.problem import Problem


@dataclass(frozen=True)
class RandomNoise:
    """Not a search: one random direction for each window, as far as each budget and any limits allow."""

    draw: int

    def search(self, problem: Problem, estimators: Estimators, budgets: tuple[float, ...]) -> torch.Tensor:
        u = uniform(stream(problem.batch.keys, problem.seed, "noise", self.draw), problem.units.shape[1])
        direction = torch.special.ndtri(u).to(problem.units) * (problem.units > 0)
        if problem.constrained:
            return torch.stack([problem.region.maximiser(direction, budget) for budget in budgets])
        direction = problem.ball.steepest(direction)
        return torch.stack([problem.clamp(problem.rows, budget * direction) for budget in budgets])
