"""Observations z on the future (Section 2.2). Each gives a sampled path the weight `q[z | x, y]`.

Join them with `&`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from advbook.core.checks import Finite, Settings
from advbook.core.errors import InputError
from advbook.forecast.inference.statistics import PathFunction, Statistic, in_widths
from advbook.forecast.inputs.windows import Horizon, Windows


class Observation(Settings):
    """Something known or believed about the future."""

    def __and__(self, other: "Observation") -> "Observation":
        if not isinstance(other, Observation):
            return NotImplemented
        return AllOf((*self.parts, *other.parts))

    @property
    def parts(self) -> tuple["Observation", ...]:
        return (self,)


@dataclass(frozen=True)
class AllOf(Observation):
    """The conjunction that `&` makes."""

    observations: tuple[Observation, ...]

    @property
    def parts(self) -> tuple[Observation, ...]:
        return self.observations


@dataclass(frozen=True)
class Weighted(Observation):
    """An observation on a statistic of the finished path."""

    statistic: Statistic

    def __post_init__(self) -> None:
        if not isinstance(self.statistic, Statistic):
            raise InputError(
                f"{type(self).__name__} needs a statistic such as ValueAt(step=10), not {self.statistic!r}. "
                "Wrap a function as PathFunction(function, horizon)."
            )
        super().__post_init__()

    @property
    def continuous(self) -> bool | None:
        return self.statistic.continuous

    def log_weight(self, paths: Tensor, history: Tensor, smoothed: bool) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class AtLeast(Weighted):
    """For `given=`: keep only the futures in which `statistic >= value`, in the statistic's units.

    "The tenth value is at least 3" is `AtLeast(ValueAt(step=10), 3)`. Join observations with `&`.
    """

    value: Finite
    _side = 1

    @property
    def continuous(self) -> bool | None:
        return None if self.statistic.continuous is not True else False

    def log_weight(self, paths: Tensor, history: Tensor, smoothed: bool) -> Tensor:
        margin = self._side * (self.statistic(paths, history) - self.value)
        if smoothed:
            return functional.logsigmoid(2 * in_widths(margin))
        return (
            torch.zeros_like(margin).masked_fill(margin < 0, -math.inf).masked_fill(margin.isnan(), math.nan)
        )


@dataclass(frozen=True)
class AtMost(AtLeast):
    """For `given=`: keep only the futures in which `statistic <= value`, in the statistic's units.

    "The price falls by 5% within ten days" is `AtMost(LowestRatio(horizon=10), 0.95)`.
    """

    _side = -1


def Event(function: Callable[..., Tensor], horizon: int) -> Observation:
    """For `given=`: keep only the futures for which `function` is true. The arguments are those of `PathFunction`."""
    return AtLeast(PathFunction(function, horizon), 0.5)


@dataclass(frozen=True)
class Belief(Weighted):
    """For `given=`: weight each future by how near its `statistic` is to `mean`.

    It is as if the statistic had been measured with a Gaussian error of deviation `std`, in its own units.
    """

    mean: Finite
    std: Finite

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.std <= 0:
            raise InputError(
                f"Belief's std must be above 0, not {self.std}. RatioEquals gives an exact value."
            )

    def log_weight(self, paths: Tensor, history: Tensor, smoothed: bool) -> Tensor:
        values = (self.statistic.smoothed if smoothed else self.statistic)(paths, history)
        return -0.5 * ((values - self.mean) / self.std) ** 2


@dataclass(frozen=True)
class ValueEquals(Observation):
    """For `given=`: the value `step` steps ahead is exactly `value`, in the data's units.

    `value` is a number, or a Series by series. No sample would hit it, so each is forced through it and
    weighted by the density of that step. That needs a `Forecaster`.
    """

    step: Horizon
    value: float | pd.Series

    def raw_value(self, history: Tensor, windows: Windows) -> Tensor:
        """The raw value at `step`, `(W,)`."""
        return history.new_tensor(windows.each(f"{type(self).__name__}'s value", self.value))


@dataclass(frozen=True)
class RatioEquals(ValueEquals):
    """For `given=`: like `ValueEquals`, with `value` as a ratio to the last value of the history."""

    def raw_value(self, history: Tensor, windows: Windows) -> Tensor:
        return super().raw_value(history, windows) * history[:, -1]
