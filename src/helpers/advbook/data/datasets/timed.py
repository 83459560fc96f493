"""The form that prices and loads share: floats, as times by series."""

import pandas as pd

from advbook.core.errors import InputError


def times_by_series(table: pd.DataFrame, time: str, source: str) -> pd.DataFrame:
    """`table` in the order of its index, which is named `time`, with `source` in its `attrs`."""
    if not isinstance(table.index, pd.DatetimeIndex) or table.index.hasnans or table.index.has_duplicates:
        raise InputError(f"The table of {source} needs an index of dates, each of them once.")
    try:
        table = table.astype(float).sort_index().rename_axis(index=time, columns=None)
    except (ValueError, TypeError) as error:
        raise InputError(f"The table of {source} must hold only numbers: {error}.") from error
    table.attrs["source"] = source
    return table
