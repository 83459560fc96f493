"""Randomised smoothing: a forecaster that reads its history through fresh noise for every path."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.core.errors import InputError
from advbook.forecast.inputs.checks import check_positive, flag
from advbook.forecast.inputs.domains import PRICES, Domain
from advbook.forecast.inputs.history import History
from advbook.forecast.inputs.windows import Batch, Windows
from advbook.forecast.models.base import Extras, Model
from advbook.forecast.models.likelihoods import Gaussian, Likelihood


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
        model: any forecaster. One that was hardened with the same noise loses less of its quality.
        sigma: the noise's standard deviation: a number, or a Series by series. For a model of prices or loads
            the noise is added to the logarithm, so 0.02 is about 2%. For any other it is in the data's units.
        log: add the noise to the logarithm for any model.
    """

    def __init__(self, model: Model, sigma: float | pd.Series, log: bool = False) -> None:
        if not isinstance(model, Model) or isinstance(model, Smoothed):
            raise InputError(
                f"Smoothed needs a forecaster that is not yet smoothed, not a {type(model).__name__}."
            )
        super().__init__(model.context, model.horizon)
        check_positive("sigma", sigma)
        self.model, self.sigma, self.history_noise = model, sigma, model.context
        self.likelihood = Likelihood()  # uniform numbers: those of the path, then those of the history
        self.likelihood.discrete = model.likelihood.discrete
        self.has_gradients, self.has_control_variate = model.has_gradients, model.has_control_variate
        self.movable, self.log = model.movable, flag("log", log) or model.domain.proportional

    @property
    def domain(self) -> Domain:
        return self.model.domain

    @property
    def like(self) -> Tensor:
        return self.model.like

    @property
    def floats_per_step(self) -> int:
        return self.model.floats_per_step

    @property
    def foreign(self) -> bool:
        return self.model.foreign

    def sigmas(self, windows: Windows, rows: np.ndarray) -> np.ndarray:
        """The noise's standard deviation for each of some windows."""
        return windows.each("sigma", self.sigma, rows)

    def check(self, history: History) -> None:
        self.model.check(history)

    def extras(self, history: History, horizon: int) -> Extras:
        own = self.model.extras(history, horizon)
        return lambda windows, rows: (
            own(windows, rows) | {"sigma": self.like.new_tensor(self.sigmas(windows, rows))}
        )

    def scale(self, batch: Batch) -> Tensor:
        return self.model.scale(batch)

    def tune(self) -> None:
        self.model.tune()

    def private_copy(self) -> "Smoothed":
        return copy.deepcopy(self, {id(self.model): self.model.private_copy()})

    def encode(self, history: Tensor, batch: Batch) -> tuple[Tensor, Batch]:
        return history, batch

    def simulate(self, state: tuple[Tensor, Batch], noise: Tensor) -> Tensor:
        return self._through_noise(self.model.simulate, *state, noise)

    def simulate_steadied(self, state: tuple[Tensor, Batch], noise: Tensor) -> Tensor:
        return self._through_noise(self.model.simulate_steadied, *state, noise)

    def _through_noise(
        self, simulate: Callable[[Any, Tensor], Tensor], history: Tensor, batch: Batch, u: Tensor
    ) -> Tensor:
        windows, samples = u.shape[:2]
        noise = Gaussian().noise(u[..., -history.shape[1] :]) * batch.extras["sigma"][:, None, None]
        noisy = with_noise(history[:, None], noise, self.domain, self.log)
        state = self.model.encode(noisy.flatten(0, 1), batch[np.repeat(np.arange(windows), samples)])
        own = self.model.likelihood.noise(u[..., : self.horizon].flatten(0, 1)[:, None])
        paths = simulate(state, own).reshape(windows, samples, self.horizon)
        return paths * torch.exp(-noise[..., -1:]) if self.domain == PRICES else paths
