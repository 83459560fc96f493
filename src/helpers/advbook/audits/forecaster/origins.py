"""Where an audit attacks. A *window* is one series at one origin, the last time that a forecast reads."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from advbook import forecast
from advbook.audits.forecaster.spacing import season_of
from advbook.core.errors import InputError
from advbook.core.seeds import row_keys, stream, uniform
from advbook.forecast.inputs.domains import window_sums
from advbook.forecast.inputs.history import History, usual_step, when

WINDOW = ["series", "origin"]
_BLOCKS, _GOLDEN_RATIO = 8, (math.sqrt(5) - 1) / 2
_WEEKDAY_PHASE = 0.29  # so that the weekdays' first origins fall in different weeks
Requirement = tuple[np.ndarray, str]  # the times by series that meet it, and the reason to leave a series out


def span_of(times: pd.Index) -> int:
    """How many readings up to an origin set its units: 56, or a week's if that is more, and at most 672."""
    hourly = isinstance(times, pd.DatetimeIndex) and len(times) > 1 and usual_step(times).days < 1
    return min(max(7 * season_of(times) * hourly, 56), 672)


def starts_of(history: pd.DataFrame, horizon: int, since: Any = None) -> pd.Series:
    """The row where each series' recent past starts: at `since`, or else the last quarter, of at most eight spans.

    A series that is silent for over half of that gets as long a period, up to its own last reading.
    """
    times = history.index
    if since is None:
        length = max(min(len(times) // 4, 8 * span_of(times)), 3 * horizon)
        silent = history.notna().to_numpy()[::-1].argmax(0)
        return pd.Series(len(times) - length - silent * (2 * silent > length), history.columns).clip(0)
    try:
        dated = isinstance(times, pd.DatetimeIndex)
        time: Any = pd.to_datetime(str(since), format="ISO8601") if dated else float(since)
        start = int(times.searchsorted(time.tz_localize(times.tz) if dated and not time.tz else time))
    except (ValueError, TypeError):
        start = len(times)
    if start == len(times):
        raise InputError(f"since must be a time up to {when(times[-1])}, written like that, not {since!r}.")
    return pd.Series(start, history.columns)


def before(history: pd.DataFrame, starts: pd.Series) -> pd.DataFrame:
    """The readings that training may see: those before each series' row in `starts`."""
    seen = history.where(np.arange(len(history))[:, None] < starts[history.columns].to_numpy())
    return seen.iloc[: starts.max()].dropna(axis=1, how="all")


def has_truth(history: pd.DataFrame, horizon: int) -> np.ndarray:
    """Times by series: whether the history runs `horizon` steps past that origin, with a reading among them."""
    later = window_sums(history.notna().to_numpy(), horizon)[horizon:] > 0
    return np.pad(later, [(0, len(history) - len(later)), (0, 0)])


def requirements(
    history: pd.DataFrame, model: forecast.Model, covariates: Mapping[Hashable, Any], horizon: int
) -> Iterator[Requirement]:
    """What `model` needs of a window."""
    values, context, domain = history.to_numpy(), model.context, model.domain
    least, whole = domain.least_readings(context), not domain.gaps
    enough = domain.usable(np.where(domain.refuses(values), np.nan, values), context)
    needs = (
        f"{least:,} readings in a row, each {domain.needs}"
        if whole
        else f"{least} of the last {context:,} readings"
    )
    yield ~np.isnan(values), "it has no reading there"
    yield enough, f"the model needs {needs}"
    for name, given in covariates.items():
        readings, ahead = (given.readings, 0) if isinstance(given, forecast.Past) else (given, horizon)
        times = History(history.index, history.columns, values).extended(ahead, readings.index)
        table = readings.reindex(columns=history.columns) if readings.ndim == 2 else readings.to_frame()
        present = table[~table.index.duplicated()].reindex(times).notna().to_numpy()
        yield window_sums(present, context)[: len(values)] >= least, f"the covariate {name!r} lacks readings"
        if ahead:
            yield (
                window_sums(present, ahead)[ahead:] == ahead,
                f"the future of the covariate {name!r} is absent",
            )


def _turns(times: pd.Index, start: int, taken: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """When each window that may be `taken`, from the row `start` on, is sampled: a systematic sample by weekday."""
    daily = isinstance(times, pd.DatetimeIndex) and len(times) > 1 and usual_step(times).days <= 1
    weekdays = pd.Series(pd.DatetimeIndex(times).day_of_week if daily else np.zeros(len(times), int))
    # Multiples of the golden ratio fall evenly on the circle, so the lowest few are spread over the period.
    angles = (weekdays.groupby(weekdays).cumcount() * _GOLDEN_RATIO + weekdays * _WEEKDAY_PHASE).to_numpy()
    turns = np.where(taken, (angles[start:, None] + phases) % 1, np.inf)
    for weekday in weekdays.unique():
        rows = weekdays.to_numpy()[start:] == weekday
        ranks = turns[rows].argsort(0).argsort(0) + (1000 * phases + weekday * _GOLDEN_RATIO) % 1
        turns[rows] = np.where(taken[rows], ranks / taken[rows].sum(0).clip(1), np.inf)
    return turns


class Origins:
    """The windows from each series' row in `starts` on that meet all `requirements`, in the order of sampling.

    Each series has its own order, from its name and the `seed`. Any first few of its origins are spread over the
    whole period and the weekdays, and stay much the same when the data ends a little earlier or later.

    Attributes:
        usable: times by series, whether the window meets the requirements, also before `starts`.
        left_out: the series with no such window, each with the reason.
        available: how many each other series has.
    """

    def __init__(
        self, history: pd.DataFrame, starts: pd.Series, requirements: Iterable[Requirement], seed: int
    ) -> None:
        self.times, self.series, self.starts = history.index, history.columns, starts[history.columns]
        self._start = start = int(self.starts.min())
        rows = np.arange(start, len(self.times))[:, None]
        usable, self.left_out = np.ones(history.shape, bool), dict[Hashable, str]()
        recent = rows >= self.starts.to_numpy()
        for met, reason in requirements:
            usable &= met
            recent &= usable[start:]
            for name, row in self.starts[~recent.any(0)].items():
                self.left_out.setdefault(
                    name, f"it has no origin from {when(self.times[row])} on, since {reason}"
                )
        if len(self.left_out) == len(self.series):
            name, reason = next(iter(self.left_out.items()))
            raise InputError(f"No series can be audited. Take {name!r}: {reason}.")
        self.usable = pd.DataFrame(usable, self.times, self.series)
        self.available = pd.Series(recent.sum(0), self.series).drop(list(self.left_out))
        keys = stream(row_keys(pd.DataFrame({0: self.series.astype(str)})), seed, "origins")
        self._turn = _turns(self.times, start, recent, uniform(keys, 1).double().numpy().T)

    def first(self, counts: int | pd.Series, among: np.ndarray | None = None) -> pd.MultiIndex:
        """The first `counts` windows of each series, in turns. `among` marks the times by series that may be taken."""
        turn = self._turn if among is None else np.where(among[self._start :], self._turn, np.inf)
        wanted = pd.Series(counts, self.series).fillna(0).to_numpy()
        order = turn.argsort(0)[: int(wanted.max())]
        taken = (np.arange(len(order))[:, None] < wanted) & np.isfinite(np.take_along_axis(turn, order, 0))
        return self._windows(self._start + order[taken], taken.nonzero()[1])

    def last(self) -> pd.MultiIndex:
        """Each series at its last origin."""
        columns = self.series.get_indexer(self.available.index)
        return self._windows(len(self.times) - 1 - self.usable.to_numpy()[::-1, columns].argmax(0), columns)

    def _windows(self, rows: np.ndarray, columns: np.ndarray) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays([self.series[columns], self.times[rows]], names=WINDOW)


def blocks_of(windows: pd.Index) -> np.ndarray:
    """Each window's cluster: one of eight runs of neighbouring origins or, if all share one, its series.

    Windows of one date share its events, and those of one series on nearby dates share most of their readings.
    """
    codes, dates = pd.factorize(windows.get_level_values("origin"), sort=True)
    return codes * _BLOCKS // len(dates) if len(dates) > 1 else np.arange(len(windows))
