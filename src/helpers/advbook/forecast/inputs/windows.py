"""A window is the last values of one series, up to one origin. Arrays have a row for each window."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import torch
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
HISTORY = "history"  # the name of a window's own series among its inputs


@dataclass(frozen=True, eq=False)
class Windows:
    """Window `i` is the `context` values of the history's column `columns[i]` that end at position `ends[i]`.

    Indexing selects some of the windows.

    Attributes:
        by_origin: whether results name the origin as well as the series.
        ahead: how many steps after the origin a window also has, as that of a known covariate does.
        channels: the windows of the model's other inputs, by name. The first `joint` of them are series.
        held: the inputs that an attacker may change. A search sees their values side by side.
    """

    history: History
    columns: np.ndarray
    ends: np.ndarray
    context: int
    domain: Domain
    by_origin: bool
    ahead: int = 0
    channels: Mapping[Hashable, "Windows"] = field(default_factory=dict)
    joint: int = 0
    held: tuple[Hashable, ...] = (HISTORY,)

    @staticmethod
    def of(frame: pd.DataFrame | pd.Series, origins: Any, context: int, domain: Domain) -> "Windows":
        """The windows that a user's `origins` ask for, checked against the `domain`."""
        history = History.of(frame)
        return Windows(history, *_locate(history, origins), context, domain, origins is not None).checked()

    def checked(self) -> Self:
        """These windows, if the `domain` accepts their values up to the origin."""
        history, columns, ends, context, domain = (
            self.history,
            self.columns,
            self.ends,
            self.context,
            self.domain,
        )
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
        return self

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, rows: Selection) -> Self:
        return replace(self, **self._selected(rows))

    def joined(self, other: "Windows") -> "Windows":
        """These windows and then the `other`s, of the same history and inputs."""
        channels = {name: channel.joined(other.channels[name]) for name, channel in self.channels.items()}
        columns, ends = np.r_[self.columns, other.columns], np.r_[self.ends, other.ends]
        return replace(self, columns=columns, ends=ends, channels=channels)

    def _selected(self, rows: Selection) -> dict[str, Any]:
        channels = {name: channel[rows] for name, channel in self.channels.items()}
        return {"columns": self.columns[rows], "ends": self.ends[rows], "channels": channels}

    @property
    def width(self) -> int:
        return self.context + self.ahead

    def input(self, name: Hashable) -> "Windows":
        return self if name == HISTORY else self.channels[name]

    def side_by_side(self, of: Callable[["Windows"], np.ndarray]) -> np.ndarray:
        """An array `of` each held input, with a column for each of its values, joined."""
        inputs = map(self.input, self.held)
        return np.hstack([np.broadcast_to(of(one), (len(self), one.width)) for one in inputs])

    @property
    def places(self) -> dict[Hashable, slice]:
        """Each held input's columns in `side_by_side`."""
        stops = np.cumsum([self.input(name).width for name in self.held]).tolist()
        return dict(zip(self.held, map(slice, [0, *stops], stops), strict=False))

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
        return pd.RangeIndex(self.context - 1, -1 - self.ahead, -1, name="lag")

    @cached_property
    def held_lags(self) -> pd.Index:
        """The `lags` of the held values, under each input's name unless that is the history alone."""
        if self.held == (HISTORY,):
            return self.lags
        pairs = [(name, lag) for name in self.held for lag in self.input(name).lags]
        return pd.MultiIndex.from_tuples(pairs, names=["input", "lag"])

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
        """The position in the history of each value, and of `ahead` steps more."""
        return self.ends[:, None] + np.arange(1 - self.context, 1 + self.ahead + ahead)

    def exact(self, ahead: int = 0) -> np.ndarray:
        """The values at `span(ahead)` in float64, with NaN outside the history."""
        span, values = self.span(ahead), self.history.values
        inside = span.clip(0, len(values) - 1)
        return np.where(span == inside, values[inside, self.columns[:, None]], np.nan)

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
        return self.domain.lowest(
            self.exact(), self.history.first_negative[self.columns] <= self.ends + self.ahead
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Batch(Windows):
    """Windows with what a model reads of them, in its dtype and on its device.

    Attributes:
        values: `(W, context)`, the clean history.
        inputs: `(W, channels, context + horizon)`, with NaN for what is not known at the origin.
        features: what the model derived from the times and the series' names, a row for each window.
    """

    values: Tensor
    inputs: Tensor
    features: dict[str, Tensor]

    def _selected(self, rows: Selection) -> dict[str, Any]:
        features = {name: tensor[rows] for name, tensor in self.features.items()}
        values = self.values[rows]
        # Indexing by an array is slow beside the price attack's small steps, and an empty tensor needs none.
        inputs = self.inputs[rows] if self.channels else values.new_empty(len(values), *self.inputs.shape[1:])
        return super()._selected(rows) | {"values": values, "inputs": inputs, "features": features}

    @cached_property
    def clean(self) -> Tensor:
        """The held values, side by side."""
        return (
            self.values
            if self.held == (HISTORY,)
            else self.values.new_tensor(self.side_by_side(Windows.exact))
        )

    @property
    def own(self) -> np.ndarray:
        """For a joint model, the channel of each window's own series."""
        series = pd.Index(list(self.channels)[: self.joint], tupleize_cols=False)
        return series.get_indexer(self.history.series[self.columns])

    def showing(self, held: Tensor) -> tuple[Self, Tensor]:
        """This batch with the `held` values among its `inputs`, and the history that goes with them."""
        if not self.joint and self.held == (HISTORY,):
            return self, held
        history, inputs, names = self.values, self.inputs.clone(), list(self.channels)
        own = torch.arange(len(self)), self.own if self.joint else 0, slice(self.context)
        for name, place in self.places.items():
            if name != HISTORY:
                inputs[:, names.index(name), : place.stop - place.start] = held[:, place]
            elif self.joint:
                inputs[own] = held[:, place]
            else:
                history = held[:, place]
        return replace(self, inputs=inputs), inputs[own] if self.joint else history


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
