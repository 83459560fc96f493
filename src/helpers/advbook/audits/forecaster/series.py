"""A user's series prepared for an audit: regular times, covariates, and the series that have ended."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from advbook.audits.forecaster.spacing import closed_times, regular_times
from advbook.core.checks import checked
from advbook.core.errors import InputError
from advbook.core.names import Name
from advbook.data.parsing import grids, roles
from advbook.data.parsing.cells import Cells, read_cells, unused_columns
from advbook.data.series import Layout, Panel, Repeats
from advbook.forecast.inputs.history import History, when

MOST_SERIES = 5000
_MOST_ABSENT = 0.1  # the share of a series' rows that may be absent before the user is asked what that means
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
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


@checked
def readings_of(
    data: Any,
    *,
    covariates: Any = None,
    absent: Absent | None = None,
    time: Name | None = None,
    series: Name | None = None,
    value: Name | Sequence[Name] | None = None,
    date_format: Name | None = None,
    repeats: Repeats | None = None,
    time_zone: str | None = None,
    decimal: str | None = None,
    sheet: Name | None = None,
    encoding: Name | None = None,
) -> Readings:
    """The readings in a DataFrame or a file. The arguments from `time` on are those of `read_series`.

    Args:
        data: A path, a DataFrame of times by series, or a DataFrame that is laid out as a file may be.
        covariates: Other columns of the table, `"all"` of them, or a dict as `forecast.attack` takes it.
        absent: Whether a row that is absent stands for zero, for a missing reading, or for no step at all.
    """
    given, named = (dict(covariates), None) if isinstance(covariates, Mapping) else ({}, covariates)
    layout = Layout(time, series, value, named, date_format, repeats, time_zone, for_model=True)
    if isinstance(data, str | Path):
        panel = layout.read(read_cells(data, sheet, decimal, encoding))
    elif not isinstance(data, pd.DataFrame):
        raise InputError(f"data must be the path of a table, or a DataFrame, not {type(data).__name__}.")
    elif sheet or encoding:
        raise InputError(
            f"{'sheet' if sheet else 'encoding'} says how to read a file, so data must be a path."
        )
    elif any((time, series, date_format, repeats, time_zone, decimal)) or not _is_times_by_series(
        data, value
    ):
        panel = layout.read(Cells.of(data, "the DataFrame", decimal))
    else:
        panel = _of_times_by_series(data, layout)
    if (count := panel.history.shape[1]) > MOST_SERIES:
        raise InputError(f"The data has {count:,} series, and the limit is {MOST_SERIES:,}.")
    found = _on_regular_times(_by_month(panel), absent)
    if isinstance(named, list | tuple) and len(named) == len(found.covariates):  # as a model spells them
        given = dict(zip(named, found.covariates.values(), strict=True))
    return _without_ended(replace(found, covariates=given or found.covariates))


def _is_times_by_series(frame: pd.DataFrame, value: object) -> bool:
    if frame.empty:
        return True
    if frame.columns.nlevels > 1 or frame.index.nlevels > 1:
        return False
    numbers = all(dtype.kind in "fiub" for dtype in frame.infer_objects().dtypes)
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        return numbers or (frame.index.is_unique and not value)
    steps = frame.index.dtype.kind in "fiu"
    return steps and numbers and bool(frame.index.name or not roles.names_a_time(frame.columns))


def _of_times_by_series(frame: pd.DataFrame, layout: Layout) -> Panel:
    """The panel of a DataFrame whose index holds the times. Its series keep their names, which need not be text."""
    flags = frame.select_dtypes(["bool", "boolean"])
    found = History.of(frame.astype(dict.fromkeys(flags, "Float64")))
    times = found.times.to_timestamp() if isinstance(found.times, pd.PeriodIndex) else found.times
    table = pd.DataFrame(found.values, times, found.series.astype(str))
    values, covariates = layout.choose(table)
    history = table[values].set_axis(found.series[table.columns.get_indexer(values)], axis=1)
    unused = unused_columns(table.columns.drop(values + covariates))
    has_row = pd.DataFrame(True, times, history.columns)
    return Panel(history, has_row, dict(table[covariates].items()), [*frame.attrs.get("notes", []), *unused])


def _by_month(panel: Panel) -> Panel:
    """A table of years by the twelve months is one series."""
    history = panel.history
    names = [str(name)[:3].lower() for name in history]
    if (
        sorted(names) != sorted(_MONTHS)
        or history.index.dtype.kind != "i"
        or not history.index.isin(range(1700, 2200)).all()
    ):
        return panel
    times = pd.DatetimeIndex(
        [f"{year}-{_MONTHS.index(name) + 1:02}" for year in history.index for name in names]
    )
    history = pd.DataFrame({"monthly": history.to_numpy().ravel()}, times).sort_index()
    return replace(panel, history=history, has_row=history.isna() | True)


def _on_regular_times(panel: Panel, absent: Absent | None) -> Readings:
    """The history from its first reading to its last, with the absent rows as `absent` says."""
    read = panel.history.index[panel.history.notna().any(axis=1)]
    if read.empty:
        raise InputError(f"Series {panel.history.columns[0]!r} has no readings.")
    written = panel.history.index[(panel.history.index >= read[0]) & (panel.history.index <= read[-1])]
    times, notes = read, list(panel.notes)
    if absent != "closed":
        times = regular = regular_times(written)
        is_read = regular.isin(read)
        if absent != "zero" and (closed := closed_times(pd.Series(is_read, regular))).any():
            times = regular[~closed | regular.isin(written if absent else read)]
        grids.check_size("The data", "times by series", len(times) * panel.history.shape[1], grids.MAX_CELLS)
        if absent is None:
            _ask_if_many_are_absent(panel.has_row.reindex(times, fill_value=False))
            if (
                closed.any()
            ):  # a source that closes each week also has holidays, but a long break is no holiday
                times = times[times.isin(read) | _long_breaks(read)[read.searchsorted(times) - 1]]
        if count := len(regular) - len(times):
            notes.append(f"Closed times, such as weekends and holidays, are not steps: {count:,}.")
    history = panel.history.reindex(times)
    if absent == "zero":
        has_row = panel.has_row.reindex(times, fill_value=False)
        history = history.mask(zeros := has_row.cummax() & ~has_row, 0.0)
        notes.append(f"Absent rows taken as zero: {zeros.sum().sum():,}.")
    covariates: dict[Hashable, Any] = {
        name: pd.concat([one.reindex(times), one[one.index > times[-1]].dropna(how="all")])
        for name, one in panel.covariates.items()
    }
    if absent == "closed" and _long_breaks(times).any():
        notes.append(f"The breaks are long, so the steps are numbered from 0, which is {when(times[0])}.")
        history = history.reset_index(drop=True)
        covariates = {name: one.reset_index(drop=True) for name, one in covariates.items()}
    return Readings(
        history, covariates, {}, notes, 0 if absent == "zero" else int((~times.isin(written)).sum())
    )


def _long_breaks(times: pd.Index) -> np.ndarray:
    """Whether the step after each time is too long for a window to span."""
    return np.append(History(times, pd.Index([]), np.empty((len(times), 0))).skips(), False)


def _ask_if_many_are_absent(has_row: pd.DataFrame) -> None:
    within = has_row.cummax() & has_row[::-1].cummax()[::-1]
    lacking = within & ~has_row
    if (many := lacking.sum() > np.maximum(_MOST_ABSENT * within.sum(), 3)).any():
        name = many.idxmax()
        raise InputError(
            f"Series {name!r} has no row for {lacking[name].sum():,} of its {within[name].sum():,} times, such as "
            f"{when(lacking[name].idxmax())}. Does an absent row mean zero? Set absent to 'zero' if so, to 'missing' "
            "if the reading is unknown, or to 'closed' if such times are not steps, as out of season."
        )


def _without_ended(found: Readings) -> Readings:
    """Leave out the series with no readings, and those whose last is over a month and three steps old.

    If most have ended, each has its own period, and all stay.
    """
    history, times = found.history, found.history.index
    silent = pd.Series(
        history.notna().to_numpy()[::-1].argmax(0), history.columns
    )  # steps since the last reading
    month = (
        (times > times[-1] - pd.Timedelta(days=31)).sum() if isinstance(times, pd.DatetimeIndex) else np.inf
    )
    empty, ended = history.count() == 0, silent > max(3, min(month, len(times) / 4))
    ended &= 2 * ended.sum() <= (~empty).sum()
    left_out = dict.fromkeys(history.columns[empty], "it has no readings") | {
        name: f"its last reading is {'on' if month < np.inf else 'at step'} {when(times[-1 - steps])}"
        for name, steps in silent[ended].items()
    }
    history = history.loc[:, ~(empty | ended)]
    return replace(found, history=history.loc[history.first_valid_index() :], left_out=left_out)
