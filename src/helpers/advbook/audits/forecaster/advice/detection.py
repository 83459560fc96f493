"""A plain residual check on the inputs, calibrated on clean windows.

Each reading is predicted by least squares from the two before it, and from the two that ended a season earlier. A
window raises an alarm if a residual is too large in its last reading, in its last few, or anywhere.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from advbook.forecast.inputs.windows import Windows

FALSE_ALARMS, LEAST_WINDOWS = 0.01, 100
_RECENT, _ORIGINS, _LEAST_FITTED = 8, 1000, 30
_PROJECTION_STEPS = 12


@dataclass(frozen=True)
class Check:
    """The check on some windows. Indexing selects windows.

    A change to the held values `(W, values)` changes each residual by a sum of the changes at its `sources`
    `(W, terms, values)` times their `weights`. No alarm is raised while that stays between `low` and `high`.
    """

    sources: Tensor
    weights: Tensor
    low: Tensor
    high: Tensor

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(part[rows] for part in vars(self).values()))

    def in_units(self, units: Tensor) -> Self:
        """The check on a perturbation in the budget's `units`. An alarm that is already on may grow no louder."""
        sources = self.sources.to(units.device)
        weights = self.weights.to(units.device) * units.gather(1, sources.flatten(1)).view_as(sources)
        size = weights.abs().sum(1).clamp_min(1e-300)
        low, high = self.low.to(size).clamp_max(0) / size, self.high.to(size).clamp_min(0) / size
        return type(self)(sources, (weights / size[:, None]).to(units), low.to(units), high.to(units))

    def _residuals(self, change: Tensor) -> Tensor:
        return (change.gather(1, self.sources.flatten(1)).view_as(self.weights) * self.weights).sum(1)

    def alarms(self, change: Tensor) -> Tensor:
        residuals = self._residuals(change)
        return ((residuals < self.low) | (residuals > self.high)).any(-1)

    def shrunk(self, change: Tensor) -> Tensor:
        """The largest share of `change` that raises no alarm, with a margin for rounding."""
        residuals = self._residuals(change)
        room = 0.999 * torch.where(residuals > 0, self.high, self.low) / residuals
        return change * room.where(residuals != 0, 1).amin(-1, keepdim=True).clamp(0, 1)

    def approached(self, change: Tensor) -> Tensor:
        """Nearly the nearest change that raises no alarm, by accelerated descent on the squared excess."""
        ahead = change
        for step in range(_PROJECTION_STEPS):
            residuals = self._residuals(ahead)
            excess = residuals - residuals.clamp(0.99 * self.low, 0.99 * self.high)
            if not excess.any():
                return ahead
            new = ahead.scatter_add(1, self.sources.flatten(1), -(excess[:, None] * self.weights).flatten(1))
            ahead, change = new + step / (step + 3) * (new - change), new
        return change


def _stand_ins(values: np.ndarray, season: int) -> pd.DataFrame:
    """The time of each reading, or for a gap that of the last one, or of the last at its place in the season.

    A series takes whichever is usually closer: a poor stand-in makes large residuals, which blunt the check.
    """
    times, frame = np.arange(len(values)), pd.DataFrame(values)
    present = pd.DataFrame(np.where(np.isnan(values), -1, times[:, None]))
    seasonal = (frame.diff(season).abs().mean() < frame.diff().abs().mean()).to_numpy()
    return pd.DataFrame(np.where(seasonal, present.groupby(times % season).cummax(), present.cummax()))


