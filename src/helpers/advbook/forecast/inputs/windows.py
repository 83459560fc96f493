"""A window is the last values of one series, up to one origin. Arrays have a row for each window."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field
from torch import Tensor

from advbook.core.checks import Count, Positive, check
from advbook.core.errors import InputError, is_number
from advbook.core.seeds import row_keys
from advbook.forecast.inputs.domains import Domain, window_sums
from advbook.forecast.inputs.history import History, when

Context = Annotated[Count, Field(le=100_000)]  # how many values a model reads
Horizon = Annotated[Count, Field(le=10_000)]  # how many steps it forecasts
Selection = np.ndarray | slice


@dataclass(frozen=True, eq=False)
class Windows:
    """Window `i` is the `context` values of the history's column `columns[i]` that end at position `ends[i]`.

    Indexing selects some of the windows. `by_origin` says whether results name the origin as well as the series.
    """

    history: History
    columns: np.ndarray
    ends: np.ndarray
    context: int
    domain: Domain
    by_origin: bool

    @staticmethod
    def of(frame: pd.DataFrame | pd.Series, origins: Any, context: int, domain: Domain) -> "Windows":
        """The windows that a user's `origins` ask for, checked against the `domain`."""
        history = History.of(frame)
        columns, ends = _locate(history, origins)
        known = np.isfinite(history.values)
        # Where gaps are not allowed, `history.check` names them. Here only a late start counts.
        present = known if domain.gaps else np.logical_or.accumulate(known)
        counts, least = window_sums(present, context)[ends, columns], domain.least_readings(context)
        if (counts < least).any():
            first = (counts < least).argmax()
            (series, time), count = history.name(ends[first], columns[first]), counts[first]
            raise InputError(
                f"{series} is too short: it has {count} value{'' if count == 1 else 's'} up to {time}, "
                f"and the model needs {least} of the last {context}."
            )
        is_end = np.zeros_like(known)
        is_end[ends, columns] = True
        history.check(window_sums(is_end[::-1], context)[::-1] > 0, domain)
        return Windows(history, columns, ends, context, domain, origins is not None)

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, rows: Selection) -> Self:
        return replace(self, columns=self.columns[rows], ends=self.ends[rows])

    @cached_property
    def labels(self) -> pd.DataFrame:
        """Each window's series and origin."""
        return pd.DataFrame(
            {"series": self.history.series[self.columns], "origin": self.history.times[self.ends]}
        )

    @property
    def index(self) -> pd.Index:
        """The index of a result with a row for each window."""
        return pd.MultiIndex.from_frame(self.labels) if self.by_origin else pd.Index(self.labels["series"])

    @property
    def lags(self) -> pd.Index:
        """How many steps before the origin each value of a window lies."""
        return pd.RangeIndex(self.context - 1, -1, -1, name="lag")

    @cached_property
    def keys(self) -> np.ndarray:
        """The keys of each window's random numbers, from its series and its origin."""
        times = self.history.times
        times = times.as_unit("us") if isinstance(times, pd.DatetimeIndex) else times
        return row_keys(pd.DataFrame({0: self.history.series.astype(str)[self.columns], 1: times[self.ends]}))

    def name(self, row: int) -> str:
        """One window's name, for a message."""
        series, time = self.history.series.tolist()[self.columns[row]], self.history.times[self.ends[row]]
        return f"series {series!r} at {when(time)}"

    def first(self, marked: np.ndarray) -> str:
        """The name of the first window that is `marked`."""
        return self.name(int(marked.argmax()))

    def each(self, name: str, value: float | pd.Series) -> np.ndarray:
        """The argument `name` for each window: one number, or a Series by series or by series and origin."""
        if isinstance(value, pd.Series) and value.index.is_unique and value.dtype.kind in "fiu":
            keys = pd.MultiIndex.from_frame(self.labels) if value.index.nlevels > 1 else self.labels["series"]
            numbers = value.reindex(keys).to_numpy(float, copy=True)
        elif is_number(value):
            numbers = np.full(len(self), float(value))
        else:
            raise InputError(f"{name} must be a finite number, or a Series with one number for each series.")
        if not np.isfinite(numbers).all():
            raise InputError(f"{name} has no finite value for {self.first(~np.isfinite(numbers))}.")
        return numbers

    def span(self, ahead: int = 0) -> np.ndarray:
        """The position in the history of each value, and of the `ahead` steps after the origin."""
        return self.ends[:, None] + np.arange(1 - self.context, 1 + ahead)

    def exact(self, ahead: int = 0) -> np.ndarray:
        """The values at `span(ahead)` in float64, with NaN before the history starts."""
        span = self.span(ahead)
        return np.where(span < 0, np.nan, self.history.values[span.clip(0), self.columns[:, None]])

    def spread(self) -> np.ndarray:
        """Each window's standard deviation `(W, 1)`, or a stand-in where that is zero.

        A constant window takes its absolute value. A window of zeros takes the median absolute value of the
        series' earlier readings that are not zero, or 1 if there are none.
        """
        values = self.exact()
        deviation, size = np.nanstd(values, -1), np.nanmax(np.abs(values), -1)
        for row in np.flatnonzero(size == 0):
            earlier = np.abs(self.history.values[: self.ends[row], self.columns[row]])
            earlier = earlier[np.isfinite(earlier) & (earlier > 0)]
            size[row] = np.median(earlier) if len(earlier) else 1
        return np.where(deviation > 1e-12 * size, deviation, size)[:, None]

    def lowest(self) -> np.ndarray:
        """The least that an attacker may make each value."""
        return self.domain.lowest(self.exact(), self.history.first_negative[self.columns] <= self.ends)


