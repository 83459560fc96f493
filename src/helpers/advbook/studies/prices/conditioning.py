"""Checks on importance sampling (Section 2.2). `options` go to `forecast.expect`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.core.errors import InputError
from advbook.studies.prices.portfolios import PER_MILLE

_MIDWAY = forecast.CumulativeReturn(5)


def effective_sizes(
    model: forecast.Forecaster, history: pd.Series, ratios: Iterable[float], options: dict[str, Any]
) -> pd.DataFrame:
    """The effective sample size given each 10-day price ratio, leaving out those where the weights collapse."""
    rows = []
    for ratio in ratios:
        with suppress(InputError):
            found = forecast.expect(model, history, _MIDWAY, given=forecast.RatioEquals(10, ratio), **options)
            rows.append((ratio, found["effective_samples"].item()))
    return pd.DataFrame(rows, columns=["ratio", "effective_samples"])


def against_rejection(
    model: forecast.Forecaster, history: pd.Series, draws: int, options: dict[str, Any]
) -> pd.DataFrame:
    """The 5-day return in per mille under four observations, by weights and by rejecting among `draws` paths."""
    others: dict[str, Any] = options | {"samples": draws, "seed": options["seed"] + 1}
    ratios = forecast.sample(model, history, 10, **others).values[0] / history.iloc[-1]
    near, dipped = np.abs(ratios[:, 9] - 1.02) < 0.001, ratios.min(1) <= 0.98
    exact, barrier = forecast.RatioEquals(10, 1.02), forecast.AtMost(forecast.LowestRatio(10), 0.98)
    rise = forecast.AtLeast(forecast.CumulativeReturn(10), 0.03)
    cases = {
        "up 3% or more on day 10": (rise, ratios[:, 9] >= 1.03),
        "touches 2% down": (barrier, dipped),
        "up exactly 2% on day 10": (exact, near),
        "the last two together": (exact & barrier, near & dipped),
    }
    rows = {}
    for name, (given, keep) in cases.items():
        found = forecast.expect(model, history, _MIDWAY, given=given, **options).iloc[0]
        kept = ratios[keep, 4] - 1
        error = 1.96 * kept.std() / np.sqrt(len(kept))
        rows[name] = found["mean"], found["high"] - found["mean"], kept.mean(), error
    columns = ["by weights", "± (weights)", "by rejection", "± (rejection)"]
    return PER_MILLE * pd.DataFrame(rows.values(), pd.Index(rows, name="given"), columns)
