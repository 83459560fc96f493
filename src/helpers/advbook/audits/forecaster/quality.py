"""An audited forecaster's accuracy on the last times of the data, beside that of naive rules."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.series import TEST_FORECASTS, season_of
from advbook.audits.report import counted
from advbook.core.means import mean_and_interval
from advbook.forecast.inference import scores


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


def quality_of(frame: pd.DataFrame, model: forecast.Model, horizon: int, **options: Any) -> Quality:
    """Forecast each of the last `TEST_FORECASTS` horizons, beside repeating the last value or the last season."""
    season, ahead = season_of(frame.index), np.arange(1, horizon + 1)
    values, filled = frame.to_numpy(), frame.ffill().to_numpy()
    usable = model.domain.usable(values, model.context)
    cases = [
        (column, end)
        for end in range(len(frame) - 1 - horizon, -1, -horizon)[:TEST_FORECASTS]
        for column in np.flatnonzero(usable[end] & np.isfinite(values[end + ahead]).any(0))
    ]
    if not cases:
        return Quality(pd.DataFrame(columns=["forecast", "error"]), np.nan, 0, pd.Series())
    columns, ends = np.array(cases).T[:, :, None]
    origins = pd.MultiIndex.from_arrays([frame.columns[columns[:, 0]], frame.index[ends[:, 0]]])
    paths = forecast.sample(model, frame, horizon, origins=origins, samples=200, **options).values
    truth, last = values[ends + ahead, columns], filled[ends, columns]
    errors = {"repeat the last value": np.abs(truth - last)}
    if season > 1:
        earlier = ends + ahead - season * np.ceil(ahead / season).astype(int)
        repeated = filled[earlier.clip(0), columns]
        repeated = np.where((earlier < 0) | np.isnan(repeated), last, repeated)
        errors[f"repeat the last {season} steps"] = np.abs(truth - repeated)
    naive = list(errors)
    errors["the model's median"] = np.abs(truth - np.median(paths, 1))
    errors["the model's whole distribution (CRPS)"] = scores.crps(paths.swapaxes(1, 2), truth)
    # Scaled by each series' mean absolute step, as in MASE, so that the largest series does not dominate.
    steps = frame.ffill().diff().abs().mean().to_numpy()[columns]
    steps = np.where(steps > 0, steps, 1)
    scaled = pd.DataFrame({name: np.nanmean(error / steps, 1) for name, error in errors.items()})
    best = scaled[naive].mean().min()
    long = (scaled / (best or 1)).melt(var_name="forecast", value_name="error", ignore_index=False)
    own = scaled["the model's median"].mean()
    ratio = own / best if best else np.inf if own else 1.0
    table = mean_and_interval(long.reset_index(), ["forecast"], "error", "index").dropna(axis=1)
    return Quality(table, ratio, len(cases), scaled["the model's whole distribution (CRPS)"])
