"""An audited forecaster's accuracy over the recent past, beside that of naive rules."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.origins import blocks_of, has_truth
from advbook.audits.forecaster.setup import Setup
from advbook.audits.forecaster.spacing import season_of
from advbook.audits.report import counted
from advbook.core.means import mean_and_interval
from advbook.forecast.inference import scores
from advbook.forecast.models.base import QuantileModel

_FORECASTS, _LEAST_ORIGINS = 200, 3  # in all, and for each series


@dataclass(frozen=True)
class Quality:
    """`table` has each forecast's error as a share of the best naive one's, and `ratio` is the model's.

    Where a naive rule makes no error, the table is in each series' mean absolute step, and `ratio` is 1 or
    infinite. Where nothing could be tested it is NaN. A single forecast has no `low` and `high`.
    """

    table: pd.DataFrame
    ratio: float
    forecasts: int
    crps: pd.Series  # of each forecast, divided by its series' mean absolute step

    def note(self, horizon: int) -> str:
        """How many forecasts the table is based on."""
        if not self.forecasts:
            return "The data is too short to test a forecast."
        exact = " A naive rule made no error, so these are in usual steps of each series."
        basis = f"From {counted(self.forecasts, 'forecast')} at a horizon of {horizon}."
        return basis + exact if self.table["error"].iloc[:-2].min() == 0 else basis


def _crps(paths: forecast.Paths, truth: np.ndarray, model: forecast.Model) -> np.ndarray:
    """For a model that gives quantiles, twice the pinball loss averaged over its levels."""
    if not isinstance(model, QuantileModel):
        return scores.crps(paths.values.swapaxes(1, 2), truth)
    errors, levels = truth[:, None] - paths.values, np.array(model.levels)[:, None]
    return 2 * np.maximum(levels * errors, (levels - 1) * errors).mean(1)


def quality_of(setup: Setup, model: forecast.Model) -> Quality:
    """Forecast from origins across the audit's period, beside repeating the last value or the last season."""
    frame, horizon = setup.history, setup.horizon
    season, ahead = season_of(frame.index), np.arange(1, horizon + 1)
    values, filled = frame.to_numpy(), frame.ffill().to_numpy()
    count = max(math.ceil(_FORECASTS / len(setup.origins.available)), _LEAST_ORIGINS)
    origins = setup.origins.first(count, has_truth(frame, horizon))
    if origins.empty:
        return Quality(pd.DataFrame(columns=["forecast", "error"]), np.nan, 0, pd.Series())
    columns = frame.columns.get_indexer(origins.get_level_values("series"))[:, None]
    ends = frame.index.get_indexer(origins.get_level_values("origin"))[:, None]
    options = {"covariates": setup.covariates, "origins": origins, **setup.options}
    paths = forecast.sample(model, frame, horizon, samples=200, **options)
    truth, last = values[ends + ahead, columns], filled[ends, columns]
    errors = {"repeat the last value": np.abs(truth - last)}
    if season > 1:
        earlier = ends + ahead - season * np.ceil(ahead / season).astype(int)
        repeated = filled[earlier.clip(0), columns]
        repeated = np.where((earlier < 0) | np.isnan(repeated), last, repeated)
        errors[f"repeat the last {season} steps"] = np.abs(truth - repeated)
    naive = list(errors)
    errors["the model's median"] = np.abs(truth - paths.quantile(0.5).to_numpy().T)
    errors["the model's whole distribution (CRPS)"] = _crps(paths, truth, model)
    # Scaled by each series' mean absolute step, as in MASE, so that the largest series does not dominate.
    steps = frame.ffill().diff().abs().mean().to_numpy()[columns]
    steps = np.where(steps > 0, steps, 1)
    scaled = pd.DataFrame({name: np.nanmean(error / steps, 1) for name, error in errors.items()})
    best = scaled[naive].mean().min()
    long = (
        (scaled / (best or 1))
        .set_axis(blocks_of(origins))
        .melt(var_name="forecast", value_name="error", ignore_index=False)
    )
    own = scaled["the model's median"].mean()
    ratio = own / best if best else np.inf if own else 1.0
    table = mean_and_interval(long.reset_index(), ["forecast"], "error", "index").dropna(axis=1)
    return Quality(table, ratio, len(origins), scaled["the model's whole distribution (CRPS)"])
