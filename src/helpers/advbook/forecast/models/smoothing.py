"""Randomised smoothing: a forecaster that reads its history through fresh noise for every path."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.checks import Flag, checked
from advbook.core.errors import InputError
from advbook.forecast.inputs.domains import PRICES, Domain
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import Batch, check_positive
from advbook.forecast.models.base import Features, Model, Sampling, like
from advbook.forecast.models.likelihoods import normal_quantile


def with_noise(history: Tensor, noise: Tensor, domain: Domain, log: bool) -> Tensor:
    """`noise` added to each value, or to its logarithm."""
    if log:
        return history * noise.exp()
    return history + noise if domain.negatives else (history + noise).clamp_min(0)


class Smoothed(Model):
    """`model`, with independent Gaussian noise on each value of the history behind each path.

    It is a forecaster like any other, and an attack on it differentiates through the noise. `certify` bounds
    what any attack can do to it. A model of prices draws its returns from the noisy history, and applies them to
    the last price as it was given.

    Args:
        model: any forecaster but a joint one. Of one that gives quantiles, the median is smoothed.
            One that was hardened with the same noise loses less of its quality.
        sigma: the noise's standard deviation: a number, or a Series by series. For a model of prices or loads
            the noise is added to the logarithm, so 0.02 is about 2%. For any other it is in the data's units.
        log: add the noise to the logarithm for any model.
    """

    @checked
    def __init__(self, model: Model, sigma: float | pd.Series, log: Flag = False) -> None:
        if not isinstance(model, Model) or isinstance(model, Smoothed):
            raise InputError(
                f"Smoothed needs a forecaster that is not yet smoothed, not a {type(model).__name__}."
            )
        if model.inputs.joint:
            raise InputError(
                "Smoothed adds noise to one series at a time, so it cannot defend a joint model."
            )
        super().__init__(model.context, model.horizon)
        check_positive("sigma", sigma)
        self.register_buffer("example", like(model).new_zeros(()), persistent=False)
        self.model, self.sigma, self.log = model, sigma, log or model.domain.proportional
        self.inputs, self.differentiable = model.inputs, model.differentiable
        self.external, self.smooth = model.external, model.smooth

    @property
    def domain(self) -> Domain:
        return self.model.domain

    @property
    def sampling(self) -> Sampling:
        """Its noise is uniform: first the numbers for a path's steps, then those for its history."""
        inner = self.model.sampling
        return Sampling(
            discrete=inner.discrete,
            controlled=inner.controlled and partial(self._through_noise, inner.controlled),
            extra_draws=self.context,
            floats_per_step=inner.floats_per_step,
        )

    def prepare(self, history: History, horizon: int) -> Features:
        inner, new = self.model.prepare(history, horizon), like(self.model).new_tensor
        return lambda windows: inner(windows) | {"sigma": new(windows.each("sigma", self.sigma))}

    def frozen(self, device: str | torch.device) -> "Smoothed":
        return Smoothed(self.model.frozen(device), self.sigma, self.log)

    def encode(self, history: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
        return history, batch

    def simulate(self, state: tuple[Tensor, Batch], noise: Tensor) -> Tensor:
        return self._through_noise(self.model.simulate, state, noise)

    def _through_noise(
        self, simulate: Callable[[Any, Tensor], Tensor], state: tuple[Tensor, Batch], u: Tensor
    ) -> Tensor:
        (history, batch), (windows, samples) = state, u.shape[:2]
        noise = normal_quantile(u[..., -history.shape[1] :]) * batch.features["sigma"][:, None, None]
        noisy = with_noise(history[:, None], noise, self.domain, self.log)
        encoded = self.model.encode(noisy.flatten(0, 1), batch[np.repeat(np.arange(windows), samples)])
        own = self.model.sampling.noise(u[..., : self.horizon].flatten(0, 1)[:, None])
        paths = simulate(encoded, own).reshape(windows, samples, self.horizon)
        return paths * torch.exp(-noise[..., -1:]) if self.domain == PRICES else paths


def unsmoothed(model: Model) -> Model:
    """The model inside a smoothed one, or `model` itself."""
    return model.model if isinstance(model, Smoothed) else model
