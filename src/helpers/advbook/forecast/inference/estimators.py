"""Estimators of the gradient of an expectation with respect to the history (Section 3.1).

Each returns a Monte Carlo estimate `(W,)` of the expectation, built so that autograd's gradient of
it is the estimator.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from advbook.core.errors import InputError, choose
from advbook.forecast.inference.estimand import Estimand
from advbook.forecast.inference.noise import PLAIN
from advbook.forecast.inference.objective import Objective, normalised
from advbook.forecast.models.base import Density


class Estimator(Protocol):
    def __call__(self, objective: Objective, history: Tensor, keys: np.ndarray, samples: int) -> Tensor:
        """The expectation for each window of `history`, from the noise that `keys` give."""

    def default_samples(self, estimand: Estimand) -> int:
        """How many samples give a gradient that a search can follow."""


Estimators = tuple[Estimator, ...]


@dataclass(frozen=True)
class Pathwise:
    """The reparametrisation estimator (3.2): differentiate each path with its noise held fixed.

    `reduced` adds stratified antithetic pairs and the control variate. `smoothed` gives indicators, events and
    counts a gradient, at the price of a bias.
    """

    reduced: bool = True
    smoothed: bool = False

    def default_samples(self, estimand: Estimand) -> int:
        if estimand.functional:
            return 128
        if estimand.controlled and estimand.continuous:
            return 16 if estimand.sampling.extra_draws else 4
        return 128 if estimand.conditional else 32

    def __call__(self, objective: Objective, history: Tensor, keys: np.ndarray, samples: int) -> Tensor:
        return objective.mean(history, keys, samples, self.reduced, self.smoothed)


@dataclass(frozen=True)
class Score:
    """The score-function estimator (3.1): hold each path fixed and differentiate its density.

    Given an observation, this is the weighted covariance of the statistic with the score of the
    joint density of path and observation. `baseline` centres each sample on the mean of the others.
    """

    baseline: bool = True

    def default_samples(self, estimand: Estimand) -> int:
        return 256

    def __call__(self, objective: Objective, history: Tensor, keys: np.ndarray, samples: int) -> Tensor:
        estimand = objective.estimand
        if not estimand.sampling.random:
            raise InputError("A deterministic forecaster has no density, so no score. Use estimator='auto'.")
        if estimand.functional:
            raise InputError("The score estimator is for means, and not for quantiles. Use estimator='auto'.")
        model = estimand.density("The score estimator", "Use estimator='auto'.")
        state = objective.encode(history)
        with torch.no_grad():
            paths, log_weight = objective.paths(state, history, objective.noise(keys, samples, PLAIN))
        paths, log_jacobian = _held_fixed(objective, paths, history)
        values, log_weight = estimand.evaluate(paths, history, log_weight)
        weights = normalised(torch.zeros_like(values) if log_weight is None else log_weight)
        mean = (weights * values).sum(-1)
        with torch.no_grad():
            centred = values - mean[:, None] if self.baseline or estimand.conditional else values
            if self.baseline:
                centred = centred / (1 - weights).clamp_min(1e-3)
        log_density = model.log_prob(state, paths).sum(-1) + log_jacobian
        return mean + (weights.detach() * centred * (log_density - log_density.detach())).sum(-1)


def _held_fixed(objective: Objective, paths: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
    """The sampled paths as the function of the history that is held fixed, and its log Jacobian.

    A step in `y / x[-1]` moves with the last value, and autograd cannot see a step move. So where the
    estimand depends on ratios alone, which doubling everything reveals, it is the ratios that are held.
    """
    estimand = objective.estimand
    with torch.no_grad():
        relative = (history[:, -1].abs() > 0) & (not estimand.sampling.discrete)
        once, twice = estimand.evaluate(paths, history, None), estimand.evaluate(2 * paths, 2 * history, None)
        for one, other in zip(once, twice, strict=True):
            if one is not None and other is not None:
                relative &= (one == other).all(-1)
    last = torch.where(relative, history[:, -1], 1)
    growth = last / last.detach()
    steps, observed = list((paths * growth[:, None, None]).unbind(-1)), objective.observed(history)
    for step, value in observed.items():
        steps[step - 1] = value[:, None].expand_as(steps[0])
    return torch.stack(steps, -1), (len(steps) - len(observed)) * growth.log()[:, None]


def estimators_for(name: str, estimand: Estimand, reduced: bool = True) -> Estimators:
    """The estimators behind a user's `estimator`. An attack searches with each, and keeps the best."""
    # Only the score estimator sees a step in a user's function.
    scorable = estimand.sampling.random and isinstance(estimand.model, Density) and not estimand.functional
    may_hide_a_step = scorable and estimand.continuous is None
    options: dict[str, Estimators] = {
        "auto": (Pathwise(reduced, smoothed=True), *[Score()] * may_hide_a_step),
        "reparametrization": (Pathwise(reduced),),
        "smoothed": (Pathwise(reduced, smoothed=True),),
        "score": (Score(),),
        "published_score": (Score(baseline=False),),
    }
    if name == "reparametrization" and estimand.sampling.discrete:
        raise InputError("A count has no pathwise gradient. Use estimator='auto', 'smoothed' or 'score'.")
    return choose("estimator", name, options)
