"""Estimators of the gradient of an expectation with respect to the history (Section 3.1).

Each returns a Monte Carlo estimate `(W,)` of the expectation, built so that autograd's gradient of
it is the estimator.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError, choose, model_errors, whole_number
from advbook.core.seeds import stream
from advbook.forecast.inference.estimand import Question, shares
from advbook.forecast.inference.expectation import refuse_non_finite
from advbook.forecast.inference.noise import PLAIN, STRATIFIED
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic
from advbook.forecast.inputs.windows import Batch
from advbook.forecast.models.base import Model, frozen


class Estimator(Protocol):
    def __call__(
        self, question: Question, batch: Batch, history: Tensor, keys: np.ndarray, samples: int
    ) -> Tensor:
        """The expectation for each window of `history`, from the noise that `keys` give."""

    def enough(self, question: Question) -> int:
        """How many samples give a gradient that a search can follow."""


@dataclass(frozen=True)
class Pathwise:
    """The reparametrisation estimator (3.2): differentiate each path with its noise held fixed.

    `reduced` adds stratified antithetic pairs and the control variate. `smoothed` gives indicators, events and
    counts a gradient, at the price of a bias.
    """

    reduced: bool = True
    smoothed: bool = False

    def enough(self, question: Question) -> int:
        if not question.model.likelihood.random:
            return 2
        if question.steadied and question.continuous:
            return 16 if question.model.history_noise else 4
        return 128 if question.conditional else 32

    def __call__(
        self, question: Question, batch: Batch, history: Tensor, keys: np.ndarray, samples: int
    ) -> Tensor:
        noise = question.noise(
            keys, samples + samples % 2 * self.reduced, STRATIFIED if self.reduced else PLAIN
        )
        state = question.model.encode(history, batch)
        values, log_weight = question.samples(state, history, batch, noise, self.reduced, self.smoothed)
        return values.mean(-1) if log_weight is None else (shares(log_weight) * values).sum(-1)


@dataclass(frozen=True)
class Score:
    """The score-function estimator (3.1): hold each path fixed and differentiate its density.

    Given an observation, this is the weighted covariance of the statistic with the score of the
    joint density of path and observation. `baseline` centres each sample on the mean of the others.
    """

    baseline: bool = True

    def enough(self, question: Question) -> int:
        return 256

    def __call__(
        self, question: Question, batch: Batch, history: Tensor, keys: np.ndarray, samples: int
    ) -> Tensor:
        model = question.model
        if not model.likelihood.random:
            raise InputError("A deterministic forecaster has no density, so no score. Use estimator='auto'.")
        state = model.encode(history, batch)
        with torch.no_grad():
            paths, pin_weight = question.paths(state, history, batch, question.noise(keys, samples, PLAIN))
        paths, log_jacobian = _held(question, batch, paths, history)
        values, log_weight = question.score(paths, history, pin_weight)
        weights = shares(torch.zeros_like(values) if log_weight is None else log_weight)
        mean = (weights * values).sum(-1)
        with torch.no_grad():
            centred = values - mean[:, None] if self.baseline or question.conditional else values
            if self.baseline:
                centred = centred / (1 - weights).clamp_min(1e-3)
        log_density = model.log_prob(state, paths).sum(-1) + log_jacobian
        return mean + (weights.detach() * centred * (log_density - log_density.detach())).sum(-1)


def _held(question: Question, batch: Batch, paths: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
    """The sampled paths as the function of the history that is held fixed, and its log Jacobian.

    A step in `y / x[-1]` moves with the last value, and autograd cannot see a step move. So where the
    question depends on ratios alone, which doubling everything reveals, it is the ratios that are held.
    """
    with torch.no_grad():
        relative = (history[:, -1].abs() > 0) & (not question.model.likelihood.discrete)
        once, twice = question.score(paths, history, None), question.score(2 * paths, 2 * history, None)
        for one, other in zip(once, twice, strict=True):
            if one is not None and other is not None:
                relative &= (one == other).all(-1)
    last = torch.where(relative, history[:, -1], 1)
    growth = last / last.detach()
    steps, pins = list((paths * growth[:, None, None]).unbind(-1)), question.pins(history, batch)
    for step, pin in pins.items():
        steps[step - 1] = pin[:, None].expand_as(steps[0])
    return torch.stack(steps, -1), (len(steps) - len(pins)) * growth.log()[:, None]


def estimators_for(name: str, question: Question, reduced: bool = True) -> tuple[Estimator, ...]:
    """The estimators behind a user's `estimator`. An attack searches with each, and keeps the best."""
    options: dict[str, tuple[Estimator, ...]] = {
        # A user's function may hide a step, which only the score estimator sees.
        "auto": (Pathwise(reduced, smoothed=True), *([Score()] if _opaque(question) else [])),
        "reparametrization": (Pathwise(reduced),),
        "smoothed": (Pathwise(reduced, smoothed=True),),
        "score": (Score(),),
        "published_score": (Score(baseline=False),),
    }
    if name == "reparametrization" and question.model.likelihood.discrete:
        raise InputError("A count has no pathwise gradient. Use estimator='auto', 'smoothed' or 'score'.")
    return choose("estimator", name, options)


