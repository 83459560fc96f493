"""Projected gradient descent (Madry et al., 2018): the plain baseline."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from advbook.core.checks import Count, Settings, Several
from advbook.core.descent import Schedule, descend
from advbook.forecast.inference.estimators import Estimator, Estimators
from advbook.forecast.methods.incumbents import Incumbents
from advbook.forecast.methods.problem import Problem


@dataclass(frozen=True)
class PGD(Settings):
    """One run of projected gradient descent for each budget, from the clean history.

    The steps have momentum, and shrink from half the budget along a cosine. The default attack, `Projected`, is
    many such runs from better starts. Under limits, the run starts from the best point for the clean gradient.

    Attributes:
        steps: for each budget.
        samples: paths behind each gradient. By default 4 to 256, by the estimator and the statistic.
    """

    steps: Count = 20
    samples: Several | None = None

    def search(self, problem: Problem, estimators: Estimators, budgets: tuple[float, ...]) -> Tensor:
        best = Incumbents(problem, budgets)
        for index in np.flatnonzero(budgets).tolist():
            for estimator in estimators:
                if len(rows := np.flatnonzero(best.open[index])):
                    for delta in self._run(problem, estimator, rows, budgets[index]):
                        best.offer(index, rows, delta, problem.gain(rows, delta))
        found = best.solutions(budgets)
        if budgets[-1] and not found[-1].any(-1).all():  # some window did not move
            problem.refuse_zero_gradient(estimators)
        return found

    def _run(self, problem: Problem, estimator: Estimator, rows: np.ndarray, radius: float) -> list[Tensor]:
        """The candidates of one run: its end, and any start but zero."""
        samples = self.samples or estimator.default_samples(problem.estimand)

        def loss_gradient(delta: Tensor, step: int) -> Tensor:
            return -problem.gradient(estimator, rows, delta, samples, "pgd", step)[1]

        schedule = Schedule(self.steps, first=max(0.51, 2 / self.steps))  # even one step spends the budget
        start, project = torch.zeros_like(problem.units[rows]), partial(problem.project, rows, radius=radius)
        if (
            problem.constrained
        ):  # a step under L-infinity moves all values alike, and could not choose the points
            start = problem.region[rows].maximiser(-loss_gradient(start, -1), radius)
        end = descend(loss_gradient, start, radius, problem.ball, schedule, project)
        return [start, end] if problem.constrained else [end]
