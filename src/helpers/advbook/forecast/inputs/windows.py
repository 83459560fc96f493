"""The windows of a call, each a series at an origin, handed to the model a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from advbook.core.errors import InputError, is_number
from advbook.core.progress import progress
from advbook.core.seeds import row_keys
from advbook.forecast.inputs.domains import LEAST_READINGS
from advbook.forecast.inputs.history import History, when
from advbook.forecast.models.base import Model


def sums_before(values: np.ndarray) -> np.ndarray:
    """`(times + 1, series)`: the sum of the rows before each row. A window's sum is the difference of two."""
    return np.pad(np.nancumsum(values, 0), ((1, 0), (0, 0)))


@dataclass(frozen=True)
class Batch:
    """Some windows, as tensors on the model's device."""

    windows: "Windows"
    rows: np.ndarray  # their positions among all the windows
    values: Tensor  # (W, context): the clean history
    extras: dict[str, Tensor]  # the model's covariates, a row for each window

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: np.ndarray | slice) -> "Batch":
        extras = {name: tensor[rows] for name, tensor in self.extras.items()}
        return Batch(self.windows, self.rows[rows], self.values[rows], extras)

    @property
    def keys(self) -> np.ndarray:
        return self.windows.keys[self.rows]

    def first(self, marked: np.ndarray) -> str:
        """The name of the first window that is `marked`, for a message."""
        return self.windows.name(self.rows[marked.argmax()])


