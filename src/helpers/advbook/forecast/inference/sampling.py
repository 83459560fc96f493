"""Sampled futures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from advbook.core.checks import Count, Finite, checked
from advbook.core.errors import InputError
from advbook.core.seeds import stream
from advbook.forecast.inference.estimand import WINDOWS_PER_BATCH, Estimand
from advbook.forecast.inference.expectation import refuse_collapse, refuse_non_finite
from advbook.forecast.inference.objectives import objective_for
from advbook.forecast.inference.observations import Observation
from advbook.forecast.inference.statistics import Statistic, ValueAt
from advbook.forecast.inputs.channels import Covariates
from advbook.forecast.inputs.windows import Horizon
from advbook.forecast.models.base import Loader, Model, QuantileModel, frozen

MOST_VALUES = 10**9


@dataclass(frozen=True, eq=False)
class Paths:
    """What `sample` returns: independent futures for each window, which is one series at one origin.

    Attributes:
        values: `(windows, samples, horizon)`, in the data's units.
        weights: `(windows, samples)`, summing to 1 for each window. They are equal without `given`.
        index: each window's series, with its origin where `origins` was given.
    """

    values: np.ndarray
    weights: np.ndarray
    index: pd.Index

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(values.T, pd.RangeIndex(1, values.shape[1] + 1, name="step"), self.index, float)

    def mean(self) -> pd.DataFrame:
        """The weighted mean of the paths, as steps ahead by series."""
        return self._frame(np.einsum("ws,wsh->wh", self.weights, self.values))

    @checked
    def quantile(self, q: Annotated[Finite, Field(ge=0, le=1)]) -> pd.DataFrame:
        """The least value that a share `q` of the paths do not exceed, as steps ahead by series."""
        pairs = zip(self.values, self.weights, strict=True)
        return self._frame(
            np.stack([np.quantile(v, q, 0, weights=w, method="inverted_cdf") for v, w in pairs])
        )


class _QuantileCurves(Paths):
    """Each level's forecast, in rising order of level. They may cross, so a quantile is never found by sorting."""

    @checked
    def quantile(self, q: Annotated[Finite, Field(ge=0, le=1)]) -> pd.DataFrame:
        return self._frame(self.values[:, self.weights[0].cumsum()[:-1].searchsorted(q)])


def _quantile_curves(model: QuantileModel, loader: Loader, horizon: int) -> Paths:
    parts = []
    for _, batch in loader.batches(WINDOWS_PER_BATCH, "Forecasting"):
        parts.append(model.quantiles(model.encode(batch.values, batch))[..., :horizon].cpu().numpy())
        refuse_non_finite(np.isfinite(parts[-1]).all((1, 2)), batch, "forecast")
    values, masses = np.concatenate(parts), np.diff([0, *map(np.mean, pairwise(model.levels)), 1])
    return _QuantileCurves(values, np.broadcast_to(masses, values.shape[:2]), loader.windows.index)


@torch.no_grad()
@checked
def sample(
    model: Model,
    history: pd.DataFrame | pd.Series,
    horizon: Horizon | None = None,
    *,
    given: Observation | None = None,
    covariates: Covariates | None = None,
    origins: Any = None,
    samples: Count = 1000,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> Paths:
    """Draw futures of `horizon` steps, by default the model's. The other arguments are as in `expect`.

    Every path is kept, so more than a billion values are refused. A model that gives quantiles has no paths. Its
    result holds each level's forecast in their place, and `quantile` returns the nearest level's.
    """
    model = frozen(model, device)
    horizon = horizon or model.horizon
    estimand = Estimand(model, ValueAt(horizon), given)
    windows = (loader := estimand.loader(history, origins, covariates)).windows
    if isinstance(model, QuantileModel):
        return _quantile_curves(model, loader, horizon)
    if len(windows) * samples * horizon > MOST_VALUES:
        raise InputError(
            f"{len(windows):,} windows of {samples:,} samples and {horizon} steps are over {MOST_VALUES:,} values. "
            "Ask for fewer, or use expect, which keeps no paths."
        )
    values = estimand.like.new_empty(len(windows), samples, horizon, device="cpu").numpy()
    weights = np.zeros((len(windows), samples)) if given else np.broadcast_to(1 / samples, values.shape[:2])
    for place, batch in loader.batches(WINDOWS_PER_BATCH, "Forecasting"):
        keys = stream(batch.keys, seed, "sample")
        for chunk, paths, log_weight in objective_for(estimand, batch).clean_paths(keys, samples):
            values[place, chunk] = drawn = paths[..., :horizon].cpu().numpy()
            refuse_non_finite(np.isfinite(drawn).all((1, 2)), batch, "forecast")
            if (log_weight := estimand.evaluate(paths, batch.values, log_weight)[1]) is not None:
                weights[place, chunk] = log_weight.cpu().numpy()
        if given:
            weights[place] = torch.from_numpy(weights[place]).softmax(-1).numpy()
            refuse_collapse(np.nan_to_num(1 / (weights[place] ** 2).sum(-1)), batch, samples)
    return Paths(values, weights, windows.index)


@torch.no_grad()
def summarise(
    model: Model,
    history: pd.DataFrame | pd.Series,
    edges: Mapping[Statistic, Sequence[float] | np.ndarray],
    counts: Sequence[int],
    *,
    origins: Any = None,
    seed: int = 0,
    device: str | torch.device = "auto",
) -> dict[Statistic, np.ndarray]:
    """For each statistic, `(len(counts), windows, 1 + edges)`: its mean, then its share under each of its `edges`.

    Each of the rising `counts` is over that many of the first paths of `sample`. No path leaves the device.
    """
    estimand = Estimand(frozen(model, device), ValueAt(max(statistic.horizon for statistic in edges)))
    loader = estimand.loader(history, origins)
    limits = {statistic: estimand.like.new_tensor(e) for statistic, e in edges.items()}
    found = {statistic: np.empty((len(counts), len(loader), 1 + len(e))) for statistic, e in edges.items()}
    for rows, batch in loader.batches(WINDOWS_PER_BATCH, "Forecasting"):
        keys = stream(batch.keys, seed, "sample")
        sums = {s: e.new_zeros(len(counts), len(batch), 1 + len(e)).double() for s, e in limits.items()}
        for chunk, paths, _ in objective_for(estimand, batch).clean_paths(keys, counts[-1]):
            for statistic, limit in limits.items():
                values = statistic(paths, batch.values[:, None])
                for place, bounds in enumerate(pairwise([0, *counts])):
                    start, stop = (max(bound - chunk.start, 0) for bound in bounds)
                    if (part := values[:, None, start:stop]).numel():
                        under = (part < limit[:, None]).sum(-1, dtype=torch.int32)
                        sums[statistic][place] += torch.cat([part.sum(-1), under], -1)
        for statistic, total in sums.items():
            found[statistic][:, rows] = total.cumsum(0).cpu().numpy() / np.array(counts)[:, None, None]
    return found
