"""Statistics of the whole forecast distribution rather than of one path: a quantile, and an interval's quality."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from pydantic import InstanceOf
from torch import Tensor

from advbook.core.checks import Fraction
from advbook.core.errors import InputError
from advbook.forecast.inference.statistics import Statistic, Total
from advbook.forecast.inputs.windows import Horizon, Windows

SECTIONS = 10  # independent parts of the samples, whose spread gives the interval
_LEAST_IN_A_TAIL = 10  # samples of each section


class Functional(Statistic):
    """A function of the quantiles of `statistic` at some `levels`."""

    statistic: Statistic

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.statistic, Functional):
            self.statistic(torch.empty(0), torch.empty(0))
        for name in ("horizon", "continuous", "reads"):
            if name not in vars(type(self)) and name not in vars(self):
                object.__setattr__(self, name, getattr(self.statistic, name))

    def __call__(self, paths: Tensor, history: Tensor) -> Tensor:
        raise InputError(
            f"{type(self).__name__} describes the whole forecast, and a statistic of one path is needed here."
        )

    @property
    def levels(self) -> tuple[float, ...]:
        raise NotImplementedError

    @property
    def least_samples(self) -> int:
        return math.ceil(round(SECTIONS * _LEAST_IN_A_TAIL / min(min(q, 1 - q) for q in self.levels), 6))

    def of_paths(self, paths: Tensor, history: Tensor, smoothed: bool) -> Tensor:
        """The `K` numbers of each path whose quantiles are taken, `(W, S, K)`."""
        return (self.statistic.smoothed if smoothed else self.statistic)(paths, history[:, None])[..., None]

    def of_quantiles(self, quantiles: Tensor, windows: Windows, smoothed: bool = False) -> Tensor:
        """The result `(..., W)`, from those numbers' quantiles `(..., W, levels, K)`."""
        raise NotImplementedError


def _central(level: float) -> tuple[float, float]:
    return (1 - level) / 2, (1 + level) / 2


@dataclass(frozen=True)
class Quantile(Functional):
    """The quantile `q` of `statistic`. `Quantile(Total(7), 0.9)` is a stock that lasts nine weeks in ten.

    For a model that gives quantiles, it is the statistic of that level's forecast. For a total, that is the sum of
    each step's quantile, which is more extreme than the total's own quantile.
    """

    statistic: InstanceOf[Statistic]
    q: Fraction

    @property
    def levels(self) -> tuple[float, ...]:
        return (self.q,)

    def of_quantiles(self, quantiles: Tensor, windows: Windows, smoothed: bool = False) -> Tensor:
        return quantiles[..., 0, 0]


@dataclass(frozen=True)
class IntervalWidth(Functional):
    """The width of the central interval that holds `statistic` with the probability `level`."""

    statistic: InstanceOf[Statistic]
    level: Fraction = 0.8

    @property
    def levels(self) -> tuple[float, ...]:
        return _central(self.level)

    def of_quantiles(self, quantiles: Tensor, windows: Windows, smoothed: bool = False) -> Tensor:
        return quantiles[..., 1, 0] - quantiles[..., 0, 0]


@dataclass(frozen=True)
class Coverage(Functional):
    """The share of the next `horizon` true values that lie in their steps' central intervals of probability `level`.

    The true values come from the history, so give `origins` that it runs past. Missing ones do not count.
    """

    horizon: Horizon
    level: Fraction = 0.8
    continuous = False

    @property
    def statistic(self) -> Statistic:  # type: ignore[override]
        return Total(self.horizon)

    @property
    def levels(self) -> tuple[float, ...]:
        return _central(self.level)

    def of_paths(self, paths: Tensor, history: Tensor, smoothed: bool) -> Tensor:
        return paths[..., : self.horizon]

    def of_quantiles(self, quantiles: Tensor, windows: Windows, smoothed: bool = False) -> Tensor:
        values = windows.exact(self.horizon)[:, -self.horizon :]
        if (unknown := np.isnan(values).all(-1)).any():
            raise InputError(
                f"Coverage needs the true values after {windows.first(unknown)}. Give earlier origins."
            )
        truth, (low, high) = quantiles.new_tensor(values), quantiles.unbind(-2)
        known, truth = ~truth.isnan(), truth.nan_to_num()
        margin = torch.minimum(truth - low, high - truth)
        inside = (margin >= 0).to(margin)
        if smoothed:  # the arctangent's heavy tails keep a gradient far from the interval's ends
            soft = (4 * margin / (high - low).detach().abs().clamp_min(1e-30)).atan() / math.pi
            inside = inside + (soft - soft.detach())
        return (inside * known).sum(-1) / known.sum(-1)
