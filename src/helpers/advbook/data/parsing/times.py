"""A column of dates or step numbers. One format must fit every row, and no other may fit as well."""

import datetime
import re
import warnings
import zoneinfo

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from advbook.core.errors import InputError
from advbook.data.parsing.numbers import as_text

_OFFSET = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)$"
_INTERVAL = r"^(.{7,}?)(?: \([A-Z]+\))?(?: [-–] | to |/\d{4}-)\d.*$"
_STEP_LABEL = re.compile(
    r"(d|day|t|step|period|w|wk|week|m|month|y|fy|year|v|x)?[_ ]?(\d{1,5})(?: \[YR\d+\])?", re.IGNORECASE
)
_DATE_LABEL = re.compile(
    r"\d+[-./]\w+[-./]\d+(?:[T ].*)?|\d{4}(?:-\d\d|-?Q\d|M\d\d)|\d\d?/\d{4}|(?:\d\d? )?[A-Za-z]{3,9}[- ]\d{2,4}"
)
_SHORT_YEAR = re.compile(r"^(\d\d?[-./ ]\w+[-./ ])(\d\d)\b(?!:)")
_COMPACT = {"%Y%m%d": r"(?:19|20)\d{6}", "%Y%m": r"(?:19|20)\d{4}", "%Y%m%d%H": r"(?:19|20)\d{8}"}
_COUNTS = (  # the pattern, unit and epoch of spreadsheet serial numbers and Unix times
    (r"[2-5]\d{4}(?:[.,]\d+)?", "D", "1899-12-30"),
    (r"1\d{9}(?:[.,]\d+)?", "s", "unix"),
    (r"1\d{12}", "ms", "unix"),
)


def formats(example: str) -> list[str]:
    """The `strptime` formats that fit one date, or the start of an interval."""
    example = re.sub(_INTERVAL, r"\1", example)
    if re.fullmatch(r"\d{4}M\d\d", example):
        return ["%YM%m"]
    if re.fullmatch(r"\d{4} [A-Za-z]{3,9}", example):
        return ["%Y %b", "%Y %B"]
    if re.match(r"\d{4}-\d\d(-\d\d|$)|\d{4}-?Q[1-4]$", example):
        return ["ISO8601"]
    if re.fullmatch(r"[A-Za-z]{3}[- ]\d\d", example):
        return [f"%b{example[3]}%y"]
    if month := re.fullmatch(r"\d\d?([-./])\d{4}", example):
        return [f"%m{month[1]}%Y"]
    full = _SHORT_YEAR.sub(r"\g<1>20\2", example)
    # pandas guesses the 12-hour clock only from an hour that is the same on both clocks.
    full = re.sub(r"\d\d?(:[\d:]+ ?)[AP]M$", r"01\1AM", full, flags=re.IGNORECASE)
    with warnings.catch_warnings(action="ignore"):  # that the day cannot come first, or cannot come second
        found = {guess_datetime_format(full, dayfirst=first) for first in (False, True)}
    found = {form for form in found if form and "%Y" in form and not re.match("%Y.?%d", form)}
    found |= {form.replace(*swap) for form in found for swap in (("%B", "%b"), ("%b", "%B"))}
    if _SHORT_YEAR.match(example):
        found = {form.replace("%Y", "%y") for form in found}
        found |= {re.sub(r"%[dm](.)%[dm](.)%y", r"%y\1%m\2%d", form) for form in found}
    return sorted(form for form in found if form != "%Y")


def time_labels(names: list[str]) -> list[bool]:
    """Which names in a header are times: dates, or evenly spaced years or steps, such as `d_1`.

    It takes three, and steps must be most of the names.
    """
    steps = [_STEP_LABEL.fullmatch(name) for name in names]
    numbers = [int(step[2]) for step in steps if step]
    apart = set(np.diff(numbers))
    years = all(1800 < number < 2200 for number in numbers) and all(0 < abs(gap) <= 10 for gap in apart)
    counts = apart in ({1}, {-1}) and 2 * len(numbers) > len(names)
    dates = [bool(_DATE_LABEL.fullmatch(name)) for name in names]
    if len({step[1] for step in steps if step}) == 1 and (years or counts) and len(numbers) >= sum(dates):
        found = list(map(bool, steps))
    else:
        found = dates if any(dates) and formats(names[dates.index(True)]) else []
    return found if sum(found) > 2 else [False] * len(names)


