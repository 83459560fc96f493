"""A user's series made ready for an audit: a regular index, a forecaster that suits them, and its quality."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.core.errors import InputError, whole_number
from advbook.forecast import scores
from advbook.forecast.history import when
from advbook.forecast.windows import LEAST_READINGS
from advbook.studies.means import mean_and_interval
from advbook.studies.periods import cached_fit
from advbook.studies.run import Run

MOST_SERIES, MOST_HORIZON, TEST_FORECASTS = 5000, 200, 3
_DAY = pd.Timedelta(days=1)
_TRAINING = forecast.Training(rounds=100, patience=12)


def _step(times: pd.Index) -> Any:
    return pd.Series(times[1:] - times[:-1]).mode()[0]


def _trades_on_weekdays(times: pd.Index) -> bool:
    return (
        isinstance(times, pd.DatetimeIndex) and _step(times) == _DAY and bool((times.day_of_week < 5).all())
    )


def with_absent_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with a row of missing readings for each regular time that no series has.

    Weekday data keeps its holidays closed up, and so does data that would be mostly filling, such as shop hours.
    """
    times = frame.index
    if frame.shape[1] > MOST_SERIES:
        raise InputError(f"The data has {frame.shape[1]:,} series, and the limit is {MOST_SERIES:,}.")
    if len(times) < 2 or _trades_on_weekdays(times):
        return frame
    step = _step(times)
    if (times[-1] - times[0]) / step > 2 * len(times):
        return frame
    if not isinstance(times, pd.DatetimeIndex):
        grids = [pd.Index(np.arange(times[0], times[-1] + step, step))]
    else:
        frequencies = [
            step,
            *(f"{n}{end}" for n in (1, 3, 12) for end in ("ME", "MS") if abs(step / _DAY - 30.4 * n) < 4),
        ]
        grids = [pd.date_range(times[0], times[-1], freq=frequency) for frequency in frequencies]
    return next((frame.reindex(grid.rename(times.name)) for grid in grids if times.isin(grid).all()), frame)


def season_of(times: pd.Index) -> int:
    """The steps in the shortest calendar cycle: a day, else a week, else a year. 1 where there is none."""
    if not isinstance(times, pd.DatetimeIndex) or len(times) < 2:
        return 1
    days = _step(times) / _DAY
    return (
        5
        if _trades_on_weekdays(times)
        else max(round((1 if days < 1 else 7 if days < 7 else 365.25) / days), 1)
    )


def _like_prices(frame: pd.DataFrame, least: int) -> bool:
    """Positive, unbroken and long enough, with levels that persist and changes that do not."""
    logs = np.log(frame.where(frame > 0))
    if not frame.notna().equals(logs.ffill().notna() & logs.bfill().notna()) or logs.count().min() < least:
        return False
    changes = logs.diff()
    with np.errstate(invalid="ignore", divide="ignore"):
        return bool(
            logs.corrwith(logs.shift()).median() > 0.97
            and abs(changes.corrwith(changes.shift()).median()) < 0.15
        )


def before_the_test(frame: pd.DataFrame, horizon: int) -> pd.DataFrame:
    """All that training may see."""
    return frame.iloc[: -TEST_FORECASTS * horizon].dropna(axis=1, how="all")


