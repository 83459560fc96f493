"""A user's DataFrame of times by series, checked. Every error names the series and the date."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from advbook.core.errors import InputError
from advbook.forecast.inputs.domains import Domain

ROUNDING = 1e-6  # a smaller share of a value is a few steps of float32
_WEEK = pd.Timedelta(weeks=1)
_FLOAT32_RANGE = (1e-30, 1e30)  # leaves room for sums and products of values


def when(time: Hashable) -> str:
    """A time as a person would write it."""
    return str(time.date()) if isinstance(time, pd.Timestamp) and time == time.normalize() else str(time)


def usual_step(times: pd.Index) -> Any:
    """The most common distance from one time to the next."""
    return pd.Series(times[1:] - times[:-1]).mode()[0]


def _checked_times(index: pd.Index) -> None:
    if not (isinstance(index, pd.DatetimeIndex | pd.PeriodIndex) or pd.api.types.is_numeric_dtype(index)):
        raise InputError(
            f"The history's index must hold times or step numbers, not values such as {index[0]!r}. "
            "Convert it with pandas.to_datetime."
        )
    if index.hasnans:
        raise InputError(f"Row {index.isna().argmax() + 1} of the history has no time.")
    if index.has_duplicates:
        raise InputError(f"The time {when(index[index.duplicated()][0])} occurs twice in the history.")


def _numbers(frame: pd.DataFrame) -> np.ndarray:
    frame = frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "fiu":
            column = frame.iloc[:, place]
            wrong = column[column.notna() & pd.to_numeric(column.astype(str), errors="coerce").isna()]
            if len(wrong):
                raise InputError(
                    f"Series {column.name!r} is not numeric: it has {wrong.iloc[0]!r} on {when(wrong.index[0])}."
                    + " If it holds the times, make it the index." * (dtype.kind == "M")
                )
            frame.isetitem(place, column.astype(object).to_numpy(na_value=np.nan).astype("float64"))
    return frame.astype("float64").to_numpy(copy=True)


@dataclass(frozen=True)
class History:
    """`values` is `(times, series)` in float64, oldest first, with NaN where there is no reading."""

    times: pd.Index
    series: pd.Index
    values: np.ndarray
    was_negative: np.ndarray | bool = False  # for each series, before `times` start

    @classmethod
    def of(cls, frame: pd.DataFrame | pd.Series) -> "History":
        if not isinstance(frame, pd.DataFrame | pd.Series):
            raise InputError(f"history must be a DataFrame of times by series, not {type(frame).__name__}.")
        frame = pd.DataFrame(frame)
        if frame.empty:
            raise InputError(f"The history is empty: it has {len(frame)} times and {frame.shape[1]} series.")
        if frame.columns.nlevels > 1:
            raise InputError("The history's columns have several levels. Keep one column for each series.")
        if frame.columns.hasnans:
            raise InputError(f"Column {frame.columns.isna().argmax() + 1} of the history has no name.")
        if (twice := frame.columns.astype(str).duplicated()).any():  # random numbers go by the name as text
            raise InputError(f"The series {frame.columns[twice][0]!r} occurs twice.")
        _checked_times(frame.index)
        frame = frame.sort_index()
        return cls(frame.index, frame.columns, _numbers(frame))

    @cached_property
    def first_negative(self) -> np.ndarray:
        """For each series, the position of its first negative value, or the history's length."""
        negative = (self.values < 0) | self.was_negative
        return np.where(negative.any(0), negative.argmax(0), len(negative))

    def extended(self, steps: int, calendar: pd.Index | None = None) -> pd.Index:
        """The times, and `steps` more at their frequency. A `calendar` with the same past days may name holidays."""
        if not steps:
            return self.times
        if isinstance(times := self.times, pd.PeriodIndex):
            return times.append(pd.period_range(times[-1] + 1, periods=steps))
        if len(times) < 2:
            raise InputError("The history needs two times or more, to tell the times that follow it.")
        step = usual_step(times)
        if not isinstance(times, pd.DatetimeIndex):
            return times.append(times[-1] + step * pd.Index(range(1, steps + 1)))
        regular = pd.DatetimeIndex(times if step <= _WEEK else times[-4:], freq="infer").freq
        count = steps if regular else 20 * steps + min(_WEEK // step, 10**6)
        later = pd.date_range(times[-1], periods=count + 1, freq=regular or step, unit=times.unit)[1:]
        if not regular and step < _WEEK:
            if times[-1] - times[0] >= _WEEK:  # weekends and closed hours stay closed
                later = later[later.day_of_week.isin(times.day_of_week) & later.hour.isin(times.hour)]
            if step == pd.Timedelta(days=1) and calendar is not None:
                shared = calendar[(calendar >= times[0]) & (calendar <= times[-1])].equals(times)
                later = later[later.isin(calendar) | (later > calendar[-1])] if shared else later
        if len(later) < steps:
            raise InputError(
                f"The history's times are too irregular to tell the {steps} that follow {when(times[-1])}."
            )
        return times.append(later[:steps])

    def name(self, row: int, column: int) -> tuple[str, str]:
        """A cell's series and time, for a message."""
        return f"Series {self.series.tolist()[column]!r}", when(self.times[row])

    def refuse(self, wrong: np.ndarray, needs: str, advice: str = "") -> None:
        """Raise for the first cell that is marked `wrong`."""
        if wrong.any():
            column, row = np.argwhere(wrong.T)[0]
            (series, time), value = self.name(row, column), self.values[row, column]
            if np.isnan(value):
                raise InputError(f"{series} has a gap: there is no value on {time}.{advice}")
            raise InputError(f"{series} has {value:g} on {time}, where the model needs {needs}.{advice}")

    def check(self, used: np.ndarray, domain: Domain) -> None:
        """Refuse a gap or an impossible value among the cells marked `used`."""
        used = used & ~np.isnan(self.values) if domain.gaps else used
        self.refuse(used & np.isinf(self.values), "a finite number")
        self.refuse(used & (np.isnan(self.values) | domain.refuses(self.values)), domain.needs, domain.advice)
        (least, most), size = _FLOAT32_RANGE, np.abs(self.values)
        self.refuse(used & (size != 0) & ((size < least) | (size > most)), f"a size from {least} to {most}")
        skipped = used[:-1] & used[1:] & self.skips()[:, None]
        if skipped.any():
            column, row = np.argwhere(skipped.T)[0]
            series, time = self.name(row, column)
            raise InputError(
                f"{series} has a gap: no row lies between {time} and {when(self.times[row + 1])}."
            )

    def check_units(self, floor: float) -> None:
        """Refuse a series far smaller than a model's `floor`. The forecast would ignore it, and look robust."""
        sizes = np.fmax.reduce(np.abs(self.values), axis=0)
        if (tiny := (sizes > 0) & (sizes < ROUNDING * floor)).any():
            raise InputError(
                f"Series {self.series[tiny.argmax()]!r} never passes {sizes[tiny][0]:.3g}, and the model "
                f"cannot tell values far under {floor:.3g} from zero. Give it in the units of the training data, "
                "or train a model on series of its size."
            )

    def skips(self) -> np.ndarray:
        """Steps too long for a weekend or a holiday: over 10 days and over 1.5 typical steps."""
        times = self.times.to_timestamp() if isinstance(self.times, pd.PeriodIndex) else self.times
        if not isinstance(times, pd.DatetimeIndex) or len(times) < 2:
            return np.zeros(len(times) - 1, bool)
        steps = times[1:] - times[:-1]
        return np.asarray(steps > max(pd.Timedelta(days=10), 1.5 * steps.median()))
