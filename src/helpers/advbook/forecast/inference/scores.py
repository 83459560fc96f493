"""How good a forecast is. Samples lie along the last axis, and `outcomes` has the other axes."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from advbook.core.errors import InputError
from advbook.forecast.inference.estimand import WINDOWS_PER_BATCH
from advbook.forecast.inputs.windows import Windows
from advbook.forecast.models.base import Loader, frozen
from advbook.forecast.models.forecaster import Forecaster


def ranked_probability_score(forecast: np.ndarray, outcomes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For each case, the summed squared error of `forecast` `(cases, edges)`: the chances of falling under each."""
    return ((forecast - (outcomes[:, None] < edges)) ** 2).sum(-1)


def climatology_score(outcomes: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The same for a forecast of the outcomes' own frequencies. The paper's RPS is the ratio of the two sums."""
    return ranked_probability_score((outcomes[:, None] < edges).mean(0), outcomes, edges)


def crps(samples: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score, `E|X - y| - E|X - X'| / 2`, without bias from few samples."""
    count = samples.shape[-1]
    half_spread = np.sort(samples) @ (2 * np.arange(count) - count + 1) / max(count * (count - 1), 1)
    return np.abs(samples - outcomes[..., None]).mean(-1) - half_spread


def outcome_ranks(samples: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Each outcome's place among its samples, from 0 to 1. A calibrated forecast makes these uniform."""
    return ((samples < outcomes[..., None]).mean(-1) + (samples <= outcomes[..., None]).mean(-1)) / 2


def normalised_deviation(forecasts: np.ndarray, outcomes: np.ndarray) -> float:
    """DeepAR's ND: the summed absolute error over the summed outcomes."""
    return float(np.abs(forecasts - outcomes).sum() / np.abs(outcomes).sum())


def normalised_rmse(forecasts: np.ndarray, outcomes: np.ndarray) -> float:
    """The root mean squared error over the mean outcome."""
    return float(np.sqrt(np.mean((forecasts - outcomes) ** 2)) / np.abs(outcomes).mean())


def quantile_loss(quantiles: np.ndarray, outcomes: np.ndarray, q: float) -> float:
    """Twice the summed pinball loss over the summed outcomes. At `q = 0.5` it is the ND."""
    error = outcomes - quantiles
    return float(2 * np.maximum(q * error, (q - 1) * error).sum() / np.abs(outcomes).sum())


@torch.no_grad()
def log_likelihood(
    model: Forecaster, history: pd.DataFrame, origins: Any, device: str | torch.device = "auto"
) -> pd.Series:
    """The log density, in the data's units, of the true value that follows each series at each origin."""
    model = frozen(model, device)
    if not model.likelihood.random:
        raise InputError("A deterministic forecaster has no density.")
    windows = Windows.of(history, origins, model.context, model.domain)
    following = np.pad(windows.history.values, ((0, 1), (0, 0)), constant_values=np.nan)
    truth, parts = following[windows.ends + 1, windows.columns], []
    if np.isnan(truth).any():
        raise InputError(f"No value follows {windows.first(np.isnan(truth))}.")
    for place, batch in Loader(model, windows, 1).batches(WINDOWS_PER_BATCH, "Scoring"):
        value = batch.values.new_tensor(truth[place, None, None])
        parts.append(model.log_prob(model.encode(batch.values, batch), value).flatten().cpu().double())
    return pd.Series(torch.cat(parts).numpy(), windows.index, name="log_likelihood")
