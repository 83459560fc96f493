"""The estimand: the expectation `E[χ(y) | x, z]` of a statistic χ, given any observation z on the future."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from torch import Tensor

from advbook.core.checks import Count, check
from advbook.core.devices import chunk_factor
from advbook.core.errors import InputError
from advbook.forecast.inference.observations import Observation, RatioEquals, ValueEquals, Weighted
from advbook.forecast.inference.quantiles import Functional
from advbook.forecast.inference.statistics import Statistic, as_statistic
from advbook.forecast.inputs.channels import Covariates, with_channels
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.models.base import Density, Loader, Model, QuantileModel, like
from advbook.forecast.models.smoothing import unsmoothed

CHUNK_FLOATS = 2**25  # what one forward and backward pass may keep: 128 MB in float32
WINDOWS_PER_BATCH = 512


class Estimand:
    """A frozen model, a statistic and an observation, checked against each other.

    Attributes:
        exact, weighted: the observations that fix a step's value, and those that weight a finished path.
        horizon: how many steps a path needs.
        draws: the random numbers behind one path.
        controlled: whether the control variate applies.
    """

    def __init__(
        self, model: Model, statistic: Statistic | Callable[..., Tensor], given: Observation | None = None
    ) -> None:
        self.model, self.statistic = model, as_statistic(statistic, model.horizon)
        self.sampling, self.like = model.sampling, like(model)
        self.chunk_factor = chunk_factor(self.like.device)
        parts = given.parts if check("given", given, Observation | None) and given else ()
        self.exact = [part for part in parts if isinstance(part, ValueEquals)]
        self.weighted = [part for part in parts if isinstance(part, Weighted)]
        self.conditional, steps = bool(parts), [part.step for part in self.exact]
        if len(set(steps)) < len(steps):
            raise InputError(f"given has two exact values for step {max(steps, key=steps.count)}.")
        self.functional = self.statistic if isinstance(self.statistic, Functional) else None
        inner = self.functional.statistic if self.functional else self.statistic
        if isinstance(model, QuantileModel) and (parts or inner.continuous is False):
            raise InputError(
                f"{'given' if parts else type(inner).__name__} needs the joint distribution of the steps, and this "
                "model gives only quantiles or a point forecast. Ask about a value, a total or a Quantile."
            )
        if self.functional and self.sampling.random and isinstance(unsmoothed(model), QuantileModel):
            raise InputError(
                f"Smoothing keeps only this model's median, so it has no {type(self.statistic).__name__}."
            )
        if self.functional and parts:
            raise InputError(f"{type(self.statistic).__name__} cannot be conditioned with given.")
        if parts and not self.sampling.random:
            raise InputError(
                "A deterministic forecaster has one future, so it cannot be conditioned with given."
            )
        if self.exact:
            self.density("An exact observation", "Use a narrow Belief instead.")
        needed = max(self.statistic.horizon, *steps, *(part.statistic.horizon for part in self.weighted), 1)
        self.horizon = needed if self.sampling.any_horizon else model.horizon
        if needed > self.horizon:
            raise InputError(f"That needs {needed} steps, and this model forecasts {model.horizon}.")
        self.draws = self.horizon + self.sampling.extra_draws
        self.controlled = self.statistic.linear and self.sampling.controlled is not None and not parts

    @property
    def continuous(self) -> bool | None:
        """Whether the pathwise gradient is unbiased, or `None` if that depends on a user's function."""
        answers = [self.statistic.continuous, *(part.continuous for part in self.weighted)]
        return None if None in answers else all(answers) and not self.sampling.discrete

    def density(self, user: str, advice: str) -> Density:
        """The model, whose density `user` needs."""
        if not isinstance(self.model, Density):
            raise InputError(
                f"{user} needs the density of each step, which only advbook's own forecasters give. {advice}"
            )
        return self.model

    def samples(self, asked: int | None = None, paired: bool = True) -> int:
        """How many paths to draw: those `asked` for, in whole antithetic pairs, or an attack's default."""
        if asked is None:
            least = self.functional.least_samples if self.functional else 0
            return max(128 if self.controlled else 4000 if self.conditional else 1000, 2 * least)
        count = check("samples", asked, Annotated[Count, Field(ge=4 if paired else 2)])
        if self.functional and self.sampling.random and count < self.functional.least_samples:
            raise InputError(
                f"samples is {count}, and an interval for these quantiles needs {self.functional.least_samples:,}."
            )
        return count + count % 2 * paired

    def loader(
        self,
        history: pd.DataFrame | pd.Series,
        origins: Any,
        covariates: Covariates | None = None,
        perturb: object = None,
    ) -> Loader:
        """The windows that `origins` ask for, checked against the model, the statistic and the observation."""
        windows = Windows.of(history, origins, self.model.context, self.model.domain)
        statistics = [self.statistic, *(part.statistic for part in self.weighted)]
        ratios: list[object] = [one for one in statistics if one.reads == "ratios"]
        ratios += [part for part in self.exact if isinstance(part, RatioEquals)]
        last = windows.history.values[windows.ends, windows.columns]
        if ratios and (wrong := ~(last > 0)).any():
            found = "missing" if np.isnan(last[wrong][0]) else f"{last[wrong][0]:g}"
            raise InputError(
                f"{type(ratios[0]).__name__} is a ratio to the last value, which must be above zero. For "
                f"{windows.first(wrong)} it is {found}. Ask about values in the data's units instead."
            )
        windows = with_channels(windows, self.model.inputs, covariates, perturb, self.horizon)
        return Loader(self.model, windows, self.horizon)

    def windows_per_chunk(self, samples: int) -> int:
        """How many windows, with that many samples each, one pass may hold."""
        steps = self.model.context + (samples if self.sampling.random else 1) * self.draws
        count = max(self.chunk_factor * CHUNK_FLOATS // (steps * self.sampling.floats_per_step), 1)
        return count - count % 64 or count  # whole blocks of the kernel

    def evaluate(
        self, paths: Tensor, history: Tensor, log_weight: Tensor | None, smoothed: bool = False
    ) -> tuple[Tensor, Tensor | None]:
        """The statistic of each path `(W, S)`, and `log_weight` plus that of the weighted observations."""
        history = history[:, None]
        for part in self.weighted:
            more = part.log_weight(paths, history, smoothed)
            log_weight = more if log_weight is None else log_weight + more
        return (self.statistic.smoothed if smoothed else self.statistic)(paths, history), log_weight