def _opaque(question: Question) -> bool:
    return question.continuous is None and question.model.likelihood.random and question.model.has_density


def differentiate(
    estimator: Estimator, question: Question, batch: Batch, history: Tensor, keys: np.ndarray, samples: int
) -> tuple[Tensor, Tensor]:
    """The expectation `(W,)` and its gradient `(W, context)`, a chunk of windows at a time."""
    size = question.windows_per_chunk(samples)
    means, gradients = [], []
    for start in range(0, len(batch), size):
        rows = slice(start, start + size)
        with torch.enable_grad():
            leaf = history[rows].detach().requires_grad_()
            mean = estimator(question, batch[rows], leaf, keys[rows], samples)
            gradient = torch.zeros_like(leaf)
            if mean.requires_grad:
                with model_errors("in its backward pass") if question.model.foreign else nullcontext():
                    (gradient,) = torch.autograd.grad(mean.sum(), leaf, materialize_grads=True)
        means.append(mean.detach())
        gradients.append(gradient)
        del mean  # frees the kernel's tape for the next chunk
    return torch.cat(means), torch.cat(gradients)


def gradient(
    model: Model,
    history: pd.DataFrame | pd.Series,
    statistic: Statistic | Callable[..., Tensor],
    *,
    estimator: str = "auto",
    given: Observation | None = None,
    origins: Any = None,
    samples: int = 1000,
    reduce_variance: bool = True,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """One estimate of the expectation's gradient with respect to each value of the history.

    The arguments are those of `expect`, and `estimator` is that of `attack`. Here `"auto"` is an
    unbiased choice: the reparametrisation estimator where that is one, else the score estimator.

    Returns:
        A row for each series, or series and origin, and a column for each lag. Lag 0 is the last value.
    """
    question = Question(frozen(model, device), statistic, given)
    if not model.has_gradients:
        raise InputError("A SampleFunction has no gradient. forecast.attack searches it by queries.")
    if estimator == "auto":
        pathwise = (
            question.continuous
            or not model.likelihood.random
            or (question.continuous is None and not model.has_density)
        )
        estimator = "reparametrization" if pathwise else "score"
    (chosen,) = estimators_for(estimator, question, reduce_variance)
    windows, samples = question.windows(history, origins), whole_number("samples", samples)
    parts = []
    for batch in windows.batches(question.windows_per_chunk(samples), "Differentiating"):
        keys = stream(batch.keys, seed, "gradient")
        mean, slope = differentiate(chosen, question, batch, batch.values, keys, samples)
        refuse_non_finite(mean.isfinite().cpu().numpy(), batch, "statistic")
        refuse_non_finite(slope.isfinite().all(-1).cpu().numpy(), batch, "gradient")
        parts.append(slope.cpu().double())
    return pd.DataFrame(torch.cat(parts).numpy(), windows.index, windows.lags)
