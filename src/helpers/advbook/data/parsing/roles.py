"""Which columns of a table hold the times, which name the series, and which hold the readings."""

import itertools
from collections.abc import Iterable

import pandas as pd

from advbook.core.errors import InputError
from advbook.core.names import name_key
from advbook.data.parsing.cells import quoted
from advbook.data.parsing.numbers import TextColumn, as_text
from advbook.data.parsing.times import formats, time_labels

_TIME_NAMES = ("ds", "timestamp", "datetime", "date", "time")
_STEP_NAMES = ("step", "time_idx", "t", "period", "day", "week", "month", "year")
_INDEX_NAMES = ("index", "unnamed", "unnamed:_0")
_SERIES_NAMES = ("unique_id", "series", "series_id", "item_id", "id")
_CLOSE_NAMES = ("close", "close/last", "last", "price")
_MOST_LISTED = 30


def _named(columns: Iterable[str], known: Iterable[str]) -> list[str]:
    names = {name_key(name): name for name in columns}
    return [names[name] for name in known if name in names]


def _is_numeric(column: pd.Series) -> bool:
    written = TextColumn(column.iloc[:1000])
    return bool(2 * written.numeric.sum() >= written.present.sum())


def _is_dated(column: pd.Series) -> bool:
    return not _is_numeric(column) and bool(formats(as_text(column.iloc[:1]).iloc[0]))


def _could_count(column: pd.Series) -> bool:
    """Whether a column could be times under an unknown name: it is text, or its numbers run one way."""
    numbers = pd.to_numeric(as_text(column).str.replace(",", "."), errors="coerce")
    ordered = numbers.is_monotonic_increasing or numbers.is_monotonic_decreasing
    return not _is_numeric(column) or (ordered and numbers.nunique() > 1)


def names_a_time(columns: Iterable[str]) -> bool:
    """Whether a column's name says that it holds the times."""
    return bool(_named(columns, _TIME_NAMES + _STEP_NAMES))


def times_across(frame: pd.DataFrame) -> list[str]:
    """The columns that are each one time, in a table with a row for each series. None in any other table."""
    labels = frame.columns[time_labels(frame.columns.tolist())].tolist()
    if labels and not _is_numeric(frame[labels[0]]):  # M4 calls its column of names V1
        labels = labels[1:]
    others = frame.columns.drop(labels).tolist()
    steps = any(_is_numeric(frame[name]) for name in _named(others, _STEP_NAMES))
    if not labels or steps or _named(others, _TIME_NAMES) or (others and _is_dated(frame[others[0]])):
        return []
    named = _named(others, _SERIES_NAMES) or any(not _is_numeric(frame[name]) for name in others)
    years = labels[0].isdigit() and len(labels[0]) == 4 and not _named(others, _INDEX_NAMES)
    return labels if named or years or formats(labels[0]) else []


def time_columns(frame: pd.DataFrame) -> list[str]:
    """The column of times, or those of their parts. None where the rows are the steps."""
    if len(pair := _named(frame, ("date", "time"))) == 2:
        clock = as_text(frame[pair[1]].iloc[:1]).iloc[0]
        if ":" in clock and not formats(clock):
            return pair
    found = (
        _named(frame, _TIME_NAMES)[:1]
        or [name for name in frame.columns[:20] if _is_dated(frame[name])]
        or _named(frame, _STEP_NAMES)
        or _named(frame, _INDEX_NAMES)
    )
    if len(found) == 1:
        return found
    if set(map(name_key, found)) in ({"year", "month"}, {"year", "month", "day"}):
        return _named(found, ("year", "month", "day"))
    if found or (frame.shape[1] > 1 and any(_could_count(frame[name]) for name in frame.columns[:20])):
        raise InputError(
            f"Set time to the column of dates or step numbers, among {quoted(found or frame)}, "
            "or to 'rows' if each row is the next step."
        )
    return []