@dataclass(frozen=True, eq=False)
class Batch(Windows):
    """Windows with what a model reads of them, in its dtype and on its device."""

    values: Tensor  # (W, context): the clean history
    covariates: dict[str, Tensor]

    def __getitem__(self, rows: Selection) -> Self:
        covariates = {name: tensor[rows] for name, tensor in self.covariates.items()}
        columns, ends = self.columns[rows], self.ends[rows]
        return replace(self, columns=columns, ends=ends, values=self.values[rows], covariates=covariates)


def check_positive(name: str, value: float | pd.Series) -> None:
    """Refuse an argument for `Windows.each` that is not above 0 throughout."""
    for one in value if isinstance(value, pd.Series) else [value]:
        check(name, one, Positive)


def locate_times(times: pd.Index, wanted: Any) -> np.ndarray:
    """The positions in `times` that a user means by `wanted`, which may be text."""
    wanted = pd.Index(wanted if pd.api.types.is_list_like(wanted) else [wanted])
    if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex) and wanted.inferred_type in ("string", "date"):
        try:
            wanted = wanted.astype(times.dtype)
        except (ValueError, TypeError) as error:
            raise InputError(f"origins must be times of the history: {error}") from error
    found = times.get_indexer(wanted)
    if (found < 0).any():
        raise InputError(
            f"The origin {when(wanted[found.argmin()])} is not a time of the history, "
            f"which runs from {when(times[0])} to {when(times[-1])}."
        )
    return found


def _locate(history: History, origins: Any) -> tuple[np.ndarray, np.ndarray]:
    """The column and the last position of each window."""
    count = len(history.series)
    if isinstance(origins, pd.MultiIndex):
        if origins.nlevels != 2:
            raise InputError(f"origins needs two levels, the series and the time, and has {origins.nlevels}.")
        columns = history.series.get_indexer(origins.get_level_values(0))
        if (columns < 0).any():
            raise InputError(
                f"origins names the series {origins[columns.argmin()][0]!r}, which the history lacks."
            )
        ends = locate_times(history.times, origins.get_level_values(1))
    else:
        times = [len(history.times) - 1] if origins is None else locate_times(history.times, origins)
        columns, ends = np.repeat(np.arange(count), len(times)), np.tile(times, count)
    if not len(ends):
        raise InputError("origins is empty: give at least one time.")
    first = ~pd.Index(ends * count + columns).duplicated()
    return columns[first], ends[first]
