"""The default attack: PGD with continuation in ε, several starts, and an effort that suits each window."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from pydantic import Field, InstanceOf
from torch import Tensor

from advbook.core.checks import Count, Settings
from advbook.forecast.inference.estimators import Estimator
from advbook.forecast.methods.constrained import constrained
from advbook.forecast.methods.continuation import continuation
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.queries.search import challenge
from advbook.forecast.methods.runs import Gradients
from advbook.forecast.methods.settings import SearchSettings


@dataclass(frozen=True)
class Projected(Settings):
    """PGD at rising radii, warm-started from the solutions at neighbouring radii, from zero and from ramps.

    A window that meets its target is dropped. On a model that others wrote, a search by queries then tries to
    beat the result.

    Attributes:
        steps: about how many for each radius at which the gain is not linear. By default 64, and 32 for a window
            whose gradient shows that the model has forgotten its old values.
        samples: paths behind each gradient. By default 4 to 256, by the estimator and the statistic.
        effort: multiplies the steps.
        settings: all other constants.
    """

    steps: Count | None = None
    samples: Annotated[Count, Field(ge=2)] | None = None
    effort: Count = 1
    settings: InstanceOf[SearchSettings] = field(default_factory=SearchSettings)

    def search(
        self, problem: Problem, estimators: tuple[Estimator, ...], budgets: tuple[float, ...]
    ) -> Tensor:
        found, external = (
            problem.units.new_zeros(len(budgets), *problem.units.shape),
            problem.estimand.model.external,
        )
        if budgets[-1] == 0:
            return found
        samples = [self.samples or one.default_samples(problem.estimand) for one in estimators]
        raw = [
            problem.raw_gradient(one, problem.rows, found[0], self.settings.clean_samples * count, "clean")[1]
            for one, count in zip(estimators, samples, strict=True)
        ]
        clean = [problem.toward_target(problem.rows, one) for one in raw]
        if not external:
            problem.refuse_zero_gradient(estimators, clean)
        short = self._short_memory(problem, raw[0]) & (not external)
        for marked, settings in ((short, self.settings.short_memory()), (~short, self.settings)):
            if len(rows := np.flatnonzero(marked)):
                part, settings = (
                    problem[rows],
                    replace(settings, steps=self.effort * (self.steps or settings.steps)),
                )
                sources = list(map(Gradients, estimators, samples, (one[rows] for one in clean)))
                free = continuation(part.unconstrained(), sources, budgets, settings)
                found[:, rows] = (
                    constrained(part, sources, budgets, settings, free) if part.constrained else free
                )
        if external:
            effort = self.effort * (self.steps or self.settings.steps) / self.settings.steps
            return challenge(problem, budgets, found, max(effort, 1))
        return found

    def _short_memory(self, problem: Problem, gradient: Tensor) -> np.ndarray:
        """Which windows' oldest readings hold a negligible share of the squared `gradient`."""
        present = problem.batch.domain.movable(problem.threat.clean)
        energy = np.where(present, gradient.double().square().cpu().numpy(), 0)
        old = present.cumsum(-1) <= np.ceil(self.settings.old_lags * present.sum(-1, keepdims=True))
        return (energy * old).sum(-1) < self.settings.old_energy * energy.sum(-1)