def series_columns(rest: pd.DataFrame, times: pd.Series, others: int) -> list[str]:
    """The columns of text that name the series: none in a wide table."""
    named = _named(rest, _SERIES_NAMES)
    if named and (times.duplicated().any() or name_key(named[0]) == "unique_id"):
        return named[:1]
    if not times.duplicated().any() and others != 2:
        return []
    words = [name for name in rest if not _is_numeric(rest[name]) and not _is_flag(rest[name])]
    if len(words) > 1:
        raise InputError(f"Set series to the columns that name a series, among {', '.join(words[:30])}.")
    return words


def refuse_numbered_series(rest: pd.DataFrame, times: pd.Series, keys: list[str], value: bool) -> None:
    """Ask whether whole numbers name the series, where they tell apart the many rows that share a time."""
    shared = pd.concat([times, rest[keys]], axis=1, ignore_index=True)
    if shared.duplicated().mean() < 0.25:
        return
    few = [n for n in rest.columns.drop(keys)[:8] if 4 * rest[n].nunique() <= len(rest)]
    codes = [name for name in few if as_text(rest[name]).str.isdigit().all()]
    for extra in [*itertools.combinations(codes, 1), *itertools.combinations(codes, 2)]:
        left = rest.columns.drop([*keys, *extra]).tolist()
        if (value or left) and not pd.concat([shared, rest[list(extra)]], axis=1).duplicated().any():
            if hour := _named(extra, ("hour",)):
                raise InputError(
                    f"Rows share a day, and differ in its hour. Set time to '{times.name},{hour[0]}'."
                )
            raise InputError(
                f"Rows share a time, and differ in {quoted(extra)}. Set series to {','.join([*keys, *extra])!r}"
                + f", and set value to the column of readings, among {quoted(left)}"
                * (not value and len(left) > 1)
                + "."
            )


def row_names(rest: pd.DataFrame) -> list[str]:
    """The column that names the series, where each has a row."""
    words = [name for name in rest if not _is_numeric(rest[name])]
    unique = [
        name for name in [*_named(rest, ("id", *_SERIES_NAMES)), *(words or rest)] if rest[name].is_unique
    ]
    if not unique and rest.shape[1] > 1:
        raise InputError(f"Set series to the columns that name a series, among {quoted(rest)}.")
    return unique[:1] or rest.columns.tolist()


def _is_flag(column: pd.Series) -> bool:
    return set(as_text(column.drop_duplicates()).str.lower().str.removesuffix(".0")) - {""} in (
        {"0", "1"},
        {"false", "true"},
    )


def number_columns(rest: pd.DataFrame, flags: bool = False) -> list[str]:
    """The columns that are not plain words, and with `flags` also those of truth values."""
    return [
        name
        for name, column in rest.items()
        if column.dtype.kind in "fiu"
        or as_text(column).str.contains(r"\d").any()
        or not TextColumn(column).present.any()
        or (flags and _is_flag(column))
    ]


def usual_value(names: list[str]) -> list[str]:
    """The column that holds the readings by convention, if one does: `y`, or the close among quotes."""
    if len(_named(names, ("open", "high", "low"))) == 3:
        return _named(names, _CLOSE_NAMES)[:1]
    return _named(names, ("y",))


def series_of_wide(rest: pd.DataFrame, covariates: list[str]) -> list[str]:
    """The series of a wide table, whose other columns may be covariates. A flag beside amounts raises the question."""
    names = rest.columns.tolist()
    if len(names) > _MOST_LISTED:
        return names
    if (usual := usual_value(names + covariates)) and not _named(names, ("x",)):  # beside x, y is an axis
        return usual
    flags = [name for name in names if _is_flag(rest[name])]
    if 0 < len(flags) < len(names):
        raise InputError(
            f"Column {flags[0]!r} has only 0 and 1, so some columns may not be series. Set value to those that "
            f"are forecast, with commas between, among {quoted(names)}."
        )
    return names
