"""A user's series prepared for an audit: a regular index, and the default forecaster for them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.core.errors import InputError
from advbook.data.series import read_series
from advbook.forecast.inputs.domains import LEAST_READINGS
from advbook.forecast.inputs.history import History, usual_step, when
from advbook.forecast.training.cached import cached_fit

MOST_SERIES, TEST_FORECASTS = 5000, 3
_DAY = pd.Timedelta(days=1)
_TRAINING = forecast.Training(rounds=100, patience=12)
Absent = Literal["zero", "missing", "closed"]


@dataclass(frozen=True)
class Readings:
    """A user's data, as the audit takes it.

    Attributes:
        history: Times by series as floats, oldest first, with NaN for a missing reading.
        covariates: By name, as `forecast.attack` takes them. They run past the history where their future is known.
        left_out: The series that `history` lacks, each with the reason.
        notes: Sentences for the report, on what was passed over or assumed.
        absent_times: How many times had no row, and are missing readings in `history`.
    """

    history: pd.DataFrame
    covariates: dict[Hashable, Any] = field(default_factory=dict)
    left_out: dict[Hashable, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    absent_times: int = 0


def readings_of(
    data: pd.DataFrame | str | Path,
    *,
    covariates: str | Sequence[str] | Mapping[Hashable, Any] | None = None,
    absent: Absent | None = None,
    **file: Any,
) -> Readings:
    """The readings in a DataFrame, or in a file that is read with the options `file` of `read_series`."""
    found = history_of(data, **file)
    history = with_absent_rows(found)
    given = dict(covariates) if isinstance(covariates, Mapping) else {}
    return Readings(history, given, {}, found.attrs.get("notes", []), len(history) - len(found))


def history_of(data: Any, **file: Any) -> pd.DataFrame:
    """Times by series as floats, oldest first, from a DataFrame or from a file that is read with the options `file`."""
    if isinstance(data, str | Path):
        return read_series(data, **file)
    history = History.of(data)
    times = history.times.to_timestamp() if isinstance(history.times, pd.PeriodIndex) else history.times
    return pd.DataFrame(history.values, times, history.series)


def _weekdays_only(times: pd.Index) -> bool:
    return (
        isinstance(times, pd.DatetimeIndex)
        and usual_step(times) == _DAY
        and bool((times.day_of_week < 5).all())
    )


def with_absent_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with a row of missing readings for each regular time that no series has.

    No rows are added to data of weekdays only, or where over half the rows would be new, as with shop hours.
    """
    times = frame.index
    if frame.shape[1] > MOST_SERIES:
        raise InputError(f"The data has {frame.shape[1]:,} series, and the limit is {MOST_SERIES:,}.")
    if len(times) < 2 or _weekdays_only(times):
        return frame
    step = usual_step(times)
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
    if _weekdays_only(times):
        return 5
    days = usual_step(times) / _DAY
    cycle = 1 if days < 1 else 7 if days < 7 else 365.25
    return max(round(cycle / days), 1)


def _like_prices(frame: pd.DataFrame, least: int) -> bool:
    """Whether each series has `least` positive readings with no gap, and they move like a random walk."""
    logs = np.log(frame.where(frame > 0))
    if not frame.notna().equals(logs.ffill().notna() & logs.bfill().notna()) or logs.count().min() < least:
        return False
    changes = logs.diff()
    with np.errstate(invalid="ignore", divide="ignore"):
        levels, moves = (part.corrwith(part.shift()).dropna() for part in (logs, changes))
    return not moves.empty and bool(levels.median() > 0.97 and abs(moves.median()) < 0.15)


def before_the_test(frame: pd.DataFrame, horizon: int) -> pd.DataFrame:
    """The rows that training may see: all but the last `TEST_FORECASTS` horizons."""
    return frame.iloc[: -TEST_FORECASTS * horizon].dropna(axis=1, how="all")


def default_forecaster(frame: pd.DataFrame, horizon: int, **options: Any) -> forecast.Forecaster:
    """An LSTM with Student-t errors, trained on all but the last `TEST_FORECASTS` horizons."""
    needed = (TEST_FORECASTS + 2) * horizon + 4 * LEAST_READINGS
    if len(frame) < needed:
        raise InputError(
            f"The data ends on {when(frame.index[-1])}, in row {len(frame)}. Training and testing a forecaster "
            f"of horizon {horizon} takes {needed} rows: lower horizon, or name your own model."
        )
    seen = before_the_test(frame, horizon)
    context = max(min(max(2 * season_of(frame.index), 4 * horizon, 56), 336, len(seen) // 4), LEAST_READINGS)
    prices = _like_prices(frame, len(frame) - len(seen) + context + 2 * horizon + len(seen) // 6 + 2)
    options |= {"preprocessing": "returns" if prices else "standardised", "likelihood": "student_t"}
    return cached_fit(seen, horizon, context=context, hidden=32, training=_TRAINING, **options)


def last_readings(frame: pd.DataFrame) -> pd.MultiIndex:
    """Each series with the time of its last reading."""
    if (empty := frame.count() == 0).any():
        raise InputError(f"Series {empty.idxmax()!r} has no readings.")
    last = frame.iloc[::-1].notna().idxmax()
    return pd.MultiIndex.from_arrays([frame.columns, last], names=["series", "origin"])
