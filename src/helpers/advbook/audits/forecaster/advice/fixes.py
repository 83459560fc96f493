"""Fixes that need no retraining: readings that are verified, and filters in front of the model.

Tensors have the held inputs' values side by side, `(W, values)`, in the data's units.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from advbook.forecast.inputs.windows import HISTORY, Batch, Windows
from advbook.forecast.threats.threat_model import ThreatModel

VERIFIED = (10, 3, 1)  # the most first, since what gets past those also gets past fewer
_MOST_INPUTS = 4
_REFERENCE = 500  # clean readings up to the origin, which set a clip's bounds
Filter = Callable[[Tensor, Tensor, dict[str, Tensor]], Tensor]


def _clip_range(values: Tensor, near: Tensor, bounds: dict[str, Tensor]) -> Tensor:
    return values.clamp(bounds["lowest"], bounds["highest"])


def _clip_spikes(values: Tensor, near: Tensor, bounds: dict[str, Tensor]) -> Tensor:
    median = near.median(0).values
    return values.clamp(median - bounds["spike"], median + bounds["spike"])


FILTERS: dict[str, Filter] = {
    "clip readings to their usual range": _clip_range,
    "clip spikes": _clip_spikes,
    "take the median of every 3 readings": lambda values, near, bounds: near.median(0).values,
    "take the mean of every 3 readings": lambda values, near, bounds: near.mean(0),
}


def readings(windows: Windows, count: int) -> np.ndarray:
    """The last `count` values up to each origin, and any known after it, with NaN for what is no true reading."""
    values = replace(windows, context=count).exact()
    return np.where(windows.domain.movable(values) & np.isfinite(values), values, np.nan)


def _neighbours(width: int) -> np.ndarray:
    """`(3, width)`: each position and one on either side, or at an end the three nearest."""
    return (np.arange(width).clip(1, width - 2) + np.array([[-1], [0], [1]])).clip(0, width - 1)


def _usual_bounds(one: Windows) -> np.ndarray:
    """`(3, W, 1)`: the 1st and 99th percentiles, and the 95th of a reading's distance from the median of three."""
    values = readings(one, max(one.context, _REFERENCE))
    near = values[:, _neighbours(values.shape[1])]
    spikes = np.abs(values - np.median(np.where(np.isnan(near), values[:, None], near), 1))
    parts = (values, 0.01), (values, 0.99), (spikes, 0.95)
    return np.stack([torch.from_numpy(part).nanquantile(q, 1, True).nan_to_num() for part, q in parts])


@dataclass(frozen=True, eq=False, kw_only=True)
class Filtered(Batch):
    """A batch whose held inputs reach the model through a `filter`. A missing reading stays as it is.

    With `approximate`, gradients are those of a moving mean, which no clip or median can mask (BPDA; Athalye,
    Carlini and Wagner, 2018).
    """

    filter: Filter
    neighbours: np.ndarray
    approximate: bool = False

    @classmethod
    def variants(cls, batch: Batch) -> dict[str, Self]:
        """`batch` behind each of `FILTERS`."""
        inputs = [batch.input(name) for name in batch.held]
        bounds = np.concatenate([_usual_bounds(one).repeat(one.width, -1) for one in inputs], -1)
        features = dict(zip(("lowest", "highest", "spike"), batch.values.new_tensor(bounds), strict=True))
        present = batch.side_by_side(lambda one: one.domain.movable(one.exact()))
        features["present"] = torch.as_tensor(present, device=batch.values.device)
        parts: dict[str, Any] = {field.name: getattr(batch, field.name) for field in fields(Batch)}
        parts["features"] = batch.features | features
        parts["neighbours"] = np.hstack(
            [at.start + _neighbours(at.stop - at.start) for at in batch.places.values()]
        )
        return {name: cls(**parts, filter=one) for name, one in FILTERS.items()}

    def filtered(self, held: Tensor) -> Tensor:
        present = self.features["present"]
        values = held.where(present, 0)
        near = values[:, self.neighbours].where(present[:, self.neighbours], values[:, None]).movedim(1, 0)
        found, mean = self.filter(values, near, self.features), near.mean(0)
        return (found.detach() + (mean - mean.detach()) if self.approximate else found).where(present, held)

    def showing(self, held: Tensor) -> tuple[Self, Tensor]:
        return super().showing(self.filtered(held))


@dataclass(frozen=True, eq=False, kw_only=True)
class Verified(ThreatModel):
    """A threat model in which the values that are `verified` `(values,)` cannot change."""

    verified: np.ndarray

    @classmethod
    def variants(cls, threat: ThreatModel) -> dict[str, Self]:
        """`threat` with the last few readings verified, a covariate's future, or one of a few held inputs."""
        windows, masks = threat.windows, {}
        lags = windows.held_lags.get_level_values("lag").to_numpy()
        if (lags < 0).any():
            masks["verify the values that are known in advance"] = lags < 0
        if 1 < len(windows.held) <= _MOST_INPUTS:
            for held, place in windows.places.items():
                if held != HISTORY:
                    masks[f"verify all of {held}"] = np.isin(range(len(lags)), range(place.start, place.stop))
        for count in VERIFIED:
            if count == 1 or 3 * count <= windows.context:  # verifying most of a window is not cheap
                name = f"{count} readings" if count > 1 else "reading"
                masks[f"verify the last {name}"] = (lags >= 0) & (lags < count)
        parts = {field.name: getattr(threat, field.name) for field in fields(threat)}
        return {name: cls(**parts, verified=mask) for name, mask in masks.items()}

    @cached_property
    def units(self) -> np.ndarray:
        return np.where(self.verified, 0, super().units)