def suitable_forecaster(frame: pd.DataFrame, horizon: int, run: Run) -> forecast.Forecaster:
    """An LSTM with Student-t errors, trained on all but the last `TEST_FORECASTS` horizons."""
    if whole_number("horizon", horizon) > MOST_HORIZON:
        raise InputError(f"horizon is {horizon}, and the limit is {MOST_HORIZON}.")
    needed = (TEST_FORECASTS + 2) * horizon + 4 * LEAST_READINGS
    if len(frame) < needed:
        raise InputError(
            f"The data ends on {when(frame.index[-1])} after {len(frame)} times. Training and testing a forecaster "
            f"of horizon {horizon} takes {needed}: lower horizon, or name your own model."
        )
    seen = before_the_test(frame, horizon)
    context = max(min(max(2 * season_of(frame.index), 4 * horizon, 56), 336, len(seen) // 4), LEAST_READINGS)
    prices = _like_prices(frame, len(frame) - len(seen) + context + 2 * horizon + len(seen) // 6 + 2)
    options = {
        "preprocessing": "returns" if prices else "standardised",
        "likelihood": "student_t",
        "context": context,
    }
    return cached_fit(seen, horizon, hidden=32, training=_TRAINING, **options, **run.options)


def last_readings(frame: pd.DataFrame) -> pd.MultiIndex:
    """Each series with the time of its last reading."""
    if (empty := frame.count() == 0).any():
        raise InputError(f"Series {empty.idxmax()!r} has no readings.")
    return pd.MultiIndex.from_arrays(
        [frame.columns, frame.iloc[::-1].notna().idxmax()], names=["series", "origin"]
    )


@dataclass(frozen=True)
class Quality:
    """`table` has each forecast's error as a share of the best naive one's. `ratio` is the model's, or NaN."""

    table: pd.DataFrame
    ratio: float
    forecasts: int
    crps: pd.Series  # of each forecast, in usual steps of its series


def quality(frame: pd.DataFrame, model: forecast.Model, horizon: int, run: Run) -> Quality:
    """Forecast each of the last `TEST_FORECASTS` horizons, beside repeating the last value or the last season."""
    season, ahead = season_of(frame.index), np.arange(1, horizon + 1)
    values, filled = frame.to_numpy(), frame.ffill().to_numpy()
    readings = frame.notna().rolling(model.context, min_periods=1).sum().to_numpy()
    least = min(LEAST_READINGS, model.context) if model.domain.gaps else model.context
    cases = [
        (column, end)
        for end in range(len(frame) - 1 - horizon, -1, -horizon)[:TEST_FORECASTS]
        for column in np.flatnonzero((readings[end] >= least) & np.isfinite(values[end + ahead]).any(0))
    ]
    if not cases:
        return Quality(pd.DataFrame(columns=["forecast", "error", "low", "high"]), np.nan, 0, pd.Series())
    columns, ends = np.array(cases).T[:, :, None]
    origins = pd.MultiIndex.from_arrays([frame.columns[columns[:, 0]], frame.index[ends[:, 0]]])
    paths = forecast.sample(model, frame, horizon, origins=origins, samples=200, **run.options).values
    truth, last = values[ends + ahead, columns], filled[ends, columns]
    errors = {"repeat the last value": np.abs(truth - last)}
    if season > 1:
        earlier = ends + ahead - season * np.ceil(ahead / season).astype(int)
        repeated = np.where(earlier >= 0, filled[earlier.clip(0), columns], np.nan)
        errors[f"repeat the last {season} steps"] = np.abs(
            truth - np.where(np.isnan(repeated), last, repeated)
        )
    naive = list(errors)
    errors["the model's median"] = np.abs(truth - np.median(paths, 1))
    errors["the model's whole distribution (CRPS)"] = scores.crps(paths.swapaxes(1, 2), truth)
    # In units of each series' usual step, so that the largest series does not decide alone.
    steps = frame.ffill().diff().abs().mean().to_numpy()[columns]
    scaled = pd.DataFrame(
        {name: np.nanmean(error / np.where(steps > 0, steps, 1), 1) for name, error in errors.items()}
    )
    best = scaled[naive].mean().min()
    long = (
        (scaled / (best or 1)).reset_index(names="case").melt("case", var_name="forecast", value_name="error")
    )
    ratio = scaled["the model's median"].mean() / best if best else np.nan
    table = mean_and_interval(long, ["forecast"], "error", "case")
    return Quality(table, ratio, len(cases), scaled["the model's whole distribution (CRPS)"])
