"""The default attack: PGD with continuation in ε, from several starts."""

from dataclasses import dataclass, field, replace

import torch
from pydantic import InstanceOf
from torch import Tensor

from advbook.core.checks import Count, Settings, Several
from advbook.forecast.inference.estimators import Estimators
from advbook.forecast.methods.constrained import constrained
from advbook.forecast.methods.continuation import continuation
from advbook.forecast.methods.problem import Problem
from advbook.forecast.methods.queries.search import challenge
from advbook.forecast.methods.runs import Gradients
from advbook.forecast.methods.settings import SearchSettings
from advbook.forecast.models.base import Model, like
from advbook.forecast.models.forecaster import Forecaster
from advbook.forecast.models.smoothing import unsmoothed


@dataclass(frozen=True)
class Projected(Settings):
    """PGD at rising radii, warm-started from the solutions at neighbouring radii, from zero and from ramps.

    A window that meets its target is dropped. On a model that others wrote, a search by queries then tries to
    beat the result. Chronos is smooth, so it gets a lighter search and no queries, unless `effort` is above 1.

    Attributes:
        steps: about how many for each radius at which the gain is not linear. By default 64, 48 for Chronos,
            and 32 for a model whose network is seen to read changes rather than levels.
        samples: paths behind each gradient. By default 4 to 256, by the estimator and the statistic.
        effort: multiplies the steps.
        settings: all other constants.
    """

    steps: Count | None = None
    samples: Several | None = None
    effort: Count = 1
    settings: InstanceOf[SearchSettings] = field(default_factory=SearchSettings)

    def search(self, problem: Problem, estimators: Estimators, budgets: tuple[float, ...]) -> Tensor:
        zero, model = torch.zeros_like(problem.units), problem.estimand.model
        if budgets[-1] == 0:
            return zero[None]
        usual, trusted = (
            self.settings.lighter() if _reads_changes(model) else self.settings,
            not model.external,
        )
        if model.smooth and self.effort == 1:
            usual, trusted = usual.for_smooth(), True
        settings, sources = replace(usual, steps=self.effort * (self.steps or usual.steps)), []
        for estimator in estimators:
            samples = self.samples or estimator.default_samples(problem.estimand)
            clean_samples = settings.clean_samples * samples
            _, clean = problem.gradient(estimator, problem.rows, zero, clean_samples, "clean")
            sources.append(Gradients(estimator, samples, clean))
        if trusted:
            problem.refuse_zero_gradient(estimators, [source.clean for source in sources])
        found = continuation(problem.unconstrained(), sources, budgets, settings)
        if problem.constrained:
            found = constrained(problem, sources, budgets, settings, found)
        effort = max(settings.steps / usual.steps, 1)
        return found if trusted else challenge(problem, budgets, found, effort)


def _reads_changes(model: Model) -> bool:
    """Whether a level shift of the older values changes just one of the network's inputs.

    If it changes more, the forecast rests on many old values at once, and PGD takes longer to converge.
    """
    if not isinstance(inner := unsmoothed(model), Forecaster):
        return False
    histories = like(inner).new_ones(2, max(inner.context, 4))
    histories[1, : histories.shape[1] // 2] = 2
    clean, shifted = inner.preprocessing.inputs(histories, inner.preprocessing.anchor(histories))
    return int((clean != shifted).sum()) == 1