class Windows:
    """Window `i` is the `context` values of column `columns[i]` that end at row `ends[i]`."""

    def __init__(
        self, model: Model, history: History, columns: np.ndarray, ends: np.ndarray, horizon: int
    ) -> None:
        self.history, self.columns, self.ends, self.horizon = history, columns, ends, horizon
        self.context, self.like, self.domain = model.context, model.like, model.domain
        self.by_origin = True
        self._extras = model.extras(history, horizon)

    @classmethod
    def of(cls, model: Model, frame: pd.DataFrame | pd.Series, origins: Any, horizon: int) -> "Windows":
        """The checked windows that a user's `origins` ask for."""
        history = History.of(frame)
        columns, ends = _locate(history, origins)
        known = np.isfinite(history.values)
        starts = (ends + 1 - model.context).clip(0)
        lengths, least = (
            ends - np.where(known.any(0), known.argmax(0), len(known))[columns] + 1,
            model.context,
        )
        if model.domain.gaps:
            counts = sums_before(known)
            lengths, least = counts[ends + 1, columns] - counts[starts, columns], min(LEAST_READINGS, least)
        if (short := lengths < least).any():
            first = short.argmax()
            (series, time), count = history.name(ends[first], columns[first]), max(lengths[first], 0)
            raise InputError(
                f"{series} is too short: it has {count} value{'' if count == 1 else 's'} up to {time}, "
                f"and the model needs {least} of the last {model.context}."
            )
        edges = np.zeros((len(known) + 1, known.shape[1]), np.int32)
        np.add.at(edges, (starts, columns), 1)
        np.add.at(edges, (ends + 1, columns), -1)
        history.check(edges.cumsum(0)[:-1] > 0, model.domain)
        model.check(history)
        windows = cls(model, history, columns, ends, horizon)
        windows.by_origin = origins is not None
        return windows

    def __len__(self) -> int:
        return len(self.ends)

    @cached_property
    def labels(self) -> pd.DataFrame:
        """Each window's series and origin."""
        return pd.DataFrame(
            {"series": self.history.series[self.columns], "origin": self.history.times[self.ends]}
        )

    @property
    def index(self) -> pd.Index:
        """What results are keyed by: the series, and the origin too where the user gave origins."""
        return pd.MultiIndex.from_frame(self.labels) if self.by_origin else pd.Index(self.labels["series"])

    @property
    def lags(self) -> pd.Index:
        """How long before the origin each step of a window lies."""
        return pd.RangeIndex(self.context - 1, -1, -1, name="lag")

    @cached_property
    def keys(self) -> np.ndarray:
        times = self.history.times
        times = times.as_unit("us") if isinstance(times, pd.DatetimeIndex) else times
        return row_keys(pd.DataFrame({0: self.history.series.astype(str)[self.columns], 1: times[self.ends]}))

    def name(self, row: int) -> str:
        series, time = self.history.series.tolist()[self.columns[row]], self.history.times[self.ends[row]]
        return f"series {series!r} at {when(time)}"

    def each(self, name: str, value: float | pd.Series, rows: np.ndarray) -> np.ndarray:
        """A number for each of some windows, from a number, or a Series by series or by series and origin."""
        if isinstance(value, pd.Series) and value.index.is_unique and value.dtype.kind in "fiu":
            labels = self.labels.iloc[rows]
            keys = pd.MultiIndex.from_frame(labels) if value.index.nlevels > 1 else labels["series"]
            numbers = value.reindex(keys).to_numpy(float, copy=True)
        elif is_number(value):
            numbers = np.full(len(rows), float(value))
        else:
            raise InputError(f"{name} must be a finite number, or a Series with one number for each series.")
        if not np.isfinite(numbers).all():
            raise InputError(
                f"{name} has no finite value for {self.name(rows[np.isfinite(numbers).argmin()])}."
            )
        return numbers

    def span(self, rows: np.ndarray, ahead: int = 0) -> np.ndarray:
        """The history's row for each step of some windows, and for `ahead` steps more."""
        return self.ends[rows, None] + np.arange(1 - self.context, 1 + ahead)

    def exact(self, rows: np.ndarray, ahead: int = 0) -> np.ndarray:
        """Some windows' values in float64, with the true values of `ahead` steps more. NaN before the start."""
        span = self.span(rows, ahead)
        return np.where(span < 0, np.nan, self.history.values[span.clip(0), self.columns[rows, None]])

    def spread(self, rows: np.ndarray) -> np.ndarray:
        """The standard deviation `(rows, 1)` of some windows, or the nearest thing to one that is not zero.

        For a constant window that is its size. A window of zeros takes the median size of the series' earlier
        readings that are not zero, and 1 where there are none.
        """
        values = self.exact(rows)
        deviation, size = np.nanstd(values, -1), np.nanmax(np.abs(values), -1)
        for place in np.flatnonzero(size == 0):
            earlier = np.abs(self.history.values[: self.ends[rows[place]], self.columns[rows[place]]])
            earlier = earlier[np.isfinite(earlier) & (earlier > 0)]
            size[place] = np.median(earlier) if len(earlier) else 1
        return np.where(deviation > 1e-12 * size, deviation, size)[:, None]

    @cached_property
    def _first_negative(self) -> np.ndarray:
        negative = self.history.values < 0
        return np.where(negative.any(0), negative.argmax(0), len(negative))

    def lowest(self, rows: np.ndarray) -> np.ndarray:
        """The least that an attacker may make each value of some windows."""
        return self.domain.lowest(
            self.exact(rows), self._first_negative[self.columns[rows]] <= self.ends[rows]
        )

    def batch(self, rows: np.ndarray) -> Batch:
        return Batch(self, rows, self.like.new_tensor(self.exact(rows)), self._extras(self, rows))

    def batches(self, size: int, description: str) -> Iterator[Batch]:
        """All windows in order, at most `size` at a time, under a progress bar."""
        with progress(len(self), description, "window") as bar:
            for start in range(0, len(self), size):
                rows = np.arange(start, min(start + size, len(self)))
                yield self.batch(rows)
                bar.update(len(rows))


def locate_times(times: pd.Index, wanted: Any) -> np.ndarray:
    """The rows of `times` that a user means by `wanted`, which may be text."""
    wanted = pd.Index(wanted if pd.api.types.is_list_like(wanted) else [wanted])
    if isinstance(times, pd.DatetimeIndex | pd.PeriodIndex) and wanted.inferred_type in ("string", "date"):
        try:
            wanted = wanted.astype(times.dtype)
        except (ValueError, TypeError) as error:
            raise InputError(f"origins must be times of the history: {error}") from error
    rows = times.get_indexer(wanted)
    if (rows < 0).any():
        raise InputError(
            f"The origin {when(wanted[rows.argmin()])} is not a time of the history, "
            f"which runs from {when(times[0])} to {when(times[-1])}."
        )
    return rows


def _locate(history: History, origins: Any) -> tuple[np.ndarray, np.ndarray]:
    """The column and the last row of each window."""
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