def read_labels(names: list[str], date_format: str | None) -> pd.Series:
    """The times that `time_labels` found."""
    steps = [step[2] for name in names if (step := _STEP_LABEL.fullmatch(name))]
    return read_times(pd.Series(steps if len(steps) == len(names) else names), date_format)


def _parsed(text: pd.Series, form: str) -> pd.Series:
    """Times in UTC where they have an offset."""
    if form == "ISO8601":
        text = text.replace(r"^(\d{4})-?Q([1-4])$", r"\1-Q\2", regex=True)
        for quarter in range(4):
            text = text.str.replace(f"-Q{quarter + 1}", f"-{3 * quarter + 1:02}")
    try:
        return pd.to_datetime(text, format=form, errors="coerce", utc=True).dt.tz_localize(None)
    except (ValueError, re.error) as error:
        raise InputError(
            f"date_format is {form!r}, which is not a format such as '%d/%m/%Y': {error}"
        ) from None


def _dates(text: pd.Series, date_format: str | None) -> pd.Series:
    """Parse distinct dates. The index of `text` gives the first row with each, for messages."""

    def cell(wrong: pd.Series) -> str:
        row = wrong.idxmax()
        return (
            f"Column {text.name!r} has {text[row]!r} in row {row}"
            if text.name
            else f"The header has {text[row]!r}"
        )

    forms = [date_format] if date_format else sorted({f for x in text.iloc[[0, -1]] for f in formats(x)})
    parsed = {form: _parsed(text, form) for form in forms or ["ISO8601"]}
    fitting = {form: times for form, times in parsed.items() if times.notna().all()}
    if not fitting:
        form = max(parsed, key=lambda form: parsed[form].count())
        raise InputError(
            f"{cell(parsed[form].isna())}, which is not a date in the format {form}. Correct or remove "
            "that row, or set date_format (such as '%d/%m/%Y'), or set time to another column."
        )
    zoned = text.str.replace(_OFFSET, "", regex=True) != text
    if zoned.any() and not zoned.all():
        raise InputError(f"{cell(~zoned)}, with no time zone, while other rows have one. Give it one.")
    # 20/01/13 may put the year first, but not if that order leaves the rows unsorted.
    ordered = [f for f, t in fitting.items() if t.is_monotonic_increasing or t.is_monotonic_decreasing]
    if ordered:
        fitting = {f: t for f, t in fitting.items() if f in ordered or not f.startswith("%y")}
    (form, times), *others = fitting.items()
    for other, alternative in others:
        if (alternative != times).any():
            raise InputError(
                f"{cell(alternative != times)}, which could be {times[alternative != times].iloc[0]:%d %B %Y} or "
                f"{alternative[alternative != times].iloc[0]:%d %B %Y}, and no row settles it. "
                f"Set date_format to {form!r} or {other!r}."
            )
    return times


def _counted_dates(text: pd.Series) -> pd.Series | None:
    """A spreadsheet's serial numbers or Unix times, in a column whose name says that they are dates."""
    if re.search("date|stamp|^ds$|^time$", str(text.name), re.IGNORECASE):
        for pattern, unit, origin in _COUNTS:
            if text.str.fullmatch(pattern).all():
                numbers = text.str.replace(",", ".").astype("float64")
                times = pd.to_datetime(numbers, unit=unit, origin=origin)
                return times.dt.round("s" if unit == "D" else "ms")
    return None