@dataclass(frozen=True)
class _Fit:
    """One input's `residuals` `(times, series)` in units of their mean size, and how the readings enter them."""

    residuals: np.ndarray
    sources: np.ndarray  # (terms, times, series): the time of each term's reading
    weights: np.ndarray  # (terms, series)

    @classmethod
    def of(cls, values: np.ndarray, season: int) -> Self:
        lags = [lag for lag in sorted({0, 1, 2, season, season + 1}) if 4 * lag < len(values)]
        latest = _stand_ins(values, season)
        sources = np.stack([latest.shift(lag, fill_value=-1) for lag in lags])
        usable = (sources >= 0).all(0) & ~np.isnan(values)
        residuals, weights = np.full_like(values, np.nan), np.zeros((len(lags), values.shape[1]))
        for column in np.flatnonzero(usable.any(0)):
            terms = values[sources[:, usable[:, column], column], column]
            least, terms = 1e-9 * (np.abs(terms).max() or 1), terms - terms.mean(1, keepdims=True)
            weights[0, column] = 1
            if terms.shape[1] >= _LEAST_FITTED and np.abs(terms).max() > least:
                weights[1:, column] = -np.linalg.lstsq(terms[1:].T, terms[0], 1e-9)[0]
            errors = weights[:, column] @ terms
            scale = max(np.abs(errors).mean(), least)
            residuals[usable[:, column], column] = errors * (np.abs(errors) > least) / scale
            weights[:, column] /= scale
        return cls(residuals, sources, weights)


def _thresholds(scores: np.ndarray) -> np.ndarray:
    """For each column of `scores` the same quantile: the least at which few enough rows pass it in any column."""
    ranks = pd.DataFrame(scores).rank(method="min").to_numpy(int).max(1) - 1
    return np.sort(scores, 0)[np.quantile(ranks, 1 - FALSE_ALARMS, method="higher")]


def calibrated(windows: Windows, season: int) -> tuple[Check | None, pd.Series]:
    """The check on `windows`, and whether it raises an alarm on each clean window that it was calibrated on.

    Those are all recent windows of the same series. With fewer than `LEAST_WINDOWS` there is no check.
    """
    _, first, series = np.unique(windows.columns, return_index=True, return_inverse=True)
    stop, inputs = windows.ends.max() + 1, [windows.input(name) for name in windows.held]
    start = max(min(windows.ends.min(), stop - _ORIGINS) - windows.context - season - 1, 0)
    # A model that takes gaps may read further back than the data goes.
    skipped = min(windows.context - 1, (stop - start) // 2 if windows.domain.gaps else stop)
    fits, scores = [], []
    for one in inputs:
        values = one.history.values[start : stop + one.ahead, one.columns[first]]
        fits.append(
            _Fit.of(np.where(one.domain.movable(values) & np.isfinite(values), values, np.nan), season)
        )
        sizes = pd.DataFrame(np.abs(fits[-1].residuals))
        for length in (1, min(_RECENT, one.width), one.width):
            scores.append(
                sizes.rolling(length, min_periods=1).max().to_numpy()[skipped + one.ahead :].ravel()
            )
    table = np.stack(scores, 1)
    table = np.nan_to_num(table[~np.isnan(table[:, ::3]).all(1)])
    if len(table) < LEAST_WINDOWS:
        return None, pd.Series(dtype=bool)
    thresholds, parts, column = _thresholds(table), [], series[:, None]
    for one, place, fit, limits in zip(
        inputs, windows.places.values(), fits, thresholds.reshape(-1, 3), strict=True
    ):
        span, ages = one.span() - start, np.arange(one.width)[::-1]
        limit = np.where(ages < np.array([[1], [_RECENT], [one.width]]), limits[:, None], np.inf).min(0)
        residuals = np.where(span >= 0, fit.residuals[span.clip(0), column], np.nan)
        sources = (fit.sources[:, span.clip(0), column] - span[:, :1]).swapaxes(0, 1)
        weights = fit.weights.T[series, :, None] * ((sources >= 0) & ~np.isnan(residuals)[:, None])
        residuals = np.nan_to_num(residuals)
        parts.append((sources.clip(0) + place.start, weights, -limit - residuals, limit - residuals))
    check = Check(*(torch.from_numpy(np.concatenate(part, -1)) for part in zip(*parts, strict=True)))
    return check, pd.Series((table > thresholds).any(1))
