"""A user's time series and their covariates, from a table of any usual layout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from advbook.core.checks import checked
from advbook.core.errors import InputError
from advbook.core.names import Name, name_key
from advbook.data.parsing import grids, roles
from advbook.data.parsing.cells import Cells, find_columns, quoted, read_cells, unused_columns
from advbook.data.parsing.numbers import as_text
from advbook.data.parsing.spellings import refuse_two_spellings, spelling_keys
from advbook.data.parsing.times import in_zone, read_labels, read_times

Repeats = Literal["sum", "mean", "first", "last"]


@dataclass(frozen=True)
class Panel:
    """`history` is times by series. `has_row` is like it, and tells an empty cell from a row that is absent."""

    history: pd.DataFrame
    has_row: pd.DataFrame
    covariates: dict[str, pd.DataFrame | pd.Series]
    notes: list[str]


@checked
def read_series(
    path: str | Path,
    *,
    time: Name | None = None,
    series: Name | None = None,
    value: Name | None = None,
    date_format: Name | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    repeats: Repeats | None = None,
    encoding: str | None = None,
    time_zone: str | None = None,
) -> pd.DataFrame:
    """Read times by series, oldest first, as float64 with NaN where there is no reading.

    A wide table has a column for each series, or a row if the times run across the top. A long one has a column
    that names the series, and they come out sorted by name.
    `attrs["notes"]` lists what was passed over or combined.

    Args:
        path: A CSV, Parquet or Excel file, as for `read_table`.
        time: The column of dates or step numbers, or a date column and a clock column with a comma between,
            or `"rows"` if each row is the next step.
        series: The column, or columns with commas between, that name the series of a long table.
        value: The column of readings. In a wide table, one or more series to keep.
        date_format: Such as `"%d/%m/%Y"`, where the dates do not show it.
        decimal: `"."` or `","`, where the numbers do not show it.
        sheet: The name of a workbook's sheet, where several hold a table.
        repeats: `"sum"`, `"mean"`, `"first"` or `"last"` in the file, for readings that share a time.
        encoding: The code page of text that is not UTF-8, UTF-16 or Windows-1252.
        time_zone: Such as `"Europe/Berlin"`: the zone of the result, and of times that have no offset.
    """
    layout = Layout(time, series, value, None, date_format, repeats, time_zone)
    panel = layout.read(read_cells(path, sheet, decimal, encoding))
    panel.history.attrs = {"notes": panel.notes}
    return panel.history


@dataclass(frozen=True)
class Layout:
    """What the user said of a table, as in `read_series`. `covariates` names columns, or is `"all"`.

    With `for_model`, times keep their local clock, and a wide table's columns need not all be series.
    """

    time: str | None = None
    series: str | None = None
    value: str | Sequence[str] | None = None
    covariates: str | Sequence[str] | None = None
    date_format: str | None = None
    repeats: Repeats | None = None
    time_zone: str | None = None
    for_model: bool = False

    def read(self, cells: Cells) -> Panel:
        """The series in `cells`."""
        if cells.levels:
            return self._under_two_headers(cells)
        frame, notes = cells.frame, list(cells.notes)
        if not self.time and (labels := roles.times_across(frame)):
            return self._across(cells, labels)
        clock = self._time_columns(frame)
        written = _joined(frame[clock], " ") if clock else frame.index.to_series() - frame.index[0] + 1
        times = self._times(frame[clock], written)
        rest = frame.drop(columns=[*clock, "unnamed"], errors="ignore")
        keys, values, covariates = self._columns(rest, times)
        names = _series_names(frame[keys], times) if keys else pd.Series("", frame.index)
        if not clock:
            times = names.groupby(names).cumcount() + 1 if keys else times
            notes.append("The table has no times, so its rows are the steps, oldest first.")
        used = [*values, *covariates]
        notes += unused_columns(frame.columns.drop([*clock, *keys, *used]))
        reader = cells.number_reader(used)
        readings = pd.DataFrame(
            {name: reader.numbers(name, ", or set value to the columns of readings") for name in values}
            | {name: reader.numbers(name, ", or leave it out of covariates", True) for name in covariates}
        ).astype("float64")
        times = self._zoned(times, names, readings[values])
        index = pd.DataFrame({"time": times} | ({"series": names} if keys else {})).dropna()
        readings = readings.loc[index.index]
        readings = _without_repeats(readings, index, written, self.repeats, covariates, notes)
        has_row = None
        if keys:
            grids.check_size("The table", "times by series", index.nunique().prod(), grids.MAX_CELLS)
            has_row = pd.Series(True, readings.index).unstack("series", fill_value=False)
            history, *others = (readings[name].unstack("series").sort_index(axis=1) for name in used)
            given = dict(zip(covariates, map(_shared, others), strict=True))
        else:
            history, given = readings[values], dict(readings[covariates].sort_index().items())
        return _panel(history, has_row, given, notes)

    def choose(self, rest: pd.DataFrame, long: bool = False) -> tuple[list[str], list[str]]:
        """The columns of readings and of covariates, among those that hold neither times nor names."""
        everything = self.covariates == "all"
        named = None if everything else self.covariates
        covariates = find_columns(rest, named, "covariates") if named else []
        if self.value:
            values = find_columns(rest, self.value, "value")
        elif not (values := roles.number_columns(rest.drop(columns=covariates))):
            raise InputError("The table has no column of readings beside its times, names and covariates.")
        elif long:
            values = roles.usual_value(values + covariates) or values
        elif self.for_model:
            values = roles.series_of_wide(rest[values], covariates)
        if len(values) > 1 and (long or (everything and not self.value)):
            which = "one column" if long else "columns"
            raise InputError(f"Set value to the {which} of readings, among {quoted(values)}.")
        if both := set(values) & set(covariates):
            raise InputError(f"covariates and value both name {both.pop()!r}.")
        if everything:
            covariates = roles.number_columns(rest.drop(columns=values), flags=True)
        return values, covariates

    def _time_columns(self, frame: pd.DataFrame) -> list[str]:
        if self.time == "rows" and "rows" not in map(name_key, frame):
            return []
        return find_columns(frame, self.time, "time") if self.time else roles.time_columns(frame)

    def _times(self, parts: pd.DataFrame, written: pd.Series) -> pd.Series:
        """The times in the columns `parts`, which are `written` when joined."""
        if (
            list(map(name_key, parts))[1:] == ["hour"]
            and as_text(hours := parts.iloc[:, 1]).str.isdigit().all()
        ):
            days = read_times(parts.iloc[:, 0], self.date_format)
            hours = hours.astype("int64")  # which may run from 1 to 24
            return days + pd.to_timedelta(hours, "h") if days.dtype.kind == "M" else 24 * days + hours
        return read_times(written, self.date_format, self.for_model and not self.time_zone)

    def _columns(self, rest: pd.DataFrame, times: pd.Series) -> tuple[list[str], list[str], list[str]]:
        """The columns that name the series, then those of `choose`."""
        if self.series:
            keys = find_columns(rest, self.series, "series")
        else:
            free = rest.drop(columns=find_columns(rest, self.value, "value") if self.value else [])
            keys = roles.series_columns(free, times, rest.shape[1])
            if not (self.repeats and (self.value or keys)):
                roles.refuse_numbered_series(free, times, keys, bool(self.value))
        return keys, *self.choose(rest.drop(columns=keys), bool(keys))

    def _zoned(self, times: pd.Series, names: pd.Series, readings: pd.DataFrame) -> pd.Series:
        """`times` in the zone that was asked for. An empty row for the hour that a clock skips gets NaT."""
        if not self.time_zone:
            return times.dt.tz_localize(None) if times.dtype.kind == "M" and not self.for_model else times
        zoned = in_zone(times, self.time_zone, names)
        if (skipped := zoned.isna() & readings.notna().any(axis=1)).any():
            raise InputError(
                f"Row {skipped.idxmax()} has a reading at {times[skipped].iloc[0]}, which the clocks of "
                f"{self.time_zone} skip. Correct it, or leave time_zone unset."
            )
        return zoned

    def _under_two_headers(self, cells: Cells) -> Panel:
        """A table with a column for each field of each series, such as the close and the volume of each ticker."""
        levels = pd.DataFrame(cells.levels).T
        fields = [levels[at].unique().tolist() for at in levels]
        wanted = [
            name_key(self.value) in map(name_key, names) if self.value else roles.usual_value(names)
            for names in fields
        ]
        at = next((at for at in levels if wanted[at]), None)
        if at is None and (self.value or len(fields[0]) > 1):
            raise InputError(
                "The table has two headers. Set value to the readings' name in one, among "
                f"{quoted(fields[0] + fields[1])}."
            )
        at = at or 0
        values, covariates = self.choose(pd.DataFrame(columns=fields[at], dtype=float), long=True)
        flat = replace(self, series=None, value=None, covariates=None)

        def field(name: str) -> Panel:
            series = levels.loc[levels[at] == name, 1 - at]
            frame = cells.frame.drop(columns=levels.index.difference(series.index))
            panel = replace(flat, value=series.index.tolist()).read(replace(cells, frame=frame, levels={}))
            return _panel(panel.history.rename(columns=series), None, {}, panel.notes)

        panel, unused = field(values[0]), [name for name in fields[at] if name not in values + covariates]
        given = {name: _shared(field(name).history) for name in covariates}
        return replace(panel, covariates=given, notes=panel.notes + unused_columns(unused))

    def _across(self, cells: Cells, labels: list[str]) -> Panel:
        """A table with a row for each series and a column for each time."""
        if self.value or self.covariates:
            raise InputError(
                "The times run across the top of this table, so leave value and covariates unset."
            )
        rest, reader = cells.frame.drop(columns=labels), cells.number_reader(labels)
        keys = find_columns(rest, self.series, "series") if self.series else roles.row_names(rest)
        rows = cells.frame.index.to_series()
        names = _series_names(rest[keys], 0 * rows) if keys else rows.astype(str)
        readings = pd.DataFrame({name: reader.numbers(name) for name in labels}).astype("float64")
        notes = cells.notes + unused_columns(rest.columns.drop(keys))
        readings = _without_repeats(readings, names.to_frame("time"), names, self.repeats, [], notes)
        times = pd.Index(read_labels(labels, self.date_format), name="time")
        if times.has_duplicates:
            raise InputError(f"The header has the time {labels[times.duplicated().argmax()]!r} twice.")
        return _panel(readings.T.set_axis(times), None, {}, notes)


def _panel(history: pd.DataFrame, has_row: pd.DataFrame | None, covariates: dict, notes: list[str]) -> Panel:
    history = history.sort_index().set_axis(pd.Index(history.columns.tolist(), name="series"), axis=1)
    if has_row is None:
        has_row = pd.DataFrame(True, history.index, history.columns)
    return Panel(history, has_row.reindex_like(history), covariates, notes)


def _shared(covariate: pd.DataFrame) -> pd.DataFrame | pd.Series:
    """One Series for all, where no two series differ at any time."""
    lowest = covariate.min(axis=1)
    return lowest if lowest.equals(covariate.max(axis=1)) else covariate


def _joined(frame: pd.DataFrame, between: str) -> pd.Series:
    first, *others = (column for _, column in frame.items())
    return as_text(first).str.cat([as_text(other) for other in others], sep=between) if others else first


def _series_names(keys: pd.DataFrame, times: pd.Series) -> pd.Series:
    for name, column in keys.items():
        if (blank := as_text(column) == "").any():
            raise InputError(f"Column {name!r} is empty in row {blank.idxmax()}. Name that row's series.")
    names = as_text(_joined(keys, " / "))
    # Two spellings that both have a reading at one time are two series.
    if pd.MultiIndex.from_arrays([spelling_keys(names), times]).is_unique:
        refuse_two_spellings(names)
    return names


def _without_repeats(
    readings: pd.DataFrame,
    index: pd.DataFrame,
    written: pd.Series,
    repeats: Repeats | None,
    covariates: list[str],
    notes: list[str],
) -> pd.DataFrame:
    """`readings` under `index`, with the rows that share an entry combined as the user asked."""
    again, readings = index.duplicated(), readings.set_index([index[name] for name in index])
    if not again.any():
        return readings
    if not repeats:
        row = again.idxmax()
        first = (index == index.loc[row]).all(axis=1).idxmax()
        whose = f" for the series {index.at[row, 'series']!r}" if "series" in index else ""
        time = index.at[row, "time"]
        at_night = isinstance(time, pd.Timestamp) and time.tz is None and 1 <= time.hour <= 3
        clocks = " If the clocks went back then, set time_zone, such as 'Europe/Berlin'." * at_night
        raise InputError(
            f"Column {written.name!r} has {str(written[row])!r}{whose} in row {first} and again in row {row}. "
            f"Set repeats to {quoted(get_args(Repeats))} to combine such rows, or set series to the "
            f"columns that tell them apart.{clocks}"
        )
    notes.append(f"Rows that repeat a time, combined by {repeats!r}: {again.sum():,}.")
    groups = readings.groupby(level=list(index))
    combined = groups.agg(repeats)
    if repeats == "sum":  # two sales on one day add up, and its two temperatures do not
        combined[covariates] = groups[covariates].mean()
    return combined.where(groups.count() > 0)
