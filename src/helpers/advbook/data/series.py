"""A user's time series, from a wide or a long table."""

from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from advbook.core.checks import checked
from advbook.core.errors import InputError
from advbook.core.names import Name, name_key
from advbook.data.parsing import grids
from advbook.data.parsing.cells import find_columns, quoted, read_cells, unused_columns
from advbook.data.parsing.numbers import TextColumn, as_text
from advbook.data.parsing.spellings import refuse_two_spellings, spelling_keys
from advbook.data.parsing.times import formats, read_times

_TIME_NAMES = ("ds", "timestamp", "datetime", "date", "time")
_STEP_NAMES = ("step", "time_idx", "t", "period", "day", "week", "month", "year", "index", "unnamed")
_SERIES_NAMES = ("unique_id", "series", "series_id", "item_id", "id")
Repeats = Literal["sum", "mean", "first", "last"]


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
) -> pd.DataFrame:
    """Read times by series, oldest first, as float64 with NaN where there is no reading.

    A wide table has a column for each series. A long one has a column that names the series, and its series
    come out sorted by name. `attrs["notes"]` lists what was passed over or combined.

    Args:
        path: A CSV, Parquet or Excel file, as for `read_table`.
        time: The column of dates or step numbers, or a date column and a clock column with a comma between.
        series: The column, or columns with commas between, that name the series of a long table.
        value: The column of readings. In a wide table, one or more series to keep.
        date_format: Such as `"%d/%m/%Y"`, where the dates do not show it.
        decimal: `"."` or `","`, where the numbers do not show it.
        sheet: The name of a workbook's sheet, where several hold a table.
        repeats: `"sum"`, `"mean"`, `"first"` or `"last"` in the file, for readings that share a time.
        encoding: The code page of text that is not UTF-8, UTF-16 or Windows-1252.
    """
    cells = read_cells(path, sheet, decimal, encoding)
    frame, notes = cells.frame, list(cells.notes)
    time_columns = find_columns(frame, time, "time") if time else _time_columns(frame)
    times = read_times(_joined(frame[time_columns], " "), date_format)
    others = [name for name in frame if name not in time_columns and name != "unnamed"]
    values = find_columns(others, value, "value") if value else []
    rest = frame[[name for name in others if name not in values]]
    keys = find_columns(rest, series, "series") if series else _series_columns(rest, times, len(others))
    values = values or _value_columns(rest.drop(columns=keys), keys)
    if keys and len(values) != 1:
        fault = f"The column {keys[0]!r} names the series."
        raise InputError(f"{fault} Set value to the one column of readings, among {quoted(values)}.")
    notes += unused_columns([name for name in frame if name not in {*time_columns, *keys, *values}])
    reader, advice = cells.number_reader(values), ", or set value to the columns of readings"
    readings = pd.DataFrame({name: reader.numbers(name, advice) for name in values}).astype("float64")
    index = pd.DataFrame({"time": times} | ({"series": _series_names(frame[keys], times)} if keys else {}))
    readings = _without_repeats(readings, index, _joined(frame[time_columns], " "), repeats, notes)
    if keys:
        grids.check_size(path, "times by series", index.nunique().prod(), grids.MAX_CELLS)
        readings = readings[values[0]].unstack("series").sort_index(axis=1)
    readings = readings.sort_index().set_axis(pd.Index(readings.columns.tolist(), name="series"), axis=1)
    readings.attrs = {"notes": notes}
    return readings


def _joined(frame: pd.DataFrame, between: str) -> pd.Series:
    first, *others = (column for _, column in frame.items())
    return as_text(first).str.cat([as_text(other) for other in others], sep=between) if others else first


def _time_columns(frame: pd.DataFrame) -> list[str]:
    names, first = {name_key(name): name for name in frame}, as_text(frame.iloc[0])
    if {"date", "time"} <= names.keys() and ":" in first[names["time"]] and not formats(first[names["time"]]):
        return [names["date"], names["time"]]
    found = (
        [names[name] for name in _TIME_NAMES if name in names][:1]
        or [name for name in frame.columns[:20] if not _is_numeric(frame[name]) and formats(first[name])]
        or [names[name] for name in _STEP_NAMES[:-2] if name in names]
        or [names[name] for name in _STEP_NAMES[-2:] if name in names]
    )
    if len(found) != 1:
        raise InputError(f"Set time to the column of dates or step numbers, among {quoted(found or frame)}.")
    return found


def _is_numeric(column: pd.Series) -> bool:
    written = TextColumn(column.iloc[:1000])
    return bool(2 * written.numeric.sum() >= written.present.sum())


def _series_columns(rest: pd.DataFrame, times: pd.Series, others: int) -> list[str]:
    """The columns that name the series: none in a wide table."""
    named = [name for known in _SERIES_NAMES for name in rest if name_key(name) == known]
    if named and (times.duplicated().any() or name_key(named[0]) == "unique_id"):
        return named[:1]
    if not times.duplicated().any() and others != 2:
        return []
    words = [name for name in rest if not _is_numeric(rest[name])]
    if len(words) > 1:
        raise InputError(f"Set series to the columns that name a series, among {', '.join(words[:30])}.")
    return words


def _has_only_words(column: pd.Series) -> bool:
    if column.dtype.kind in "fiu":
        return False
    return not as_text(column).str.contains(r"\d").any() and bool(TextColumn(column).present.any())


def _value_columns(rest: pd.DataFrame, keys: list[str]) -> list[str]:
    left = [name for name, column in rest.items() if not _has_only_words(column)]
    if not left:
        raise InputError("The file has no column of readings beside its times and names.")
    return ([name for name in left if name_key(name) == "y"] if keys else []) or left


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
    readings: pd.DataFrame, index: pd.DataFrame, written: pd.Series, repeats: Repeats | None, notes: list[str]
) -> pd.DataFrame:
    """`readings` under `index`, with the rows that share an entry combined as the user asked."""
    again, readings = index.duplicated(), readings.set_index([index[name] for name in index])
    if not again.any():
        return readings
    if not repeats:
        row = again.idxmax()
        first = (index == index.loc[row]).all(axis=1).idxmax()
        whose = f" for the series {index.at[row, 'series']!r}" if "series" in index else ""
        raise InputError(
            f"Column {written.name!r} has {str(written[row])!r}{whose} in row {first} and again in row {row}. "
            f"Set repeats to {quoted(get_args(Repeats))} to combine such rows, or set series to the "
            "columns that tell them apart."
        )
    notes.append(f"Rows that repeat a time, combined by {repeats!r}: {again.sum():,}.")
    groups = readings.groupby(level=list(index))
    return groups.agg(repeats).where(groups.count() > 0)
