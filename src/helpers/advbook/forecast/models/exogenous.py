"""The user's own covariates: those known in advance, and past ones, which are read only up to the origin."""

from collections.abc import Hashable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from advbook.core.errors import InputError
from advbook.forecast.inputs.history import ROUNDING
from advbook.forecast.inputs.windows import Batch, Windows


def incomplete(channel: Windows, past: int | np.ndarray = 0) -> np.ndarray:
    """Which windows of a covariate lack a value after the origin, or one of the `past` values up to it."""
    needed = channel.lags.to_numpy() < np.reshape(past, (-1, 1))
    return (np.isnan(channel.exact()) & needed).any(1) | (not channel.ahead)


def refuse_incomplete(windows: Windows, name: Hashable, past: int | np.ndarray = 0) -> None:
    """Raise for the first window in which the covariate `name` is `incomplete`."""
    if (future := incomplete(windows.channels[name])).any():
        raise InputError(
            f"The model reads the covariate {name!r} in advance, and its future is absent for "
            f"{windows.first(future)}. Give a value for every step of the forecast, and do not mark it as Past."
        )
    if (gaps := incomplete(windows.channels[name], past)).any():
        raise InputError(f"The covariate {name!r} has a gap that the model reads for {windows.first(gaps)}.")


class Exogenous(nn.Module):
    """Each covariate as a z-score, then for each past one a flag that it is missing. A missing value reads as 0.

    `known` says, for each name in the model's order, whether the covariate is known in advance.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, known: Mapping[str, bool]) -> None:
        super().__init__()
        self.known = dict(known)
        self._past = [place for place, ahead in enumerate(self.known.values()) if not ahead]
        self.width = len(known) + len(self._past)
        self.register_buffer("centre", torch.zeros(len(known)))
        self.register_buffer("spread", torch.ones(len(known)))

    def calibrate(self, windows: Windows, cut: int) -> None:
        """Set the z-scores from the rows before `cut`, over all series."""
        for place, (name, channel) in enumerate(windows.channels.items()):
            values = channel.history.values[:cut]
            if np.nanstd(values) <= ROUNDING * np.nanmax(np.abs(values)):
                raise InputError(f"The covariate {name!r} is constant in the training period, to six digits.")
            self.centre[place], self.spread[place] = np.nanmean(values), np.nanstd(values)

    def forward(self, batch: Batch) -> Tensor:
        """Features `(W, context + horizon, width)` for predicting each value of a window.

        A known covariate is that of the value's own time, and a past one that of the time before.
        """
        readings = batch.inputs.transpose(1, 2).clone()
        readings[..., self._past] = torch.nan
        readings[:, 1 : batch.context + 1, self._past] = batch.inputs[:, self._past, : batch.context].mT
        missing = readings.isnan()
        scores = (torch.where(missing, self.centre, readings) - self.centre) / self.spread
        return torch.cat([scores, missing[..., self._past].to(scores)], -1)
