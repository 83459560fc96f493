"""The regular times that a history keeps, and those at which its source is closed."""

import numpy as np
import pandas as pd

from advbook.core.errors import InputError
from advbook.data.parsing.grids import MAX_CELLS
from advbook.forecast.inputs.history import usual_step

_DAY = pd.Timedelta(days=1)
_LEAST_WEEKS = 4  # of a closed day, to tell it from chance


def _absent(ticks: np.ndarray, step: float) -> tuple[np.ndarray, np.ndarray]:
    """For each absent time, the position of the time before it, and how many steps lie between the two."""
    counts = np.maximum(np.rint(np.diff(ticks) / step) - 1, 0)
    if counts.sum() > MAX_CELLS:
        raise InputError(
            f"The times are so uneven that regular ones would be over {MAX_CELLS:,}. Round them to the steps "
            "that are forecast, or set absent to 'closed' if each row is the next step."
        )
    before = np.repeat(np.arange(len(counts)), counts.astype(int))
    return before, np.arange(len(before)) - np.searchsorted(before, before) + 1


def _step(ticks: np.ndarray) -> float:
    """The commonest distance. If many others are no multiples of it, as between rare sales, their common divisor."""
    apart = np.diff(ticks)
    usual = pd.Series(apart).mode()[0]
    uneven = (np.abs(apart / usual - np.maximum(np.rint(apart / usual), 1)) > 0.24).mean() > 0.2
    return np.gcd.reduce(apart) if uneven and ticks.dtype.kind in "iu" else usual


def regular_times(times: pd.Index) -> pd.Index:
    """`times`, and those that are absent between them. A time a little off its step stays where it is."""
    if len(times) < 3:
        return times
    if not isinstance(times, pd.DatetimeIndex):
        before, steps = _absent(times.to_numpy(), step := _step(times.to_numpy()))
        return times.append(times[before] + steps * step).sort_values().rename(times.name)
    clock, least = times.tz_localize(None), (times[1:] - times[:-1]).min()
    months = (12 * times.year + times.month).to_numpy()
    if least >= 26 * _DAY and np.diff(months).all() and np.gcd.reduce((clock[1:] - clock[:-1]).days) < 7:
        before, steps = _absent(months, step := np.gcd.reduce(np.diff(months)))
        end = pd.offsets.MonthEnd(0) if times.is_month_end.all() else pd.DateOffset(0)
        absent = [
            times[at] + pd.DateOffset(months=int(n * step)) + end for at, n in zip(before, steps, strict=True)
        ]
        return times.append(pd.DatetimeIndex(absent, dtype=times.dtype)).sort_values().rename(times.name)
    counted = clock if least >= 0.9 * _DAY else times  # a day has 23 or 25 hours when the clocks change
    before, steps = _absent(counted.asi8, step := _step(counted.asi8))
    later = counted[before] + (steps * step).astype(f"timedelta64[{times.unit}]")
    if later.tz is None:
        later = later.tz_localize(times.tz, np.ones(len(later), bool), "shift_forward")
    return times.append(later).sort_values().rename(times.name)


def closed_times(read: pd.Series) -> np.ndarray:
    """Which regular times fall on a weekday or an hour that hardly ever has a reading. `read` marks those with one."""
    times, closed = read.index, np.zeros(len(read), bool)
    if isinstance(times, pd.DatetimeIndex) and len(times) > 2 and (step := usual_step(times)) < 6 * _DAY:
        clock = times.tz_localize(None)
        day, hour = clock.day_of_week, (clock - clock.normalize()) // step
        for slot in ([hour], [day], [day, hour]):
            groups = read.groupby([key.to_numpy() for key in slot])
            share, seen = groups.transform("mean"), groups.transform("size") >= _LEAST_WEEKS
            closed |= (seen & (share <= 0.15 * share[seen].max())).to_numpy()
    return closed


def season_of(times: pd.Index) -> int:
    """The steps in the shortest calendar cycle: a day, else a week, else a year. 1 where there is none.

    A day or a week counts only the times that are open, so weekdays have a season of 5.
    """
    if not isinstance(times, pd.DatetimeIndex) or len(times) < 2:
        return 1
    days = usual_step(times) / _DAY
    if days < 7:
        whole = times.tz_localize(None).to_period("D" if days < 1 else "W").value_counts().sort_index()[1:-1]
        if len(whole):
            return int(whole.mode().max())
    return max(round((1 if days < 1 else 7 if days < 7 else 365.25) / days), 1)