def _in_own_zone(utc: pd.Series, text: pd.Series) -> pd.Series:
    """`utc` in a zone whose clock shows each time as `text` does. Offsets name none, so any that fits will do."""
    parts = text.str.extract(r"([-+])(\d\d):?(\d\d)?$").fillna("0")
    minutes = (parts[0] + parts[1]).astype(int) * 60 + (parts[0] + parts[2]).astype(int)
    clock = pd.Series(pd.to_timedelta(minutes.to_numpy(int), "min"), pd.DatetimeIndex(utc)).sort_index()
    if clock.nunique() == 1:
        return utc.dt.tz_convert(datetime.timezone(clock.iloc[0]))
    changes = clock[clock != clock.shift()][:20]
    for name in sorted(zoneinfo.available_timezones()):
        zone = zoneinfo.ZoneInfo(name)
        likely = all(time.to_pydatetime().astimezone(zone).utcoffset() == by for time, by in changes.items())
        if (
            likely
            and (
                clock.index.tz_convert(zone).tz_localize(None) - clock.index.tz_localize(None) == clock
            ).all()
        ):
            return utc.dt.tz_convert(zone)
    raise InputError(
        f"The offsets in column {text.name!r} are not those of one time zone. Set time_zone to the one whose "
        "clock the model reads, such as 'UTC' or 'Europe/Berlin'."
    )


def read_times(column: pd.Series, date_format: str | None, local: bool = False) -> pd.Series:
    """Timestamps or step numbers. The index of `column` gives the rows for messages.

    Times with an offset are in UTC, or if `local` in their own zone. Local midnights are whole days, with no zone.
    """
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "M":
        date_format = None
    text = as_text(column)
    if (empty := text == "").any():
        raise InputError(f"Column {text.name!r} is empty in row {empty.idxmax()}. Fill it or remove the row.")
    distinct = text.drop_duplicates().str.replace(_INTERVAL, r"\1", regex=True)
    if not date_format and distinct.str.contains(r"[T ]00:00(?::00(?:\.0+)?)?(?:Z|[-+][\d:]+)$").all():
        distinct = distinct.str.replace(_OFFSET, r"\1", regex=True)
    compact = (form for form, pattern in _COMPACT.items() if distinct.str.fullmatch(pattern).all())
    date_format = date_format or next((f for f in compact if _parsed(distinct, f).notna().all()), None)
    if not date_format and (counted := _counted_dates(distinct)) is not None:
        distinct = as_text(counted)
    steps = distinct.str.fullmatch(r"-?\d{1,18}(?:\.0+)?")
    if date_format or 2 * steps.sum() <= len(steps):
        values = _dates(distinct, date_format).dt.as_unit("us")
        if re.search(_OFFSET, distinct.iloc[0]):
            values = values.dt.tz_localize("UTC")
            if local:
                zone = getattr(column.dtype, "tz", None)
                values = values.dt.tz_convert(zone) if zone else _in_own_zone(values, distinct)
    elif steps.all():
        values = distinct.str.replace(r"\.0+$", "", regex=True).astype("int64")
    else:
        row = steps.idxmin()
        raise InputError(
            f"Column {text.name!r} has {text[row]!r} in row {row}, which is not a step number. "
            "Correct or remove that row, or set time to another column."
        )
    return values.iloc[pd.factorize(text)[0]].set_axis(text.index).rename(text.name)


def in_zone(times: pd.Series, zone: str, series: pd.Series) -> pd.Series:
    """`times` in the `zone`, and NaT where its clock skips one. An hour that a series has twice is two hours."""
    if zone not in zoneinfo.available_timezones():
        raise InputError(f"time_zone is {zone!r}, which is not a name such as 'UTC' or 'Europe/Berlin'.")
    if times.dtype.kind != "M":
        raise InputError(f"time_zone is set, and column {times.name!r} has step numbers.")
    if times.dt.tz is not None:
        return times.dt.tz_convert(zone)
    if (times == times.dt.normalize()).all():
        return times
    newest_first = times.iloc[0] > times.iloc[-1]
    earlier = ~pd.MultiIndex.from_arrays([series, times]).duplicated("last" if newest_first else "first")
    return times.dt.tz_localize(zone, ambiguous=earlier, nonexistent="NaT")
