"""Reading a data set from a user's `data_dir`, and checking that a table has the form that a loader needs."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from advbook.core.errors import InputError


def require_columns(table: pd.DataFrame, columns: Sequence[str], source: object) -> None:
    """Refuse a table that lacks any of `columns`."""
    if missing := [column for column in columns if column not in table]:
        raise InputError(f"{source} lacks the columns {', '.join(missing)}.")


def read_parquet(folder: Path, name: str, columns: Sequence[str] = ()) -> pd.DataFrame:
    """The table `name` under `folder`, which must have `columns`."""
    if not (folder / name).is_file():
        raise InputError(f"data_dir has no file {name}: looked for {folder / name}.")
    try:
        table = pd.read_parquet(folder / name)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {folder / name}: {error}") from error
    require_columns(table, columns, folder / name)
    return table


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
